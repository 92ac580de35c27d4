"""Writes a message to a file, atomically."""

import errno
import gzip
import lzma
import os
import stat
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from xla_protos._codecs import wire
from xla_protos._codecs.parts import decoded
from xla_protos._files.load import StrPath, open_content
from xla_protos._files.reading import Job
from xla_protos._files.suffixes import COMPRESSIONS, CONTAINER_ENDINGS, ENCODINGS, suffixes_of
from xla_protos._schema.errors import DecodeError, EncodeError, naming
from xla_protos._schema.pool import Descriptor, Proto, is_repeated
from xla_protos._schema.reduced import pruned_class
from xla_protos._wrappers.message import Message, proto_of


def save(message: Message, path: StrPath, *, skip_unknown: bool = False) -> None:
    """Writes a message in the encoding and compression that the suffixes name.

    The bytes are the same every time. A failure leaves any old file whole, and a success keeps
    its permissions. Text and JSON can't hold unknown fields: `skip_unknown` agrees to drop them.
    Raises `EncodeError` for a suffix that names no encoding, and for what `load` would refuse.
    """
    descriptor, target = proto_of(message).DESCRIPTOR, Path(path)
    encoding, compression = suffixes_of(target.name)
    with naming(path):
        _check_name(target.name, encoding)
        if encoding == "binary":
            data = message.encode_to_vec() or _nothing(descriptor)
        elif encoding == "text":
            text = message.to_text(skip_unknown=skip_unknown)
            data = (text or f"# proto-message: {descriptor.full_name}\n").encode()
        else:
            data = f"{message.to_json(skip_unknown=skip_unknown)}\n".encode()
        _check_that_it_loads(data, descriptor, target.name, encoding == "binary")
    if compression == "gzip":
        data = gzip.compress(data, compresslevel=6, mtime=0)
    elif compression == "xz":
        data = lzma.compress(data)
    try:
        _replace(target.resolve(), data)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def _check_name(name: str, encoding: str | None) -> None:
    remedy = (
        f"use one of {', '.join(ENCODINGS)}, followed by {' or '.join(COMPRESSIONS)} to compress"
    )
    if name.lower().endswith(CONTAINER_ENDINGS):
        raise EncodeError("that is a container's name, and containers are only read", remedy)
    if name.lower().endswith(".hlo"):
        raise EncodeError("that is a name for HLO text, which hlo.to_text gives", remedy)
    if not encoding:
        raise EncodeError("the suffix names no encoding", remedy)


def _check_that_it_loads(data: bytes, descriptor: Descriptor, name: str, is_binary: bool) -> None:
    """protobuf writes what it won't read, such as a message that is nested too deep."""
    if not is_binary and b" " * wire.MAX_DEPTH not in data:
        return  # Text fails only if it is deep, which its indentation shows.
    try:
        file = open_content(data, Job(descriptor, sys.maxsize, verify=False), name)
        if not is_binary or decoded(_nesting_class(descriptor), data) is None:
            file.decode()
    except DecodeError as error:
        raise EncodeError(f"it is not saved, as load would refuse it: {error.cause}") from None


@cache
def _nesting_class(descriptor: Descriptor) -> Proto:
    """Has only the fields that hold messages, and no lists: it goes as deep, but builds little."""
    return pruned_class(descriptor, lambda field: field.message_type, lambda _: False)


def _nothing(descriptor: Descriptor) -> bytes:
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


def _replace(target: Path, data: bytes) -> None:
    old = target.stat() if target.exists() else None
    if old and not stat.S_ISREG(old.st_mode):
        raise OSError(errno.EISDIR if target.is_dir() else errno.EINVAL, "Not a regular file")
    if old and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    draft = target.with_name(f".xla_protos-{os.urandom(8).hex()}.tmp")
    mode = 0o600 if old else 0o666  # No one new may read it while it is being written.
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if old:
            for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                with suppress(PermissionError, AttributeError):  # Not ours to give, or Windows.
                    os.chown(draft, *owner)
            draft.chmod(stat.S_IMODE(old.st_mode))
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
