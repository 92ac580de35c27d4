"""Reads protobuf's JSON mapping with `json_format`, after one pass over the parsed document.

The pass gives old fields and enum values today's names, and lists and removes unknown ones. It also
checks each value, so that an error can give the line and the field.
"""

import json
import re
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from functools import cache
from typing import Any, TypeAlias

from google.protobuf import json_format
from google.protobuf.message_factory import GetMessageClass

from xla_protos._codecs import binary, wire
from xla_protos._codecs.json_values import checked, scalar, string
from xla_protos._codecs.parts import find, value_field
from xla_protos._codecs.transcoding import (
    Reader,
    Reading,
    Skipped,
    enum_numbers,
    explain_conflict,
    fields_by_name,
    packed_content,
)
from xla_protos._schema.errors import DecodeError, printable
from xla_protos._schema.pool import (
    ANY,
    POOL,
    Descriptor,
    Field,
    Proto,
    is_map,
    is_repeated,
    is_well_known,
    packed_type,
)

_STRING = r'"[^"\\]*+(?>\\.[^"\\]*+)*+"'
# Text up to the next slash outside a string; then a comment, or else all of the malformed rest.
_UP_TO_COMMENT = re.compile(
    rf'(?P<text>(?>[^"/]++|{_STRING})*+)'
    r"(?:(?P<comment>//[^\r\n]*+|/\*(?s:.*?)\*/)|(?P<rest>(?s:.*)))"
)
_STRING_OR_KEY = re.compile(rf"{_STRING}\s*+(?P<colon>:)?")
_INTEGER = re.compile(r"-?[0-9]+")
_LEFT_OUT = object()  # In place of an enum value that the schema lacks.

_Place: TypeAlias = tuple[int, str]  # The id of a JSON object, and one of its keys.


class _MemberError(Exception):
    """The arguments are the cause, and the place of the member that is at fault."""


class _ObjectWithRepeats(dict[str, Any]):
    """A JSON object whose `items` still shows a repeated key, which a plain dict would hide."""

    def __init__(self, members: list[tuple[str, Any]]) -> None:
        super().__init__(members)
        self.items = members.copy  # type: ignore[assignment, method-assign]


class JsonReader(Reader):
    def __init__(self, text: str | wire.Bytes) -> None:
        super().__init__(text)
        self._text = self._original
        if "//" in self._text or "/*" in self._text:
            self._text = _UP_TO_COMMENT.sub(_without_comment, self._text)
        self._document: Any = None

    def top_level_names(self) -> set[str]:
        """Checks the syntax, and returns the names of the outermost fields."""
        document = self._parse("JSON")
        return set(document) if isinstance(document, dict) else set()

    def _print(self, proto: Proto) -> str:
        from xla_protos._codecs.json_writer import printed

        return printed(proto, old_names=False)

    def _read_as(self, descriptor: Descriptor) -> Reading:
        document = self._parse(descriptor.full_name)
        normalizer = _Normalizer()
        try:
            proto = _parse_dict(descriptor, normalizer.message(descriptor, document, 0))
        except (_MemberError, ValueError) as error:
            line = self._lines()[error.args[1]] if isinstance(error, _MemberError) else 1
            cause = error.args[0]
            raise DecodeError(f"cannot read {descriptor.full_name}: line {line}: {cause}") from None
        _repack(proto)
        lines = self._lines() if normalizer.unknown else {}
        skipped = [Skipped(owner, name, lines[at]) for owner, name, at in normalizer.unknown]
        return Reading(descriptor, proto.SerializeToString(), skipped)

    def _parse(self, wanted: str) -> Any:
        """Parses the text once. Fractions are Decimals, so that no digit is lost."""
        try:
            if self._document is None:
                parse_int = _signed_integer if "-0" in self._text else int  # `int` is quicker.
                self._document = json.loads(
                    self._text, object_pairs_hook=_object, parse_int=parse_int, parse_float=Decimal
                )
            return self._document
        except json.JSONDecodeError as error:
            cause = f"line {error.lineno}: the JSON is cut short or malformed: {error.msg}"
        except RecursionError:
            cause = wire.TOO_DEEP
        except (ValueError, InvalidOperation):
            cause = "a number has too many digits"
        raise DecodeError(f"cannot read {wanted}: {cause}")

    def _lines(self) -> dict[_Place, int]:
        """Returns the line of each member. The text has the keys in depth-first order."""
        lines, line, previous = {}, 1, 0
        keys = (match.start() for match in _STRING_OR_KEY.finditer(self._text) if match["colon"])
        for place, position in zip(_places(self._document), keys, strict=True):
            line += self._text.count("\n", previous, position)
            lines[place], previous = line, position
        return lines


class _Normalizer:
    """Turns a parsed document into the dicts and lists that `json_format` takes."""

    def __init__(self) -> None:
        self.unknown: list[tuple[str, str, _Place]] = []  # The owner, the name, and its place.

    def message(
        self, descriptor: Descriptor, members: Any, depth: int, in_any: bool = False
    ) -> Any:
        if depth > wire.MAX_DEPTH:
            raise ValueError(wire.TOO_DEEP)
        if is_well_known(descriptor):
            return self._well_known(descriptor, members, depth)
        fields, normalized = fields_by_name(descriptor, True), {}
        given: dict[object, Field] = {}  # By its oneof, or else by itself.
        for name, value in checked(members, dict).items():
            place = id(members), name
            field = fields.get(name) or _old_json_names(descriptor).get(name.lower())
            try:
                if in_any and name == "@type":
                    normalized[name] = value
                elif field is None:
                    self.unknown.append((descriptor.full_name, string(name), place))
                elif value is not None:
                    group = field.containing_oneof or field
                    if group in given:
                        raise ValueError(explain_conflict(field, given[group]))
                    given[group] = field
                    convert = self._items if is_repeated(field) else self._value
                    if (value := convert(field, value, place, depth)) is not _LEFT_OUT:
                        normalized[field.name] = value
            except ValueError as error:
                raise _MemberError(f"{(field or descriptor).full_name}: {error}", place) from None
        return normalized

    def _items(self, field: Field, value: Any, place: _Place, depth: int) -> Any:
        if not is_map(field):
            items = [self._value(field, item, place, depth) for item in checked(value, list)]
            return [item for item in items if item is not _LEFT_OUT]
        key_field, entries = field.message_type.fields_by_name["key"], {}
        for name, item in checked(value, dict).items():
            if (key := scalar(key_field, name)) in entries:
                raise ValueError("a key is given twice")
            entries[key] = self._value(value_field(field), item, (id(value), name), depth + 1)
        return {key: item for key, item in entries.items() if item is not _LEFT_OUT}

    def _value(self, field: Field, value: Any, place: _Place, depth: int) -> Any:
        if field.message_type:
            return self.message(field.message_type, value, depth + 1)
        if field.enum_type and type(value) is str and not _INTEGER.fullmatch(value):
            number = enum_numbers(field.enum_type).get(value, _LEFT_OUT)
            if number is _LEFT_OUT:
                self.unknown.append((field.enum_type.full_name, string(value), place))
            return number
        return scalar(field, value)

    def _well_known(self, descriptor: Descriptor, value: Any, depth: int) -> Any:
        if descriptor.full_name == ANY:
            return self._any(checked(value, dict), depth)
        if "value" in descriptor.fields_by_name:  # A wrapper, such as Int64Value.
            return scalar(descriptor.fields_by_name["value"], value)
        _parse_dict(descriptor, string(value))  # Checks a Duration or a Timestamp.
        return value

    def _any(self, members: dict[str, Any], depth: int) -> Any:
        if not members:
            return {}
        if isinstance(members, _ObjectWithRepeats):
            raise ValueError("a key is given twice")
        if "@type" not in members:
            raise ValueError('expected "@type"')
        url = string(members["@type"])
        if (packed := packed_type(url)) is None:
            self.unknown.append((ANY, url, (id(members), "@type")))
            return {}
        if not is_well_known(packed):
            return self.message(packed, members, depth + 1, in_any=True)
        if members.keys() != {"@type", "value"}:
            raise ValueError('expected only "value" beside "@type"')
        return {"@type": url, "value": self.message(packed, members["value"], depth + 1)}


@cache
def _old_json_names(descriptor: Descriptor) -> dict[str, Field]:
    """Returns the renamed fields by their old camel-case names, which are folded to lower case."""
    fields = fields_by_name(descriptor, False)
    return {old.replace("_", "").lower(): f for old, f in fields.items() if old != f.name}


def _parse_dict(descriptor: Descriptor, normalized: Any) -> Proto:
    proto = GetMessageClass(descriptor)()
    try:
        json_format.ParseDict(
            normalized, proto, descriptor_pool=POOL, max_recursion_depth=wire.MAX_DEPTH + 1
        )
    except (json_format.ParseError, ValueError, OverflowError) as error:
        raise ValueError(printable(str(error)[:200])) from None
    return proto


def _repack(proto: Proto) -> None:
    """Packs each Any again, since `json_format` doesn't encode its content deterministically."""
    for packed in find(proto, frozenset([ANY])):
        if (content := binary.unpack(packed)) is not None:
            _repack(content)
            packed.value = packed_content(content)


def _object(members: list[tuple[str, Any]]) -> dict[str, Any]:
    unique = dict(members)
    return unique if len(unique) == len(members) else _ObjectWithRepeats(members)


def _signed_integer(digits: str) -> int | Decimal:
    """Keeps the sign of -0, for a field that holds floats."""
    return Decimal(digits) if digits == "-0" else int(digits)


def _without_comment(match: re.Match[str]) -> str:
    """Keeps a comment's line breaks, so that errors give the right line."""
    if match["comment"] is None:
        return match[0]
    return match["text"] + " " + "\n" * match["comment"].count("\n")


def _places(document: Any) -> Iterator[_Place]:
    """Yields the place of every member, depth first."""
    pending: list[tuple[_Place | None, Any]] = [(None, document)]
    while pending:
        place, value = pending.pop()
        if place:
            yield place
        if isinstance(value, dict):
            pending += [((id(value), name), item) for name, item in reversed(value.items())]
        elif isinstance(value, list):
            pending += [(None, item) for item in reversed(value)]
