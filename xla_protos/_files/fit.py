"""Measures how well binary data fits a message type, by letting protobuf decode a sample of it.

A wrong type often decodes without an error, but leaves fields that it can't explain. The sample
keeps the cost of counting those the same for data of any size.
"""

import re
from itertools import islice
from typing import Any

from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.unknown_fields import UnknownFieldSet

from xla_protos._core.codecs import wire
from xla_protos._core.codecs.traversal import try_decode
from xla_protos._core.schema.pool import Descriptor, Field, Proto, is_map, is_repeated
from xla_protos._files.known_types import required_fields_by_type

CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x1f]")

_MAX_WHOLE_BYTES = 1024  # A sample keeps a value of this size whole.
_MAX_SAMPLE_DEPTH = 6  # Reaches an instruction's shape in every known type.
_MAX_OUTER_RECORDS = 600  # More than DebugOptions has fields.
_MAX_INNER_RECORDS = 32
# XLA adds fields in every release, but hardly ever changes the wire type of one.
_FIELDS_PER_WRONG_TYPE = 8
# A type's required fields can match by chance in data that is mostly something else.
_FIELDS_PER_MISMATCH = 2
# A shorter string with control characters can parse as a message by chance.
_MIN_MESSAGE_BYTES = 16


class Fit:
    """What one type explains of some content, and what it doesn't."""

    def __init__(self, descriptor: Descriptor) -> None:
        self.descriptor = descriptor
        self.fields: set[str] = set()  # The fields that fit, as "Message.field".
        self.unknown = 0  # Numbers or names that the type lacks, but another release may have.
        self.wrong_types = 0  # Fields with another wire type, or a message in place of a string.
        self.binary_strings = 0  # Other strings with control characters.
        self.outer_fields_fit = True  # Many types hold a module, and differ only at the top level.

    @property
    def mismatches(self) -> int:
        return self.unknown + self.wrong_types + self.binary_strings

    @property
    def score(self) -> int:
        return len(self.fields) - self.mismatches

    @property
    def is_plausible(self) -> bool:
        return len(self.fields) >= _FIELDS_PER_WRONG_TYPE * self.wrong_types

    @property
    def has_required_fields(self) -> bool:
        """Says whether the content has the fields by which this known type is recognized."""
        return (
            any(
                names <= self.fields for names in required_fields_by_type().get(self.descriptor, [])
            )
            and len(self.fields) >= _FIELDS_PER_MISMATCH * self.mismatches
            and self.is_plausible
        )


def measure(descriptor: Descriptor, data: wire.Bytes, *, is_cut: bool = False) -> Fit | None:
    """Returns the fit, or None if protobuf refuses the sample. `is_cut` data may stop early."""
    if is_cut or len(data) > _MAX_WHOLE_BYTES:
        data = _sample(descriptor, memoryview(data), depth=0)
    outermost = try_decode(GetMessageClass(descriptor), data)
    if outermost is None:
        return None
    # One message of each type stands for all the others, so the schema bounds this walk.
    fit, messages, seen_types = Fit(descriptor), [outermost], {descriptor}
    for message in messages:
        for inner in _count_fields(message, fit):
            if inner.DESCRIPTOR not in seen_types:
                seen_types.add(inner.DESCRIPTOR)
                messages.append(inner)
        if message is outermost:
            fit.outer_fields_fit = not fit.mismatches
    return fit


def has_required_fields(descriptor: Descriptor, data: wire.Bytes, *, is_cut: bool = False) -> bool:
    """Says whether binary data is recognizably of one of the known types."""
    fit = measure(descriptor, data, is_cut=is_cut)
    return fit is not None and fit.has_required_fields


def wire_error(data: wire.Bytes) -> wire.WireError | None:
    """Returns the reason why the first fields are not in protobuf's binary format, if any."""
    try:
        list(islice(wire.records(data, 0, len(data)), _MAX_OUTER_RECORDS))
    except wire.WireError as error:
        return error
    return None


def _sample(descriptor: Descriptor, data: memoryview, depth: int) -> bytes:
    """Keeps the first value of each field, and shortens the values that are large or cut."""
    kept: dict[int, bytes] = {}
    records = wire.records(data, 0, len(data))
    try:
        for number, wire_type, start, end in islice(
            records, _MAX_INNER_RECORDS if depth else _MAX_OUTER_RECORDS
        ):
            if number in kept:
                continue
            value: wire.Bytes = data[start:end]
            if wire_type == wire.DELIMITED and (end - start > _MAX_WHOLE_BYTES or end > len(data)):
                value = _shortened(descriptor.fields_by_number.get(number), data[start:end], depth)
            kept[number] = wire.record(number, wire_type, value)
    except wire.WireError:
        pass  # The fields so far still show what the data was meant to be.
    return b"".join(kept.values())


def _shortened(declared: Field | None, value: memoryview, depth: int) -> bytes:
    if declared is None or depth == _MAX_SAMPLE_DEPTH:
        return b""
    if declared.message_type:
        return _sample(declared.message_type, value, depth + 1)
    if declared.type == declared.TYPE_STRING:
        return str(value[:64], errors="ignore").encode()
    return bytes(8)  # Valid as bytes, and as a packed list of any kind of number.


def _count_fields(message: Proto, fit: Fit) -> list[Proto]:
    """Adds a message's own fields to `fit`. Returns one inner message for each field with any."""
    descriptor, inner = message.DESCRIPTOR, []
    records: Any = UnknownFieldSet(message)
    unknown = {record.field_number: record.wire_type for record in records}
    for number, wire_type in unknown.items():
        declared = descriptor.fields_by_number.get(number)
        if declared and not wire.accepts(declared, wire_type):
            fit.wrong_types += 1
        else:
            fit.unknown += 1
    for declared, value in message.ListFields():
        item = value
        if is_repeated(declared):
            item = value[max(value)] if is_map(declared) else value[0]
        if isinstance(item, str) and CONTROL_BYTES.search(text := item.encode()):
            if len(text) >= _MIN_MESSAGE_BYTES and not wire_error(text):
                fit.wrong_types += 1
            else:
                fit.binary_strings += 1
            continue
        fit.fields.add(f"{descriptor.name}.{declared.name}")
        if isinstance(item, Message):
            inner.append(item)
    return inner
