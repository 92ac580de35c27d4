"""Compares two messages field by field, descending only into parts that are unequal."""

import math
import operator
import re
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple, TypeVar

from google.protobuf import message as protobuf
from google.protobuf.unknown_fields import UnknownFieldSet

from xla_protos._core.codecs import binary, wire
from xla_protos._core.codecs.old_releases.options import DEBUG_OPTIONS, in_todays_numbers
from xla_protos._core.codecs.traversal import value_field
from xla_protos._core.codecs.unknown import join
from xla_protos._core.schema.pool import ANY, Field, Proto, is_map, is_repeated
from xla_protos._core.schema.public import public_in
from xla_protos._core.wrappers.enums import Enum
from xla_protos._core.wrappers.message import Message, proto_of
from xla_protos._core.wrappers.packages import wrapper_class
from xla_protos._core.wrappers.sequences import Repeated
from xla_protos._core.wrappers.summary import summarize

M = TypeVar("M", bound=Message)
Text = TypeVar("Text", str, bytes)
_MAX_CHARACTERS = 70  # Of one value or map key, in a printed difference.
_MAX_ITEMS_APART = 1000  # A longer list of scalars, such as a constant's data, is one value.
_BLOCK = 4096  # Items that are compared at a time.
_MAP_KEY = re.compile(r"""(?<=\[)(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")""")


@public_in("xla_protos")
class Difference(NamedTuple):
    """One place where two messages differ. A side that is unset or absent is None."""

    path: str
    left: Any
    right: Any

    def __str__(self) -> str:
        return describe(self, _MAX_CHARACTERS)


def describe(difference: Difference, width: int) -> str:
    """Returns `path: left -> right`, with each value and map key cut to `width` characters."""
    path, left, right = difference
    path = _MAP_KEY.sub(lambda key: _cut_middle(key[0], width), path)
    if isinstance(left, Repeated) and isinstance(right, Repeated):
        index, count = _first_and_count(left, right)
        size = max(len(left), len(right))
        path += f": {count:,} of {size:,} items {'differs, at' if count == 1 else 'differ, first'}"
        path += f" [{index}]"
        left, right = (side[index] if index < len(side) else None for side in (left, right))
    if {type(left), type(right)} in ({str}, {bytes}):
        return f"{path}: {contrast(left, right, width, repr)}"
    return f"{path}: {contrast(_printed(left), _printed(right), width)}"


def contrast(before: Text, after: Text, width: int, show: Callable[[Text], str] = str) -> str:
    """Returns `before -> after`. Long texts, such as configs, are shown where they first differ."""
    start = 0
    if any(len(show(text[: width + 1])) > width for text in (before, after)):
        context = width // 5  # An escaped byte takes four characters.
        start = max(0, first_mismatch(before, after) - context)
    dots = "..." if start else ""
    shown = (dots + show(text[start : start + width + 1]) for text in (before, after))
    return " -> ".join(_cut(text, width) for text in shown)


def first_mismatch(a: Sequence[Any], b: Sequence[Any]) -> int:
    """Returns the index at which two texts or lists of scalars first differ, or their length."""
    return next((start + flags.index(True) for start, flags in _unequal_blocks(a, b)), len(a))


def _first_and_count(a: Sequence[Any], b: Sequence[Any]) -> tuple[int, int]:
    """Returns `first_mismatch` and the number of items that differ, in one pass."""
    first, count = len(a), 0
    for start, flags in _unequal_blocks(a, b):
        first, count = min(first, start + flags.index(True)), count + flags.count(True)
    return first, count


def _unequal_blocks(a: Sequence[Any], b: Sequence[Any]) -> Iterator[tuple[int, list[bool]]]:
    """Yields the start of each block in which items differ, and whether each of its items does."""
    for start in range(0, max(len(a), len(b)), _BLOCK):
        x, y = _comparable(a[start : start + _BLOCK]), _comparable(b[start : start + _BLOCK])
        if x != y:
            yield start, [*map(operator.ne, x, y), *[True] * abs(len(x) - len(y))]


def _comparable(items: Sequence[Any]) -> Sequence[Any]:
    """Replaces floats with their bits, so that == agrees with `_surely_same`."""
    if not items or not isinstance(items[0], float):
        return items
    if math.isnan(sum(items)):
        items = [item if item == item else math.nan for item in items]
    return memoryview(struct.pack(f"{len(items)}d", *items)).cast("q")


def _printed(value: object) -> str:
    if value is None:
        return "unset"
    if isinstance(value, Enum):
        return value.name
    return repr(value) if isinstance(value, str | bytes) else summarize(value)


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def _cut_middle(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width // 2 - 3]}...{text[-width // 2 :]}"


def diff(left: M, right: M) -> list[Difference]:
    """Returns what differs, in field order: nothing exactly when the two are equal.

    Lists are compared by position, but a list of over 1,000 numbers or strings differs as one
    value. An unknown field appears as `path.<number>`, with the list of its raw values on each
    side. A message that differs in no value, but in its bits, as one NaN may from another, appears
    as `path.<bytes>`. Raises `TypeError` for messages of two types.
    """
    a, b = proto_of(left), proto_of(right)
    if type(a) is not type(b):
        raise TypeError(f"cannot compare {a.DESCRIPTOR.full_name} with {b.DESCRIPTOR.full_name}")
    return _diff_messages(a, b, "", 0)


def _diff_messages(a: Proto, b: Proto, path: str, depth: int) -> list[Difference]:
    found = list(_diff_fields(a, b, path, depth))
    if found or binary.equal(a, b):
        return found
    return [Difference(join(path, "<bytes>"), binary.serialize(a), binary.serialize(b))]


def _diff_fields(a: Proto, b: Proto, path: str, depth: int) -> Iterator[Difference]:
    if a.DESCRIPTOR.full_name == ANY and a.type_url == b.type_url and depth < wire.MAX_DEPTH:
        packed_a, packed_b = binary.unpack(a), binary.unpack(b)
        if packed_a is not None and packed_b is not None:
            yield from _diff_messages(packed_a, packed_b, join(path, "value"), depth + 1)
            yield from _diff_unknown(a, b, path)
            return
    if a.DESCRIPTOR.full_name == DEBUG_OPTIONS:
        a, b = in_todays_numbers(a), in_todays_numbers(b)
    set_a, set_b = dict(a.ListFields()), dict(b.ListFields())
    for field in sorted(set_a | set_b, key=lambda field: field.number):
        x, y = set_a.get(field), set_b.get(field)
        if _is_long_list(field, x) or _is_long_list(field, y):
            wrap = wrapper_class(a.DESCRIPTOR).wrap
            x, y = getattr(wrap(a), field.name), getattr(wrap(b), field.name)
            if any(_unequal_blocks(x, y)):
                yield Difference(join(path, field.name), x, y)
        elif is_repeated(field):
            yield from _diff_items(field, x, y, path, depth)
        elif not _surely_same(x, y):
            if not field.has_presence:
                x, y = getattr(a, field.name), getattr(b, field.name)
            yield from _diff_values(field, x, y, join(path, field.name), depth)
    yield from _diff_unknown(a, b, path)


def _is_long_list(field: Field, value: Any) -> bool:
    is_scalar_list = is_repeated(field) and not (field.message_type or field.enum_type)
    return is_scalar_list and len(value or ()) > _MAX_ITEMS_APART


def _diff_items(field: Field, a: Any, b: Any, path: str, depth: int) -> Iterator[Difference]:
    path = join(path, field.name)
    pairs: Any
    if is_map(field):
        a, b = dict(a or {}), dict(b or {})
        field = value_field(field)
        pairs = ((key, (a.get(key), b.get(key))) for key in sorted(a | b))
    else:
        pairs = enumerate(zip_longest(a[:] if a else [], b[:] if b else []))
    for key, (x, y) in pairs:
        if not _surely_same(x, y):
            yield from _diff_values(field, x, y, f"{path}[{key!r}]", depth)


def _surely_same(a: Any, b: Any) -> bool:
    """Floats are compared by their bits, but all NaNs are alike."""
    if isinstance(a, float) and isinstance(b, float):
        return struct.pack("d", a) == struct.pack("d", b) or (a != a and b != b)
    return bool(binary.equal(a, b) if isinstance(a, protobuf.Message) else a == b)


def _diff_values(field: Field, a: Any, b: Any, path: str, depth: int) -> Iterator[Difference]:
    if field.message_type is not None and a is not None and b is not None:
        yield from _diff_messages(a, b, path, depth + 1)
    else:
        yield Difference(path, _wrapped(field, a), _wrapped(field, b))


def _wrapped(field: Field, raw: Any) -> Any:
    if raw is not None and field.message_type is not None:
        return wrapper_class(field.message_type).wrap(raw)
    if raw is not None and field.enum_type is not None:
        return wrapper_class(field.enum_type)(raw)
    return raw


def _diff_unknown(a: Proto, b: Proto, path: str) -> Iterator[Difference]:
    x, y = _by_number(UnknownFieldSet(a)), _by_number(UnknownFieldSet(b))
    for number in sorted(x | y):
        left, right = x.get(number), y.get(number)
        if left != right:
            values = [side and [value for _, value in side] for side in (left, right)]
            # The wire types are shown only where nothing else differs.
            sides = (left, right) if values[0] == values[1] else values
            yield Difference(join(path, f"<{number}>"), *sides)


def _by_number(fields: Any) -> dict[int, list[tuple[int, Any]]]:
    """Returns each number's wire types and values."""
    values = defaultdict(list)
    for field in fields:
        data = field.data if isinstance(field.data, int | bytes) else _by_number(field.data)
        values[field.field_number].append((field.wire_type, data))
    return dict(values)
