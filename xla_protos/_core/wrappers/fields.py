"""What assigning to a message, list or map field does. The generated setters call these.

Each function refuses a wrong value before it changes anything. Views taken earlier are detached,
and keep the old value.
"""

from collections import defaultdict
from collections.abc import Mapping
from sys import getrefcount
from typing import Any

from xla_protos._core.schema.pool import Proto
from xla_protos._core.wrappers.maps import Map
from xla_protos._core.wrappers.message_lists import DetachedList, RepeatedMessages
from xla_protos._core.wrappers.rules import BAD_VALUE_ERRORS, FieldRule, MessageRule
from xla_protos._core.wrappers.views import View, detach_view, shared_view
from xla_protos._core.wrappers.watching import WATCHERS, will_edit


def assign_message(proto: Proto, rule: MessageRule, value: Any) -> None:
    name = rule.name
    if WATCHERS:
        will_edit(proto, name)
    if value is None:
        proto.ClearField(name)
    else:
        try:
            raw = rule.check(value)
        except BAD_VALUE_ERRORS as error:
            raise rule.with_field_name(error) from None
        if getattr(proto, name) is raw:
            return
        source = rule.copy_if_recursive(raw)
        proto.ClearField(name)  # Detaches the old message, so its views keep their value.
        getattr(proto, name).CopyFrom(source)


def assign_scalars(proto: Proto, rule: FieldRule, new: Any) -> None:
    name = rule.name
    if type(new) is not list and _is_own_view(new, proto, name):
        return
    try:
        raws = rule.check_all(new)
        if WATCHERS:
            will_edit(proto, name)
        if getrefcount(getattr(proto, name)) > 1:  # A view holds the container: detach it.
            getattr(type(proto)(), name).extend(raws)  # Validates them on a spare message.
            proto.ClearField(name)
        items = getattr(proto, name)
        size = len(items)
        items.extend(raws)  # Adds all or none, so the old items are deleted only afterwards.
    except BAD_VALUE_ERRORS as error:
        raise rule.with_field_name(error) from None
    if size:
        del items[:size]


def assign_messages(proto: Proto, rule: MessageRule, new: Any) -> None:
    if _is_own_view(new, proto, rule.name):
        return
    try:
        raws = rule.check_all(new)
    except BAD_VALUE_ERRORS as error:
        raise rule.with_field_name(error) from None
    will_edit(proto, rule.name)
    items = getattr(proto, rule.name)
    if (old_view := detach_view(items)) is not None:
        old_view._items = DetachedList(items[:], rule.cls._pb2)
    view: RepeatedMessages[Any] = shared_view(RepeatedMessages, proto, items, rule)
    if items:
        view._splice(range(len(items)), raws)
    else:
        view._extend(raws)


def assign_map(proto: Proto, rule: FieldRule, new: Any) -> None:
    name = rule.name
    if _is_own_view(new, proto, name):
        return
    if not isinstance(new, Mapping):
        raise TypeError(f"{rule.full_name}: expected a mapping, got {type(new).__name__}")
    view: Map[Any, Any] = Map()
    view._items, view._owner, view._rule = getattr(proto, name), proto, rule
    checked = view._checked(new.items())
    if isinstance(rule, MessageRule):
        if (old_view := detach_view(view._items)) is not None:
            old_view._items = defaultdict(rule.cls._pb2, view._items.items())
        for key in set(view._items) - {key for key, _ in checked}:
            del view._items[key]
    else:
        proto.ClearField(name)
        view._items = getattr(proto, name)
    view._store(checked)


def _is_own_view(new: object, proto: Proto, name: str) -> bool:
    """`+=` edits the view, and then assigns it."""
    return isinstance(new, View) and new._items is getattr(proto, name)
