"""Opens a file of any type, encoding and compression."""

import os
from typing import NamedTuple, TypeAlias, TypeVar, overload

from xla_protos._codecs.transcoding import Reading
from xla_protos._files.containers import framed
from xla_protos._files.containers.foreign import refuse_foreign
from xla_protos._files.contents import BinaryContent, TextContent, declared_type, encoding_of
from xla_protos._files.inference import settle
from xla_protos._files.kinds import named_type
from xla_protos._files.reading import DEFAULT_MAX_BYTES, read
from xla_protos._files.suffixes import suffixes_of
from xla_protos._schema.errors import DecodeError, naming, printable
from xla_protos._schema.pool import Descriptor
from xla_protos._wrappers.message import Message
from xla_protos._wrappers.packages import wrapper_class

M = TypeVar("M", bound=Message)
StrPath: TypeAlias = str | os.PathLike[str]


@overload
def load(path: StrPath, type: type[M], *, skip_unknown: bool = ..., max_bytes: int = ...) -> M: ...
@overload
def load(
    path: StrPath, type: None = None, *, skip_unknown: bool = ..., max_bytes: int = ...
) -> Message: ...
def load(
    path: StrPath,
    type: type[Message] | None = None,
    *,
    skip_unknown: bool = False,
    max_bytes: int = DEFAULT_MAX_BYTES,
) -> Message:
    """Reads a binary, text or JSON file, plain or compressed with gzip or xz.

    Without `type`, the file's name and content decide it. Names in text or JSON that no known
    release had raise `UnknownFieldError`; `skip_unknown` leaves them out with a warning instead.
    `max_bytes` limits the size after decompression.
    """
    return open_file(path, type, max_bytes).decode(type, skip_unknown)


class OpenFile(NamedTuple):
    """A file whose type is settled, and whose content is binary but not yet decoded."""

    label: str
    reading: Reading
    encoding: str
    compression: str | None = None
    arguments: memoryview | None = None

    def decode(self, cls: type[Message] | None = None, skip_unknown: bool = False) -> Message:
        with naming(self.label):
            proto = self.reading.finish(skip_unknown, f"{printable(self.label)}: ")
            if self.arguments is not None:
                framed.attach_arguments(proto, self.arguments)
        return (cls or wrapper_class(proto.DESCRIPTOR)).wrap(proto)


def open_file(path: StrPath, cls: type[Message] | None, max_bytes: int) -> OpenFile:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"expected a path, got {type(path).__name__}; for bytes, use T.decode")
    if cls is not None and not (isinstance(cls, type) and hasattr(cls, "_pb2")):
        raise TypeError(f"the type must be a wrapper class such as xla.HloProto, not {cls!r}")
    name = os.fsdecode(path)
    label = name
    with naming(label):
        data, compression = read(name, max_bytes)
        name = os.path.basename(name)  # noqa: PTH119
        given = cls and cls._pb2.DESCRIPTOR
        opened = open_bytes(data, given, named_type(name), suffixes_of(name).encoding)
    return opened._replace(label=label, compression=compression)


def open_bytes(
    data: bytes, given: Descriptor | None, named: Descriptor | None, suggested: str | None
) -> OpenFile:
    """Settles the encoding and type. `named` and `suggested` are what the name says of each."""
    encoding = encoding_of(data, suggested)
    content: BinaryContent | TextContent
    if encoding != "binary":
        content, named = TextContent(data, encoding), declared_type(data) or named
    elif parts := framed.split(data):
        if given not in (None, framed.SNAPSHOT):
            raise DecodeError(f"it is not a {given.full_name} but a {framed.SNAPSHOT.full_name}")
        return OpenFile("", Reading(framed.SNAPSHOT, parts[0], []), "framed", None, parts[1])
    else:
        content = BinaryContent(data)
    descriptor = settle(content, given, named, lambda: refuse_foreign(data, given))
    return OpenFile("", content.read(descriptor), encoding)
