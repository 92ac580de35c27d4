"""Tells an index, such as `hlo.Module`'s, of the wrappers' edits to any field but a map.

The index hears of an edit before it is made, so an interrupt between the two can't leave the index
stale. An edit that is then refused only costs the index some work.
"""

from collections.abc import Callable

from xla_protos._core.schema.pool import Proto, is_repeated

# By the id of a pb2 message: what to call before each edit to it, with the arguments of
# `will_edit`. protobuf hands out the same object for a message for as long as one is held, so
# whoever adds an entry holds the message, and removes the entry before letting go.
WATCHERS: dict[int, Callable[[Proto, str | None, bool], None]] = {}


def will_edit(proto: Proto, field: str | None, only_appends: bool = False) -> None:
    """Announces an edit to one field of a message, or with None, to any of its fields.

    `only_appends` says that the field is a list, whose present items stay as they are.
    """
    if watcher := WATCHERS.get(id(proto)):
        watcher(proto, field, only_appends)


def will_merge(proto: Proto) -> None:
    """Announces a merge, which also edits each inner message that is no item of a list or map."""
    pending = [proto]
    for message in pending:
        will_edit(message, None)
        pending += [
            value
            for field, value in message.ListFields()
            if field.message_type and not is_repeated(field)
        ]
