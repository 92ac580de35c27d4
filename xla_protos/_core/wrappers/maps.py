"""Live dict views of map fields."""

from collections.abc import Iterable, Iterator, MutableMapping
from itertools import islice
from typing import Any, TypeVar

from xla_protos._core.schema.public import public_in
from xla_protos._core.wrappers.rules import BAD_VALUE_ERRORS, MessageRule
from xla_protos._core.wrappers.views import View

K = TypeVar("K")
V = TypeVar("V")

# For `popitem`, by field: the keys left from the last batch that it fetched, and that batch's size.
_KEY_BATCHES: dict[str, tuple[list[Any], int]] = {}


@public_in("xla_protos")
class Map(View, MutableMapping[K, V]):
    """A map field. It acts as a dict in key order, and a refused edit changes nothing."""

    __slots__ = ("__weakref__",)

    def __iter__(self) -> Iterator[K]:
        return iter(sorted(self._items))  # The runtime's order changes from run to run.

    def __contains__(self, key: object) -> bool:
        try:
            return not isinstance(key, bytes) and key in self._items
        except BAD_VALUE_ERRORS:
            return False

    def __getitem__(self, key: K) -> V:
        if key not in self:
            raise KeyError(key)
        value: V = self._rule.read(self._items[key])
        return value

    def __setitem__(self, key: K, value: V) -> None:
        rule = self._rule
        if type(rule) is MessageRule:
            self._store(self._checked([(key, value)]))
            return
        try:
            self._items[key] = rule.check(value)
        except BAD_VALUE_ERRORS as error:
            raise rule.with_field_name(error) from None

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
        """Removes and returns some entry. Raises `KeyError` if there is none."""
        full_name = self._rule.full_name
        if not self._items:
            raise KeyError(f"{full_name} is empty")
        # Iterating a pb2 map scans the slots emptied so far, so draining it key by key would be
        # quadratic. Instead, keys are fetched in batches that double in size.
        keys, count = _KEY_BATCHES.pop(full_name, ([], 1))
        if not keys or keys[-1] not in self._items:
            count = 1 if keys else 2 * count
            keys = list(islice(self._items, count))
        key = keys.pop()
        if len(self._items) > 1:
            _KEY_BATCHES[full_name] = keys, min(count, len(self._items))
        return key, self.pop(key)

    def clear(self) -> None:
        self._items.clear()

    def copy(self) -> dict[K, V]:
        return dict(self.items())

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (self.copy(),)

    def _checked(self, entries: Iterable[tuple[K, V]]) -> list[tuple[Any, Any]]:
        """Returns the entries in pb2 form, after trying each on a spare entry message."""
        rule, checked = self._rule, []
        trial = getattr(self._owner, rule.name).GetEntryClass()()
        try:
            for key, value in entries:
                trial.key, raw = key, rule.check(value)
                if not isinstance(rule, MessageRule):
                    trial.value = raw
                elif trial.key not in self._items or self._items[trial.key] is not raw:
                    raw = rule.copy_if_recursive(raw)
                checked.append((trial.key, raw))
        except BAD_VALUE_ERRORS as error:
            raise rule.with_field_name(error) from None
        return checked

    def _store(self, checked: list[tuple[Any, Any]]) -> None:
        items = self._items
        if not isinstance(self._rule, MessageRule):
            items.update(dict(checked))
        else:
            for key, raw in checked:
                if key in items:
                    if items[key] is raw:
                        continue
                    del items[key]  # Detached, not overwritten: another entry may copy from it.
                items[key].CopyFrom(raw)
