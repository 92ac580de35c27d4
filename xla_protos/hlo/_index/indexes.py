"""Indexes over views of messages, which follow an edit at a cost in proportion to it.

All go by `id(view.proto)`: protobuf hands out the same object for a message while one is held.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from operator import attrgetter
from typing import Any, Generic, Protocol, TypeVar

from xla_protos._wrappers.message import Message

T = TypeVar("T", bound=Message)
U = TypeVar("U", bound=Message)

# Ranks closer than this are made anew, well before floats would fail to tell them apart.
_CLOSEST_RANKS = 1e-6
_READERS = {"id": attrgetter("proto.id"), "name": attrgetter("proto.name")}


class Follower(Protocol):
    """What must hear of each change to a list's items. `field` is None if any may have changed."""

    def add(self, item: Any) -> None: ...
    def discard(self, item: Any) -> None: ...
    def edited(self, item: Any, field: str | None) -> None: ...


class Listing(Generic[T]):
    """A copy of a list field, with one view of each item."""

    def __init__(self, owner: Message, field: str) -> None:
        self._owner, self._field = owner, field
        self.items: list[T] = getattr(owner, field)[:]
        self._ranks: dict[int, float] | None = None

    def rank(self, item: T) -> float:
        """Returns a number that rises along the list."""
        if self._ranks is None:
            self._ranks = {id(each.proto): rank for rank, each in enumerate(self.items)}
        return self._ranks[id(item.proto)]

    def position(self, item: T) -> int:
        return bisect_left(self.items, self.rank(item), key=self.rank)

    def catch_up(self, head: int, tail: int) -> tuple[list[T], list[T]]:
        """Reads what lies between the head and the tail again. Returns what left, and what came."""
        stored, end = getattr(self._owner, self._field), len(self.items) - tail
        known = {id(item.proto): item for item in self.items[head:end]}
        middle, came = stored[head : len(stored) - tail], []
        for position, item in enumerate(middle):
            if id(item.proto) in known:
                middle[position] = known.pop(id(item.proto))
            else:
                came.append(item)
        if (ranks := self._ranks) is not None:
            room = len(middle) + 1
            low = self.rank(self.items[head - 1]) if head else None
            high = self.rank(self.items[end]) if tail else (low or 0) + room
            step = 1 if low is None else (high - low) / room
            for key in known:
                del ranks[key]
            ranks.update((id(i.proto), high - step * n) for n, i in enumerate(middle[::-1], 1))
            if step < _CLOSEST_RANKS:
                self._ranks = None
        self.items[head:end] = middle
        return list(known.values()), came


class Index(Generic[T]):
    """Items by a field that is nearly always unique, so only a repeated value gets a collection."""

    def __init__(self, items: list[T], field: str, mask: int = 0) -> None:
        self._field, self._mask, self._read = field, mask, _READERS[field]
        values = map(self._read, items)
        keys = map(mask.__and__, values) if mask else values
        self.first: dict[Any, T] = dict(zip(keys, items))  # noqa: B905
        self.others: dict[Any, dict[int, T]] = defaultdict(dict)
        self._values: dict[int, Any] | None = None  # What each item is under, once one is edited.
        if len(self.first) < len(items):
            self.first = {}
            for item in reversed(items):
                self.add(item)

    def find(self, value: str | int) -> list[T]:
        if value not in self.first:
            return []
        return [*self.others.get(value, {}).values(), self.first[value]]

    def add(self, item: T) -> None:
        value = self._read(item) & self._mask if self._mask else self._read(item)
        if self.first.setdefault(value, item) is not item:
            self.others[value][id(item.proto)] = item
        if self._values is not None:
            self._values[id(item.proto)] = value

    def discard(self, item: T) -> None:
        if self._values is None:
            self._values = {id(each.proto): value for value, each in self.first.items()}
            for value, twins in self.others.items():
                self._values.update(dict.fromkeys(twins, value))
        value = self._values.pop(id(item.proto))
        if value not in self.others:
            del self.first[value]
            return
        twins = self.others[value]
        if twins.pop(id(item.proto), None) is None:
            self.first[value] = twins.popitem()[1]
        if not twins:
            del self.others[value]

    def edited(self, item: T, field: str | None) -> None:
        if field is None or field == self._field:
            self.discard(item)
            self.add(item)


class Edges(Generic[T, U]):
    """What the ids in one field of each item refer to, and the way back.

    An item is resolved at the next question after it changes, so ids may dangle between questions.
    """

    def __init__(
        self, items: dict[int, T], field: str, resolve: Callable[[list[int], T, str], list[U]]
    ) -> None:
        self._field, self._resolve = field, resolve
        self._unresolved = items.copy()
        self.known: dict[int, list[U]] = {}  # The targets worked out since their item changed.
        self._holders: dict[int, dict[int, T]] = defaultdict(dict)
        self._places: dict[int, dict[int, list[int]]] = {}  # In the items that `redirect` changed.

    def targets(self) -> dict[int, list[U]]:
        """By an item's identity, what it refers to, if anything."""
        if self._unresolved:
            self._resolve_all()
        return self.known

    def holders(self) -> dict[int, dict[int, T]]:
        """By a target's identity, the items that refer to it. Read it with `get`."""
        if self._unresolved:
            self._resolve_all()
        return self._holders

    def add(self, item: T) -> None:
        self._unresolved[id(item.proto)] = item

    def discard(self, item: T) -> None:
        key = id(item.proto)
        self._unresolved.pop(key, None)
        self._places.pop(key, None)
        for target in self.known.pop(key, ()):
            self._holders[id(target.proto)].pop(key, None)

    def edited(self, item: T, field: str | None) -> None:
        if field is None or field == self._field:
            self.discard(item)
            self.add(item)

    def retarget(self, target: U) -> None:
        """Follows a target's removal, or a change to its id."""
        for item in list(self._holders.get(id(target.proto), {}).values()):
            self.edited(item, None)
        self._holders.pop(id(target.proto), None)

    def redirect(self, item: T, old: U, new: U) -> list[int]:
        """Makes an item refer to `new` for `old`, and says where. The caller stores the ids.

        After the first time, the cost doesn't depend on how much else the item refers to.
        """
        key, targets = id(item.proto), self.targets()[id(item.proto)]
        if key not in self._places:
            self._places[key] = defaultdict(list)
            for place, target in enumerate(targets):
                self._places[key][id(target.proto)].append(place)
        places = self._places[key].pop(id(old.proto))
        self._places[key][id(new.proto)] += places
        for place in places:
            targets[place] = new
        self._holders[id(new.proto)][key] = self._holders[id(old.proto)].pop(key)
        return places

    def _resolve_all(self) -> None:
        field, resolve, targets, holders = self._field, self._resolve, self.known, self._holders
        for key, item in self._unresolved.items():
            if ids := getattr(item.proto, field):
                targets[key] = found = resolve(ids[:], item, field)
                for target in found:
                    holders[id(target.proto)][key] = item
        self._unresolved = {}
