"""What the text and JSON readers share.

Both turn their input into the binary format, which the protobuf runtime then decodes in one
native call. That is many times quicker than setting fields one by one from Python.
"""

import re
import struct
import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple

from google.protobuf.descriptor import FieldDescriptor as F
from google.protobuf.message_factory import GetMessageClass

from xla_protos._codecs import binary, wire
from xla_protos._codecs.old_releases import apply
from xla_protos._codecs.parts import decoded
from xla_protos._codecs.wire import varint
from xla_protos._schema.errors import DecodeError, UnknownFieldError, UnknownFieldWarning, excerpt
from xla_protos._schema.pool import (
    ANY,
    OLD_NAMES,
    POOL,
    Descriptor,
    Field,
    Proto,
    is_map,
    is_repeated,
)

_RANGES = {
    F.CPPTYPE_INT32: (-(2**31), 2**31),
    F.CPPTYPE_ENUM: (-(2**31), 2**31),
    F.CPPTYPE_INT64: (-(2**63), 2**63),
    F.CPPTYPE_UINT32: (0, 2**32),
    F.CPPTYPE_UINT64: (0, 2**64),
    F.CPPTYPE_BOOL: (0, 2),
}
_LINES_SHOWN = 8


class Skipped(NamedTuple):
    """A name that no release had. `owner` is the message or enum that lacks it."""

    owner: str
    name: str
    line: int


class UnknownNameError(Exception):
    """An enum lacks a value. The arguments are the enum's full name and the value."""


class Reading(NamedTuple):
    """Some content as one message type, in binary form."""

    descriptor: Descriptor
    data: wire.Bytes
    skipped: list[Skipped]

    def finish(self, skip_unknown: bool, prefix: str = "") -> Proto:
        """Returns the pb2 message, after an error or a warning for what was skipped."""
        name = self.descriptor.full_name
        if self.skipped and not skip_unknown:
            raise UnknownFieldError(
                f"cannot read {name}, as the schema lacks these names: {self.list_skipped()}",
                "correct them, upgrade xla_protos, or pass {skip_unknown} to load the rest",
            )
        proto = binary.parse(GetMessageClass(self.descriptor), self.data)
        if self.skipped:
            text = f"{prefix}left out of {name}: {self.list_skipped()}"
            warnings.warn(text, UnknownFieldWarning, stacklevel=4 if prefix else 3)
        return proto

    def list_skipped(self) -> str:
        lines = defaultdict(list)
        for owner, name, line in self.skipped:
            lines[owner, name].append(line)
        return "; ".join(
            f"{name if name.isidentifier() else excerpt(name)} in {owner}"
            f" (line{'s' * (len(at) > 1)} {', '.join(map(str, at[:_LINES_SHOWN]))}"
            + (f" and {len(at) - _LINES_SHOWN} more)" if len(at) > _LINES_SHOWN else ")")
            for (owner, name), at in lines.items()
        )


def read_any_release(read: Callable[[Descriptor], Reading], descriptor: Descriptor) -> Reading:
    """Reads text or JSON in the layout that fits it. The data is as a binary file would have it."""
    try:
        reading = read(descriptor)
    except DecodeError as error:
        if (old := _read_old(read, descriptor, re.findall(r"[\w.]+", error.cause), None)) is None:
            raise
        reading = old
    else:
        if reading.skipped:
            owners = [skipped.owner for skipped in reading.skipped]
            reading = _read_old(read, descriptor, owners, reading) or reading
    cls: Proto = GetMessageClass(descriptor)
    proto = decoded(cls, reading.data) if apply.has_options(cls) else None
    if proto is not None and (renumbered := apply.text_in_own_numbers(proto)) is not proto:
        return reading._replace(data=renumbered.SerializeToString())
    return reading


def _read_old(
    read: Callable[[Descriptor], Reading],
    descriptor: Descriptor,
    suspects: list[str],
    best: Reading | None,
) -> Reading | None:
    """Returns the reading that skips the fewest names, if the types at fault ever changed."""
    from xla_protos._codecs.old_releases.layouts import releases_for_text, rewrite
    from xla_protos._codecs.old_releases.old_types import with_old_layout

    for release in releases_for_text(descriptor, suspects):
        with suppress(DecodeError):
            _, data, skipped = read(with_old_layout(descriptor, release))
            if best is None or len(skipped) < len(best.skipped):
                best = Reading(descriptor, rewrite(descriptor, data, release), skipped)
            if not skipped:
                break
    return best


def checked_text(text: object) -> str:
    """Returns a str, or UTF-8 bytes as one, without a BOM."""
    if isinstance(text, bytes | bytearray | memoryview):
        try:
            return str(text, "utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise DecodeError(f"line {line} is not UTF-8", "save the file as UTF-8") from None
    if not isinstance(text, str):
        raise TypeError(f"expected str or bytes, got {type(text).__name__}; for a file, use load")
    return text.removeprefix("\ufeff")


class Slot:
    """How to write one field, and which others it can't stand beside."""

    def __init__(self, field: Field, json: bool) -> None:
        self.field = field
        self.held: Descriptor | None = field.message_type
        self.repeated: bool = is_repeated(field)
        self.is_map = is_map(field)
        self.tag = wire.tag(field.number, wire.wire_type_of(field))
        self.encode = _encoder(field, self.tag)
        # One bit for each field that may be given only once. `rivals` has those of its oneof.
        self.bit = 0 if self.repeated and not json else 1 << field.index
        oneof = field.containing_oneof
        self.rivals: int = sum(1 << case.index for case in oneof.fields) if oneof else self.bit
        if enum := field.enum_type:
            names = {value.name: value.number for value in enum.values}
            self.enum_numbers: dict[str, int] = {**OLD_NAMES.get(enum.full_name, {}), **names}

    def clash(self, seen: int) -> str:
        """Says why the field can't be set after those in `seen`."""
        if seen & self.bit:
            return f"{self.field.name} is given twice"
        other = self.field.containing_type.fields[(seen & self.rivals).bit_length() - 1]
        return f"{self.field.name} and {other.name} share a oneof, so only one may be given"


class Slots(dict[str, Slot | None]):
    """A message's fields by name, old names too. Each is worked out on first use."""

    def __init__(self, fields: dict[str, Field], json: bool) -> None:
        self._fields, self._json, self.names = fields, json, fields.keys()

    def __missing__(self, name: str) -> Slot | None:
        if name not in self._fields:
            return None
        slot = self[name] = Slot(self._fields[name], self._json)
        return slot


@cache
def slots_of(descriptor: Descriptor, json: bool) -> Slots:
    old = OLD_NAMES.get(descriptor.full_name, {})
    fields = {name: descriptor.fields_by_number[number] for name, number in old.items()}
    if json:
        fields |= {_camel_case(name): field for name, field in fields.items()}
        fields |= {field.json_name: field for field in descriptor.fields}
    return Slots(fields | dict(descriptor.fields_by_name), json)


def _camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word[:1].upper() + word[1:] for word in rest)


def _encoder(field: Field, tag: bytes) -> Callable[[Any], bytes]:
    """Returns the function from a number, or from bytes, to the field's binary form."""
    wire_type = wire.wire_type_of(field)
    if wire_type == wire.DELIMITED:
        heading = lru_cache(maxsize=1024)(lambda size: tag + varint(size))
        return lambda data: heading(len(data)) + data
    if field.cpp_type not in _RANGES:
        pack = struct.Struct("<f" if wire_type == wire.FIXED32 else "<d").pack

        def encode_float(number: float) -> bytes:
            try:
                return tag + pack(number)
            except OverflowError:
                raise ValueError(f"{number} is out of range") from None

        return encode_float
    low, high = _RANGES[field.cpp_type]
    size = wire.FIXED_SIZES.get(wire_type)

    def encode_integer(number: int) -> bytes:
        if not low <= number < high:
            raise ValueError(f"{number if abs(number) < 10**30 else 'the value'} is out of range")
        if size:
            return tag + number.to_bytes(size, "little", signed=low < 0)
        return tag + varint(number if number >= 0 else number + 2**64)

    return encode_integer


def packed_any(url: str, held: Descriptor, data: wire.Bytes) -> bytes:
    """Returns an Any's fields. Its content is re-encoded, to the bytes that packing would give."""
    value = binary.serialize(binary.parse(GetMessageClass(held), data))
    cls: Proto = GetMessageClass(POOL.FindMessageTypeByName(ANY))
    return binary.serialize(cls(type_url=url, value=value))
