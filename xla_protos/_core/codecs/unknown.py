"""Finds the fields of a decoded message that the schema lacks.

A depth-first walk, which skips each part whose skeleton has no unknown field.
"""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from google.protobuf.unknown_fields import UnknownFieldSet

from xla_protos._core.codecs import binary, wire
from xla_protos._core.codecs.skeleton import has_only_known_fields
from xla_protos._core.codecs.traversal import children, fields_toward, value_field
from xla_protos._core.schema.errors import EncodeError, UnknownFieldError
from xla_protos._core.schema.pool import ANY, Descriptor, Field, Proto, is_repeated
from xla_protos._core.schema.public import public_in

_MAX_SHOWN = 5
_ANY = frozenset([ANY])


@public_in("xla_protos")
class UnknownField(NamedTuple):
    """A field number that the schema lacks, and the path of the message that holds it."""

    path: str
    number: int

    def __str__(self) -> str:
        return f"field {self.number} in {self.path or 'the top level'}"


def refuse_to_drop(proto: Proto, encoding: str, *, inside_any: bool) -> None:
    """Raises if writing `encoding` would lose a field. `inside_any` also checks packed values."""
    if found := list(islice(unknown_in(proto, inside_any), _MAX_SHOWN + 1)):
        listed = ", ".join(map(str, found[:_MAX_SHOWN]))
        raise UnknownFieldError(
            f"this {proto.DESCRIPTOR.full_name} has fields that the schema lacks, and {encoding}"
            f" can't hold them: {listed}{' and more' if len(found) > _MAX_SHOWN else ''}",
            "write binary, or pass {skip_unknown} to drop them",
        )


def unknown_in(
    proto: Proto, inside_any: bool, path: str = "", depth: int = 0, known_clean: bool = False
) -> Iterator[UnknownField]:
    """Yields the unknown fields at any depth. If the skeleton has none, only an Any can."""
    descriptor, clean = proto.DESCRIPTOR, known_clean or _is_clean(proto)
    if not clean:
        unknown: Any = UnknownFieldSet(proto)
        numbers = dict.fromkeys(field.field_number for field in unknown)
        yield from (UnknownField(path, number) for number in numbers)
    elif not inside_any:
        return
    if descriptor.full_name == ANY:
        if inside_any and depth < wire.MAX_DEPTH and (content := binary.unpack(proto)) is not None:
            yield from unknown_in(content, inside_any, join(path, "value"), depth + 1)
        return
    for field in fields_toward(descriptor, _ANY) if clean else _message_fields(descriptor):
        if is_repeated(field) or proto.HasField(field.name):
            for key, child in children(field, getattr(proto, field.name)):
                step = field.name if key is None else f"{field.name}[{key!r}]"
                yield from unknown_in(child, inside_any, join(path, step), depth + 1, clean)


@cache
def _message_fields(descriptor: Descriptor) -> list[Field]:
    return [field for field in descriptor.fields if value_field(field).message_type]


def join(path: str, step: str) -> str:
    return f"{path}.{step}" if path else step


def _is_clean(proto: Proto) -> bool:
    try:
        return has_only_known_fields(proto.DESCRIPTOR, binary.serialize(proto))
    except EncodeError:  # Over 2 GiB, as a framed snapshot may be. Its parts are smaller.
        return False
