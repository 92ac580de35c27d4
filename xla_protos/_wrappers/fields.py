"""What assigning to a message, list or map field does. The generated setters call these.

Each function refuses a wrong value before it changes anything. Views taken earlier are detached,
and keep the old value.
"""

from collections import defaultdict
from collections.abc import Mapping
from sys import getrefcount
from typing import Any

from xla_protos._schema.pool import Proto
from xla_protos._wrappers.maps import Map
from xla_protos._wrappers.message_lists import DetachedList, RepeatedMessages
from xla_protos._wrappers.values import REFUSALS, Messages, Scalars
from xla_protos._wrappers.views import View, detach_view, shared_view
from xla_protos._wrappers.watching import WATCHERS, will_edit


def assign_message(proto: Proto, values: Messages, value: Any) -> None:
    name = values.name
    if WATCHERS:
        will_edit(proto, name)
    if value is None:
        proto.ClearField(name)
    else:
        try:
            raw = values.check(value)
        except REFUSALS as error:
            raise values.refusal(error) from None
        if getattr(proto, name) is raw:
            return
        source = values.source(raw)
        proto.ClearField(name)  # Detaches the old message, so its views keep their value.
        getattr(proto, name).CopyFrom(source)


def assign_scalars(proto: Proto, values: Scalars, new: Any) -> None:
    name = values.name
    if type(new) is not list and _is_own_view(new, proto, name):
        return
    try:
        raws = values.check_all(new)
        if WATCHERS:
            will_edit(proto, name)
        if getrefcount(getattr(proto, name)) > 1:  # A view holds the container: detach it.
            getattr(type(proto)(), name).extend(raws)  # A trial, while nothing has changed.
            proto.ClearField(name)
        items = getattr(proto, name)
        size = len(items)
        items.extend(raws)  # Adds all or none, so the old items are deleted only afterwards.
    except REFUSALS as error:
        raise values.refusal(error) from None
    if size:
        del items[:size]


def assign_messages(proto: Proto, values: Messages, new: Any) -> None:
    if _is_own_view(new, proto, values.name):
        return
    try:
        raws = values.check_all(new)
    except REFUSALS as error:
        raise values.refusal(error) from None
    will_edit(proto, values.name)
    items = getattr(proto, values.name)
    if (old_view := detach_view(items)) is not None:
        old_view._items = DetachedList(items[:], values.cls._pb2)
    view: RepeatedMessages[Any] = shared_view(RepeatedMessages, proto, items, values)
    if items:
        view._splice(range(len(items)), raws)
    else:
        view._extend(raws)


def assign_map(proto: Proto, values: Scalars, new: Any) -> None:
    name = values.name
    if _is_own_view(new, proto, name):
        return
    if not isinstance(new, Mapping):
        raise TypeError(f"{values.where}: expected a mapping, got {type(new).__name__}")
    view: Map[Any, Any] = Map()
    view._items, view._owner, view._values = getattr(proto, name), proto, values
    checked = view._checked(new.items())
    if isinstance(values, Messages):
        if (old_view := detach_view(view._items)) is not None:
            old_view._items = defaultdict(values.cls._pb2, view._items.items())
        for key in set(view._items) - {key for key, _ in checked}:
            del view._items[key]
    else:
        proto.ClearField(name)
        view._items = getattr(proto, name)
    view._store(checked)


def _is_own_view(new: object, proto: Proto, name: str) -> bool:
    """`+=` edits the view, and then assigns it."""
    return isinstance(new, View) and new._items is getattr(proto, name)
