"""Looks into decoded messages: whether and how well bytes fit a type, and where a type occurs."""

from collections.abc import Iterator
from functools import cache

from google.protobuf import message

from xla_protos._codecs.wire import Bytes
from xla_protos._schema.pool import Descriptor, Field, Proto, copy_of, is_map, leads_to

# The pure-Python backend lets the second through.
PARSE_ERRORS = (message.DecodeError, UnicodeDecodeError)


def decoded(cls: Proto, data: Bytes) -> Proto | None:
    """Returns what the runtime makes of `data`, or None if it refuses."""
    try:
        return cls.FromString(data)
    except PARSE_ERRORS:
        return None


@cache
def holds(descriptor: Descriptor, goals: frozenset[str]) -> bool:
    """Says whether a type is one of those named, or can hold one."""
    return any(leads_to(descriptor, goal) for goal in goals)


@cache
def _routes(descriptor: Descriptor, goals: frozenset[str]) -> list[Field]:
    return [f for f in descriptor.fields if f.message_type and holds(f.message_type, goals)]


def find(proto: Proto, goals: frozenset[str]) -> Iterator[Proto]:
    """Yields the outermost messages of the types in `goals`."""
    pending = [proto]
    for part in pending:
        if part.DESCRIPTOR.full_name in goals:
            yield part
            continue
        for field in _routes(part.DESCRIPTOR, goals):
            if field.is_repeated:
                items = getattr(part, field.name)
                pending += items.values() if is_map(field) else items
            elif part.HasField(field.name):
                pending.append(getattr(part, field.name))


def unknown_bytes(proto: Proto) -> int:
    """Measures how badly the bytes that a message was decoded from fit its type."""
    known = copy_of(proto)
    known.DiscardUnknownFields()
    return int(proto.ByteSize() - known.ByteSize())
