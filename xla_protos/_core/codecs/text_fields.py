"""What the text reader needs to know of each field: how to parse it, and how to encode it."""

import struct
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorProto

from xla_protos._core.codecs import wire
from xla_protos._core.codecs.text_values import parser_of
from xla_protos._core.codecs.wire import varint
from xla_protos._core.schema.pool import Descriptor, Field, is_repeated


class TextField:
    """One field. Sets of fields are bit masks, by `Field.index`."""

    def __init__(self, field: Field) -> None:
        self.descriptor = field
        self.message_type: Descriptor | None = field.message_type
        self.is_repeated = is_repeated(field)
        self.has_presence: bool = field.has_presence
        self.parse = parser_of(field)
        self.encode = _encoder_of(field)
        # A field that may be given only once has a bit, and conflicts with its whole oneof.
        self.bit = 0 if self.is_repeated else 1 << field.index
        oneof = field.containing_oneof
        self.conflicts: int = sum(1 << case.index for case in oneof.fields) if oneof else self.bit


text_field = cache(TextField)


@cache
def reserved_names(descriptor: Descriptor) -> frozenset[str]:
    """Returns the names of a message's retired fields, which the format has readers skip."""
    file = FileDescriptorProto.FromString(descriptor.file.serialized_pb)
    candidates = file.message_type
    for name in descriptor.full_name.removeprefix(f"{file.package}.").split("."):
        message = next(candidate for candidate in candidates if candidate.name == name)
        candidates = message.nested_type
    return frozenset(message.reserved_name)


def _encoder_of(field: Field) -> Callable[[Any], bytes]:
    """Returns the function from a number, or from bytes, to the field's tag and value."""
    wire_type = wire.wire_type_of(field)
    tag = wire.tag(field.number, wire_type)
    if wire_type == wire.DELIMITED:
        header = lru_cache(maxsize=1024)(lambda size: tag + varint(size))
        return lambda data: header(len(data)) + data
    if field.cpp_type not in wire.INTEGER_RANGES:
        pack = struct.Struct("<f" if wire_type == wire.FIXED32 else "<d").pack
        return lambda number: tag + pack(number)
    valid = wire.INTEGER_RANGES[field.cpp_type]
    low, high, size = valid.start, valid.stop, wire.FIXED_SIZES.get(wire_type)

    def encode_integer(number: int) -> bytes:
        if not low <= number < high:
            raise ValueError(f"{number if abs(number) < 10**30 else 'the value'} is out of range")
        if size:
            return tag + number.to_bytes(size, "little", signed=low < 0)
        return tag + varint(number if number >= 0 else number + 2**64)

    return encode_integer
