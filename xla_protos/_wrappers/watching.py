"""Tells an index, such as `hlo.Module`'s, of the edits made through the wrappers."""

from collections.abc import Callable

from xla_protos._schema.pool import Proto

# By the id of a pb2 message: what to call after each edit to it, with the arguments of `edited`.
# protobuf hands out the same object for a message for as long as one is held, so whoever adds an
# entry holds the message, and removes the entry before letting go. While this is empty, an edit
# pays only for seeing that it is.
WATCHERS: dict[int, Callable[[Proto, str | None, int, int], None]] = {}


def edited(proto: Proto, field: str | None, head: int = 0, tail: int = 0) -> None:
    """`field` is None if any may have changed.

    Of a list, at least the first `head` and the last `tail` items are as they were.
    """
    if watcher := WATCHERS.get(id(proto)):
        watcher(proto, field, head, tail)


def merged(proto: Proto) -> None:
    """A merge also changes, in place, each message that is no item of a list or map."""
    pending = [proto]
    for message in pending:
        edited(message, None)
        pending += [v for f, v in message.ListFields() if f.message_type and not f.is_repeated]
