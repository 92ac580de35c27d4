"""Finds the fields of a decoded message that the schema lacks."""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.unknown_fields import UnknownFieldSet

from xla_protos._codecs import binary, wire
from xla_protos._codecs.parts import decoded
from xla_protos._schema.errors import EncodeError, UnknownFieldError
from xla_protos._schema.pool import ANY, POOL, Descriptor, Proto, is_map, is_repeated, leads_to
from xla_protos._schema.public import public_in

# DiscardUnknownFields silently stops 62 levels down. Decoding under this many more levels fails
# for anything deeper, which shows when it can't be trusted.
_PADDING = wire.MAX_DEPTH - 60
_SHOWN = 5


@public_in("xla_protos")
class UnknownField(NamedTuple):
    """A field number that the schema lacks, and the path of the message that holds it."""

    path: str
    number: int

    def __str__(self) -> str:
        return f"field {self.number} in {self.path or 'the top level'}"


def unknown_in(proto: Proto) -> list[UnknownField]:
    return list(_find(proto, "", inside_any=True, depth=0))


def refuse_to_drop(proto: Proto, encoding: str, *, inside_any: bool) -> None:
    """Raises if writing `encoding` would lose a field. Text leaves an Any packed, and whole."""
    if found := list(islice(_find(proto, "", inside_any, 0), _SHOWN + 1)):
        listed = ", ".join(map(str, found[:_SHOWN])) + " and more" * (len(found) > _SHOWN)
        raise UnknownFieldError(
            f"this {proto.DESCRIPTOR.full_name} has fields that the schema lacks, and {encoding}"
            f" can't hold them: {listed}",
            "write binary, or pass {skip_unknown} to drop them",
        )


def _find(proto: Proto, path: str, inside_any: bool, depth: int) -> Iterator[UnknownField]:
    # First the quick test, which spares the walk through all that is clean.
    clean = _is_clean(proto)
    yield from _walk(proto, path, inside_any, depth, clean)


def _walk(
    proto: Proto, path: str, inside_any: bool, depth: int, clean: bool
) -> Iterator[UnknownField]:
    descriptor = proto.DESCRIPTOR
    if not clean:
        unknown: Any = UnknownFieldSet(proto)
        numbers = dict.fromkeys(field.field_number for field in unknown)
        yield from (UnknownField(path, number) for number in numbers)
    elif not inside_any:
        return
    if descriptor.full_name == ANY:
        if inside_any and depth < wire.MAX_DEPTH and (packed := binary.unpack(proto)) is not None:
            yield from _find(packed, join(path, "value"), inside_any, depth + 1)
        return
    for name, held in _message_fields(descriptor, only_toward_any=clean):
        for step, child in _children(proto, name, held):
            if clean:
                yield from _walk(child, join(path, step), inside_any, depth + 1, clean)
            else:
                yield from _find(child, join(path, step), inside_any, depth + 1)


def join(path: str, step: str) -> str:
    return f"{path}.{step}" if path else step


@cache
def _message_fields(descriptor: Descriptor, *, only_toward_any: bool) -> list[tuple[str, str]]:
    """Returns the name of each field that holds messages, with "one", "list" or "map"."""
    found = []
    for field in descriptor.fields:
        kind = "map" if is_map(field) else "list" if is_repeated(field) else "one"
        held = (field.message_type.fields_by_name["value"] if kind == "map" else field).message_type
        if held and (not only_toward_any or leads_to(held, ANY)):
            found.append((field.name, kind))
    return found


def _children(proto: Proto, name: str, kind: str) -> list[tuple[str, Proto]]:
    if kind == "one":
        return [(name, getattr(proto, name))] if proto.HasField(name) else []
    items = getattr(proto, name)
    if kind == "map":
        return [(f"{name}[{key!r}]", items[key]) for key in sorted(items)]
    return [(f"{name}[{index}]", item) for index, item in enumerate(items[:])]


def _is_clean(proto: Proto) -> bool:
    """Says True only if there is surely no unknown field at any depth."""
    try:
        data = binary.serialize(proto)
    except EncodeError:  # Over 2 GiB, as a framed snapshot may be. Its parts are smaller.
        return False
    levels = _PADDING if len(data) > 100 else 0  # Each level takes two bytes or more.
    header = b"\x12" + wire.varint(len(data))
    for _ in range(levels):
        header = b"\x0a" + wire.varint(len(header) + len(data)) + header
    if (copy := decoded(_padded_class(proto.DESCRIPTOR), header + data)) is None:
        return False
    for _ in range(levels):
        copy = copy.padding
    copy.message.DiscardUnknownFields()
    return bool(copy.message.ByteSize() == len(data))


@cache
def _padded_class(descriptor: Descriptor) -> Proto:
    package = f"xla_protos.padded.{descriptor.full_name}"
    file = FileDescriptorProto(name=package, package=package, dependency=[descriptor.file.name])
    fields = file.message_type.add(name="Padded").field
    for number, (name, held) in enumerate(
        [("padding", f"{package}.Padded"), ("message", descriptor.full_name)], 1
    ):
        fields.add(name=name, number=number, type="TYPE_MESSAGE", type_name=f".{held}", label=1)
    POOL.AddSerializedFile(file.SerializeToString())
    return GetMessageClass(POOL.FindMessageTypeByName(f"{package}.Padded"))
