"""The scalar values of protobuf's text format. Each parser raises ValueError with the cause."""

import math
import re
from collections.abc import Callable
from functools import partial

from google.protobuf.descriptor import FieldDescriptor as F

from xla_protos._core.codecs.transcoding import enum_numbers
from xla_protos._core.schema.errors import excerpt
from xla_protos._core.schema.pool import Field

# A repeated group is written (?>...)*+ throughout: before Python 3.11.5, (?:...)*+ can skip text.
STRING = r""""[^"\\\n]*+(?>\\.[^"\\\n]*+)*+"|'[^'\\\n]*+(?>\\.[^'\\\n]*+)*+'"""
SCALAR = rf"(?:{STRING})(?>\s*+(?:{STRING}))*+|(?:-\s*+)?[0-9A-Z_a-z.+-]++"

_STRING = re.compile(STRING)
_C_OCTAL = re.compile(r"(-?)0([0-7]+)")
# The escapes that Python's codec reads differently, or not at all. `\\` is matched so that its
# second backslash starts no escape.
_ODD_ESCAPE = re.compile(
    r"""\\(?:\\|x[0-9a-fA-F]{0,2}|u[0-9a-fA-F]{4}(?>\\u[0-9a-fA-F]{4})*+|U[0-9a-fA-F]{8}"""
    r"""|[4-7][0-7]{2}|[^0-7abfnrtv'"])"""
)
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103
_BOOLS = {"true": 1, "True": 1, "t": 1, "1": 1, "false": 0, "False": 0, "f": 0, "0": 0}


class UnknownEnumNameError(Exception):
    """The text is a name that the field's enum lacks."""


def parser_of(field: Field) -> Callable[[str], object]:
    """Returns the function from a value's text to a number, or for a string to its bytes."""
    if field.enum_type is None:
        return _PARSERS.get(field.type, _integer)
    numbers = enum_numbers(field.enum_type)

    def parse_enum(text: str) -> int:
        if text in numbers:
            return numbers[text]
        if text.isidentifier():
            raise UnknownEnumNameError
        return _integer(text)

    return parse_enum


def _integer(text: str) -> int:
    try:
        return int(text, 0)
    except ValueError:
        pass
    try:
        return int(_C_OCTAL.sub(r"\g<1>0o\2", "".join(text.split()), 1), 0)
    except ValueError:
        raise ValueError(f"expected an integer, got {excerpt(text)}") from None


def _float(text: str) -> float:
    digits = text.lstrip("-")
    if digits[:1] != "0" or not digits[1:2].isdigit():  # A leading zero would mean octal.
        try:
            return float(text)
        except ValueError:
            pass
        try:
            bare = "".join(text.split()).lower()
            return float(bare if bare.endswith("inf") else bare.removesuffix("f"))
        except ValueError:
            pass
    raise ValueError(f"expected a number, got {excerpt(text)}")


def _float32(text: str) -> float:
    """The format defines a number that is too large as infinity."""
    number = _float(text)
    return number * math.inf if abs(number) >= _FLOAT32_OVERFLOW else number


def _bool(text: str) -> int:
    if text not in _BOOLS:
        raise ValueError(f"expected true or false, got {excerpt(text)}")
    return _BOOLS[text]


def _string(text: str, must_be_utf8: bool = True) -> bytes:
    quote = text[0]
    if quote not in "\"'":
        raise ValueError(f"expected a quoted string, got {excerpt(text)}")
    if "\\" not in text and text.count(quote) == 2 and text[-1] == quote:
        return text[1:-1].encode()
    data = b"".join([_unescape(piece[1:-1]) for piece in _STRING.findall(text)])
    if must_be_utf8 and data.decode(errors="ignore").encode() != data:
        raise ValueError(f"{excerpt(text)} is not UTF-8 once its escapes are read")
    return data


def _not_a_scalar(text: str) -> None:
    raise ValueError(f"expected a message in braces, got {excerpt(text)}")


def _unescape(body: str) -> bytes:
    return _ODD_ESCAPE.sub(_as_octal, body).encode().decode("unicode_escape").encode("latin-1")


def _as_octal(match: re.Match[str]) -> str:
    """Rewrites an odd escape as octal escapes of its UTF-8 bytes, which the codec does read."""
    escape = match[0]
    kind, digits = escape[1], escape[2:]
    try:
        if kind in "\\?":
            data = kind.encode()
        elif kind == "x":
            data = bytes([int(digits, 16)])
        elif kind == "u" and digits:
            data = bytes.fromhex(digits.replace("\\u", "")).decode("utf-16-be").encode()
        else:
            data = chr(int(digits if kind == "U" else "", 16)).encode()
    except (ValueError, OverflowError):
        advice = "write \\\\ for a backslash"
        raise ValueError(f"{excerpt(escape)} is not a valid escape; {advice}") from None
    return "".join([f"\\{byte:03o}" for byte in data])


_PARSERS: dict[int, Callable[[str], object]] = {
    F.TYPE_FLOAT: _float32,
    F.TYPE_DOUBLE: _float,
    F.TYPE_BOOL: _bool,
    F.TYPE_STRING: _string,
    F.TYPE_BYTES: partial(_string, must_be_utf8=False),
    F.TYPE_MESSAGE: _not_a_scalar,
}
