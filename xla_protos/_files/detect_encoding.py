"""The last two stages of loading, for bytes that are no container: encoding, then type."""

import re
from typing import NamedTuple

from xla_protos._codecs import binary, wire
from xla_protos._codecs.transcoding import Reading
from xla_protos._files import debug_options
from xla_protos._files.binary_content import CONTROL_BYTES, BinaryContent, wire_fault
from xla_protos._files.detect_type import check, infer
from xla_protos._files.evidence import Content
from xla_protos._files.known_types import MODULE_MARKS, is_from_xprof, kinds, named_type
from xla_protos._files.suffixes import suffixes_of, without_compression
from xla_protos._files.text_content import TextContent
from xla_protos._schema.errors import DecodeError
from xla_protos._schema.pool import Descriptor, is_well_known, type_named

_BOM = rb"(?:\xef\xbb\xbf)?"
_JSON = re.compile(_BOM + rb"(?>\s++|//[^\n]*+|/\*(?s:.*?)\*/)*+\{")
_TEXT = re.compile(_BOM + rb'(?>\s++|#[^\n\x00-\x08]*+)*+(?:\w++\s*+[:{<]|\{\s*+"\w++"\s*+:)')
_HEADER = re.compile(rb"#\s*proto-message:\s*([\w.]++)\s")
_BLANK = re.compile(_BOM + rb"\s*+")
_PEEK = 4096  # Enough to get past a licence, to a file's header or its first field.


class Identified(NamedTuple):
    """Content whose type is settled. `encoding` is "binary", "text" or "json"."""

    reading: Reading
    encoding: str


def identify(data: bytes, given: Descriptor | None, name: str) -> Identified:
    """Checks the `given` type, or infers one. `name` is the file's base name, or "".

    Raises `DecodeError` if the data is not of the given type, or if its type can't be told.
    """
    if is_from_xprof(name) and not given:
        raise DecodeError("it is one of XProf's own files, which hold no XLA message")
    named, suggested = named_type(name), suffixes_of(name).encoding
    if _is_binary(data, suggested, given or named):
        return Identified(_read_binary(data, given, named), "binary")
    if _BLANK.fullmatch(data):
        raise DecodeError("it is empty; the program that wrote it may have stopped early")
    is_json_value = suggested == "json" and given and is_well_known(given)  # Such as "1.5s".
    is_json = bool(_JSON.match(data) or is_json_value)
    if header := _HEADER.search(data, 0, _PEEK):
        named = type_named(header[1].decode()) or named
    if not is_json and without_compression(name).endswith(".debug_options"):
        data = debug_options.as_text_format(data)
    content = TextContent(data, is_json=is_json)
    return Identified(_read(content, given, named), "json" if is_json else "text")


def shows_marks(data: wire.Bytes, kind: Descriptor) -> bool:
    """Tells from a small sample whether binary data is recognizably of one of the `kinds`."""
    return BinaryContent(data).weigh(kind).shows_marks


def _read(content: Content, given: Descriptor | None, named: Descriptor | None) -> Reading:
    if given:
        check(content, given, named)
    return content.read(given or infer(content, named))


def _read_binary(data: bytes, given: Descriptor | None, named: Descriptor | None) -> Reading:
    content = BinaryContent(data)
    try:
        reading = _read(content, given, named)
    except DecodeError:
        if old := _in_an_old_layout(data, given or named):
            return old
        raise
    if reading.descriptor not in (given, named) and content.weigh(reading.descriptor).wrong:
        return _in_an_old_layout(data, None) or reading
    return reading


def _in_an_old_layout(data: bytes, claimed: Descriptor | None) -> Reading | None:
    """Tries data that fits today's types badly as an older release wrote it. That is slow."""
    from xla_protos._schema.history import REUSES

    changed = {reuse.owner for reuse in REUSES}
    for descriptor in [claimed] if claimed else (k for k in kinds() if k.full_name in changed):
        if (new := binary.upgraded(descriptor, data)) is not data:
            evidence = BinaryContent(new).weigh(descriptor)
            is_telling = claimed or evidence.known.issuperset(MODULE_MARKS.split())
            if evidence.shows_marks or (is_telling and not evidence.faults):
                return Reading(descriptor, new, [])
    return None


def _is_binary(data: bytes, suggested: str | None, claimed: Descriptor | None) -> bool:
    """Printable data is text, unless more speaks for binary than that it happens to parse.

    Where the data could be either, two of three signs decide: how it opens, its suffix or any
    unprintable byte, and whether it fits the `claimed` type as binary.
    """
    opens_as_text = bool(_TEXT.match(data, 0, _PEEK))
    if not opens_as_text and CONTROL_BYTES.search(data, 0, _PEEK):
        return True
    if not data or wire_fault(data):
        return False
    is_printable = not CONTROL_BYTES.search(data) and data.decode(errors="ignore").encode() == data
    fits = not BinaryContent(data).weigh(claimed).faults if claimed else not is_printable
    signs = [not opens_as_text, suggested == "binary" or not is_printable, fits]
    return sum(signs) >= 2
