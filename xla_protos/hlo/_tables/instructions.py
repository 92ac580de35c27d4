"""Reads columns of instructions straight from bytes.

The parser is given a copy of the schema that has only the wanted fields, so it builds no others.
"""

from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from itertools import repeat
from operator import attrgetter, itemgetter
from typing import Any

from xla_protos._core.codecs import binary
from xla_protos._core.schema.errors import excerpt
from xla_protos._core.schema.pool import Descriptor, Field, Proto, is_repeated
from xla_protos._core.schema.reduced import reduced_class
from xla_protos._core.wrappers.packages import wrapper_class
from xla_protos._core.wrappers.rules import EnumRule
from xla_protos._files.errors import errors_in_file
from xla_protos._files.layers import DEFAULT_MAX_BYTES
from xla_protos._files.load import OpenFile
from xla_protos._files.path_or_bytes import PathOrBytes, open_path_or_bytes
from xla_protos.hlo._base.holders import fields_toward_module, modules_in, require_one_module
from xla_protos.hlo._base.types import ComputationPb, InstructionPb, ModulePb
from xla_protos.hlo._load import module_in

_MODULE: Descriptor = ModulePb.DESCRIPTOR
COMPUTATION_FIELDS = ComputationPb.DESCRIPTOR.fields_by_name
INSTRUCTION_FIELDS = InstructionPb.DESCRIPTOR.fields_by_name
_COMPUTATIONS = _MODULE.fields_by_name["computations"]
_INSTRUCTIONS = COMPUTATION_FIELDS["instructions"]
_ALWAYS_SET = {INSTRUCTION_FIELDS["name"], INSTRUCTION_FIELDS["opcode"]}
_BATCH_SIZE = 64  # An instruction's Python object costs more than its data, so few live at once.
_as_list = itemgetter(slice(None))


def instruction_table(
    path_or_bytes: PathOrBytes,
    columns: Iterable[str],
    *,
    skip_unknown: bool = False,
    max_bytes: int = DEFAULT_MAX_BYTES,
    verify: bool = True,
) -> dict[str, list[Any]]:
    """Returns one list per column, with a row for each instruction in stored order.

        hlo.instruction_table("module.hlo.pb", ["computation", "opcode", "shape.dimensions"])

    A column is the dotted path of a scalar or repeated scalar field, or `computation` for the name
    of the instruction's computation. An unset field gives its default. Any other column raises
    `ValueError`. The input, the options and the other errors are those of `hlo.load`.
    """
    if isinstance(columns, str):
        raise TypeError(f"columns takes a list of names, such as [{excerpt(columns)}]")
    paths = {name: _path_of(name) for name in columns}
    file = open_path_or_bytes(path_or_bytes, None, max_bytes, verify)
    wanted = frozenset(field for path in paths.values() for field in path)
    module = reduced_module(file, wanted, skip_unknown)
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
        for start in range(0, len(instructions), _BATCH_SIZE):
            rows = instructions[start : start + _BATCH_SIZE]
            for column, read in readers:
                column += read(rows)
        if "computation" in table:
            table["computation"] += repeat(computation.name, len(instructions))
    return table


def _path_of(column: str) -> list[Field]:
    """Returns the fields that lead to a column's value."""
    if column == "computation":
        return [COMPUTATION_FIELDS["name"]]
    holder: Descriptor | None = InstructionPb.DESCRIPTOR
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
    """Returns a function from instructions to their values in a column."""
    get = attrgetter(column)
    if leaf.enum_type is None:
        if is_repeated(leaf):
            return lambda rows: map(_as_list, map(get, rows))
        return lambda rows: map(get, rows)
    member = cache(EnumRule(column, wrapper_class(leaf.enum_type)).read)
    if is_repeated(leaf):
        return lambda rows: [list(map(member, values[:])) for values in map(get, rows)]
    return lambda rows: map(member, map(get, rows))


def reduced_module(file: OpenFile, wanted: frozenset[Field], skip_unknown: bool) -> Proto:
    """Returns the file's module, with only the wanted fields of computations and instructions.

    If no field of a computation is wanted, `computations` is one message with all instructions.
    """
    root, data, skipped, message = file.parsed
    if (
        skipped  # Unknown names in text must be reported.
        or message is not None
        or not fields_toward_module(root)  # Profiles and executables hold modules as bytes.
        or INSTRUCTION_FIELDS["original_value"] in wanted  # Its old layouts need migrating.
    ):
        module = module_in(file, file.decode(None, skip_unknown)).message
        root, data = _MODULE, module.proto.SerializeToString()
    with errors_in_file(file.path):
        return require_one_module(modules_in(binary.parse(_holder_class(root, wanted), data)), root)


@lru_cache(maxsize=32)
def _holder_class(root: Descriptor, wanted: frozenset[Field]) -> Proto:
    def keeps(field: Field) -> object:
        holder = field.containing_type
        leads_to_module = holder and holder is not _MODULE and field in fields_toward_module(holder)
        return leads_to_module or field in wanted or field in (_COMPUTATIONS, _INSTRUCTIONS)

    merged = _COMPUTATIONS if wanted.isdisjoint(COMPUTATION_FIELDS.values()) else None
    return reduced_class(root, keeps, lambda field: is_repeated(field) and field is not merged)


def _as_whole_columns(module: Proto, names: Iterable[str]) -> dict[str, list[Any]] | None:
    """Reads each field as one list, with no object per instruction. None if any lacks a field.

    Once it is encoded again, an instruction has each field at most once. So a list with as many
    values as there are instructions has exactly one from each.
    """
    module.DiscardUnknownFields()
    merged = _columns_class().FromString(module.SerializeToString()).computations.instructions
    table = {name: getattr(merged, name)[:] for name in names}
    rows = len(module.computations.instructions)
    return table if all(len(column) == rows for column in table.values()) else None


@cache
def _columns_class() -> Proto:
    """A module whose instructions merge into one, which lists all their names and opcodes."""
    kept = {_COMPUTATIONS, _INSTRUCTIONS, *_ALWAYS_SET}
    return reduced_class(_MODULE, kept.__contains__, _ALWAYS_SET.__contains__)
