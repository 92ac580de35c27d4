"""Records which parts of one module were edited through the wrappers."""

import threading
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias, TypeVar

from xla_protos._core.schema.pool import Proto
from xla_protos._core.wrappers.message import Message
from xla_protos._core.wrappers.watching import WATCHERS

T = TypeVar("T", bound=Message)

# A key is the `id()` of a pb2 message. protobuf hands out the same object for a message for as
# long as someone holds it, and the log holds every message that it watches.
Key: TypeAlias = int
# Maps (message, field) to whether every edit was an append. A field of None means any field.
Edits: TypeAlias = dict[tuple[Key, str | None], bool]

_LOGS: dict[Key, "weakref.ref[EditLog]"] = {}  # By module.


class EditLog:
    """Watches the messages of one module, until the log is garbage-collected."""

    def __init__(self, module: Proto) -> None:
        self.edits: Edits = {}
        self.holders: dict[Key, Proto] = {id(module): module}
        self.lock = threading.RLock()  # Held while the log or its index changes.
        self.index: Callable[[], Any] = lambda: None  # A weak reference to the latest index.
        self._views: dict[Key, Any] = {}
        self.watcher = partial(_record, self.edits)
        tables = self.holders, self._views
        weakref.finalize(self, _unregister, id(module), weakref.ref(self), self.watcher, tables)

    def watch(self, protos: Iterable[Proto], cls: type[T]) -> dict[Key, T]:
        """Watches messages of one type, and returns the one view of each, in their order."""
        views, known, watcher, wrap = {}, self._views, self.watcher, cls.wrap
        for proto in protos:
            key = id(proto)
            views[key] = known[key] = known.get(key) or wrap(proto)
            WATCHERS[key] = watcher
        return views

    def watch_holders(self, holders: Iterable[Proto]) -> None:
        """Watches the module, and the messages around it, whose edits may replace the module."""
        for holder in holders:
            self.holders[id(holder)] = holder
            WATCHERS[id(holder)] = self.watcher


def existing_log(module: Proto) -> EditLog | None:
    reference = _LOGS.get(id(module))
    return reference() if reference else None


def log_of(module: Proto) -> EditLog:
    """Returns the one log of a module. Of threads that race to make it, `setdefault` picks one."""
    while (log := existing_log(module)) is None:
        candidate = EditLog(module)
        reference = _LOGS.setdefault(id(module), weakref.ref(candidate))
        if reference() is None:  # An earlier log is being collected.
            _discard(_LOGS, [id(module)], reference)
    return log


def _record(edits: Edits, proto: Proto, field: str | None, only_appends: bool) -> None:
    entry = id(proto), field
    edits[entry] = only_appends and edits.get(entry, True)


def _unregister(module: Key, log: object, watcher: object, tables: Iterable[Iterable[Key]]) -> None:
    _discard(_LOGS, [module], log)
    for keys in tables:
        _discard(WATCHERS, keys, watcher)
    if not WATCHERS:
        WATCHERS.clear()  # An emptied dict keeps its memory otherwise.


def _discard(table: dict[Key, Any], keys: Iterable[Key], value: object) -> None:
    """Removes the entries that still have this value. A newer log may have replaced some."""
    for key in keys:
        if table.get(key) is value:
            del table[key]
