"""The view of a list of messages. A message that only moves within the list stays live.

protobuf copies whatever is inserted. Sorting is its only way to move a message, so a rearrangement
is done as a sort by each message's new position.
"""

from collections.abc import Iterator
from sys import getrefcount
from typing import Any, TypeVar

from xla_protos._core.schema.pool import Proto, copy_of
from xla_protos._core.wrappers.rules import BAD_VALUE_ERRORS, MessageRule
from xla_protos._core.wrappers.sequences import Repeated
from xla_protos._core.wrappers.watching import WATCHERS

T = TypeVar("T")
_new = object.__new__
# Inserting or deleting one item shifts those after it, about a thousand times quicker than a sort.
_MAX_SHIFTS = 1000


class RepeatedMessages(Repeated[T]):
    """A message that a wrapper still refers to is never overwritten: it is detached instead."""

    __slots__ = ("__weakref__",)
    _rule: MessageRule

    def __iter__(self) -> Iterator[T]:
        cls, position = self._rule.cls, 0
        while True:
            try:
                raw = self._items[position]  # Assigning to the field may replace `_items` mid-loop.
            except IndexError:
                return
            wrapper = _new(cls)
            wrapper.proto = raw
            yield wrapper
            position += 1

    def __getitem__(self, index: int | slice) -> Any:
        if type(index) is slice:
            return list(map(self._rule.read, self._items[index]))
        wrapper = _new(self._rule.cls)
        wrapper.proto = self._items[index]
        return wrapper

    def append(self, value: T) -> None:
        try:
            raw = self._rule.copy_if_recursive(self._rule.check(value))
        except BAD_VALUE_ERRORS as error:
            raise self._rule.with_field_name(error) from None
        if WATCHERS:
            self._will_edit(only_appends=True)
        self._items.add().CopyFrom(raw)

    def _extend(self, raws: list[Any]) -> None:
        add = self._items.add
        for raw in list(map(self._rule.copy_if_recursive, raws)):
            add().CopyFrom(raw)

    def _replace(self, position: int, raw: Any) -> None:
        items = self._items
        if getrefcount(items[position]) == 1:  # No wrapper refers to it, so overwrite it in place.
            items[position].CopyFrom(self._rule.copy_if_recursive(raw))
        elif raw is not items[position]:
            items.insert(position, self._rule.copy_if_recursive(raw))
            del items[position + 1]

    def _splice(self, positions: range, raws: list[Any]) -> None:
        """Messages that only move within the slice stay live. Other messages are copied in."""
        items = self._items
        held = [items[position] for position in positions]
        leaving = dict(zip(map(id, held), positions, strict=True))
        # For each new item: its old position, or None if it comes from outside the slice.
        origins = [leaving.pop(id(raw), None) for raw in raws]
        staying = [origin for origin in origins if origin is not None]
        # Copy first, since a new item may be, or contain, a message that is about to change.
        raws = [
            self._rule.copy_if_recursive(raw) if origin is None else raw
            for raw, origin in zip(raws, origins, strict=True)
        ]
        shifts = len(leaving) + len(raws) - len(staying)
        if positions.step != 1 or shifts > _MAX_SHIFTS or staying != sorted(staying):
            self._splice_by_sorting(positions, raws, origins)
        elif len(raws) == len(positions) and not staying:
            held.clear()  # Our own references would make `_replace` shift the list.
            for position, raw in zip(positions, raws, strict=True):
                self._replace(position, raw)
        else:
            for position in reversed(leaving.values()):
                del items[position]
            for offset, origin in enumerate(origins):
                if origin is None:
                    items.insert(positions.start + offset, raws[offset])

    def _splice_by_sorting(
        self, positions: range, raws: list[Any], origins: list[int | None]
    ) -> None:
        """Appends the new messages, sorts all into place, and cuts off the messages that leave."""
        items = self._items
        result = items[:]
        for offset, origin in enumerate(origins):
            if origin is None:
                source, raws[offset] = raws[offset], items.add()
                raws[offset].CopyFrom(source)
        if positions.step == 1:
            result[positions.start : positions.start + len(positions)] = raws
        else:
            for position, raw in zip(positions, raws, strict=True):
                result[position] = raw
        # `result` keeps the messages that stay alive, so their ids are stable.
        rank = {id(raw): position for position, raw in enumerate(result)}
        items.sort(key=lambda raw: rank.get(id(raw), len(result)))
        if len(items) > len(result):
            del items[len(result) :]


class DetachedList(list[Proto]):
    """Stands in for the pb2 container in a view whose field has since been assigned to."""

    def __init__(self, items: list[Proto], cls: Proto) -> None:
        super().__init__(items)
        self._cls = cls

    def add(self) -> Proto:
        self.append(self._cls())
        return self[-1]

    def insert(self, position: Any, raw: Proto) -> None:
        super().insert(position, copy_of(raw))
