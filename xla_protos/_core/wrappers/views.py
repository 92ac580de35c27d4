"""The base of the list and map views, and the registry that lets an assignment detach a view.

Assigning to a field rebinds it, as on a dataclass, so a view taken earlier keeps its items. For
scalars, protobuf detaches the container when the field is cleared. For messages, clearing would
also detach the messages that stay in the field. So a container of messages is edited in place and
has one shared view, which an assignment looks up here and points at the old items.
"""

from typing import Any, TypeVar
from weakref import ref

from xla_protos._core.schema.pool import Proto
from xla_protos._core.wrappers.rules import FieldRule
from xla_protos._core.wrappers.summary import summarize

V = TypeVar("V", bound="View")


class View:
    """`_items` is the pb2 container, `_owner` its pb2 message, and `_rule` the field's rule."""

    __slots__ = ("_items", "_owner", "_rule")
    _items: Any
    _owner: Proto
    _rule: FieldRule

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return summarize(self)


class _Registry(dict[int, "ref[Any]"]):
    """Weak references to views, by their container's id. WeakValueDictionary is 5 times slower."""

    limit = 1024

    def sweep(self) -> None:
        """Drops dead references. The limit grows with the survivors, so the cost is amortized."""
        for key, view in self.copy().items():
            if view() is None:
                self.pop(key, None)
        self.limit = 2 * len(self) + _Registry.limit


_REGISTRY = _Registry()


def shared_view(cls: type[V], owner: Proto, items: Any, rule: FieldRule) -> V:
    """Returns the one view of a container of messages."""
    known = _REGISTRY.get(id(items))
    if known is None:
        if len(_REGISTRY) > _REGISTRY.limit:
            _REGISTRY.sweep()
    elif (alive := known()) is not None:
        return alive  # type: ignore[no-any-return]
    view = cls()
    view._items, view._owner, view._rule = items, owner, rule
    _REGISTRY[id(items)] = ref(view)
    return view


def detach_view(items: Any) -> View | None:
    """Unregisters and returns the view of a container of messages, if anyone still holds it."""
    known = _REGISTRY.pop(id(items), None)
    return None if known is None else known()
