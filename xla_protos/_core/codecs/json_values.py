"""Checks one value of a JSON document, and converts it to what its field holds.

`json_format` would round a large or fractional number in an integer field, take true for a number,
and skip whatever isn't base64. Each function raises ValueError with the cause.
"""

import base64
import json
import math
import re
import struct
from collections.abc import Callable
from decimal import Decimal
from functools import cache, partial
from typing import Any

from google.protobuf.descriptor import FieldDescriptor as F

from xla_protos._core.codecs.wire import INTEGER_RANGES
from xla_protos._core.schema.errors import excerpt
from xla_protos._core.schema.pool import Field

_KINDS = {dict: "an object", list: "an array", str: "a string", bool: "true or false"}
_BASE64 = re.compile(r"[0-9A-Za-z+/_-]*")
_LONE_SURROGATE = re.compile(r"[\ud800-\udfff]")
_MAX_DIGITS = 30  # More than any integer field has. `int` of 1e999999 would take long.
_FLOAT32 = struct.Struct("<f")


def expect(value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"expected {_KINDS[kind]}, got {_shown(value)}")
    return value


def expect_string(value: Any) -> Any:
    if not expect(value, str).isascii() and _LONE_SURROGATE.search(value):
        raise ValueError("a string has a lone surrogate")
    return value


@cache
def checker_of(field: Field) -> Callable[[Any], Any]:
    """Returns the function that checks one value of a field. An enum's value must be a number."""
    if field.type == F.TYPE_BOOL:
        return lambda value: expect(value, bool)
    if field.cpp_type in INTEGER_RANGES:
        return partial(_integer, INTEGER_RANGES[field.cpp_type])
    if field.cpp_type == F.CPPTYPE_STRING:
        return expect_string if field.type == F.TYPE_STRING else _base64
    return partial(_float, is_float32=field.type == F.TYPE_FLOAT)


def _base64(value: Any) -> Any:
    digits = expect(value, str).rstrip("=")
    if len(digits) % 4 == 1 or not _BASE64.fullmatch(digits):
        raise ValueError(f"expected base64, got {_shown(value)}")
    return base64.urlsafe_b64decode(f"{digits}==")  # It takes both alphabets.


def _integer(valid: range, value: Any) -> int:
    is_plain = type(value) is str and value.isdecimal() and len(value) <= _MAX_DIGITS
    number = int(value) if is_plain or type(value) is int else _whole_number(value)
    if number not in valid:
        raise ValueError(f"{_shown(value)} is out of range")
    return number


def _whole_number(value: Any) -> int:
    """Reads any other spelling of an integer, such as "-3", 2.0 or 1e3."""
    try:
        if type(value) in (str, Decimal):
            number = Decimal(value)
            if number.adjusted() < _MAX_DIGITS and number == int(number):
                return int(number)
    except (ArithmeticError, ValueError):
        pass
    raise ValueError(f"expected an integer, got {_shown(value)}")


def _float(value: Any, *, is_float32: bool) -> Any:
    if type(value) is str and value in ("NaN", "Infinity", "-Infinity"):
        return float(value)
    try:
        if type(value) in (Decimal, int, str) and math.isfinite(number := float(value)):
            return _FLOAT32.unpack(_FLOAT32.pack(number))[0] if is_float32 else number
    except OverflowError:
        raise ValueError(f"{_shown(value)} is out of range") from None
    except ValueError:
        pass
    raise ValueError(f'expected a number in range, "NaN" or "Infinity", got {_shown(value)}')


def _shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return _KINDS[dict if isinstance(value, dict) else list]
    if isinstance(value, str):
        return excerpt(value)
    return (str(value) if isinstance(value, Decimal) else json.dumps(value))[:60]
