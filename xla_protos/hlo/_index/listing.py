"""The views of a module's computations or of a computation's instructions, and lookups by field."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Hashable, Iterable, Reversible
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from xla_protos._core.schema.errors import ContentError
from xla_protos._core.wrappers.message import Message
from xla_protos.hlo._base.names import sanitized
from xla_protos.hlo._index.edit_log import EditLog, Key

T = TypeVar("T", bound=Message)
T_co = TypeVar("T_co", covariant=True)

# An item's position when its list was read. Later items get higher ranks, and removing an item
# changes no other's, so ranks always sort in stored order.
Rank: TypeAlias = int

# For each field that can be looked up: the values under which a pb2 message is found. Of the
# opcodes, only that of parameters is ever asked for.
_VALUES: dict[str, Callable[[Any], tuple[Hashable, ...]]] = {
    "id": lambda proto: (proto.id,),
    "name": lambda proto: (sanitized(proto.name),),
    "opcode": lambda proto: ("parameter",) if proto.opcode == "parameter" else (),
    "called_computation_ids": lambda proto: tuple(proto.called_computation_ids[:]),
}


class Found(Collection[T_co], Reversible[T_co], Protocol[T_co]):
    """The items that have some value, in the order in which the lookup learned of them."""


class _Lookup(Generic[T]):
    """A multimap from the values of one field to the items that have them.

    Nearly every name and id belongs to one item, so only a value that recurs gets a collection.
    """

    def __init__(self, field: str, items: Iterable[T]) -> None:
        self._read = _VALUES[field]
        self._single: dict[Hashable, T] = {}
        self._shared: dict[Hashable, dict[Key, T]] = {}
        self._values: dict[Key, tuple[Hashable, ...]] = {}
        self.add(items)

    def find(self, value: Hashable) -> Found[T]:
        if value in self._shared:
            return self._shared[value].values()
        return (self._single[value],) if value in self._single else ()

    def add(self, items: Iterable[T]) -> None:
        read, single = self._read, self._single
        for item in items:
            self._values[id(item.proto)] = values = read(item.proto)
            for value in values:
                if (first := single.setdefault(value, item)) is not item or value in self._shared:
                    self._shared.setdefault(value, {id(first.proto): first})[id(item.proto)] = item

    def discard(self, items: Iterable[T]) -> None:
        for item in items:
            for value in self._values.pop(id(item.proto)):
                self._single.pop(value, None)
                self._shared.get(value, {}).pop(id(item.proto), None)


class Lookups(Generic[T]):
    """Finds items by any field in `_VALUES`. Each field's table is built on first use."""

    def __init__(self) -> None:
        self._by_field: dict[str, _Lookup[T]] = {}

    def find(self, field: str, value: Hashable, items: Callable[[], Iterable[T]]) -> Found[T]:
        """Returns the items with this value. `items` gives all of them, to build the table."""
        if field not in self._by_field:
            self._by_field[field] = _Lookup(field, items())
        return self._by_field[field].find(value)

    def add(self, items: Collection[T]) -> None:
        for lookup in self._by_field.values():
            lookup.add(items)

    def discard(self, items: Collection[T]) -> None:
        for lookup in self._by_field.values():
            lookup.discard(items)

    def update(self, item: T, edited_field: str | None) -> None:
        for field, lookup in self._by_field.items():
            if edited_field in (None, field):
                lookup.discard([item])
                lookup.add([item])


class Listing(Generic[T]):
    """The items of one list field, by rank."""

    def __init__(self, stored: Any, cls: type[T], log: EditLog) -> None:
        self._stored, self._cls, self._log = stored, cls, log
        self.views: dict[Rank, T] = {}
        self.ranks: dict[Key, Rank] = {}
        self.lookups: Lookups[T] = Lookups()
        self._sorted_ranks: list[Rank] = []
        self.read_appended()

    def find(self, field: str, value: Hashable) -> Found[T]:
        return self.lookups.find(field, value, self.views.values)

    def is_current(self) -> bool:
        """Says whether the field still has these very items, in this order."""
        return list(self.ranks) == list(map(id, self._stored[:]))

    def read_appended(self) -> list[T]:
        """Adds the items that the field has after the known ones, and returns them."""
        new = self._log.watch(self._stored[len(self.views) :], self._cls)
        first = self._sorted_ranks[-1] + 1 if self._sorted_ranks else 0
        ranks = list(range(first, first + len(new)))
        self._sorted_ranks += ranks
        self.views.update(zip(ranks, new.values(), strict=True))
        self.ranks.update(zip(new, ranks, strict=True))
        self.lookups.add(new.values())
        return list(new.values())

    def remove(self, item: T) -> None:
        """Takes an item out of the field, and out of this listing."""
        rank = self.ranks.pop(id(item.proto))
        position = bisect_left(self._sorted_ranks, rank)
        if position >= len(self._stored) or self._stored[position] is not item.proto:
            raise stale_index()
        del self._stored[position], self._sorted_ranks[position], self.views[rank]
        self.lookups.discard([item])


def stale_index() -> ContentError:
    """A step checks each place before it writes there, as the index may have missed an edit."""
    remedy = "after an edit through .proto, make a new Module before the next step"
    return ContentError("the module has changed in a way that its Module could not see", remedy)
