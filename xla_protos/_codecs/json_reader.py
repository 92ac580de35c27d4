"""Reads protobuf's JSON mapping. Unlike `json_format`, it knows old names and reports lines."""

import json
import re
from collections.abc import Iterator
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor as F
from google.protobuf.message_factory import GetMessageClass

from xla_protos._codecs import wire
from xla_protos._codecs.json_values import Object, converter_of, shown
from xla_protos._codecs.transcoding import (
    Reading,
    Skipped,
    Slot,
    UnknownNameError,
    checked_text,
    packed_any,
    read_any_release,
    slots_of,
)
from xla_protos._schema.errors import DecodeError
from xla_protos._schema.pool import ANY, Descriptor, is_well_known, packed_type

_STRING = r'"[^"\\]*+(?>\\.[^"\\]*+)*+"'
_COMMENT = re.compile(rf'((?>[^"/]++|{_STRING})*+)(//[^\r\n]*+|/\*(?s:.*?)\*/|(?s:.*))')
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]|[\ud800-\udfff]")
_KEY = re.compile(rf"{_STRING}\s*+(:)?")


class _Fault(Exception):
    """The arguments are the cause, and the member of an `Object` that it concerns."""


class JsonReader:
    """Reads one JSON document, as any number of message types."""

    def __init__(self, text: str | wire.Bytes) -> None:
        text = checked_text(text)
        if "//" in text or "/*" in text:
            text = _COMMENT.sub(_without_comment, text)
        self._text = text
        self._parsed: Any = None  # Kept, as inference reads the document as several types.
        self._unknown: list[tuple[str, str, object]] = []

    def top_level_names(self) -> set[str]:
        """Checks the syntax, and returns the names of the outermost fields."""
        document = self._document("JSON")
        return {name for name, _ in document} if type(document) is Object else set()

    def read(self, descriptor: Descriptor) -> Reading:
        return read_any_release(self._read, descriptor)

    def _read(self, descriptor: Descriptor) -> Reading:
        document, self._unknown = self._document(descriptor.full_name), []
        try:
            data = self._message(descriptor, document, 0)
        except (_Fault, ValueError) as error:
            line = self._lines(document)[id(error.args[1])] if isinstance(error, _Fault) else 1
            cause = error.args[0]
            raise DecodeError(f"cannot read {descriptor.full_name}: line {line}: {cause}") from None
        lines = self._lines(document) if self._unknown else {}
        skipped = [Skipped(owner, name, lines[id(at)]) for owner, name, at in self._unknown]
        return Reading(descriptor, data, skipped)

    def _document(self, what: str) -> Any:
        try:
            if self._parsed is None:
                integer = _signed_integer if "-0" in self._text else int  # int itself is quicker.
                parsed = json.loads(self._text, object_pairs_hook=Object, parse_int=integer)
                _refuse_half_characters(self._text)
                self._parsed = parsed
            return self._parsed
        except json.JSONDecodeError as error:
            cause = f"line {error.lineno}: the JSON is cut short or malformed: {error.msg}"
        except RecursionError:
            cause = wire.TOO_DEEP
        except ValueError:
            cause = "a number has too many digits"
        raise DecodeError(f"cannot read {what}: {cause}")

    def _lines(self, document: Any) -> dict[int, int]:
        """Maps the id of each member to its line: keys come in the same order in both."""
        lines, line, previous = {}, 1, 0
        keys = (match.start() for match in _KEY.finditer(self._text) if match[1])
        for member, position in zip(_members(document), keys, strict=True):
            line += self._text.count("\n", previous, position)
            lines[id(member)], previous = line, position
        return lines

    def _message(self, descriptor: Descriptor, members: Any, depth: int) -> bytes:
        if depth > wire.MAX_DEPTH:
            raise ValueError(wire.TOO_DEEP)
        if is_well_known(descriptor):
            return self._well_known(descriptor, members, depth)
        _check_object(members)
        slots, pieces, seen = slots_of(descriptor, json=True), [], 0
        for member in members:
            name, value = member
            slot = slots[name]
            if slot is None:
                self._unknown.append((descriptor.full_name, name, member))
            elif value is not None:
                try:
                    if seen & slot.rivals:
                        raise ValueError(slot.clash(seen))
                    seen |= slot.bit
                    if not slot.repeated:
                        pieces.append(self._value(slot, value, member, depth))
                    elif slot.is_map:
                        pieces += self._entries(slot, value, depth + 1)
                    elif type(value) is list:
                        pieces += [self._value(slot, item, member, depth) for item in value]
                    else:
                        raise ValueError(f"expected an array, got {shown(value)}")
                except ValueError as error:
                    raise _Fault(f"{slot.field.full_name}: {error}", member) from None
        return b"".join(pieces)

    def _value(self, slot: Slot, value: Any, member: object, depth: int) -> bytes:
        if slot.held is not None:
            return slot.encode(self._message(slot.held, value, depth + 1))
        try:
            return slot.encode(converter_of(slot)(value))
        except UnknownNameError as error:
            self._unknown.append((error.args[0], error.args[1], member))
            return b""

    def _entries(self, slot: Slot, entries: Any, depth: int) -> Iterator[bytes]:
        _check_object(entries)
        if len(dict(entries)) < len(entries):
            raise ValueError("a key is given twice")
        slots: Any = slots_of(slot.held, json=True)
        for entry in entries:
            key: Any = entry[0]
            if slots["key"].field.type == F.TYPE_BOOL:
                key = {"true": True, "false": False}.get(key, key)
            if value := self._value(slots["value"], entry[1], entry, depth):
                yield slot.encode(self._value(slots["key"], key, entry, depth) + value)

    def _well_known(self, descriptor: Descriptor, value: Any, depth: int) -> bytes:
        if descriptor.full_name != ANY:
            try:
                if isinstance(value, list):
                    raise TypeError
                proto = json_format.ParseDict(value, GetMessageClass(descriptor)())
            except (json_format.ParseError, TypeError, ValueError, AttributeError, OverflowError):
                raise ValueError(f"expected a {descriptor.name}, got {shown(value)}") from None
            return proto.SerializeToString()
        _check_object(value)
        if not value:
            return b""
        urls = [member for member in value if member[0] == "@type"]
        if len(urls) != 1 or type(url := urls[0][1]) is not str:
            raise ValueError('expected one "@type", with a string')
        if (held := packed_type(url)) is None:
            self._unknown.append((ANY, url, urls[0]))
            return b""
        content = Object(member for member in value if member is not urls[0])
        if is_well_known(held):
            if [name for name, _ in content] != ["value"]:
                raise ValueError('expected only "value" beside "@type"')
            content = content[0][1]
        return packed_any(url, held, self._message(held, content, depth + 1))


def _signed_integer(digits: str) -> int | float:
    return -0.0 if digits == "-0" else int(digits)


def _refuse_half_characters(text: str) -> None:
    """JSON's grammar allows a lone surrogate, which no UTF-8 string can hold."""
    if ("\\ud" in text or "\\uD" in text or not text.isascii()) and _SURROGATE.search(text):
        for string in re.finditer(_STRING, text):
            if re.search(r"[\ud800-\udfff]", json.loads(string[0])):
                raise json.JSONDecodeError("a string has a lone surrogate", text, string.start())


def _check_object(value: Any) -> None:
    if type(value) is not Object:
        raise ValueError(f"expected an object, got {shown(value)}")


def _without_comment(match: re.Match[str]) -> str:
    kept, rest = match.groups()
    is_comment = rest.startswith("//") or (rest.startswith("/*") and rest[2:].endswith("*/"))
    return kept + (" " + "\n" * rest.count("\n") if is_comment else rest)


def _members(document: Any) -> Iterator[tuple[str, Any]]:
    pending = [document]
    while pending:
        item = pending.pop()
        if type(item) is tuple:
            yield item
            pending.append(item[1])
        elif isinstance(item, list):
            pending += reversed(item)
