"""Reads protobuf's text format.

One pattern takes the next statement: a scalar field, the opening of a message, or a closing brace.
It takes a shallow message whole. A statement's binary form depends only on its text and on the
type around it, so each type remembers those it has seen, and XLA's files repeat most of theirs.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, TypeAlias

from google.protobuf.descriptor_pb2 import FileDescriptorProto

from xla_protos._codecs import wire
from xla_protos._codecs.text_values import SCALAR, STRING, parser_of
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
from xla_protos._schema.errors import DecodeError, excerpt
from xla_protos._schema.pool import ANY, Descriptor, packed_type

_COMMENT = re.compile(rf"""((?>[^"'#]++|{STRING}|["'].*+)*+)(?:#[^\r\n]*+)?""")
_NAME = r"[0-9A-Z_a-z]++|\[[^\[\]]++\]"
_LIST = rf"\[\s*+(?:(?:{SCALAR})\s*+(?>,\s*+(?:{SCALAR})\s*+)*+)?\]"
_PLAIN = r"""[\0-!#-&(-;=?-z|]*+"""  # ASCII but for quotes and brackets: listing is quicker.
_FLAT = rf"{_PLAIN}(?>(?:{STRING}){_PLAIN})*+"
_SHALLOW = rf"{_PLAIN}(?>(?:{STRING}|\{{{_FLAT}\}}){_PLAIN})*+"
# The groups: 1 the statement; 2 its name; 3 a scalar's value; 4 the opening brace of a message that
# is taken whole; 5 any other opening bracket. It matches everywhere, if only the empty string.
_STATEMENT = re.compile(
    rf"\s*+((?:({_NAME})\s*+|(?=[{{<]))"
    rf"(?:(?::\s*+|(?=\[\s*+\]))({SCALAR}|{_LIST})"
    rf"|(?::\s*+)?(?:(\{{){_SHALLOW}\}}|([{{<\[])))"
    rf"|[}}>\]]|)(?(5)|[ \n]*+\s*+[,;]?)"
)
_ITEM = re.compile(rf"[\[,]\s*+({SCALAR})\s*+")
_ANY_BITS = 0b11  # Those of its two fields.
_MOST_REMEMBERED = 1 << 14

# A statement's binary form, the bits that must not be set yet, and those it sets (see `Slot`).
_Step: TypeAlias = tuple[bytes, int, int]
_Match: TypeAlias = re.Match[str]
_NOTHING: _Step = (b"", 0, 0)
# A field's slot, its parser, and whether it has presence. Without that, a default value may be
# given again, as it changes nothing.
_Field: TypeAlias = tuple[Slot, Callable[[str], Any], bool]


class _Fields(dict[str, _Field | None]):
    """A message's fields by name. Inside an unknown field the type is None, and has none."""

    def __init__(self, descriptor: Descriptor | None) -> None:
        self._slots = descriptor and slots_of(descriptor, json=False)

    def __missing__(self, name: str) -> _Field | None:
        slot = None if self._slots is None else self._slots[name]
        if slot is None:
            return None
        parse = _no_scalar if slot.held else parser_of(slot)
        found = self[name] = slot, parse, slot.field.has_presence
        return found


_fields_of = cache(_Fields)


class _Scopes(dict[Descriptor | None, tuple[_Fields, dict[str, _Step]]]):
    """For each type: its fields, and the statements seen in it."""

    def __missing__(self, descriptor: Descriptor | None) -> tuple[_Fields, dict[str, _Step]]:
        return self.setdefault(descriptor, (_fields_of(descriptor), {}))


@cache
def _reserved_names(descriptor: Descriptor) -> frozenset[str]:
    """The names of retired fields, which the format has readers pass over."""
    holder: Any = FileDescriptorProto.FromString(descriptor.file.serialized_pb)
    for name in descriptor.full_name.removeprefix(f"{holder.package}.").split("."):
        inner = holder.message_type if type(holder) is FileDescriptorProto else holder.nested_type
        holder = next(message for message in inner if message.name == name)
    return frozenset(holder.reserved_name)


def _no_scalar(text: str) -> None:
    raise ValueError(f"expected a message in braces, got {excerpt(text)}")


class TextReader:
    """Reads one text, as any number of message types."""

    def __init__(self, text: str | wire.Bytes) -> None:
        text = checked_text(text)
        self._text = _COMMENT.sub(r"\1", text) if "#" in text else text
        self._scopes = _Scopes()
        self._unknown: list[tuple[str, str, int]] = []
        self._root: Descriptor | None = None

    def top_level_names(self) -> set[str]:
        """Checks the syntax, and returns the names of the outermost fields."""
        self._root, self._unknown = None, []
        self._message(None, _STATEMENT.finditer(self._text), "", 0)
        return {name for _, name, _ in self._unknown}

    def read(self, descriptor: Descriptor) -> Reading:
        return read_any_release(self._read, descriptor)

    def _read(self, descriptor: Descriptor) -> Reading:
        self._root, self._unknown = descriptor, []
        data, _ = self._message(descriptor, _STATEMENT.finditer(self._text), "", 0)
        skipped, line, previous = [], 1, 0
        for owner, name, position in self._unknown:
            line += self._text.count("\n", previous, position)
            previous = position
            skipped.append(Skipped(owner, name, line))
        return Reading(descriptor, data, skipped)

    def _message(
        self, descriptor: Descriptor | None, statements: Iterator[_Match], closer: str, depth: int
    ) -> tuple[bytearray, _Match]:
        """Reads statements up to `closer`. Returns their binary form, and the closer's match."""
        fields, known = self._scopes[descriptor] if depth else (_fields_of(descriptor), {})
        unknown, out, seen = self._unknown, bytearray(), 0
        for match in statements:
            statement = match[1]
            step = known.get(statement)
            if step is None:
                if statement == closer and (closer or match.end(1) == len(self._text)):
                    return out, match
                name, value, unfinished = match.group(2, 3, 5)
                if name is None:
                    break
                field, unknown_before = fields[name], len(unknown)
                if value is None:
                    step = self._nested(descriptor, field, match, statements, depth)
                elif field is None:
                    step = self._skip(descriptor, match, depth)
                elif value[0] == "[":
                    step = self._scalars(field, match), 0, 0
                else:
                    slot, parse, has_presence = field
                    try:
                        value = parse(value)
                        step = (
                            slot.encode(value),
                            slot.rivals,
                            slot.bit if value or has_presence else 0,
                        )
                    except (ValueError, UnknownNameError) as error:
                        step = self._bad_value(slot, error, match.start(3))
                if not unfinished and len(unknown) == unknown_before:
                    if len(known) > _MOST_REMEMBERED:
                        known.clear()
                    known[statement] = step
            data, rivals, bits = step
            if seen & rivals:
                slot = (fields[match[2]] or fields["value"])[0]  # type: ignore[index]
                raise self._error(match.start(1), slot.clash(seen))
            out += data
            seen |= bits
        raise self._unexpected(match.start(1), closer)

    def _scalars(self, field: _Field, match: _Match) -> bytes:
        slot, parse, _ = field
        self._check_list(slot, match)
        out, (position, end) = bytearray(), match.span(3)
        while item := _ITEM.match(self._text, position, end):
            position = item.end()
            try:
                out += slot.encode(parse(item[1]))
            except (ValueError, UnknownNameError) as error:
                self._bad_value(slot, error, item.start(1))
        return bytes(out)

    def _nested(
        self,
        descriptor: Descriptor | None,
        field: _Field | None,
        match: _Match,
        statements: Iterator[_Match],
        depth: int,
    ) -> _Step:
        """Reads a field that holds a message, or a list of them."""
        is_list = match[5] == "["
        if field is None:
            name = match[2]
            if name[0] == "[" and not is_list and descriptor and descriptor.full_name == ANY:
                url = "".join(name[1:-1].split())
                if "/" in url and (held := packed_type(url)):
                    body, _ = self._body(held, match, statements, depth)
                    return packed_any(url, held, body), _ANY_BITS, _ANY_BITS
            self._skip(descriptor, match, depth)
            if is_list:
                self._bodies(None, statements, depth)
            else:
                self._body(None, match, statements, depth)
            return _NOTHING
        slot = field[0]
        if slot.held is None:
            expected = "a list of values" if is_list else "a value after a colon, not a message"
            raise self._error(match.start(1), f"{match[2]} takes {expected}")
        if is_list:
            self._check_list(slot, match)
            return b"".join(map(slot.encode, self._bodies(slot.held, statements, depth))), 0, 0
        body, _ = self._body(slot.held, match, statements, depth)
        return slot.encode(body), slot.rivals, slot.bit

    def _body(
        self, held: Descriptor | None, opening: _Match, statements: Iterator[_Match], depth: int
    ) -> tuple[bytearray, _Match]:
        if depth >= wire.MAX_DEPTH:
            raise self._error(opening.start(1), wire.TOO_DEEP)
        if opening[4]:
            statements = _STATEMENT.finditer(self._text, opening.end(4), opening.end())
        return self._message(held, statements, ">" if opening[5] == "<" else "}", depth + 1)

    def _bodies(
        self, held: Descriptor | None, statements: Iterator[_Match], depth: int
    ) -> list[bytearray]:
        """Reads `{...}, {...}]`."""
        bodies: list[bytearray] = []
        separator = ","
        for match in statements:
            if match[1] == "]" and separator not in (",", ";"):
                return bodies
            if separator != "," or match[2] or not (match[4] or match[5] in ("{", "<")):
                break
            body, closing = self._body(held, match, statements, depth)
            bodies.append(body)
            separator = closing[0].strip()[1:].lstrip()
        expected = "a message" if separator == "," else ", or ]"
        raise self._error(match.start(1), f"expected {expected} in the list")

    def _skip(self, descriptor: Descriptor | None, match: _Match, depth: int) -> _Step:
        if match[2] not in _reserved_names(descriptor) if descriptor else not depth:
            owner = descriptor.full_name if descriptor else ""
            self._unknown.append((owner, match[2], match.start(2)))
        return _NOTHING

    def _check_list(self, slot: Slot, match: _Match) -> None:
        if not slot.repeated:
            raise self._error(match.start(1), f"{match[2]} takes one value, not a list")

    def _bad_value(self, slot: Slot, error: Exception, position: int) -> _Step:
        if not isinstance(error, UnknownNameError):
            raise self._error(position, f"{slot.field.full_name}: {error}") from None
        self._unknown.append((error.args[0], error.args[1], position))
        return _NOTHING

    def _unexpected(self, position: int, closer: str) -> DecodeError:
        line = self._text[position : position + 1000].partition("\n")[0].rstrip()
        if position == len(self._text):
            cause = f"the text is cut short: a closing {closer} is missing"
        elif line.startswith("goo.gle/debug"):
            cause = (
                f"{excerpt(line.split()[0])} marks C++'s debug output, which may have values"
                " hidden or cut; print it with TextFormat, or delete the marker if it is whole"
            )
        elif re.fullmatch(r"""(\w+\s*:\s*)?["'].*""", line) and not re.search(STRING, line):
            cause = f"a string is not closed on its line: {excerpt(line)}"
        elif not self._text[position + len(line) : position + 2000].strip() and line[0] not in "}>":
            cause = f"the text is cut short, or ends in a stray {excerpt(line)}"
        else:
            cause = f"expected `name: value` or `name {{`, got {excerpt(line)}"
        return self._error(position, cause)

    def _error(self, position: int, cause: str) -> DecodeError:
        line = self._text.count("\n", 0, position) + 1
        name = self._root.full_name if self._root else "protobuf text"
        return DecodeError(f"cannot read {name}: line {line}: {cause}")
