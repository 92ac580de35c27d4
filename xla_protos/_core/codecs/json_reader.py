"""Reads protobuf's JSON mapping: `json` parses it, and `json_normalizer` checks it."""

import json
import re
from decimal import Decimal, InvalidOperation
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

from xla_protos._core.codecs import wire
from xla_protos._core.codecs.json_normalizer import (
    MemberError,
    Normalizer,
    ObjectWithRepeats,
    build,
)
from xla_protos._core.codecs.transcoding import (
    ParsedInput,
    Reader,
    Skipped,
)
from xla_protos._core.schema.errors import DecodeError
from xla_protos._core.schema.pool import (
    Descriptor,
    Proto,
)

_STRING = r'"[^"\\]*+(?>\\.[^"\\]*+)*+"'
# Text up to the next slash outside a string; then a comment, or else all of the malformed rest.
_UP_TO_COMMENT = re.compile(
    rf'(?P<text>(?>[^"/]++|{_STRING})*+)'
    r"(?:(?P<comment>//[^\r\n]*+|/\*(?s:.*?)\*/)|(?P<rest>(?s:.*)))"
)
_STRING_OR_KEY = re.compile(rf"{_STRING}\s*+(?P<colon>:)?")


class JsonReader(Reader):
    def __init__(self, text: str | wire.Bytes) -> None:
        super().__init__(text)
        self._text = self._original
        if "//" in self._text or "/*" in self._text:
            self._text = _UP_TO_COMMENT.sub(_without_comment, self._text)

    def top_level_names(self) -> set[str]:
        """Checks the syntax, and returns the names of the outermost fields."""
        document = self._parse("JSON")
        return set(document) if isinstance(document, dict) else set()

    def _print(self, proto: Proto) -> str:
        from xla_protos._core.codecs.json_writer import printed

        return printed(proto, only_sort=True)

    def _read_as(self, descriptor: Descriptor) -> ParsedInput:
        document = self._parse(descriptor.full_name)
        normalizer = Normalizer()
        try:
            proto = build(descriptor, normalizer.message(descriptor, document, 0))
        except (MemberError, ValueError) as error:
            line, cause = 1, str(error)
            if isinstance(error, MemberError):
                self._name_at_fault = error.name
                line = self._key_lines[error.key_number]
            raise DecodeError(f"cannot read {descriptor.full_name}: line {line}: {cause}") from None
        skipped = [
            Skipped(owner, name, self._key_lines[n]) for owner, name, n in normalizer.unknown
        ]
        return ParsedInput(descriptor, proto.SerializeToString(), skipped)

    def _parse(self, wanted: str) -> Any:
        """Fractions are Decimals, so that no digit is lost."""
        parse_int = _signed_integer if "-0" in self._text else int  # `int` is quicker.
        try:
            return json.loads(
                self._text, object_pairs_hook=_object, parse_int=parse_int, parse_float=Decimal
            )
        except json.JSONDecodeError as error:
            cause = f"line {error.lineno}: the JSON is cut short or malformed: {error.msg}"
        except RecursionError:
            cause = wire.TOO_DEEP
        except (ValueError, InvalidOperation):
            cause = "a number has too many digits"
        raise DecodeError(f"cannot read {wanted}: {cause}")

    @cached_property
    def _key_lines(self) -> list[int]:
        """The first line, and then the line of each key in the text."""
        keys = (match.start() for match in _STRING_OR_KEY.finditer(self._text) if match["colon"])
        breaks = (self._text.count("\n", start, end) for start, end in pairwise([0, *keys]))
        return list(accumulate(breaks, initial=1))


def _object(members: list[tuple[str, Any]]) -> dict[str, Any]:
    unique = dict(members)
    return unique if len(unique) == len(members) else ObjectWithRepeats(members)


def _signed_integer(digits: str) -> int | Decimal:
    """Keeps the sign of -0, for a field that holds floats."""
    return Decimal(digits) if digits == "-0" else int(digits)


def _without_comment(match: re.Match[str]) -> str:
    """Keeps a comment's line breaks, so that errors give the right line."""
    if match["comment"] is None:
        return match[0]
    return match["text"] + " " + "\n" * match["comment"].count("\n")
