"""Reads protobuf's text format.

The text is cut after every brace. Such a segment holds whole scalar statements, and then either
opens a message or closes one, so its meaning depends only on the state that it is read in. Each
state remembers the segments it has compiled, and XLA's files repeat most of theirs.
"""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

from xla_protos._runtime import wire
from xla_protos._runtime.errors import DecodeError, excerpt
from xla_protos._runtime.pool import ANY, Descriptor, packed_type
from xla_protos._runtime.text_values import COMMENT, SCALAR, SPACE, STRING, parser_of
from xla_protos._runtime.transcoding import (
    Reading,
    Skipped,
    Slot,
    UnknownNameError,
    canonical,
    checked_text,
    slots_of,
)

_NAME = rf"\w++|\[(?:[^\[\]#]++|{COMMENT})++\]"
_LIST = rf"\[{SPACE}(?:(?:{SCALAR}){SPACE}(?:,{SPACE}(?:{SCALAR}){SPACE})*+)?\]"
# A lone quote ends a segment too, so that every character falls into one.
_SEGMENT = re.compile(rf"""(?:[^{{}}<>"'#]++|{STRING}|{COMMENT})*+(?:[{{}}<>"']|\Z)""")
# Gives (name, value, "") for each scalar statement, and last ("", "", whatever remains).
_STATEMENT = re.compile(
    rf"{SPACE}(?:({_NAME}){SPACE}(?::{SPACE}|(?=\[{SPACE}\]))({SCALAR}|{_LIST})(?:{SPACE}[,;])?"
    r"|((?s:.*)))"
)
_ITEM = re.compile(rf"[\[,]{SPACE}({SCALAR}){SPACE}")
_OPENING = re.compile(rf"({_NAME}){SPACE}(?::{SPACE})?(?:(\[){SPACE})?([{{<])")
_SEPARATOR = re.compile(rf"{SPACE}[,;]?")
_IN_LIST = re.compile(rf"{SPACE}(?:,{SPACE}([{{<])|(\]){SPACE}[,;]?)?")
_SPACE = re.compile(SPACE)
_CLOSERS = {"{": "}", "<": ">"}
_MOST_REMEMBERED = 1 << 14

# Applied to a message's bytes when it closes. None leaves the message out.
_Finish: TypeAlias = Callable[[bytearray], bytes | None]


class _Place(NamedTuple):
    """Where the reader stands. `descriptor` is None inside an unknown field."""

    descriptor: Descriptor | None
    closer: str  # Empty at the top level.
    packed: bool = False  # Directly inside an Any.
    after_message: bool = False
    list_of: str = ""  # The field whose [...] list of messages is open.


class _State(dict[str, "_Step"]):
    """The compiled segments of one place."""

    def __init__(self, place: _Place) -> None:
        self.place = place
        self.fields = _fields_of(place.descriptor)
        self.openings: dict[str, _Step] = {}


# The bytes to add; the bits that must not be set yet, and those to set (see `Slot`); then for an
# opening the states inside and after the message, or for a closing None and its `_Finish`.
_Step: TypeAlias = tuple[bytes, int, int, _State | None, Any]


class _Fields(dict[str, tuple[Slot, Callable[[str], Any], bool] | None]):
    """By name: the field's slot, its parser, and whether a default value counts as set."""

    def __init__(self, descriptor: Descriptor | None) -> None:
        self._slots = descriptor and slots_of(descriptor, json=False)

    def __missing__(self, name: str) -> tuple[Slot, Callable[[str], Any], bool] | None:
        slot = None if self._slots is None else self._slots[name]
        if slot is None:
            return None
        parse = _no_scalar if slot.held else parser_of(slot)
        found = self[name] = slot, parse, slot.field.has_presence
        return found


_fields_of = cache(_Fields)


def _no_scalar(text: str) -> None:
    raise ValueError(f"expected a message in braces, got {excerpt(text)}")


def _drop(_: bytearray) -> None:
    return None


class TextReader:
    """Reads one text, as any number of message types."""

    def __init__(self, text: str) -> None:
        self._text = checked_text(text)
        self._states: dict[_Place, _State] = {}
        self._unknown: list[tuple[str, str, int]] = []
        self._root: Descriptor | None = None

    def top_level_names(self) -> set[str]:
        """Checks the syntax, and returns the names of the outermost fields."""
        self._transcode(None)
        return {name for _, name, _ in self._unknown}

    def read(self, descriptor: Descriptor) -> Reading:
        data = self._transcode(descriptor)
        skipped, line, previous = [], 1, 0
        for owner, name, position in self._unknown:
            line += self._text.count("\n", previous, position)
            previous = position
            skipped.append(Skipped(owner, name, line))
        return Reading(descriptor, data, skipped)

    def _transcode(self, descriptor: Descriptor | None) -> bytes:
        self._root, self._unknown = descriptor, []
        state = self._state(_Place(descriptor, ""))
        stack: list[tuple[bytearray, int, _State]] = []
        out, seen = bytearray(), 0
        for match in _SEGMENT.finditer(self._text):
            step = state.get(match[0])
            if step is None or seen & step[1]:
                step = self._compile(state, match, seen)
            data, _, bits, inside, then = step
            out += data
            if inside is not None:
                stack.append((out, seen | bits, then))
                if len(stack) > wire.MAX_DEPTH:
                    raise self._error(match.end(), wire.TOO_DEEP)
                out, seen, state = bytearray(), 0, inside
            elif stack:
                body = out if then is None else then(out)
                out, seen, state = stack.pop()
                if body is not None:
                    if len(body) < 0x80:
                        out.append(len(body))
                    else:
                        out += wire.varint(len(body))
                    out += body
            else:
                break
        return bytes(out)

    def _state(self, place: _Place) -> _State:
        if place not in self._states:
            self._states[place] = _State(place)
        return self._states[place]

    def _compile(self, state: _State, match: re.Match[str], seen: int) -> _Step:
        """Works out what a segment does. Given `seen`, it also finds any field that clashes."""
        place, (start, end) = state.place, match.span()
        if place.list_of:
            lead: Any = _IN_LIST.match(self._text, start, end)
            if lead[1]:
                return self._enter(place, place.list_of, True, lead[1], seen, None)
            if not lead[2]:
                raise self._error(lead.end(), f"expected , or ] in the list {place.list_of}")
            start = lead.end()
        elif place.after_message:
            start = _SEPARATOR.match(self._text, start, end).end()  # type: ignore[union-attr]
        unknown_before = len(self._unknown)
        fields, pieces, rivals, bits = state.fields, [], 0, 0
        for statement in _STATEMENT.finditer(self._text, start, end):
            name, text, rest = statement.groups()
            if name is None:
                break
            field = fields[name]
            if field is None:
                self._note_unknown(place, name, statement.start(1))
                continue
            slot, parse, keeps_default = field
            if text[0] == "[":
                pieces += self._list(slot, parse, statement)
                continue
            try:
                value = parse(text)
                pieces.append(slot.encode(value))
            except (ValueError, UnknownNameError) as error:
                self._bad_value(slot, error, statement.start(2))
                continue
            if slot.rivals & (seen | bits):
                raise self._error(statement.start(1), slot.clash(seen | bits))
            rivals |= slot.rivals
            if value or keeps_default:
                bits |= slot.bit
        last = state.openings.get(rest)
        if last is None or last[1] & (seen | bits):
            last = self._brace(place, rest, seen | bits, statement.start(3))
            if len(self._unknown) == unknown_before:
                state.openings[rest] = last
        pieces.append(last[0])
        step = (b"".join(pieces), rivals | last[1], bits | last[2], last[3], last[4])
        if len(self._unknown) == unknown_before:
            if len(state) > _MOST_REMEMBERED:
                state.clear()
            state[match[0]] = step
        return step

    def _list(
        self, slot: Slot, parse: Callable[[str], Any], statement: re.Match[str]
    ) -> list[bytes]:
        if not slot.repeated:
            raise self._error(statement.start(2), f"{slot.field.name} takes one value, not a list")
        pieces = []
        position, end = statement.span(2)
        while item := _ITEM.match(self._text, position, end):
            position = item.end()
            try:
                pieces.append(slot.encode(parse(item[1])))
            except (ValueError, UnknownNameError) as error:
                self._bad_value(slot, error, item.start(1))
        return pieces

    def _brace(self, place: _Place, rest: str, seen: int, position: int) -> _Step:
        """Compiles the end of a segment, which opens a message, closes one or ends the text."""
        if rest == place.closer:
            if place.descriptor is None:
                return b"", 0, 0, None, _drop
            return b"", 0, 0, None, partial(canonical, place.descriptor) if place.packed else None
        if opening := _OPENING.fullmatch(rest):
            name, in_list, opener = opening.groups()
            return self._enter(place, name, bool(in_list), opener, seen, position)
        if not rest:
            raise self._error(
                position, f"the text is cut short: a closing {place.closer} is missing"
            )
        line = rest.partition("\n")[0].rstrip()
        if rest[-1] in "\"'" and "\n" not in rest:
            raise self._error(
                position, f"a string is not closed on its line, after {excerpt(line)}"
            )
        raise self._error(position, f"expected `name: value` or `name {{`, got {excerpt(line)}")

    def _enter(
        self, place: _Place, name: str, in_list: bool, opener: str, seen: int, position: int | None
    ) -> _Step:
        """Compiles an opening. `position` is None for a list's later items, already checked."""
        after = self._state(place._replace(after_message=True, list_of=name if in_list else ""))
        closer, fields = _CLOSERS[opener], _fields_of(place.descriptor)
        prefix, bits, held = b"", 0, None
        if name[0] == "[" and place.descriptor and place.descriptor.full_name == ANY:
            url = _SPACE.sub("", name[1:-1])
            if "/" in url and (held := packed_type(url)):
                url_slot = fields["type_url"][0]  # type: ignore[index]
                prefix, bits, name = url_slot.encode(url.encode()), url_slot.bit, "value"
        field = fields[name]
        if field is None:
            if position is not None:
                self._note_unknown(place, name, position)
            return b"", 0, 0, self._state(_Place(None, closer)), after
        slot = field[0]
        if position is not None:
            if not (held or slot.held):
                raise self._error(position, f"{name} takes a value after a colon, not a message")
            if in_list and not slot.repeated:
                raise self._error(position, f"{name} takes one value, not a list")
            if slot.rivals & seen:
                raise self._error(position, slot.clash(seen))
        inside = self._state(_Place(held or slot.held, closer, packed=held is not None))
        return prefix + slot.tag, slot.rivals, slot.bit | bits, inside, after

    def _note_unknown(self, place: _Place, name: str, position: int) -> None:
        if place.descriptor is not None:
            self._unknown.append((place.descriptor.full_name, name, position))
        elif not place.closer:
            self._unknown.append(("", name, position))

    def _bad_value(self, slot: Slot, error: Exception, position: int) -> None:
        if not isinstance(error, UnknownNameError):
            raise self._error(position, f"{slot.field.full_name}: {error}") from None
        self._unknown.append((error.args[0], error.args[1], position))

    def _error(self, position: int, cause: str) -> DecodeError:
        line = self._text.count("\n", 0, position) + 1
        name = self._root.full_name if self._root else "protobuf text"
        return DecodeError(f"cannot read {name}: line {line}: {cause}")
