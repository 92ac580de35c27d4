"""Opens a file of any type, encoding, container and compression."""

import os
import re
import stat
from typing import BinaryIO, NamedTuple, TypeAlias, TypeVar, overload

from xla_protos._codecs.transcoding import Reading
from xla_protos._files import debug_options
from xla_protos._files.containers.foreign import is_from_libtpu
from xla_protos._files.containers.table import peel
from xla_protos._files.detect_encoding import OPENING_BYTES, detect_encoding
from xla_protos._files.detect_type import read_binary, read_text
from xla_protos._files.known_types import is_from_xprof, named_type
from xla_protos._files.reading import DEFAULT_MAX_BYTES, Job, Progress, Source, drain
from xla_protos._files.suffixes import without_compression
from xla_protos._schema.errors import DecodeError, naming, printable
from xla_protos._schema.pool import Descriptor, Proto, type_named
from xla_protos._wrappers.message import Message
from xla_protos._wrappers.packages import wrapper_class

M = TypeVar("M", bound=Message)
StrPath: TypeAlias = str | os.PathLike[str]

_TYPE_COMMENT = re.compile(rb"#\s*proto-message:\s*([\w.]++)\s")


@overload
def load(
    path: StrPath,
    type: type[M],
    *,
    skip_unknown: bool = ...,
    max_bytes: int = ...,
    verify: bool = ...,
) -> M: ...
@overload
def load(
    path: StrPath,
    type: None = None,
    *,
    skip_unknown: bool = ...,
    max_bytes: int = ...,
    verify: bool = ...,
) -> Message: ...
def load(
    path: StrPath,
    type: type[Message] | None = None,
    *,
    skip_unknown: bool = False,
    max_bytes: int = DEFAULT_MAX_BYTES,
    verify: bool = True,
) -> Message:
    """Returns the outermost XLA message in a file: binary, text or JSON, in any container.

    Without `type`, the file's name and content decide it. Names in text or JSON that no known
    release had raise `UnknownFieldError`; `skip_unknown` leaves them out with a warning instead.
    `max_bytes` limits what all the file's layers unpack to, together. `verify=False` skips the
    checksums of riegeli's data. A file that is damaged, or is something else, raises `DecodeError`.
    """
    return open_file(path, type, max_bytes, verify=verify).decode(type, skip_unknown)


class OpenFile(NamedTuple):
    """A file whose type is settled.

    `encoding` is "binary", "text" or "json". If a container had to build the message, that is
    `built`, and `reading` has its type alone.
    """

    label: str
    job: Job
    reading: Reading
    encoding: str = "binary"
    built: Proto | None = None

    def decode(self, cls: type[Message] | None = None, skip_unknown: bool = False) -> Message:
        proto = self.built
        if proto is None:
            with naming(self.label):
                proto = self.reading.finish(skip_unknown, f"{printable(self.label)}: ")
        return (cls or wrapper_class(proto.DESCRIPTOR)).wrap(proto)


def open_file(
    path: StrPath,
    cls: type[Message] | None,
    max_bytes: int,
    *,
    verify: bool = True,
    progress: Progress | None = None,
) -> OpenFile:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"expected a path, got {type(path).__name__}; for bytes, use T.decode")
    if cls is not None and not (isinstance(cls, type) and hasattr(cls, "_pb2")):
        raise TypeError(f"the type must be a wrapper class such as xla.HloProto, not {cls!r}")
    label, job = os.fsdecode(path), Job(cls and cls._pb2.DESCRIPTOR, max_bytes, verify, progress)
    with naming(label):
        if os.path.isdir(label):  # noqa: PTH112
            raise DecodeError("it is a folder; name a file in it (`xla-protos info` lists them)")
        with open(label, "rb", buffering=0) as file:  # noqa: PTH123
            regular = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
            return open_content(file if regular else drain(file, job), job, label)


def open_content(content: BinaryIO | bytes, job: Job, label: str = "the data") -> OpenFile:
    """Opens bytes, or a file that can seek. `label` is its name."""
    with naming(label):
        inner = peel(Source(content, job))
        if isinstance(inner, bytes):
            name = os.path.basename(label)  # noqa: PTH119
            return OpenFile(label, job, *_identify(inner, job.given, name))
        if isinstance(inner, Reading):
            file = OpenFile(label, job, inner)
        else:
            file = OpenFile(label, job, Reading(inner.DESCRIPTOR, b"", []), built=inner)
        if job.given not in (None, found := file.reading.descriptor):
            raise DecodeError(
                f"it is not a {job.given.full_name} but a {found.full_name} ({job.layers[-1]})",
                "correct {type}, or leave it out",
            )
        return file


def _identify(data: bytes, given: Descriptor | None, name: str) -> tuple[Reading, str]:
    """Returns bytes that are no container as their type, and their encoding."""
    if is_from_xprof(name) and not given:
        raise DecodeError("it is one of XProf's own files, which hold no XLA message")
    if is_from_libtpu(without_compression(name)) and not given:
        raise DecodeError("it is one of libtpu's own files, whose types are not public")
    named = named_type(name)
    encoding = detect_encoding(data, name, given or named)
    if encoding == "binary":
        return read_binary(data, given, named), encoding
    if comment := _TYPE_COMMENT.search(data, 0, OPENING_BYTES):
        named = type_named(comment[1].decode()) or named
    if encoding == "text" and without_compression(name).endswith(".debug_options"):
        data = debug_options.as_text_format(data)
    return read_text(data, given, named, is_json=encoding == "json"), encoding
