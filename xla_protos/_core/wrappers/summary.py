"""The `repr` of messages and views, which stays short however large they are."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from google.protobuf.unknown_fields import UnknownFieldSet

_MAX_CHARACTERS = 1000
_MAX_ITEMS = 16
_MAX_STRING = 120


def summarize(value: Any, room: int = _MAX_CHARACTERS) -> str:
    """Returns a `repr` of about `room` characters at most, which says how much it leaves out."""
    if isinstance(value, str | bytes):
        is_short = len(value) <= _MAX_STRING
        return repr(value) if is_short else f"{value[:40]!r}...{len(value) - 40} more"
    if isinstance(value, Sequence):
        return _items(value, room)
    if isinstance(value, Mapping):
        return _entries(value, room)
    return _message(value, room) if hasattr(value, "proto") else repr(value)


def _message(message: Any, room: int) -> str:
    names = [field.name for field, _ in message.proto.ListFields()]
    text = _joined(((f"{name}=", getattr(message, name)) for name in names), len(names), room)
    if unknown := len(UnknownFieldSet(message.proto)):
        text += f", <{unknown} unknown>" if text else f"<{unknown} unknown>"
    return f"{type(message).__name__}({text})"


def _items(items: Sequence[Any], room: int) -> str:
    return f"[{_joined((('', item) for item in items[:_MAX_ITEMS]), len(items), room)}]"


def _entries(entries: Mapping[Any, Any], room: int) -> str:
    shown = ((f"{summarize(key, room)}: ", entries[key]) for key in list(entries)[:_MAX_ITEMS])
    return f"{{{_joined(shown, len(entries), room)}}}"


def _joined(labelled: Iterable[tuple[str, Any]], count: int, room: int) -> str:
    parts: list[str] = []
    for label, value in labelled:
        if room <= 0:
            break
        # Half of the room is kept for what follows, and each level of nesting costs some.
        share = room if len(parts) == count - 1 else room // 2
        parts.append(label + summarize(value, share - len(label) - 20))
        room -= len(parts[-1]) + 2
    if len(parts) < count:
        parts.append(f"...{count - len(parts)} more")
    return ", ".join(parts)
