"""Live list views of repeated fields."""

import operator
import sys
from collections.abc import Callable, Iterable, Iterator, MutableSequence
from typing import Any, TypeVar, overload

from xla_protos._wrappers.summary import summarize
from xla_protos._wrappers.values import REFUSALS, Messages, Scalars, refusal

T = TypeVar("T")
_ALL = slice(None)
_new = object.__new__


class Repeated(MutableSequence[T]):
    """A repeated field. It acts as a list, and a refused edit changes nothing."""

    __module__ = "xla_protos"
    __slots__ = ("_items", "_values")
    _items: Any
    _values: Scalars

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[T]:
        # A slice is five times quicker than the container's own iterator.
        return iter(self._items[_ALL])  # type: ignore[no-any-return]

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> Any:
        return self._items[index]

    @overload
    def __setitem__(self, index: int, value: T) -> None: ...
    @overload
    def __setitem__(self, index: slice, value: Iterable[T]) -> None: ...
    def __setitem__(self, index: int | slice, value: Any) -> None:
        try:
            if isinstance(index, slice):
                self._splice(index, self._values.check_all(value))
            else:
                self._replace(self._position(index), self._values.check(value))
        except REFUSALS as error:
            raise refusal(self._values.where, error) from None

    def __delitem__(self, index: int | slice) -> None:
        if not isinstance(index, slice):
            del self._items[self._position(index)]
        elif positions := range(len(self._items))[index]:
            first, last = sorted((positions[0], positions[-1]))
            del self._items[first : last + 1 : abs(positions.step)]

    def insert(self, index: int, value: T) -> None:
        position = slice(operator.index(index), None).indices(len(self._items))[0]
        try:
            self._items.insert(position, self._values.source(self._values.check(value)))
        except REFUSALS as error:
            raise refusal(self._values.where, error) from None

    def append(self, value: T) -> None:
        try:
            self._items.append(self._values.check(value))
        except REFUSALS as error:
            raise refusal(self._values.where, error) from None

    def extend(self, values: Iterable[T]) -> None:
        try:
            self._extend(self._values.check_all(values))
        except REFUSALS as error:
            raise refusal(self._values.where, error) from None

    def clear(self) -> None:
        del self[:]

    def reverse(self) -> None:
        self[:] = self[:][::-1]

    def sort(self, *, key: Callable[[T], Any] | None = None, reverse: bool = False) -> None:
        items: list[Any] = self[:]
        self[:] = sorted(items, key=key, reverse=reverse)

    def index(self, value: Any, start: int = 0, stop: int = sys.maxsize) -> int:
        return self[:].index(value, start, stop)

    def copy(self) -> list[T]:
        return self[:]

    def __add__(self, other: Iterable[T]) -> list[T]:
        return [*self, *other]

    def __radd__(self, other: list[T]) -> list[T]:
        return [*other, *self]

    def __eq__(self, other: object) -> bool:
        return self[:] == other[:] if isinstance(other, list | Repeated) else NotImplemented

    def __reduce__(self) -> tuple[object, ...]:
        return list, (self[:],)

    def __repr__(self) -> str:
        return summarize(self)

    def _position(self, index: int) -> int:
        try:
            return range(len(self._items))[index]
        except IndexError:
            raise IndexError(f"{self._values.where}: index {index} is out of range") from None

    def _extend(self, raws: list[Any]) -> None:
        self._items.extend(raws)

    def _replace(self, position: int, raw: Any) -> None:
        self._items[position] = raw

    def _splice(self, where: slice, raws: list[Any]) -> None:
        items = self._items
        size = len(items)
        start, stop, step = where.indices(size)
        if step == 1:
            raws += items[max(start, stop) :]
        else:
            result = items[:]
            result[where] = raws
            start, raws = 0, result
        items.extend(raws)  # This checks the values, and adds all or none.
        if start < size:
            del items[start:size]


class RepeatedEnums(Repeated[T]):
    __slots__ = ()

    def __iter__(self) -> Iterator[T]:
        return map(self._values.read, self._items[:])

    def __getitem__(self, index: int | slice) -> Any:
        read = self._values.read
        raw = self._items[index]
        return list(map(read, raw)) if isinstance(index, slice) else read(raw)


class RepeatedMessages(RepeatedEnums[T]):
    """An item is never overwritten: it is taken out whole, so that views of it stay right."""

    __slots__ = ()
    _values: Messages

    def __iter__(self) -> Iterator[T]:
        cls = self._values.cls
        for raw in self._items:
            wrapper = _new(cls)
            wrapper.proto = raw
            yield wrapper

    def append(self, value: T) -> None:
        try:
            raw = self._values.source(self._values.check(value))
        except REFUSALS as error:
            raise refusal(self._values.where, error) from None
        self._items.add().CopyFrom(raw)

    def _extend(self, raws: list[Any]) -> None:
        add = self._items.add
        for raw in list(map(self._values.source, raws)):
            add().CopyFrom(raw)

    def _replace(self, position: int, raw: Any) -> None:
        if raw is not self._items[position]:
            self._items.insert(position, self._values.source(raw))
            del self._items[position + 1]

    def _splice(self, where: slice, raws: list[Any]) -> None:
        """Items that only move within the slice stay themselves. Others are copied in."""
        items = self._items
        result = items[:]
        size, leaving = len(result), result[where]
        result[where] = raws  # For its refusal of an extended slice of another size.
        movable = {id(raw) for raw in leaving}
        newcomers = []
        for position, raw in enumerate(raws):
            if id(raw) in movable:
                movable.remove(id(raw))
            else:
                newcomers.append(position)
        self._extend([raws[position] for position in newcomers])
        for position, copy in zip(newcomers, items[size:], strict=True):
            raws[position] = copy
        result = items[:size]
        result[where] = raws
        rank = {id(raw): position for position, raw in enumerate(result)}
        items.sort(key=lambda raw: rank.get(id(raw), len(result)))
        del self[len(result) :]
