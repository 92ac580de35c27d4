"""Logs the edits made through the wrappers to the parts of one module."""

import weakref
from collections.abc import Callable, Iterable
from functools import partial

from xla_protos._schema.pool import Proto
from xla_protos._wrappers.watching import WATCHERS


class Log(dict[tuple[int, str | None], tuple[Proto, int, int]]):
    """By a message's identity and a field: the message, and for a list how many items at its
    head and at its tail no edit has touched."""


class Watch:
    """Serves every index of one module. Its entries leave `WATCHERS` with the last of them."""

    def __init__(self) -> None:
        self._held: dict[int, Proto] = {}
        self._logs: list[weakref.ref[Log]] = []
        self._watcher = partial(_note, self._logs)
        weakref.finalize(self, _release, self._held, self._watcher)

    def new_log(self) -> Log:
        log = Log()
        self._logs.append(weakref.ref(log, self._logs.remove))
        return log

    def add(self, protos: dict[int, Proto]) -> None:
        self._held.update(protos)
        WATCHERS.update(dict.fromkeys(protos, self._watcher))

    def discard(self, proto: Proto) -> None:
        _release([id(proto)], self._watcher)
        self._held.pop(id(proto), None)


_WATCHES: weakref.WeakValueDictionary[int, Watch] = weakref.WeakValueDictionary()


def watch(module: Proto) -> Watch:
    shared = _WATCHES.setdefault(id(module), Watch())
    shared.add({id(module): module})
    return shared


def _note(
    logs: list[weakref.ref[Log]], proto: Proto, field: str | None, head: int, tail: int
) -> None:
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
