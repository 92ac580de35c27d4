"""Reads protobuf's text format, by recursive descent with memoized statements.

The text is transcoded to the binary format, which the runtime then decodes in one native call.
That is many times quicker than setting fields from Python, as `text_format` does.

One regular expression takes the next statement: a scalar field, a shallow message, or an opening
or closing bracket. A statement's binary form depends only on its text and on the type around it,
so the reader remembers each type's statements. XLA's files repeat most of theirs.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import TypeAlias

from google.protobuf.message_factory import GetMessageClass

from xla_protos._core.codecs import binary, wire
from xla_protos._core.codecs.text_fields import TextField, reserved_names, text_field
from xla_protos._core.codecs.text_values import SCALAR, STRING, UnknownEnumNameError
from xla_protos._core.codecs.transcoding import (
    ParsedInput,
    Reader,
    Skipped,
    explain_conflict,
    fields_by_name,
    packed_content,
)
from xla_protos._core.schema.errors import DecodeError, excerpt
from xla_protos._core.schema.pool import ANY, Descriptor, Proto, enum_type_of, find_message_type

# The text up to the next # outside a string, and then the comment.
_UP_TO_COMMENT = re.compile(rf"""((?>[^"'#]++|{STRING}|["'].*+)*+)(?:#[^\r\n]*+)?""")
_LIST = rf"\[\s*+(?:(?:{SCALAR})\s*+(?>,\s*+(?:{SCALAR})\s*+)*+)?\]"
_PLAIN = r"""[\0-!#-&(-;=?-z|]*+"""  # ASCII but for quotes and brackets. A negated class is slower.
_FLAT_BODY = rf"{_PLAIN}(?>(?:{STRING}){_PLAIN})*+"  # Has no message inside.
_SHALLOW_BODY = rf"{_PLAIN}(?>(?:{STRING}|\{{{_FLAT_BODY}\}}){_PLAIN})*+"  # Has only flat ones.
_STATEMENT = re.compile(
    rf"""\s*+
    (?P<statement>
        (?: (?P<name> [0-9A-Z_a-z]++ | \[[^\[\]]++\] ) \s*+
          | (?=[{{<])                                   # A message in a list has no name.
        )
        (?: (?: :\s*+ | (?=\[\s*+\]) ) (?P<value> {SCALAR} | {_LIST} )
          | (?: :\s*+ )? (?: (?P<shallow> \{{ ) {_SHALLOW_BODY} \}} | (?P<opener> [{{<\[] ) )
        )
      | [}}>\]]
      |                                                 # Empty at the end, and at an error.
    )
    (?(opener) | [ \n]*+ \s*+ [,;]? )""",
    re.VERBOSE,
)
_LIST_ITEM = re.compile(rf"[\[,]\s*+({SCALAR})\s*+")
_BOTH_FIELDS_OF_ANY = 0b11
_MAX_REMEMBERED = 1 << 14

_Match: TypeAlias = re.Match[str]
# A statement's binary form, the mask of the fields it conflicts with, and of the fields it sets.
_Encoded: TypeAlias = tuple[bytes, int, int]
_NOTHING: _Encoded = (b"", 0, 0)


class TextReader(Reader):
    """Inside a field that the schema lacks, the descriptor is None and only syntax is checked."""

    def __init__(self, text: str | wire.Bytes) -> None:
        super().__init__(text)
        text = self._original
        self._text = _UP_TO_COMMENT.sub(r"\1", text) if "#" in text else text
        self._remembered: dict[Descriptor | None, dict[str, _Encoded]] = defaultdict(dict)
        self._unknown: list[tuple[str, str, int]] = []  # The owner, the name, and its position.
        self._root: Descriptor | None = None

    def top_level_names(self) -> set[str]:
        """Checks the syntax, and returns the names of the outermost fields."""
        return {skipped.name for skipped in self._transcode(None)[1]}

    def _print(self, proto: Proto) -> str:
        from xla_protos._core.codecs.text_writer import printed

        return printed(proto)

    def _read_as(self, descriptor: Descriptor) -> ParsedInput:
        return ParsedInput(descriptor, *self._transcode(descriptor))

    def _transcode(self, descriptor: Descriptor | None) -> tuple[bytearray, list[Skipped]]:
        self._root, self._unknown = descriptor, []
        data, _ = self._message(descriptor, _STATEMENT.finditer(self._text), "", 0)
        skipped, line, previous = [], 1, 0
        for owner, name, position in self._unknown:
            line += self._text.count("\n", previous, position)
            previous = position
            skipped.append(Skipped(owner, name, line))
        return data, skipped

    def _message(
        self, descriptor: Descriptor | None, statements: Iterator[_Match], closer: str, depth: int
    ) -> tuple[bytearray, _Match]:
        """Reads statements up to `closer`. Returns their binary form, and the closer's match."""
        remembered = self._remembered[descriptor] if depth else {}
        out, seen = bytearray(), 0
        for match in statements:
            statement = match[1]
            encoded = remembered.get(statement)
            if encoded is None:
                if statement == closer and (closer or match.end(1) == len(self._text)):
                    return out, match
                if match["name"] is None:
                    break
                unknown_before = len(self._unknown)
                encoded = self._statement(descriptor, match, statements, depth)
                if not match["opener"] and len(self._unknown) == unknown_before:
                    if len(remembered) > _MAX_REMEMBERED:
                        remembered.clear()
                    remembered[statement] = encoded
            data, conflicts, bits = encoded
            if seen & conflicts and descriptor:
                fields = fields_by_name(descriptor, False)
                field = fields.get(match["name"]) or fields["value"]  # The latter, in an Any.
                earlier = descriptor.fields[(seen & conflicts).bit_length() - 1]
                raise self._error(match.start(1), explain_conflict(field, earlier))
            out += data
            seen |= bits
        raise self._unexpected(match.start(1), closer)

    def _statement(
        self, descriptor: Descriptor | None, match: _Match, statements: Iterator[_Match], depth: int
    ) -> _Encoded:
        name, value, opener = match.group("name", "value", "opener")
        declared = descriptor and fields_by_name(descriptor, False).get(name)
        if declared is None:
            return self._undeclared(descriptor, match, statements, depth)
        field = text_field(declared)
        if value is not None and value[0] != "[":
            return self._scalar(field, value, match.start("value"))
        if value is None and field.message_type is None:
            expected = (
                "a list of values" if opener == "[" else "a value after a colon, not a message"
            )
            raise self._error(match.start(1), f"{name} takes {expected}")
        if value is None and opener != "[":
            body, _ = self._body(field.message_type, match, statements, depth)
            return field.encode(body), field.conflicts, field.bit
        if not field.is_repeated:
            raise self._error(match.start(1), f"{name} takes one value, not a list")
        if value is None:
            bodies = self._list_of_bodies(field.message_type, statements, depth)
            return b"".join(map(field.encode, bodies)), 0, 0
        out, (position, end) = bytearray(), match.span("value")
        while item := _LIST_ITEM.match(self._text, position, end):
            out += self._scalar(field, item[1], item.start(1))[0]
            position = item.end()
        return bytes(out), 0, 0

    def _scalar(self, field: TextField, text: str, position: int) -> _Encoded:
        try:
            value = field.parse(text)
            # Without presence a default value sets nothing, so the field may be given again.
            bit = field.bit if value or field.has_presence else 0
            return field.encode(value), field.conflicts, bit
        except ValueError as error:
            self._name_at_fault = field.descriptor.full_name
            raise self._error(position, f"{self._name_at_fault}: {error}") from None
        except UnknownEnumNameError:
            self._unknown.append((enum_type_of(field.descriptor).full_name, text, position))
            return _NOTHING

    def _undeclared(
        self, descriptor: Descriptor | None, match: _Match, statements: Iterator[_Match], depth: int
    ) -> _Encoded:
        """Reads `[type URL] {...}` in an Any. Skips any other name that the type lacks."""
        name, value, opener = match.group("name", "value", "opener")
        is_message = value is None and opener != "["
        if is_message and descriptor and descriptor.full_name == ANY and "/" in name:
            url = "".join(name[1:-1].split())
            if packed := find_message_type(url):
                body, _ = self._body(packed, match, statements, depth)
                content = packed_content(binary.parse(GetMessageClass(packed), body))
                any_class: Proto = GetMessageClass(descriptor)
                data = binary.serialize(any_class(type_url=url, value=content))
                return data, _BOTH_FIELDS_OF_ANY, _BOTH_FIELDS_OF_ANY
        if descriptor and name not in reserved_names(descriptor):
            self._unknown.append((descriptor.full_name, name, match.start("name")))
        elif not descriptor and depth == 0:  # For `top_level_names`.
            self._unknown.append(("", name, match.start("name")))
        if is_message:
            self._body(None, match, statements, depth)
        elif value is None:
            self._list_of_bodies(None, statements, depth)
        return _NOTHING

    def _body(
        self, descriptor: Descriptor | None, start: _Match, statements: Iterator[_Match], depth: int
    ) -> tuple[bytearray, _Match]:
        """Reads the message that the statement `start` opens, or holds whole."""
        if depth >= wire.MAX_DEPTH:
            raise self._error(start.start(1), wire.TOO_DEEP)
        if start["shallow"]:
            statements = _STATEMENT.finditer(self._text, start.end("shallow"), start.end())
        closer = ">" if start["opener"] == "<" else "}"
        return self._message(descriptor, statements, closer, depth + 1)

    def _list_of_bodies(
        self, descriptor: Descriptor | None, statements: Iterator[_Match], depth: int
    ) -> list[bytearray]:
        """Reads `{...}, {...}]`."""
        bodies: list[bytearray] = []
        separator = ","
        for match in statements:
            if match[1] == "]" and separator not in (",", ";"):
                return bodies
            is_message = not match["name"] and (match["shallow"] or match["opener"] in ("{", "<"))
            if separator != "," or not is_message:
                break
            body, closing = self._body(descriptor, match, statements, depth)
            bodies.append(body)
            separator = closing[0].strip()[1:].lstrip()  # What follows the closing bracket.
        expected = "a message" if separator == "," else ", or ]"
        raise self._error(match.start(1), f"expected {expected} in the list")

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
