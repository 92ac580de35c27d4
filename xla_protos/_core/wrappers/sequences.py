"""Live list views of repeated fields. A `raw` is a value in its pb2 form."""

import operator
from collections.abc import Callable, Iterable, Iterator, MutableSequence
from typing import Any, TypeVar, overload

from xla_protos._core.schema.public import public_in
from xla_protos._core.wrappers.rules import BAD_VALUE_ERRORS, STRING_TYPES
from xla_protos._core.wrappers.views import View
from xla_protos._core.wrappers.watching import WATCHERS, will_edit

T = TypeVar("T")
_ALL = slice(None)


@public_in("xla_protos")
class Repeated(View, MutableSequence[T]):
    """A repeated field. It acts as a list, and a refused edit changes nothing."""

    __slots__ = ()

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
        size = len(self._items)
        try:
            if isinstance(index, slice):
                raws, positions = self._rule.check_all(value), range(size)[index]
                if positions.step != 1 and len(raws) != len(positions):
                    raise ValueError(f"the slice has {len(positions)} items, not {len(raws)}")
                self._will_edit(only_appends=positions.step == 1 and positions.start == size)
                self._splice(positions, raws)
                return
            if type(index) is not int or not -size <= index < size:
                index = self._positions(index, size)[0]
            if WATCHERS:
                self._will_edit()
            self._replace(index % size, self._rule.check(value))
        except BAD_VALUE_ERRORS as error:
            raise self._rule.with_field_name(error) from None

    def __delitem__(self, index: int | slice) -> None:
        size = len(self._items)
        if positions := self._positions(index, size):
            first, last = sorted((positions[0], positions[-1]))
            self._will_edit()
            del self._items[first : last + 1 : abs(positions.step)]

    def insert(self, index: int, value: T) -> None:
        position = operator.index(index)
        self[position:position] = [value]

    def append(self, value: T) -> None:
        if WATCHERS:
            self._will_edit(only_appends=True)
        try:
            self._items.append(self._rule.check(value))
        except BAD_VALUE_ERRORS as error:
            raise self._rule.with_field_name(error) from None

    def extend(self, values: Iterable[T]) -> None:
        try:
            raws = self._rule.check_all(values)
            if WATCHERS:
                self._will_edit(only_appends=True)
            self._extend(raws)
        except BAD_VALUE_ERRORS as error:
            raise self._rule.with_field_name(error) from None

    def clear(self) -> None:
        del self[:]

    def reverse(self) -> None:
        self[:] = self[:][::-1]

    def sort(self, *, key: Callable[[T], Any] | None = None, reverse: bool = False) -> None:
        items: list[Any] = self[:]
        self[:] = sorted(items, key=key, reverse=reverse)

    def copy(self) -> list[T]:
        return self[:]

    def __add__(self, other: Iterable[T]) -> list[T]:
        return NotImplemented if isinstance(other, STRING_TYPES) else [*self, *other]

    def __radd__(self, other: list[T]) -> list[T]:
        return NotImplemented if isinstance(other, STRING_TYPES) else [*other, *self]

    def __eq__(self, other: object) -> bool:
        return self[:] == other[:] if isinstance(other, list | Repeated) else NotImplemented

    def __reduce__(self) -> tuple[object, ...]:
        return list, (self[:],)

    def _will_edit(self, *, only_appends: bool = False) -> None:
        will_edit(self._owner, self._rule.name, only_appends)

    def _positions(self, index: int | slice, size: int) -> range:
        """Returns the positions that an index or a slice selects."""
        try:
            found = range(size)[index]
            return found if isinstance(found, range) else range(found, found + 1)
        except IndexError:
            raise IndexError(f"{self._rule.full_name}: index {index} is out of range") from None

    def _extend(self, raws: list[Any]) -> None:
        self._items.extend(raws)

    def _replace(self, position: int, raw: Any) -> None:
        self._items[position] = raw

    def _splice(self, positions: range, raws: list[Any]) -> None:
        """Replaces the items at `positions`, as assigning to a list's slice does."""
        items = self._items
        size = len(items)
        items.extend(raws)  # Validates them first, as only `extend` is all or nothing.
        if len(items) > size:
            del items[size:]
        if positions.step == 1:
            items[positions.start : positions.start + len(positions)] = raws
        else:
            for position, raw in zip(positions, raws, strict=True):
                items[position] = raw


class RepeatedEnums(Repeated[T]):
    """Turns each stored number into its enum member."""

    __slots__ = ()

    def __iter__(self) -> Iterator[T]:
        return map(self._rule.read, self._items[:])

    def __getitem__(self, index: int | slice) -> Any:
        read = self._rule.read
        raw = self._items[index]
        return list(map(read, raw)) if isinstance(index, slice) else read(raw)
