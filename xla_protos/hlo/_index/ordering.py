"""Keeps inputs before what reads them, and finds the cycles that make that impossible."""

import heapq
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import Any, Generic, TypeAlias

from xla_protos._schema.errors import ContentError, excerpt
from xla_protos.hlo._index.indexes import T

Neighbours: TypeAlias = Callable[[T], Sequence[T]]


def in_order(items: Iterable[T], inputs: Neighbours[T]) -> list[T]:
    """Keeps the order, but moves an input that comes too late to just before its first reader."""
    done: dict[int, T] = {}
    for item in items:
        for needed in inputs(item):
            if id(needed.proto) not in done:
                _finish(item, inputs, done)
                break
        done[id(item.proto)] = item
    return list(done.values())


def _finish(start: T, inputs: Neighbours[T], done: dict[int, T]) -> None:
    path, begun = [(start, iter(inputs(start)))], {id(start.proto)}
    while path:
        item, rest = path[-1]
        needed = next((each for each in rest if id(each.proto) not in done), None)
        if needed is None:
            done[id(item.proto)] = item
            path.pop()
        elif id(needed.proto) in begun:
            raise cycle(item, needed)
        else:
            begun.add(id(needed.proto))
            path.append((needed, iter(inputs(needed))))


def cycle(reader: Any, needed: Any) -> ContentError:
    first, second = excerpt(reader.name), excerpt(needed.name)
    return ContentError(f"a cycle: {first} would depend on {second}, which depends on {first}")


class Levels(Generic[T]):
    """A number for each item, above those of its inputs, so that most new edges need no search."""

    def __init__(self, ordered: list[T], inputs: Neighbours[T], readers: Neighbours[T]) -> None:
        self._inputs, self._readers = inputs, readers
        self._levels: dict[int, float] = {id(item.proto): n for n, item in enumerate(ordered)}
        self._unplaced: dict[int, T] = {}
        self._turns = count(2)

    def admit(self, reader: T, inputs: Sequence[T]) -> None:
        """Raises `ContentError` if giving these inputs to `reader` would close a cycle."""
        for key, item in list(self._unplaced.items()):
            self._lift(item, self._inputs(item))
            del self._unplaced[key]
        self._lift(reader, inputs)

    def add(self, item: T) -> None:
        self._unplaced[id(item.proto)] = item

    def discard(self, item: T) -> None:
        self._unplaced.pop(id(item.proto), None)
        self._levels.pop(id(item.proto), None)

    def edited(self, item: T, field: str | None) -> None:
        if field in (None, "id", "operand_ids", "control_predecessor_ids"):
            self.add(item)

    def _lift(self, start: T, inputs: Sequence[T]) -> None:
        """Puts an item above these inputs, and what reads it above that, lowest first."""
        levels, first = self._levels, id(start.proto)
        step = 1 / next(self._turns)  # It shrinks, so that a newcomer fits below an earlier one.
        own = levels.get(first, 0)
        floor = max((levels.get(id(item.proto), 0) for item in inputs), default=-1)
        lifted = {first: own if own > floor else floor + step}
        pending = [(own, first, start)]
        while pending:
            _, key, item = heapq.heappop(pending)
            for reader in self._readers(item):
                other = id(reader.proto)
                if other not in self._unplaced and lifted.get(other, levels[other]) <= lifted[key]:
                    if other not in lifted:
                        heapq.heappush(pending, (levels[other], other, reader))
                    lifted[other] = lifted[key] + step
        for item in inputs:
            if id(item.proto) in lifted:
                raise cycle(start, item)
        levels.update(lifted)
