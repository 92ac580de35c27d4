"""Reads a file's bytes, decompressed, within a limit."""

import io
import os
import stat
from typing import Any, BinaryIO

from xla_protos._schema.errors import DecodeError

DEFAULT_MAX_BYTES = 2**31
_CHUNK = 1 << 22
# Past this, the rest is only measured, so that a refused file costs little memory.
_KEPT_UNMEASURED = 1 << 27


def read(path: str, max_bytes: int) -> tuple[bytes, str | None]:
    """Returns the content, and the compression that its first bytes show."""
    try:
        file = open(path, "rb")  # noqa: PTH123, SIM115
    except IsADirectoryError:
        raise DecodeError(
            "it is a folder; name a file in it (`xla-protos info` lists them)"
        ) from None
    with file:
        magic = file.peek(6)
        if magic.startswith(b"\x1f\x8b"):
            return _decompress(file, "gzip", max_bytes), "gzip"
        if magic.startswith(b"\xfd7zXZ\x00"):
            return _decompress(file, "xz", max_bytes), "xz"
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            return _read_all(file, max_bytes, can_rewind=False), None
        _check_size(status.st_size, max_bytes)
        raw: Any = file.raw  # The buffer would copy all of the content once more.
        raw.seek(0)
        return raw.readall(), None


def _decompress(file: BinaryIO, compression: str, max_bytes: int) -> bytes:
    import gzip
    import lzma
    import zlib

    try:
        with gzip.open(file) if compression == "gzip" else lzma.open(file) as stream:
            return _read_all(stream, max_bytes, can_rewind=file.seekable())
    except EOFError:
        raise DecodeError(f"its {compression} data is cut short; copy or dump it again") from None
    except (gzip.BadGzipFile, zlib.error, lzma.LZMAError) as error:
        raise DecodeError(f"its {compression} data is corrupt: {error}") from None


def _read_all(stream: io.BufferedIOBase, max_bytes: int, *, can_rewind: bool) -> bytes:
    kept, size = io.BytesIO(), 0
    while chunk := stream.read(_CHUNK):
        size += len(chunk)
        _check_size(size, max_bytes)
        if size <= _KEPT_UNMEASURED or not can_rewind:
            kept.write(chunk)
    if kept.tell() < size:
        stream.seek(kept.tell())
        while chunk := stream.read(min(_CHUNK, size - kept.tell())):
            kept.write(chunk)
    return kept.getvalue()


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        limit = "2 GiB" if max_bytes == DEFAULT_MAX_BYTES else f"{max_bytes:,} bytes"
        raise DecodeError(
            f"its content is larger than the limit of {limit}", "{max_bytes} raises it"
        )
