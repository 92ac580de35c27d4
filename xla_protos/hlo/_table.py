"""Reads columns of instructions straight from bytes.

It decodes with a copy of the schema that has only the wanted fields, so the protobuf runtime
passes over the rest without building it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import repeat
from operator import attrgetter, itemgetter
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

from xla_protos._codecs import binary
from xla_protos._files.loading import OpenFile, StrPath, open_content, open_file
from xla_protos._files.reading import DEFAULT_MAX_BYTES, Job
from xla_protos._schema.errors import excerpt, naming
from xla_protos._schema.pool import POOL, Descriptor, Field, Proto
from xla_protos._wrappers.enums import Members
from xla_protos._wrappers.packages import wrapper_class
from xla_protos.hlo._holders import MODULE, fields_toward_module, modules_in, only
from xla_protos.hlo._loading import module_in

_MODULE: Descriptor = POOL.FindMessageTypeByName(MODULE)
_ROWS_AT_ONCE = 64
_BYTES_LABEL = "<bytes>.hlo"  # By this name, what shows no type is a bare module.
_as_list = itemgetter(slice(None))
_COMPUTATIONS = _MODULE.fields_by_name["computations"]
_COMPUTATION_NAME = _COMPUTATIONS.message_type.fields_by_name["name"]
_INSTRUCTIONS = _COMPUTATIONS.message_type.fields_by_name["instructions"]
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
    scalar field, such as `shape.dimensions`. An unset field gives its default. The input,
    the options and the errors are those of `hlo.load`.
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
    table: dict[str, list[Any]] = {name: [] for name in paths}
    readers = [
        (table[name], _reader(name, path[-1]))
        for name, path in paths.items()
        if name != "computation"
    ]
    computations = _pruned_module(file, wanted, skip_unknown).computations
    for computation in [computations] if hasattr(computations, "instructions") else computations:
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
        if holder and fields[-1].is_repeated:
            raise ValueError(f"column {excerpt(column)}: {name} holds many messages, not one value")
    if holder:
        raise ValueError(f"column {excerpt(column)} is a message; name one of its fields")
    return fields


def _reader(column: str, leaf: Field) -> Callable[[list[Proto]], Iterable[Any]]:
    get = attrgetter(column)
    if leaf.enum_type is None:
        if leaf.is_repeated:
            return lambda rows: map(_as_list, map(get, rows))
        return lambda rows: map(get, rows)
    member = Members(wrapper_class(leaf.enum_type)).__getitem__
    if leaf.is_repeated:
        return lambda rows: [list(map(member, values[:])) for values in map(get, rows)]
    return lambda rows: map(member, map(get, rows))


def _pruned_module(file: OpenFile, wanted: frozenset[Field], skip_unknown: bool) -> Proto:
    root, data, skipped = file.reading
    # Skipped names must be reported, and profiles and executables hold their modules as bytes.
    whole = skipped or file.built is not None or not fields_toward_module(root)
    if whole or _MIGRATED in wanted:
        return module_in(file, file.decode(None, skip_unknown)).message.proto
    with naming(file.label):
        return only(list(modules_in(binary.parse(_pruned_class(root, wanted), data))), root)


@lru_cache(maxsize=32)
def _pruned_class(root: Descriptor, wanted: frozenset[Field]) -> Proto:
    kept = defaultdict(set)
    for field in [*wanted, _COMPUTATIONS, _INSTRUCTIONS]:
        kept[field.containing_type].add(field)
    file = FileDescriptorProto(name="pruned", package="xla", syntax="proto3")
    pending = [root]
    for descriptor in pending:
        fields = kept[descriptor]
        if descriptor is not _MODULE:
            fields.update(fields_toward_module(descriptor))
        declared = file.message_type.add(name=_flat_name(descriptor)).field
        for field in sorted(fields, key=attrgetter("number")):
            copy: Proto = declared.add(name=field.name, number=field.number)
            # Declared singular, the computations merge into one that has all their instructions.
            merged = field is _COMPUTATIONS and _COMPUTATION_NAME not in wanted
            copy.label = (
                copy.LABEL_REPEATED if field.is_repeated and not merged else copy.LABEL_OPTIONAL
            )
            copy.type = copy.TYPE_INT32 if field.enum_type else field.type
            if held := field.message_type:
                copy.type_name = f".xla.{_flat_name(held)}"
                pending += [held] * (held not in pending)
    pool = DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return GetMessageClass(pool.FindMessageTypeByName(f"xla.{_flat_name(root)}"))


def _flat_name(descriptor: Descriptor) -> str:
    return str(descriptor.full_name).removeprefix("xla.").replace(".", "_")
