"""The view of a list of messages, in which those that move stay live."""

from collections.abc import Iterator
from sys import getrefcount
from typing import Any, TypeVar

from xla_protos._schema.pool import Proto, copy_of
from xla_protos._wrappers.sequences import Repeated
from xla_protos._wrappers.values import REFUSALS, Messages
from xla_protos._wrappers.watching import WATCHERS

T = TypeVar("T")
_new = object.__new__
# Inserting or deleting one item shifts those after it, about a thousand times quicker than a sort.
_MOST_SHIFTS = 1000


class RepeatedMessages(Repeated[T]):
    """An item that someone holds is never overwritten: it is taken out whole."""

    __slots__ = ("__weakref__",)
    _values: Messages

    def __iter__(self) -> Iterator[T]:
        cls, position = self._values.cls, 0
        while True:
            try:
                raw = self._items[position]  # The loop's body may assign the field, and so these.
            except IndexError:
                return
            wrapper = _new(cls)
            wrapper.proto = raw
            yield wrapper
            position += 1

    def __getitem__(self, index: int | slice) -> Any:
        if type(index) is slice:
            return list(map(self._values.read, self._items[index]))
        wrapper = _new(self._values.cls)
        wrapper.proto = self._items[index]
        return wrapper

    def append(self, value: T) -> None:
        try:
            raw = self._values.source(self._values.check(value))
        except REFUSALS as error:
            raise self._values.refusal(error) from None
        if WATCHERS:
            self._will_edit(only_appends=True)
        self._items.add().CopyFrom(raw)

    def _extend(self, raws: list[Any]) -> None:
        add = self._items.add
        for raw in list(map(self._values.source, raws)):
            add().CopyFrom(raw)

    def _replace(self, position: int, raw: Any) -> None:
        items = self._items
        if getrefcount(items[position]) == 1:  # No one can tell, and nothing has to shift.
            items[position].CopyFrom(self._values.source(raw))
        elif raw is not items[position]:
            items.insert(position, self._values.source(raw))
            del items[position + 1]

    def _splice(self, positions: range, raws: list[Any]) -> None:
        """Items that only move within the slice stay themselves. Others are copied in."""
        items = self._items
        held = [items[position] for position in positions]
        leaving = dict(zip(map(id, held), positions, strict=True))
        origins = [leaving.pop(id(raw), None) for raw in raws]
        staying = [origin for origin in origins if origin is not None]
        # All copies come first, as a source may be, or hold, what is about to change.
        raws = [
            self._values.source(raw) if origin is None else raw
            for raw, origin in zip(raws, origins, strict=True)
        ]
        shifts = len(leaving) + len(raws) - len(staying)
        if positions.step != 1 or shifts > _MOST_SHIFTS or staying != sorted(staying):
            self._arrange(positions, raws, origins)
        elif len(raws) == len(positions) and not staying:
            held.clear()
            for position, raw in zip(positions, raws, strict=True):
                self._replace(position, raw)
        else:
            for position in reversed(leaving.values()):
                del items[position]
            for offset, origin in enumerate(origins):
                if origin is None:
                    items.insert(positions.start + offset, raws[offset])

    def _arrange(self, positions: range, raws: list[Any], origins: list[int | None]) -> None:
        """Splices with a sort, which is protobuf's one way to move a message."""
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
        # An item keeps its id while it is held, as all that stay are by `result`.
        rank = {id(raw): position for position, raw in enumerate(result)}
        items.sort(key=lambda raw: rank.get(id(raw), len(result)))
        if len(items) > len(result):
            del items[len(result) :]


class FormerList(list[Proto]):
    """The items of a view whose field was assigned to since. It acts as their container did."""

    def __init__(self, items: list[Proto], cls: Proto) -> None:
        super().__init__(items)
        self._cls = cls

    def add(self) -> Proto:
        self.append(self._cls())
        return self[-1]

    def insert(self, position: Any, raw: Proto) -> None:
        super().insert(position, copy_of(raw))
