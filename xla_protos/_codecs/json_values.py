"""The scalar values of protobuf's JSON. Each converter raises ValueError with the cause."""

import base64
import json
import re
from collections.abc import Callable
from functools import cache
from typing import Any

from google.protobuf.descriptor import FieldDescriptor as F

from xla_protos._codecs.transcoding import Slot, UnknownNameError
from xla_protos._schema.errors import excerpt

_INTEGER = re.compile(r"-?[0-9]+")
_SPECIAL_FLOATS = ("NaN", "Infinity", "-Infinity")


class Object(list[tuple[str, Any]]):
    """A JSON object as its members. A dict would hide a repeated key."""

    __slots__ = ()


def shown(value: Any) -> str:
    if isinstance(value, list):
        return "an object" if type(value) is Object else "an array"
    return excerpt(value) if isinstance(value, str) else json.dumps(value)[:60]


@cache
def converter_of(slot: Slot) -> Callable[[Any], Any]:
    """Returns the function from a JSON value to what `slot.encode` takes."""
    if slot.field.enum_type is None:
        return _CONVERTERS.get(slot.field.type, _integer)
    numbers, enum = slot.enum_numbers, slot.field.enum_type.full_name

    def convert_enum(value: Any) -> int:
        if type(value) is str:
            if value in numbers:
                return numbers[value]
            if not _INTEGER.fullmatch(value):
                raise UnknownNameError(enum, value)
        return _integer(value)

    return convert_enum


def _integer(value: Any) -> int:
    if type(value) is int:
        return value
    if type(value) is str and _INTEGER.fullmatch(value):
        return int(value)
    try:
        number = _float(value)
        if number.is_integer() and abs(number) < 2**53:  # Beyond, digits are already lost.
            return int(number)
    except ValueError:
        pass
    raise ValueError(f"expected an integer, got {shown(value)}")


def _float(value: Any) -> float:
    try:
        if type(value) in (float, int, str):
            number = float(value)
            if number - number == 0 or value in _SPECIAL_FLOATS:
                return number
    except (ValueError, OverflowError):
        pass
    raise ValueError(f'expected a number in range, "NaN" or "Infinity", got {shown(value)}')


def _bool(value: Any) -> bool:
    if type(value) is not bool:
        raise ValueError(f"expected true or false, got {shown(value)}")
    return value


def _string(value: Any) -> bytes:
    if type(value) is not str:
        raise ValueError(f"expected a string, got {shown(value)}")
    return value.encode()


def _bytes(value: Any) -> bytes:
    text = _string(value).rstrip(b"=")
    try:
        return base64.b64decode(text + b"=" * (-len(text) % 4), altchars=b"-_", validate=True)
    except ValueError:
        raise ValueError(f"expected base64, got {shown(value)}") from None


_CONVERTERS: dict[int, Callable[[Any], Any]] = {
    F.TYPE_FLOAT: _float,
    F.TYPE_DOUBLE: _float,
    F.TYPE_BOOL: _bool,
    F.TYPE_STRING: _string,
    F.TYPE_BYTES: _bytes,
}
