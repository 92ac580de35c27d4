"""The pieces of the binary format that the protobuf runtime does not expose."""

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import TypeAlias

from google.protobuf.descriptor import FieldDescriptor as F

from xla_protos._core.schema.pool import Field, is_repeated

Bytes: TypeAlias = bytes | bytearray | memoryview

MAX_BYTES = 2**31 - 1
MAX_DEPTH = 100
TOO_DEEP = f"messages are nested more than {MAX_DEPTH} levels deep, which is the limit"

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
FIXED_SIZES = {FIXED64: 8, FIXED32: 4}
INTEGER_RANGES = {
    F.CPPTYPE_INT32: range(-(2**31), 2**31),
    F.CPPTYPE_ENUM: range(-(2**31), 2**31),
    F.CPPTYPE_INT64: range(-(2**63), 2**63),
    F.CPPTYPE_UINT32: range(2**32),
    F.CPPTYPE_UINT64: range(2**64),
    F.CPPTYPE_BOOL: range(2),
}
_ONE_BYTE = [bytes([number]) for number in range(128)]
_WIRE_TYPES = {
    **dict.fromkeys([F.TYPE_DOUBLE, F.TYPE_FIXED64, F.TYPE_SFIXED64], FIXED64),
    **dict.fromkeys([F.TYPE_FLOAT, F.TYPE_FIXED32, F.TYPE_SFIXED32], FIXED32),
    **dict.fromkeys([F.TYPE_STRING, F.TYPE_BYTES, F.TYPE_MESSAGE], DELIMITED),
}


class WireError(Exception):
    """The bytes are not protobuf's binary format. The text is the cause alone."""


class CutShortError(WireError):
    """The bytes stop in the middle of a value."""


def varint(number: int) -> bytes:
    """Encodes a number from 0 to 2**64 - 1."""
    if number < 0x80:
        return _ONE_BYTE[number]
    if number < 0x4000:
        return _two_bytes(number & 0x7F | 0x80, number >> 7)
    return _two_bytes(number & 0x7F | 0x80, number >> 7 & 0x7F | 0x80) + _high_part(number >> 14)


_two_bytes = struct.Struct("BB").pack
_high_part = lru_cache(maxsize=256)(varint)  # A computation's ids share their high bits.


def tag(number: int, wire_type: int) -> bytes:
    return varint(number << 3 | wire_type)


def record(number: int, wire_type: int, value: Bytes) -> bytes:
    """Encodes one field: its tag, the length of a delimited value, and the value."""
    length = varint(len(value)) if wire_type == DELIMITED else b""
    return b"".join([tag(number, wire_type), length, value])


def wire_type_of(field: Field) -> int:
    """Returns the wire type of one unpacked value."""
    return _WIRE_TYPES.get(field.type, VARINT)


def accepts(field: Field, wire_type: int) -> bool:
    """Says whether a field may come with this wire type. A list may be packed."""
    return wire_type == wire_type_of(field) or (wire_type == DELIMITED and is_repeated(field))


def read_varint(data: Bytes, position: int) -> tuple[int, int]:
    """Returns the number at `position`, and the position after it."""
    number = shift = 0
    for byte in data[position : position + 10]:
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return number, position + shift // 7
    if shift < 70:
        raise CutShortError("the data is cut short inside a number")
    raise WireError("the data is corrupt: a number runs past 10 bytes")


def records(data: Bytes, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Yields the number, wire type, and start and end of the value of each field in a message.

    A field that runs past `end` is yielded too, before the error, as it still shows what the
    data was meant to be.
    """
    while position < end:
        key = data[position]
        if key < 0x80:
            position += 1
        else:
            key, position = read_varint(data, position)
        number, wire_type = key >> 3, key & 7
        if not 0 < number < 1 << 29:
            raise WireError(f"the data is corrupt: {number} is not a field number")
        if wire_type == DELIMITED:
            if position < end and data[position] < 0x80:
                size, start = data[position], position + 1
            else:
                size, start = read_varint(data, position)
            position = start + size
        elif wire_type == VARINT:
            start, position = position, read_varint(data, position)[1]
        elif wire_type in FIXED_SIZES:
            start, position = position, position + FIXED_SIZES[wire_type]
        else:
            raise WireError(f"the data is corrupt: field {number} has wire type {wire_type}")
        yield number, wire_type, start, position
    if position > end:
        raise CutShortError(f"the data is cut short: its last field lacks {position - end:,} bytes")
