"""Logs the edits made through the wrappers to the parts of one module."""

import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from xla_protos._schema.pool import Proto
from xla_protos._wrappers.watching import WATCHERS
from xla_protos.hlo._holders import path_to_module


class Log(dict[tuple[int, str | None], tuple[Proto, int, int]]):
    """By a message's identity and a field: the message, and for a list how many items at its
    head and at its tail no edit has touched."""


class Watch:
    """Serves every index of one module. Its entries leave `WATCHERS` with the last of them."""

    def __init__(self) -> None:
        self._held: dict[int, object] = {}
        self._logs: list[weakref.ref[Log]] = []
        self._watcher = partial(_note, self._logs)
        weakref.finalize(self, _release, self._held, self._watcher)

    def new_log(self) -> Log:
        log = Log()
        self._logs.append(weakref.ref(log, self._logs.remove))
        return log

    def add(self, messages: dict[int, Any]) -> None:
        """Takes pb2 messages, or views of them, by the identity of the former."""
        self._held.update(messages)
        WATCHERS.update(dict.fromkeys(messages, self._watcher))

    def discard(self, proto: Proto) -> None:
        _release([id(proto)], self._watcher)
        self._held.pop(id(proto), None)


_WATCHES: weakref.WeakValueDictionary[int, Watch] = weakref.WeakValueDictionary()


def watch(module: Proto, holder: Proto) -> Watch:
    """Watches a module, and the messages around it, as an edit to those may replace it."""
    shared = _WATCHES.setdefault(id(module), Watch())
    shared.add({id(each): each for each in path_to_module(holder)})
    return shared


def _note(
    logs: list[weakref.ref[Log]], proto: Proto, field: str | None, only_appends: bool
) -> None:
    head, tail = len(getattr(proto, field)) if field and only_appends else 0, 0
    key = id(proto), field
    for reference in logs[:]:
        if (log := reference()) is not None:
            earlier = log.get(key)
            log[key] = (
                (proto, min(head, earlier[1]), min(tail, earlier[2]))
                if earlier
                else (proto, head, tail)
            )


def _release(keys: Iterable[int], watcher: Callable[..., None]) -> None:
    for key in keys:
        if WATCHERS.get(key) is watcher:
            del WATCHERS[key]
    if not WATCHERS:
        WATCHERS.clear()  # A dict keeps its table otherwise.
