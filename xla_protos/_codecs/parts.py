"""Looks into decoded messages: whether and how well bytes fit a type, and where a type occurs."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from google.protobuf import message

from xla_protos._codecs.wire import Bytes
from xla_protos._schema.pool import Descriptor, Field, Proto, copy_of, is_map, is_repeated, leads_to

# The pure-Python backend lets the second through.
PARSE_ERRORS = (message.DecodeError, UnicodeDecodeError)


def decoded(cls: Proto, data: Bytes) -> Proto | None:
    """Returns what the runtime makes of `data`, or None if it refuses."""
    try:
        return cls.FromString(data)
    except PARSE_ERRORS:
        return None


def value_field(field: Field) -> Field:
    """Returns the field that describes a map's values. Any other field describes its own."""
    return field.message_type.fields_by_name["value"] if is_map(field) else field


def children(field: Field, value: Any) -> Iterable[tuple[Any, Proto]]:
    """Returns the messages in a field's value, each after its map key, its index, or None."""
    if is_map(field):
        return [(key, value[key]) for key in sorted(value)]
    return enumerate(value[:]) if is_repeated(field) else [(None, value)]


@cache
def holds(descriptor: Descriptor, goals: frozenset[str]) -> bool:
    """Says whether a type is one of those named, or can hold one."""
    return any(leads_to(descriptor, goal) for goal in goals)


@cache
def fields_toward(descriptor: Descriptor, goals: frozenset[str]) -> list[Field]:
    """Returns the fields of a message type through which one of the named types can be reached."""
    return [f for f in descriptor.fields if f.message_type and holds(f.message_type, goals)]


def find(proto: Proto, goals: frozenset[str]) -> Iterator[Proto]:
    """Yields the outermost messages of the named types, in field order."""
    return (part for part in search(proto, goals) if part.DESCRIPTOR.full_name in goals)


def search(proto: Proto, goals: frozenset[str]) -> Iterator[Proto]:
    """Yields the messages that `find` does, and those that it passes on the way, depth first."""
    yield proto
    if proto.DESCRIPTOR.full_name in goals:
        return
    for field in fields_toward(proto.DESCRIPTOR, goals):
        if is_repeated(field):
            items = getattr(proto, field.name)
            for item in items.values() if is_map(field) else items:
                yield from search(item, goals)
        elif proto.HasField(field.name):
            yield from search(getattr(proto, field.name), goals)


def unknown_bytes(proto: Proto) -> int:
    """Measures how badly the bytes that a message was decoded from fit its type."""
    known = copy_of(proto)
    known.DiscardUnknownFields()
    return int(proto.ByteSize() - known.ByteSize())
