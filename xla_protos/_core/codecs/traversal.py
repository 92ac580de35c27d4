"""Helpers for pb2 messages: decoding without an error, finding parts, counting unknown bytes."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

from google.protobuf import message

from xla_protos._core.codecs.wire import Bytes
from xla_protos._core.schema.pool import (
    Descriptor,
    Field,
    Proto,
    copy_of,
    is_map,
    is_repeated,
    leads_to,
    message_type_of,
)

if TYPE_CHECKING:
    from xla_protos.pb2.xla.service.hlo_pb2 import HloInstructionProto, HloModuleProto

# The pure-Python backend raises UnicodeDecodeError for a string that isn't UTF-8.
PARSE_ERRORS = (message.DecodeError, UnicodeDecodeError)


def try_decode(cls: Proto, data: Bytes) -> Proto | None:
    """Decodes `data` as a pb2 class, with no migration. Returns None if that fails."""
    try:
        return cls.FromString(data)
    except PARSE_ERRORS:
        return None


def value_field(field: Field) -> Field:
    """Returns the field that describes a map's values. Any other field describes its own."""
    return message_type_of(field).fields_by_name["value"] if is_map(field) else field


def children(field: Field, value: Any) -> Iterable[tuple[Any, Proto]]:
    """Returns the messages in a field's value, each after its map key, its index, or None."""
    if is_map(field):
        return [(key, value[key]) for key in sorted(value)]
    return enumerate(value[:]) if is_repeated(field) else [(None, value)]


@cache
def can_contain(descriptor: Descriptor, type_names: frozenset[str]) -> bool:
    """Says whether a type has one of these full names, or can hold a type that has."""
    return any(leads_to(descriptor, name) for name in type_names)


@cache
def fields_toward(descriptor: Descriptor, type_names: frozenset[str]) -> list[Field]:
    """Returns the fields of a message type through which one of the named types can be reached."""
    return [
        f for f in descriptor.fields if f.message_type and can_contain(f.message_type, type_names)
    ]


def find(proto: Proto, type_names: frozenset[str]) -> Iterator[Proto]:
    """Yields the outermost messages of the named types, in field order."""
    parts = walk_toward(proto, type_names)
    return (part for part in parts if part.DESCRIPTOR.full_name in type_names)


def walk_toward(proto: Proto, type_names: frozenset[str]) -> Iterator[Proto]:
    """Walks depth first through the fields that can hold a named type, and stops at each match."""
    yield proto
    if proto.DESCRIPTOR.full_name in type_names:
        return
    for field in fields_toward(proto.DESCRIPTOR, type_names):
        if is_repeated(field) or proto.HasField(field.name):
            for _, child in children(field, getattr(proto, field.name)):
                yield from walk_toward(child, type_names)


def instructions_of(module: "HloModuleProto") -> "Iterator[HloInstructionProto]":
    """Yields the instructions of every computation of a pb2 module."""
    return (item for computation in module.computations for item in computation.instructions)


def unknown_bytes(proto: Proto) -> int:
    """Returns the size of a message's unknown fields, which measures how badly its type fits."""
    known = copy_of(proto)
    known.DiscardUnknownFields()
    return int(proto.ByteSize() - known.ByteSize())
