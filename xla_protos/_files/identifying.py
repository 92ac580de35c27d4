"""The last two stages of loading, for bytes that are no container: encoding, then type."""

from typing import NamedTuple

from xla_protos._codecs import wire
from xla_protos._codecs.transcoding import Reading
from xla_protos._files.contents import BinaryContent, TextContent, declared_type, encoding_of
from xla_protos._files.evidence import Evidence
from xla_protos._files.inference import settle
from xla_protos._files.kinds import file_types, named_type
from xla_protos._files.suffixes import suffixes_of
from xla_protos._schema.pool import Descriptor


class Identified(NamedTuple):
    """Content whose type is settled. `encoding` is "binary", "text" or "json"."""

    reading: Reading
    encoding: str


def identify(data: bytes, given: Descriptor | None, name: str) -> Identified:
    """Checks the `given` type, or infers one. `name` is the file's base name, or "".

    Raises `DecodeError` if the data is not of the given type, or if its type can't be told.
    """
    encoding, named = encoding_of(data, suffixes_of(name).encoding), named_type(name)
    content: BinaryContent | TextContent
    if encoding == "binary":
        content = BinaryContent(data)
    else:
        content, named = TextContent(data, encoding), declared_type(data) or named
    return Identified(content.read(settle(content, given, named, lambda: None)), encoding)


def shows_marks(data: wire.Bytes, kind: Descriptor) -> bool:
    """Tells from a small sample whether binary data holds the fields that mark one of `kinds`."""
    evidence, marks = Evidence(kind, data), file_types().get(kind)
    return bool(marks and marks <= evidence.known and evidence.is_plausible)
