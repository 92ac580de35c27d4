"""Live dict views of map fields."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, TypeVar

from xla_protos._wrappers.summary import summarize
from xla_protos._wrappers.values import REFUSALS, Messages, Scalars, refusal

K = TypeVar("K")
V = TypeVar("V")


class Map(MutableMapping[K, V]):
    """A map field. It acts as a dict in key order, and a refused edit changes nothing."""

    __module__ = "xla_protos"
    __slots__ = ("_entry", "_items", "_values")
    _entry: Any  # The pb2 class of one entry, on which keys and values are tried first.
    _items: Any
    _values: Scalars

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[K]:
        return iter(sorted(self._items))  # The runtime's order changes from run to run.

    def __contains__(self, key: object) -> bool:
        try:
            return not isinstance(key, bytes) and key in self._items
        except REFUSALS:
            return False

    def __getitem__(self, key: K) -> V:
        if key not in self:
            raise KeyError(key)
        value: V = self._values.read(self._items[key])
        return value

    def __setitem__(self, key: K, value: V) -> None:
        values = self._values
        if isinstance(values, Messages):
            self._store(self._checked([(key, value)]))
            return
        try:
            self._items[key] = values.check(value)
        except REFUSALS as error:
            raise refusal(values.where, error) from None

    def __delitem__(self, key: K) -> None:
        if key not in self:
            raise KeyError(key)
        del self._items[key]

    def update(self, other: Any = (), /, **more: V) -> None:
        self._store(self._checked(dict(other, **more).items()))

    def setdefault(self, key: K, default: Any = None, /) -> V:
        if key not in self:
            self[key] = default
        return self[key]  # The live view, not the message that was copied in.

    def popitem(self) -> tuple[K, V]:
        for key in self._items:
            return key, self.pop(key)
        raise KeyError(f"{self._values.where} is empty")

    def clear(self) -> None:
        self._items.clear()

    def copy(self) -> dict[K, V]:
        return dict(self.items())

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (self.copy(),)

    def __repr__(self) -> str:
        return summarize(self)

    def _assign(self, entries: Mapping[K, V]) -> None:
        if not isinstance(entries, Mapping):
            raise TypeError(
                f"{self._values.where}: expected a mapping, got {type(entries).__name__}"
            )
        checked = self._checked(entries.items())
        kept = {key for key, _ in checked}
        self._store(checked)
        for key in set(self._items) - kept:
            del self._items[key]

    def _checked(self, entries: Iterable[tuple[K, V]]) -> list[tuple[Any, Any]]:
        values, trial, checked = self._values, self._entry(), []
        try:
            for key, value in entries:
                trial.key, raw = key, values.check(value)
                if isinstance(values, Messages):
                    raw = values.source(raw)
                else:
                    trial.value = raw
                checked.append((trial.key, raw))
        except REFUSALS as error:
            raise refusal(values.where, error) from None
        return checked

    def _store(self, checked: list[tuple[Any, Any]]) -> None:
        items = self._items
        if not isinstance(self._values, Messages):
            items.update(dict(checked))
            return
        for key, raw in checked:
            if key in items:
                if items[key] is raw:
                    continue
                del items[key]  # Not overwritten: it may be the source of another entry.
            items[key].CopyFrom(raw)
