"""What the text and JSON readers share: their result, the names they accept, and old releases.

A reader returns its input in the binary format, so that `load` treats all encodings alike.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from google.protobuf.message_factory import GetMessageClass

from xla_protos._core.codecs import binary, wire
from xla_protos._core.codecs.old_releases import options
from xla_protos._core.codecs.old_releases.migrations import RENUMBERED_ENUMS
from xla_protos._core.schema.errors import (
    DecodeError,
    UnknownFieldError,
    excerpt,
    listed,
    warn_of_unknown_fields,
)
from xla_protos._core.schema.pool import (
    OLD_NAMES,
    Descriptor,
    EnumDescriptor,
    Field,
    Proto,
    leads_to,
)

_MAX_LINES_SHOWN = 8


class Skipped(NamedTuple):
    """A name that no release had. `owner` is the message or enum that lacks it."""

    owner: str
    name: str
    line: int


class ParsedInput(NamedTuple):
    """Some content read as one message type: its binary encoding, and the names that were skipped.

    If a container had to build the pb2 message from pieces, that is `message`, and `data` is empty.
    """

    descriptor: Descriptor
    data: wire.Bytes
    skipped: Sequence[Skipped] = ()
    message: Proto | None = None

    @classmethod
    def of_message(cls, proto: Proto) -> "ParsedInput":
        return cls(proto.DESCRIPTOR, b"", message=proto)

    def to_message(self, skip_unknown: bool, path: str | None = None) -> Proto:
        """Returns the pb2 message, after an error or a warning for the names that were skipped."""
        if self.message is not None:
            return self.message
        name = self.descriptor.full_name
        if self.skipped and not skip_unknown:
            raise UnknownFieldError(
                f"cannot read {name}, as the schema lacks these names: {self.list_skipped()}",
                "correct them, upgrade xla_protos, or pass {skip_unknown} to load the rest",
            )
        proto = binary.parse(GetMessageClass(self.descriptor), self.data)
        if self.skipped:
            warn_of_unknown_fields(path, f"left out of {name}: {self.list_skipped()}")
        return proto

    def list_skipped(self) -> str:
        lines = defaultdict(list)
        for owner, name, line in self.skipped:
            lines[owner, name].append(line)
        return "; ".join(
            f"{name if name.isidentifier() else excerpt(name)} in {owner}"
            f" ({'line' if len(numbers) == 1 else 'lines'} {listed(numbers, _MAX_LINES_SHOWN)})"
            for (owner, name), numbers in lines.items()
        )


class Reader(ABC):
    """Reads one text or JSON document, as any number of message types."""

    def __init__(self, text: str | wire.Bytes) -> None:
        self._original = as_text(text)
        self._name_at_fault = ""  # The full name of the field or type that an error is about.

    @abstractmethod
    def _read_as(self, descriptor: Descriptor) -> ParsedInput:
        """Reads the document in the layout of `descriptor`, which may be an old release's."""

    @abstractmethod
    def _print(self, proto: Proto) -> str:
        """Prints a message with today's names for its numbers, as xla_protos 0.1.0 did."""

    def read(self, descriptor: Descriptor) -> ParsedInput:
        """Returns the document's content as a binary file from the same release would have it."""
        try:
            parsed = self._read_any_layout(descriptor)
            if leads_to(descriptor, options.DEBUG_OPTIONS):
                return parsed._replace(data=self._resolve_names(parsed).SerializeToString())
        except options.ValueTooNewError as error:
            raise DecodeError(
                f"cannot read {descriptor.full_name}: {error}",
                "remove that value; if xla_protos 0.1.0 saved this file, load it as it was saved",
            ) from None
        return parsed

    def _resolve_names(self, parsed: ParsedInput) -> Proto:
        cls = GetMessageClass(parsed.descriptor)
        try:
            options.resolve_names(proto := binary.parse(cls, parsed.data))
        except options.ValueTooNewError:
            # 0.1.0 printed old numbers with today's names, such as WHILE for an old CUSTOM_CALL.
            options.resolve_names(proto := binary.parse(cls, parsed.data), as_today=True)
            if self._print(proto).splitlines() != self._original.splitlines():
                raise
        return proto

    def _read_any_layout(self, descriptor: Descriptor) -> ParsedInput:
        self._name_at_fault = ""
        try:
            parsed = self._read_as(descriptor)
        except DecodeError:
            names = [descriptor.full_name, self._name_at_fault]
            if old := self._read_old_layouts(descriptor, names, None):
                return old
            raise
        if not parsed.skipped:
            return parsed
        owners = [skipped.owner for skipped in parsed.skipped]
        return self._read_old_layouts(descriptor, owners, parsed) or parsed

    def _read_old_layouts(
        self, descriptor: Descriptor, names_at_fault: list[str], best: ParsedInput | None
    ) -> ParsedInput | None:
        """Returns the result that skips the fewest names, if the types at fault ever changed."""
        from xla_protos._core.codecs.old_releases.layouts import releases_for_text, rewrite
        from xla_protos._core.codecs.old_releases.old_types import with_old_layout

        for release in releases_for_text(descriptor, names_at_fault):
            with suppress(DecodeError):
                _, data, skipped, _ = self._read_as(with_old_layout(descriptor, release))
                if best is None or len(skipped) < len(best.skipped):
                    best = ParsedInput(descriptor, rewrite(descriptor, data, release), skipped)
                if not skipped:
                    break
        return best


def as_text(text: object) -> str:
    """Returns a str, or UTF-8 bytes as a str, without a BOM."""
    if isinstance(text, bytes | bytearray | memoryview):
        try:
            return str(text, "utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise DecodeError(f"line {line} is not UTF-8", "save the file as UTF-8") from None
    if not isinstance(text, str):
        raise TypeError(f"expected str or bytes, got {type(text).__name__}; for a file, use load")
    return text.removeprefix("\ufeff")


@cache
def fields_by_name(descriptor: Descriptor, json: bool) -> dict[str, Field]:
    """Returns a message's fields by today's names and old ones, and for JSON in camel case too."""
    old_names = OLD_NAMES.get(descriptor.full_name, {})
    fields = {name: descriptor.fields_by_number[number] for name, number in old_names.items()}
    if json:
        fields |= {field.json_name: field for field in descriptor.fields}
    return fields | dict(descriptor.fields_by_name)


@cache
def enum_numbers(enum: EnumDescriptor) -> dict[str, int]:
    """Returns what a reader stores for each of an enum's names, old names too."""
    numbers = {**OLD_NAMES.get(enum.full_name, {}), **{v.name: v.number for v in enum.values}}
    offset = options.NAME_OFFSET if enum.full_name in RENUMBERED_ENUMS else 0
    return {name: offset + number for name, number in numbers.items()}


def explain_conflict(field: Field, earlier: Field) -> str:
    """Says why a field can't be given after an earlier one, which may be the same."""
    if field is earlier:
        return f"{field.name} is given twice"
    return f"{field.name} and {earlier.name} share a oneof, so only one may be given"


def packed_content(content: Proto) -> bytes:
    """Returns the `value` of an Any whose content was spelled out, as packing would give it."""
    options.resolve_names(content)
    return binary.serialize(content)
