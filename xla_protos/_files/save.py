"""Writes a message to a file, atomically."""

import errno
import gzip
import lzma
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

from xla_protos._core.codecs import wire
from xla_protos._core.codecs.skeleton import is_too_deep
from xla_protos._core.schema.errors import DecodeError, EncodeError
from xla_protos._core.schema.pool import Descriptor, Proto, is_repeated
from xla_protos._core.wrappers.message import Message, proto_of
from xla_protos._files.errors import errors_in_file
from xla_protos._files.layers import LoadState
from xla_protos._files.load import StrPath, open_content
from xla_protos._files.suffixes import COMPRESSIONS, CONTAINER_ENDINGS, ENCODINGS, suffixes_of


def save(message: Message, path: StrPath, *, skip_unknown: bool = False) -> None:
    """Writes a message in the encoding and compression that the suffixes name.

    The bytes are the same every time. A failure leaves any old file whole, and a success keeps
    its permissions. Text and JSON can't hold unknown fields: `skip_unknown` agrees to drop them.
    Raises `EncodeError` for a suffix that names no encoding, and for what `load` would refuse.
    """
    proto: Proto = proto_of(message)
    descriptor, target = proto.DESCRIPTOR, Path(path)
    check_target(path)
    encoding, compression = suffixes_of(target.name)
    with errors_in_file(path):
        if encoding == "binary":
            data = message.encode_to_vec() or _explicit_default(descriptor)
        elif encoding == "text":
            text = message.to_text(skip_unknown=skip_unknown)
            data = (text or f"# proto-message: {descriptor.full_name}\n").encode()
        else:
            data = f"{message.to_json(skip_unknown=skip_unknown)}\n".encode()
        _check_loadable(data, descriptor, target.name, is_binary=encoding == "binary")
    if compression == "gzip":
        data = gzip.compress(data, compresslevel=6, mtime=0)
    elif compression == "xz":
        data = lzma.compress(data)
    try:
        _write_atomically(target.resolve(), data)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def check_target(path: StrPath) -> None:
    """Raises what `save` would for this path, whatever the message. Writes nothing."""
    with errors_in_file(path):
        _check_name(Path(path).name)
    target = Path(path).resolve()
    exists = target.exists()
    if exists and not target.is_file():
        code = errno.EISDIR if target.is_dir() else errno.EINVAL
        raise OSError(code, "Not a regular file", os.fspath(path))
    if not target.parent.is_dir():
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))
    if not os.access(target.parent, os.W_OK) or (exists and not os.access(target, os.W_OK)):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))


def _check_name(name: str) -> None:
    remedy = (
        f"use one of {', '.join(ENCODINGS)}, followed by {' or '.join(COMPRESSIONS)} to compress"
    )
    if name.lower().endswith(CONTAINER_ENDINGS):
        raise EncodeError("that is a container's name, and containers are only read", remedy)
    if name.lower().endswith(".hlo"):
        raise EncodeError(
            "that is a name for HLO text, which hlo.to_text and `show --hlo` give", remedy
        )
    if not suffixes_of(name).encoding:
        raise EncodeError("the suffix names no encoding", remedy)


def _check_loadable(data: bytes, descriptor: Descriptor, name: str, *, is_binary: bool) -> None:
    """protobuf writes messages that are nested too deep to read, so a deep one is read back."""
    state = LoadState(descriptor, sys.maxsize, verify=False)
    # Text and JSON indent each level, so only a long run of spaces can mean a deep message.
    is_deep = is_too_deep(descriptor, data) if is_binary else b" " * wire.MAX_DEPTH in data
    try:
        if is_deep:
            open_content(data, state, name).decode()
        elif is_binary:
            open_content(data, state, name)  # Only checks, from a sample, that the type fits.
    except DecodeError as error:
        raise EncodeError(f"it is not saved, as load would refuse it: {error.cause}") from None


def _explicit_default(descriptor: Descriptor) -> bytes:
    """Spells out one default value: an empty file can't be told from a failed write."""
    for field in descriptor.fields:
        wire_type = wire.wire_type_of(field)
        if is_repeated(field) and wire_type != wire.DELIMITED:
            return wire.tag(field.number, wire.DELIMITED) + b"\0"
        if not is_repeated(field) and not field.has_presence:
            return wire.tag(field.number, wire_type) + bytes(wire.FIXED_SIZES.get(wire_type, 1))
    raise EncodeError(
        f"this {descriptor.full_name} has no field set, so its binary file would be empty, which"
        " load takes for a failed write; save it as text or JSON"
    )


def _write_atomically(target: Path, data: bytes) -> None:
    """Writes a temporary file beside the target, and renames it."""
    old = target.stat() if target.exists() else None
    temporary = target.with_name(f".xla_protos-{os.urandom(8).hex()}.tmp")
    mode = 0o600 if old else 0o666  # Private until it gets the old file's permissions.
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if old:
            for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                with suppress(PermissionError, AttributeError):  # Not allowed, or Windows.
                    os.chown(temporary, *owner)
            temporary.chmod(stat.S_IMODE(old.st_mode))
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
