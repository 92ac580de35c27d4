"""Compares two messages field by field."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from itertools import zip_longest
from os.path import commonprefix
from typing import Any, NamedTuple, TypeVar

from google.protobuf import message as protobuf
from google.protobuf.unknown_fields import UnknownFieldSet

from xla_protos._codecs import binary, wire
from xla_protos._codecs.unknown import join
from xla_protos._schema.pool import ANY, Field, Proto, is_map, is_repeated
from xla_protos._schema.public import public_in
from xla_protos._wrappers.enums import Enum
from xla_protos._wrappers.message import Message, proto_of
from xla_protos._wrappers.packages import wrapper_class
from xla_protos._wrappers.summary import summarize

M = TypeVar("M", bound=Message)
_WINDOW = 120


@public_in("xla_protos")
class Difference(NamedTuple):
    """One place where two messages differ. A side that is unset or absent is None."""

    path: str
    left: Any
    right: Any

    def __str__(self) -> str:
        return f"{self.path}: {_text(self.left, self.right)} -> {_text(self.right, self.left)}"


def _text(value: Any, other: Any) -> str:
    if value is None:
        return "unset"
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, str | bytes) and other is not None and len(value) > _WINDOW:
        # Long values, such as backend configs, often differ only far from their start.
        pair: list[Any] = [value, other]
        start = max(len(commonprefix(pair)) - _WINDOW // 4, 0)  # noqa: RUF071
        end = start + _WINDOW
        return f"{'...' * bool(start)}{value[start:end]!r}{'...' * (end < len(value))}"
    return summarize(value)


def diff(left: M, right: M) -> list[Difference]:
    """Returns what differs, in field order: nothing exactly when the two are equal.

    Lists are compared by position. An unknown field appears as `path.<number>`, with the list of
    its raw values on each side. A message that differs in no value, but in its bits, as one NaN may
    from another, appears as `path.<bytes>`. Raises `TypeError` for messages of two types.
    """
    a, b = proto_of(left), proto_of(right)
    if type(a) is not type(b):
        raise TypeError(f"cannot compare {a.DESCRIPTOR.full_name} with {b.DESCRIPTOR.full_name}")
    return _messages(a, b, "", 0)


def _messages(a: Proto, b: Proto, path: str, depth: int) -> list[Difference]:
    found = list(_fields(a, b, path, depth))
    if found or binary.equal(a, b):
        return found
    return [Difference(join(path, "<bytes>"), binary.serialize(a), binary.serialize(b))]


def _fields(a: Proto, b: Proto, path: str, depth: int) -> Iterator[Difference]:
    if a.DESCRIPTOR.full_name == ANY and a.type_url == b.type_url and depth < wire.MAX_DEPTH:
        packed_a, packed_b = binary.unpack(a), binary.unpack(b)
        if packed_a is not None and packed_b is not None:
            yield from _messages(packed_a, packed_b, join(path, "value"), depth + 1)
            yield from _unknown(a, b, path)
            return
    set_a, set_b = dict(a.ListFields()), dict(b.ListFields())
    for field in sorted(set_a | set_b, key=lambda field: field.number):
        x, y = set_a.get(field), set_b.get(field)
        if is_repeated(field):
            yield from _items(field, x, y, path, depth)
        elif not _same(x, y):
            if not field.has_presence:
                x, y = getattr(a, field.name), getattr(b, field.name)
            yield from _values(field, x, y, join(path, field.name), depth)
    yield from _unknown(a, b, path)


def _items(field: Field, a: Any, b: Any, path: str, depth: int) -> Iterator[Difference]:
    path = join(path, field.name)
    pairs: Any
    if is_map(field):
        a, b = dict(a or {}), dict(b or {})
        field = field.message_type.fields_by_name["value"]
        pairs = ((key, (a.get(key), b.get(key))) for key in sorted(a | b))
    else:
        pairs = enumerate(zip_longest(a[:] if a else [], b[:] if b else []))
    for key, (x, y) in pairs:
        if not _same(x, y):
            yield from _values(field, x, y, f"{path}[{key!r}]", depth)


def _same(a: Any, b: Any) -> bool:
    """For messages, False only means that they need a closer look."""
    if isinstance(a, float) and isinstance(b, float):
        return struct.pack("d", a) == struct.pack("d", b) or (a != a and b != b)
    return bool(binary.equal(a, b) if isinstance(a, protobuf.Message) else a == b)


def _values(field: Field, a: Any, b: Any, path: str, depth: int) -> Iterator[Difference]:
    if field.message_type is not None and a is not None and b is not None:
        yield from _messages(a, b, path, depth + 1)
    else:
        yield Difference(path, _shown(field, a), _shown(field, b))


def _shown(field: Field, raw: Any) -> Any:
    if raw is not None and field.message_type is not None:
        return wrapper_class(field.message_type).wrap(raw)
    if raw is not None and field.enum_type is not None:
        return wrapper_class(field.enum_type)(raw)
    return raw


def _unknown(a: Proto, b: Proto, path: str) -> Iterator[Difference]:
    x, y = _by_number(UnknownFieldSet(a)), _by_number(UnknownFieldSet(b))
    for number in sorted(x | y):
        sides = x.get(number), y.get(number)
        if sides[0] != sides[1]:
            left, right = (side and [value for _, value in side] for side in sides)
            yield Difference(
                join(path, f"<{number}>"), *(sides if left == right else (left, right))
            )


def _by_number(fields: Any) -> dict[int, list[tuple[int, Any]]]:
    """Returns each number's wire types and values."""
    values = defaultdict(list)
    for field in fields:
        data = field.data if isinstance(field.data, int | bytes) else _by_number(field.data)
        values[field.field_number].append((field.wire_type, data))
    return dict(values)
