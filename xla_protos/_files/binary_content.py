"""Weighs binary data by the first value of each field, down the tree."""

import re
from functools import cache
from itertools import islice
from typing import NamedTuple

from google.protobuf.message_factory import GetMessageClass

from xla_protos._codecs import binary, wire
from xla_protos._codecs.transcoding import Reading
from xla_protos._files.evidence import Evidence
from xla_protos._schema.errors import DecodeError
from xla_protos._schema.pool import Descriptor, all_types

CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x1f]")
# These keep the sample small, whatever the size of the data.
_MOST_FIELDS = 600  # In one message: more than DebugOptions has.
_MOST_PASSED = (64, 4)  # Further items of lists, to see what follows: at the top, and one down.
_STRING_START = 64  # A message has a tag or a length that is a control byte this early.
# A shorter string with control characters may parse as a message by chance.
_SHORTEST_MESSAGE = 16


def wire_fault(data: wire.Bytes) -> wire.WireError | None:
    """Returns what is wrong with the first top-level fields, if anything is."""
    try:
        list(islice(wire.records(data, 0, len(data)), _MOST_FIELDS))
    except wire.WireError as error:
        return error
    return None


class BinaryContent:
    has_names = False

    def __init__(self, data: wire.Bytes) -> None:
        self._data = data
        self._weighed: dict[Descriptor, Evidence] = {}

    def weigh(self, descriptor: Descriptor) -> Evidence:
        if descriptor not in self._weighed:
            self._weighed[descriptor] = _Sample(descriptor, self._data).evidence
        return self._weighed[descriptor]

    def fits(self) -> list[Evidence]:
        possible = [e for e in map(self.weigh, all_types()) if not e.wrong]
        exact = [e for e in possible if e.known and not e.faults]
        if len(exact) != 1:
            return exact
        # It is no sure thing if another would do as well, given one new field and odd strings.
        needed = len(exact[0].known)
        return exact + [
            e for e in possible if e.faults and len(e.known) + e.odd + bool(e.strange) >= needed
        ]

    def damage(self, descriptor: Descriptor | None) -> str | None:
        if fault := wire_fault(self._data):
            return str(fault)
        try:
            if descriptor:
                binary.parse(GetMessageClass(descriptor), self._data)
        except DecodeError as error:
            return error.cause
        return None

    def read(self, descriptor: Descriptor) -> Reading:
        return Reading(descriptor, self._data, [])


class _Expected(NamedTuple):
    name: str
    mark: str
    wire_types: tuple[int, ...]
    held: Descriptor | None
    is_string: bool


@cache
def _expected(descriptor: Descriptor) -> dict[int, _Expected]:
    return {
        field.number: _Expected(
            field.name,
            f"{descriptor.name}.{field.name}",
            tuple(wire_type for wire_type in range(6) if wire.accepts(field, wire_type)),
            field.message_type,
            field.type == field.TYPE_STRING,
        )
        for field in descriptor.fields
    }


class _Sample:
    """Looks into each message type once, so the schema bounds its depth and its size."""

    def __init__(self, descriptor: Descriptor, data: wire.Bytes) -> None:
        self.evidence, self._data = Evidence(descriptor), data
        self._visited: set[Descriptor] = set()
        self._message(descriptor, 0, len(data), (), cut=True)

    def _message(
        self, descriptor: Descriptor, start: int, end: int, path: tuple[str, ...], cut: bool
    ) -> None:
        """`cut` says that the data may stop early here, as a partly written file does."""
        self._visited.add(descriptor)
        expected, position = _expected(descriptor), start
        seen: set[int] = set()
        passable = _MOST_PASSED[len(path)] if len(path) < len(_MOST_PASSED) else 0
        try:
            for number, wire_type, first, last in wire.records(self._data, start, end):
                passable -= number in seen
                if passable < 0 or len(seen) == _MOST_FIELDS:
                    return
                if number not in seen:
                    seen.add(number)
                    if (field := expected.get(number)) is None:
                        self.evidence.strange += 1
                    elif wire_type not in field.wire_types:
                        self._wrong((*path, field.name), position)
                        self.evidence.is_wrong_at_top |= not path
                    else:
                        self._value(field, first, min(last, end), path, cut and last > end)
                position = min(last, end)
        except wire.WireError as error:
            if not (cut and isinstance(error, wire.CutShortError)):
                self._wrong(path, position)

    def _value(
        self, field: _Expected, start: int, end: int, path: tuple[str, ...], cut: bool
    ) -> None:
        data, path = self._data, (*path, field.name)
        if not field.is_string or not CONTROL_BYTES.search(
            data, start, min(end, start + _STRING_START)
        ):
            self.evidence.known.add(field.mark)
            if field.held and field.held not in self._visited:
                self._message(field.held, start, end, path, cut)
        elif end - start >= _SHORTEST_MESSAGE and not wire_fault(memoryview(data)[start:end]):
            self._wrong(path, start)
        else:
            self.evidence.odd += 1

    def _wrong(self, path: tuple[str, ...], position: int) -> None:
        self.evidence.wrong += 1
        inside = f", in {'.'.join(path)}" if path else ""
        self.evidence.where = self.evidence.where or f"at byte {position:,}{inside}"
