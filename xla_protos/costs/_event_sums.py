"""Sums batches of events by group, in NumPy, and takes nested events out of those around them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np

from xla_protos._columns import Array


class EventSums:
    """The number and the duration of the events that share some columns' values."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[Any, ...], int] = defaultdict(count().__next__)
        self._totals = np.zeros((2, 0), np.int64)

    def add(self, batch: dict[str, Array], by: Sequence[str]) -> None:
        self._add(self._groups(batch, by), batch["occurrences"], batch["duration_ps"])

    def add_nested(self, batches: Iterable[dict[str, Array]], by: Sequence[str]) -> None:
        """Takes one line's events, and leaves out of each the time of the events inside it."""
        times = "occurrences", "start_ps", "duration_ps"
        if parts := [(self._groups(each, by), *(each[name] for name in times)) for each in batches]:
            groups, occurrences, starts, durations = map(np.concatenate, zip(*parts, strict=True))
            single = occurrences == 1  # An event that sums several up has no start.
            durations[single] = _self_times(starts[single], durations[single])
            self._add(groups, occurrences, durations)

    def __iter__(self) -> Iterator[tuple[tuple[Any, ...], int, int]]:
        return zip(self._numbers, *self._totals.tolist(), strict=False)

    def _groups(self, batch: dict[str, Array], by: Sequence[str]) -> Array:
        keys = zip(*(batch[column].tolist() for column in by), strict=True)
        return np.fromiter(map(self._numbers.__getitem__, keys), np.int64)

    def _add(self, groups: Array, occurrences: Array, durations: Array) -> None:
        if (size := self._totals.shape[1]) < len(self._numbers):
            self._totals = np.pad(self._totals, [(0, 0), (0, 2 * len(self._numbers) - size)])
        np.add.at(self._totals[0], groups, occurrences)
        np.add.at(self._totals[1], groups, durations)


def _self_times(starts: Array, durations: Array) -> Array:
    """Subtracts from each event those directly inside it, with a stack of the open events."""
    order = np.lexsort((-durations, starts))
    ends = (starts + durations)[order]
    if np.all(ends[1:] > ends[:-1]):
        return durations
    parents, end_of = [], [*ends.tolist(), math.inf]
    stack = [len(ends)]  # An extra event, which holds all the others.
    for event, end in enumerate(end_of[:-1]):
        while end_of[stack[-1]] < end:
            stack.pop()
        parents.append(stack[-1])
        stack.append(event)
    own = np.append(durations, 0)
    np.subtract.at(own, np.append(order, len(ends))[parents], durations[order])
    return own[:-1].clip(min=0)
