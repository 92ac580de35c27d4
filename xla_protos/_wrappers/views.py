"""What the views of lists and maps share: their state, and how assignment parts one from its field.

Assigning to a field rebinds it, as on a dataclass, so a view taken earlier keeps its items. For
scalars, protobuf does that when the field is cleared. But it can only copy a message into a new
container, which would detach those that stay. So a container of messages is edited in place, and
has one view at a time, which is found here and given the old items.
"""

from typing import Any, TypeVar
from weakref import ref

from xla_protos._schema.pool import Proto
from xla_protos._wrappers.summary import summarize
from xla_protos._wrappers.values import Scalars

V = TypeVar("V", bound="View")


class View:
    """`_items` is the pb2 container, and `_owner` the pb2 message that has it."""

    __slots__ = ("_items", "_owner", "_values")
    _items: Any
    _owner: Proto
    _values: Scalars

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return summarize(self)


class _Shared(dict[int, "ref[Any]"]):
    """Views by the id of their container. A WeakValueDictionary would cost five times as much."""

    limit = 1024

    def sweep(self) -> None:
        for key, view in self.copy().items():
            if view() is None:
                self.pop(key, None)
        self.limit = 2 * len(self) + _Shared.limit


_SHARED = _Shared()


def shared_view(cls: type[V], owner: Proto, items: Any, values: Scalars) -> V:
    """Returns the one view of a container of messages."""
    known = _SHARED.get(id(items))
    if known is None:
        if len(_SHARED) > _SHARED.limit:
            _SHARED.sweep()
    elif (alive := known()) is not None:
        return alive  # type: ignore[no-any-return]
    view = cls()
    view._items, view._owner, view._values = items, owner, values
    _SHARED[id(items)] = ref(view)
    return view


def release(items: Any) -> View | None:
    """Returns the view of a container of messages, if one is held, which ceases to be its view."""
    known = _SHARED.pop(id(items), None)
    return None if known is None else known()
