"""Opens a file of any type, encoding, container and compression."""

import os
import re
import stat
from typing import BinaryIO, NamedTuple, TypeAlias, TypeVar, overload

from xla_protos._core.codecs.transcoding import ParsedInput
from xla_protos._core.schema.errors import DecodeError, excerpt
from xla_protos._core.schema.pool import Descriptor
from xla_protos._core.wrappers.message import Message
from xla_protos._core.wrappers.packages import wrapper_class
from xla_protos._files import debug_options
from xla_protos._files.containers import foreign, hlo_text
from xla_protos._files.containers.table import peel
from xla_protos._files.detect_encoding import OPENING_BYTES, detect_encoding
from xla_protos._files.detect_type import read_binary, read_text
from xla_protos._files.errors import errors_in_file
from xla_protos._files.known_types import named_type, type_named
from xla_protos._files.layers import DEFAULT_MAX_BYTES, Layer, LoadState, Progress, read_unseekable
from xla_protos._files.suffixes import without_compression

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
    """A file whose type is settled. `path` is None for bytes that were passed directly."""

    path: str | None
    state: LoadState
    parsed: ParsedInput
    encoding: str = "binary"  # Or "text" or "json".

    def decode(self, cls: type[Message] | None = None, skip_unknown: bool = False) -> Message:
        with errors_in_file(self.path):
            proto = self.parsed.to_message(skip_unknown, self.path)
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
    path = os.fsdecode(path)
    _refuse_content_as_path(path)
    state = LoadState(cls._pb2.DESCRIPTOR if cls else None, max_bytes, verify, progress)
    with errors_in_file(path):
        if os.path.isdir(path):  # noqa: PTH112
            raise DecodeError("it is a folder; name a file in it (`xla-protos info` lists them)")
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            regular = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
            content = file if regular else read_unseekable(file, state)
            opened = open_content(content, state, os.path.basename(path))  # noqa: PTH119
    return opened._replace(path=path)


def _refuse_content_as_path(path: str) -> None:
    is_hlo = "{" in path and hlo_text.starts_as_hlo(path.encode(errors="replace"))
    is_document = "\n" in path.strip() or path.lstrip().startswith('{"')
    if (is_hlo or is_document) and not os.path.lexists(path):
        remedy = "for HLO text, use hlo.from_text"
        if not is_hlo:
            remedy = "for a message's text or JSON, use its class's from_text or from_json"
        raise DecodeError(f"expected a path, got the text {excerpt(path)}", remedy)


def open_content(content: BinaryIO | bytes, state: LoadState, name: str = "") -> OpenFile:
    """Opens bytes, or a file that can seek. `name` hints at the encoding and the type."""
    inner = peel(Layer(content, state))
    if isinstance(inner, bytes):
        return OpenFile(None, state, *_identify(inner, state.given, name))
    if state.given not in (None, inner.descriptor):
        found = f"{inner.descriptor.full_name} ({state.layers[-1]})"
        cause = f"it is not a {state.given.full_name} but a {found}"
        raise DecodeError(cause, "correct {type}, or leave it out", code="type_not_settled")
    return OpenFile(None, state, inner)


def _identify(data: bytes, given: Descriptor | None, name: str) -> tuple[ParsedInput, str]:
    """Detects the message type and encoding of unwrapped bytes."""
    if not given and (owner := foreign.owner_by_name(name)):
        raise DecodeError(f"it is one of {owner}'s own files, whose types are not XLA's")
    named = named_type(name)
    encoding = detect_encoding(data, name, given or named)
    if encoding == "binary":
        return read_binary(data, given, named), encoding
    if comment := _TYPE_COMMENT.search(data, 0, OPENING_BYTES):
        named = type_named(comment[1].decode()) or named
    if encoding == "text" and without_compression(name).endswith(".debug_options"):
        data = debug_options.as_text_format(data)
    return read_text(data, given, named, is_json=encoding == "json"), encoding
