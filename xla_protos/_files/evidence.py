"""Measures how well binary data fits a message type, from a small sample of it.

A wrong type often decodes without an error, and checking a whole decoded module would take longer
than decoding it. So this looks at the first value of each field, down the tree, and no further.
"""

import re
from functools import cache
from typing import NamedTuple

from xla_protos._codecs import wire
from xla_protos._schema.pool import Descriptor

CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_MOST_FIELDS = 600
_MOST_LEVELS = 6
_MOST_REPEATS = 64  # At the top level. One down it is 4, and below that none.


class _Expected(NamedTuple):
    mark: str
    wire_types: tuple[int, ...]
    held: Descriptor | None
    is_string: bool


@cache
def _expected(descriptor: Descriptor) -> dict[int, _Expected]:
    return {
        field.number: _Expected(
            f"{descriptor.name}.{field.name}",
            tuple(wire_type for wire_type in range(6) if wire.accepts(field, wire_type)),
            field.message_type,
            field.type == field.TYPE_STRING,
        )
        for field in descriptor.fields
    }


class Evidence:
    """What a sample showed.

    `known` holds the fields that fit. `strange` counts what another XLA release could explain,
    such as an unknown number. `wrong` counts what hardly any could, such as another wire type.
    `odd` counts strings with control characters, which are more often messages read as strings.
    """

    def __init__(
        self, descriptor: Descriptor, data: wire.Bytes, *, from_text: bool = False
    ) -> None:
        self.descriptor, self._from_text = descriptor, from_text
        self.known: set[str] = set()
        self.strange = self.wrong = self.odd = 0
        self._data, self._budget = data, _MOST_FIELDS
        self._visited: set[Descriptor] = set()
        self._sample(descriptor, 0, len(data), 0, cut=True)
        # How many fields would fit if odd strings were meant, and one number were a new field.
        self.reach = len(self.known) + self.odd + min(self.strange, 1)

    @property
    def faults(self) -> int:
        return self.strange + self.wrong + self.odd

    @property
    def is_plausible(self) -> bool:
        return len(self.known) >= self.strange + self.odd + 8 * self.wrong

    @property
    def score(self) -> int:
        return len(self.known) - self.faults

    def _sample(self, descriptor: Descriptor, start: int, end: int, level: int, cut: bool) -> None:
        """`cut` says that the data may stop early here, as a partly written file does."""
        data, expected, seen, repeats = self._data, _expected(descriptor), set(), 0
        self._visited.add(descriptor)
        try:
            for number, wire_type, first, last in wire.records(data, start, end):
                if number in seen:
                    repeats += 1
                    if repeats > _MOST_REPEATS >> 4 * level:
                        return
                    continue
                seen.add(number)
                self._budget -= 1
                if self._budget < 0:
                    return
                if number not in expected:
                    self.strange += 1
                    continue
                mark, wire_types, held, is_string = expected[number]
                if wire_type not in wire_types:
                    self.wrong += 1
                elif (
                    is_string
                    and not self._from_text
                    and CONTROL_BYTES.search(data, first, min(last, first + 64))
                ):
                    self.odd += 1
                else:
                    self.known.add(mark)
                    if held and level < _MOST_LEVELS and held not in self._visited:
                        self._sample(held, first, min(last, end), level + 1, cut and last > end)
        except wire.WireError as error:
            self.wrong += not (cut and isinstance(error, wire.CutShortError))
