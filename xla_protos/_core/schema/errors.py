"""The errors and the one warning that the package raises."""

import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Literal, TypeAlias

from google.protobuf import message

from xla_protos._core.schema.public import public_in

ErrorCode: TypeAlias = Literal["type_not_settled", "several_modules"] | None

_KEYWORDS = {
    "type": "the type",
    "skip_unknown": "skip_unknown=True",
    "max_bytes": "max_bytes=",
    "verify": "verify=False",
}


@public_in("xla_protos")
class Error(Exception):
    """The base of every error about a message's or a file's content.

    `cause` says what is wrong, and `path` in which file, if in any. `remedy` says what to do, or
    is empty. It names an option as `{type}`, `{skip_unknown}`, `{max_bytes}` or `{verify}`, and
    holds nothing from the input.
    """

    # Marks an error whose remedy some callers replace with their own.
    _code: ErrorCode = None

    def __init__(self, cause: str = "", remedy: str = "", *, code: ErrorCode = None) -> None:
        super().__init__(cause)
        self.cause, self.remedy, self._code = cause, remedy, code
        self.path: str | None = None

    def describe(self, options: Mapping[str, str]) -> str:
        """Returns the error as one line, with each option spelled as `options` has it."""
        remedy = f"; {self.remedy.format_map(options)}" if self.remedy else ""
        return _in_file(self.path, f"{self.cause}{remedy}")

    def __str__(self) -> str:
        return self.describe(_KEYWORDS)


@public_in("xla_protos")
class DecodeError(Error, message.DecodeError):
    """Bytes, text, JSON or a file can't be read as the message."""


@public_in("xla_protos")
class EncodeError(Error, message.EncodeError):
    """A message can't be written."""


@public_in("xla_protos")
class UnknownFieldError(Error):
    """Going on would drop fields or enum values that the schema lacks."""


@public_in("xla_protos")
class ContentError(Error, ValueError):
    """A well-formed message contradicts itself, or holds no answer to the question."""


@public_in("xla_protos")
class NotFoundError(Error, KeyError):
    """A module has nothing with that name or id."""


@public_in("xla_protos")
class MissingExtraError(Error, ImportError):
    """The job needs a library that one of the package's extras installs."""


@public_in("xla_protos")
class UnknownFieldWarning(UserWarning):
    """Lists what `skip_unknown=True` left out while reading."""


@contextmanager
def requires_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turns a failed import into an error that says to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        remedy = f'run pip install "xla-protos[{extra}]"'
        raise MissingExtraError(f"{purpose} needs {error.name}", remedy) from error


def warn_of_unknown_fields(path: str | None, text: str) -> None:
    """Attributes the warning to the nearest caller outside this package."""
    level = 1
    while sys._getframe(level - 1).f_globals.get("__name__", "").startswith("xla_protos."):
        level += 1
    warnings.warn(_in_file(path, text), UnknownFieldWarning, stacklevel=level)


def _in_file(path: str | None, text: str) -> str:
    return text if path is None else f"{printable(path)}: {text}"


def listed(items: Sequence[object], most: int, separator: str = ", ") -> str:
    """Joins the first few items, and counts the others."""
    shown = separator.join(map(str, items[:most]))
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown


def excerpt(value: object) -> str:
    """Quotes a piece of input for an error: short, on one line, control characters escaped."""
    text = repr(value[:60] if isinstance(value, str | bytes) else value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def printable(text: str) -> str:
    """Escapes the characters that could control a terminal or break a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
