"""A file's content in each encoding, ready to be tried as any type."""

import re
from collections.abc import Iterable
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

from google.protobuf.message_factory import GetMessageClass

from xla_protos._codecs import binary, wire
from xla_protos._codecs.transcoding import Reading, slots_of
from xla_protos._files.evidence import CONTROL_BYTES, Evidence
from xla_protos._schema.errors import DecodeError
from xla_protos._schema.pool import Descriptor, type_named

if TYPE_CHECKING:
    from xla_protos._codecs.json_reader import JsonReader
    from xla_protos._codecs.text_reader import TextReader

_BOM = rb"(?:\xef\xbb\xbf)?"
_JSON = re.compile(_BOM + rb"(?>\s++|//[^\n]*+|/\*(?s:.*?)\*/)*+\{")
_TEXT = re.compile(_BOM + rb'(?>\s++|#[^\n\x00-\x08]*+)*+(?:\w++\s*+[:{<]|\{\s*+"\w++"\s*+:)')
_HEADER = re.compile(rb"#\s*proto-message:\s*([\w.]+)")
_BLANK = re.compile(_BOM + rb"\s*+")
_PEEK = 4096


def encoding_of(data: bytes, suggested: str | None) -> str:
    """Tells binary, text and JSON apart. The suffix only decides for a file that could be both."""
    if CONTROL_BYTES.search(data, 0, _PEEK) and not _TEXT.match(data, 0, _PEEK):
        return "binary"
    if data and suggested in (None, "binary") and not _wire_fault(data):
        return "binary"
    if _BLANK.fullmatch(data):
        raise DecodeError("it is empty; the program that wrote it may have stopped early")
    return "json" if _JSON.match(data) else "text"


def _wire_fault(data: wire.Bytes) -> wire.WireError | None:
    """Returns what is wrong with the first top-level fields, if anything is."""
    try:
        list(islice(wire.records(data, 0, len(data)), _PEEK))
    except wire.WireError as error:
        return error
    return None


def declared_type(data: bytes) -> Descriptor | None:
    """Returns the type that a text file's standard `# proto-message:` comment names."""
    header = _HEADER.search(data, 0, _PEEK)
    return header and type_named(header[1].decode())


class BinaryContent:
    def __init__(self, data: wire.Bytes) -> None:
        self._data = data

    def read(self, descriptor: Descriptor) -> Reading:
        return Reading(descriptor, self._data, [])

    def weigh(self, descriptor: Descriptor) -> Evidence:
        return Evidence(descriptor, self._data)

    def possible(self, descriptors: Iterable[Descriptor]) -> Iterable[Descriptor]:
        return descriptors

    def explain(self, descriptor: Descriptor | None) -> None:
        if descriptor:
            binary.parse(GetMessageClass(descriptor), self._data)
        if fault := _wire_fault(self._data):
            raise DecodeError(f"it is not a whole protobuf message: {fault}")


class TextContent:
    """Text format or JSON."""

    def __init__(self, data: bytes, encoding: str) -> None:
        self._data, self._json = data, encoding == "json"
        self._readings: dict[Descriptor, Reading | DecodeError] = {}

    @cached_property
    def _reader(self) -> "JsonReader | TextReader":
        try:
            text = self._data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise DecodeError(f"line {line} is not UTF-8; save the file as UTF-8") from None
        # Each reader compiles its patterns on import, which a binary file should not pay for.
        if self._json:
            from xla_protos._codecs.json_reader import JsonReader

            return JsonReader(text)
        from xla_protos._codecs.text_reader import TextReader

        return TextReader(text)

    @cached_property
    def _names(self) -> set[str]:
        try:
            return self._reader.top_level_names()
        except DecodeError:
            return set()

    def read(self, descriptor: Descriptor) -> Reading:
        if descriptor not in self._readings:
            try:
                self._readings[descriptor] = self._reader.read(descriptor)
            except DecodeError as error:
                self._readings[descriptor] = error
        if isinstance(reading := self._readings[descriptor], DecodeError):
            raise reading
        return reading

    def weigh(self, descriptor: Descriptor) -> Evidence | None:
        try:
            reading = self.read(descriptor)
        except DecodeError:
            return None
        evidence = Evidence(descriptor, reading.data, from_text=True)
        # Here only a name can be strange: the reader has checked all the rest.
        evidence.strange = len({skipped[:2] for skipped in reading.skipped})
        return evidence

    def possible(self, descriptors: Iterable[Descriptor]) -> Iterable[Descriptor]:
        return [d for d in descriptors if self._coverage(d) >= 0.5]

    def explain(self, descriptor: Descriptor | None) -> None:
        if descriptor:
            self.read(descriptor)
            return
        self._reader.top_level_names()
        # A type that has every top-level name, and still failed, shows what is wrong.
        for tried in list(self._readings):
            if self._coverage(tried) == 1:
                self.read(tried)

    def _coverage(self, descriptor: Descriptor) -> float:
        return len(self._names & slots_of(descriptor, self._json).names) / (len(self._names) or 1)
