"""Finds the fields of a decoded message that the schema lacks.

A depth-first walk, which skips each part whose size doesn't change under `DiscardUnknownFields`.
"""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.unknown_fields import UnknownFieldSet

from xla_protos._codecs import binary, wire
from xla_protos._codecs.parts import children, decoded, fields_toward, value_field
from xla_protos._schema.errors import EncodeError, UnknownFieldError
from xla_protos._schema.pool import ANY, POOL, Descriptor, Field, Proto, is_repeated
from xla_protos._schema.public import public_in

# DiscardUnknownFields silently stops 62 levels down. Nested in this many more levels, a message
# that is too deep for it fails to decode, and is walked instead.
_PADDING_LEVELS = wire.MAX_DEPTH - 60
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
    """Raises if writing `encoding` would lose a field. Text leaves an Any packed, and so whole."""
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
    """Yields the unknown fields at any depth. In a clean message, only an Any can hide some."""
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
    """Returns True only if there is surely no unknown field at any depth, outside an Any."""
    try:
        data = binary.serialize(proto)
    except EncodeError:  # Over 2 GiB, as a framed snapshot may be. Its parts are smaller.
        return False
    levels = _PADDING_LEVELS if len(data) > 100 else 0  # Each level takes two bytes or more.
    header = wire.tag(2, wire.DELIMITED) + wire.varint(len(data))
    for _ in range(levels):
        header = wire.tag(1, wire.DELIMITED) + wire.varint(len(header) + len(data)) + header
    if (copy := decoded(_padded_class(proto.DESCRIPTOR), header + data)) is None:
        return False
    for _ in range(levels):
        copy = copy.padding
    copy.message.DiscardUnknownFields()
    return bool(copy.message.ByteSize() == len(data))


@cache
def _padded_class(descriptor: Descriptor) -> Proto:
    """Returns the class of `message Padded { Padded padding = 1; DESCRIPTOR message = 2; }`."""
    package = f"xla_protos.padded.{descriptor.full_name}"
    file = FileDescriptorProto(name=package, package=package, dependency=[descriptor.file.name])
    fields = file.message_type.add(name="Padded").field
    for name, held in ("padding", f"{package}.Padded"), ("message", descriptor.full_name):
        fields.add(name=name, number=len(fields) + 1, type="TYPE_MESSAGE", type_name=f".{held}")
    POOL.AddSerializedFile(file.SerializeToString())
    return GetMessageClass(POOL.FindMessageTypeByName(f"{package}.Padded"))
