"""Reads columns of instructions straight from bytes.

It decodes with a copy of the schema that has only the wanted fields, so the protobuf runtime
passes over the rest without building it.
"""

from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from itertools import repeat
from operator import attrgetter, itemgetter
from typing import Any

from xla_protos._codecs import binary
from xla_protos._files.load import OpenFile, StrPath, open_content, open_file
from xla_protos._files.reading import DEFAULT_MAX_BYTES, Job
from xla_protos._schema.errors import excerpt, naming
from xla_protos._schema.pool import POOL, Descriptor, Field, Proto, is_repeated
from xla_protos._schema.reduced import pruned_class
from xla_protos._wrappers.packages import wrapper_class
from xla_protos._wrappers.values import Enums
from xla_protos.hlo._holders import fields_toward_module, modules_in, only
from xla_protos.hlo._load import module_in
from xla_protos.hlo._references import MODULE

_MODULE: Descriptor = POOL.FindMessageTypeByName(MODULE)
_ROWS_AT_ONCE = 64
_BYTES_LABEL = "<bytes>.hlo"  # By this name, what shows no type is a bare module.
_as_list = itemgetter(slice(None))
_COMPUTATIONS = _MODULE.fields_by_name["computations"]
_COMPUTATION_NAME = _COMPUTATIONS.message_type.fields_by_name["name"]
_INSTRUCTIONS = _COMPUTATIONS.message_type.fields_by_name["instructions"]
_ALWAYS_SET = {_INSTRUCTIONS.message_type.fields_by_name[name] for name in ("name", "opcode")}
# It has had other layouts, which only the whole schema can tell apart.
_MIGRATED = _INSTRUCTIONS.message_type.fields_by_name["original_value"]


def instruction_table(
    path_or_bytes: StrPath | bytes | bytearray | memoryview,
    columns: Iterable[str],
    *,
    skip_unknown: bool = False,
    max_bytes: int = DEFAULT_MAX_BYTES,
    verify: bool = True,
) -> dict[str, list[Any]]:
    """Returns one list per column, with a row for each instruction in stored order.

    A column is `computation`, for that one's name, or the dotted path of a scalar or repeated
    scalar field, such as `shape.dimensions`. An unset field gives its default. Any other column
    raises `ValueError`. The input, the options and the other errors are those of `hlo.load`.
    """
    if isinstance(columns, str):
        raise TypeError(f"columns takes a list of names, such as [{excerpt(columns)}]")
    paths = {
        name: [_COMPUTATION_NAME] if name == "computation" else _fields_on(name) for name in columns
    }
    if isinstance(path_or_bytes, bytes | bytearray | memoryview):
        file = open_content(bytes(path_or_bytes), Job(None, max_bytes, verify), _BYTES_LABEL)
    else:
        file = open_file(path_or_bytes, None, max_bytes, verify=verify)
    wanted = frozenset(field for path in paths.values() for field in path)
    module = _pruned_module(file, wanted, skip_unknown)
    is_merged = hasattr(module.computations, "instructions")
    if is_merged and wanted <= _ALWAYS_SET and (whole := _as_whole_columns(module, paths)):
        return whole
    table: dict[str, list[Any]] = {name: [] for name in paths}
    readers = [
        (table[name], _reader(name, path[-1]))
        for name, path in paths.items()
        if name != "computation"
    ]
    for computation in [module.computations] if is_merged else module.computations:
        instructions = computation.instructions
        # A few rows at a time, as each one's Python object costs more than its data.
        for start in range(0, len(instructions), _ROWS_AT_ONCE):
            rows = instructions[start : start + _ROWS_AT_ONCE]
            for column, read in readers:
                column += read(rows)
        if "computation" in table:
            table["computation"] += repeat(computation.name, len(instructions))
    return table


def _fields_on(column: str) -> list[Field]:
    holder = _INSTRUCTIONS.message_type
    fields: list[Field] = []
    for name in column.split("."):
        if holder is None or name not in holder.fields_by_name:
            owner = holder.full_name if holder else fields[-1].full_name
            raise ValueError(f"column {excerpt(column)}: {owner} has no field {excerpt(name)}")
        fields.append(holder.fields_by_name[name])
        holder = fields[-1].message_type
        if holder and is_repeated(fields[-1]):
            raise ValueError(f"column {excerpt(column)}: {name} holds many messages, not one value")
    if holder:
        raise ValueError(f"column {excerpt(column)} is a message; name one of its fields")
    return fields


def _reader(column: str, leaf: Field) -> Callable[[list[Proto]], Iterable[Any]]:
    get = attrgetter(column)
    if leaf.enum_type is None:
        if is_repeated(leaf):
            return lambda rows: map(_as_list, map(get, rows))
        return lambda rows: map(get, rows)
    member = cache(Enums(column, wrapper_class(leaf.enum_type)).read)
    if is_repeated(leaf):
        return lambda rows: [list(map(member, values[:])) for values in map(get, rows)]
    return lambda rows: map(member, map(get, rows))


def _pruned_module(file: OpenFile, wanted: frozenset[Field], skip_unknown: bool) -> Proto:
    root, data, skipped = file.reading
    # Skipped names must be reported, and profiles and executables hold their modules as bytes.
    whole = skipped or file.built is not None or not fields_toward_module(root)
    if whole or _MIGRATED in wanted:
        return module_in(file, file.decode(None, skip_unknown)).message.proto
    with naming(file.label):
        return only(modules_in(binary.parse(_pruned_class(root, wanted), data)), root)


@lru_cache(maxsize=32)
def _pruned_class(root: Descriptor, wanted: frozenset[Field]) -> Proto:
    def keeps(field: Field) -> bool:
        holder = field.containing_type
        is_on_the_way = holder is not _MODULE and field in fields_toward_module(holder)
        return is_on_the_way or field in wanted or field in (_COMPUTATIONS, _INSTRUCTIONS)

    # Declared singular, the computations merge into one that has all their instructions.
    merged = None if _COMPUTATION_NAME in wanted else _COMPUTATIONS
    return pruned_class(root, keeps, lambda field: is_repeated(field) and field is not merged)


def _as_whole_columns(module: Proto, names: Iterable[str]) -> dict[str, list[Any]] | None:
    """Reads each field as one list, with no object for a row. Gives None if a row lacks one.

    Encoded afresh, a row has each field at most once. So a list with as many values as there are
    rows has exactly one from each.
    """
    module.DiscardUnknownFields()
    merged = _columns_class().FromString(module.SerializeToString()).computations.instructions
    table = {name: getattr(merged, name)[:] for name in names}
    rows = len(module.computations.instructions)
    return table if all(len(column) == rows for column in table.values()) else None


@cache
def _columns_class() -> Proto:
    kept = {_COMPUTATIONS, _INSTRUCTIONS, *_ALWAYS_SET}
    return pruned_class(_MODULE, kept.__contains__, _ALWAYS_SET.__contains__)
