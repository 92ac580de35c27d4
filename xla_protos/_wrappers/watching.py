"""Tells an index, such as `hlo.Module`'s, of the edits made through the wrappers."""

from collections.abc import Callable

from xla_protos._schema.pool import Proto

# By the id of a pb2 message: what to call after each edit to it, with the message and the field's
# name, or None if any field may have changed. protobuf hands out the same object for a message for
# as long as one is held, so whoever adds an entry holds the message, and removes the entry before
# letting go. While this is empty, an edit pays only for seeing that it is.
WATCHERS: dict[int, Callable[[Proto, str | None], None]] = {}


def edited(proto: Proto, field: str | None) -> None:
    if watcher := WATCHERS.get(id(proto)):
        watcher(proto, field)
