"""Writes a message to a file, atomically."""

import errno
import gzip
import lzma
import os
import stat
from contextlib import suppress
from pathlib import Path

from xla_protos._codecs import wire
from xla_protos._files.loading import StrPath
from xla_protos._files.suffixes import COMPRESSIONS, ENCODINGS, suffixes_of
from xla_protos._schema.errors import EncodeError, naming
from xla_protos._schema.pool import Descriptor
from xla_protos._wrappers.message import Message, proto_of


def save(message: Message, path: StrPath, *, skip_unknown: bool = False) -> None:
    """Writes a message in the encoding and compression that the suffixes name.

    The bytes are the same every time. A failure leaves any old file whole, and a success keeps
    its permissions. Text and JSON can't hold unknown fields: `skip_unknown` agrees to drop them.
    """
    descriptor, target = proto_of(message).DESCRIPTOR, Path(path)
    encoding, compression = suffixes_of(target.name)
    with naming(path):
        if encoding == "binary":
            data = message.encode_to_vec() or _nothing(descriptor)
        elif encoding == "text":
            text = message.to_text(skip_unknown=skip_unknown)
            data = (text or f"# proto-message: {descriptor.full_name}\n").encode()
        elif encoding == "json":
            data = f"{message.to_json(skip_unknown=skip_unknown)}\n".encode()
        else:
            raise EncodeError(
                f"the suffix names no encoding; use one of {', '.join(ENCODINGS)}, followed by"
                f" {' or '.join(COMPRESSIONS)} to compress"
            )
    if compression == "gzip":
        data = gzip.compress(data, compresslevel=6, mtime=0)
    elif compression == "xz":
        data = lzma.compress(data)
    try:
        _replace(target.resolve(), data)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def _nothing(descriptor: Descriptor) -> bytes:
    """Spells out one default value: an empty file can't be told from a failed write."""
    for field in descriptor.fields:
        wire_type = wire.wire_type_of(field)
        if field.is_repeated and wire_type != wire.DELIMITED:
            return wire.tag(field.number, wire.DELIMITED) + b"\0"
        if not field.is_repeated and not field.has_presence:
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
