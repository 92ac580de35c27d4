"""Decompresses gzip, xz, zlib and zstd, with one streaming loop.

Memory follows the bytes that really come out, never a size that the data declares. Streams may
follow each other, with zero bytes as padding. Any other bytes after a stream are an error.
"""

import io
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO

from xla_protos._core.schema.errors import DecodeError, requires_extra
from xla_protos._files.layers import CHUNK, Layer

_MAGIC: dict[str, bytes | tuple[bytes, ...]] = {
    "gzip": b"\x1f\x8b",
    "xz": b"\xfd7zXZ\x00",
    "zstd": b"\x28\xb5\x2f\xfd",
    "zlib": (b"\x78\x01", b"\x78\x9c", b"\x78\xda"),
}
# Larger content is measured before it is kept, so that a refused file costs little memory.
_MAX_UNMEASURED_BYTES = 1 << 27
_INPUT_BYTES = 1 << 16  # Small, as the end of each stream copies the input that is left over.


def recognizes(name: str, layer: Layer) -> bool:
    if not layer.head.startswith(_MAGIC[name]):
        return False
    if name != "zlib":
        return True
    try:  # zlib's magic number is also a valid start for a message.
        if zlib.decompressobj().decompress(layer.head, 1):
            return True
    except zlib.error:
        pass
    return not layer.could_be_message


def peel(name: str, layer: Layer) -> bytes:
    state = layer.state
    content = decompress(name, layer.stream, state.max_bytes - state.unpacked)
    if content is None:
        raise state.too_large()
    state.count_unpacked(len(content))
    return content


def opening_of(layer: Layer) -> bytes:
    """Returns the start of a file's content, decompressed if need be, without reading the rest."""
    if name := next((name for name in _MAGIC if recognizes(name, layer)), None):
        return next(filter(None, _pieces(name, layer.stream)), b"")
    layer.stream.seek(0)
    return layer.stream.read(CHUNK)


def decompress(name: str, compressed: BinaryIO, limit: int) -> bytes | None:
    """Returns the content, or None as soon as it proves to be over `limit` bytes."""
    content, size = io.BytesIO(), 0
    for piece in _pieces(name, compressed):
        size += len(piece)
        if size > limit:
            return None
        if size <= _MAX_UNMEASURED_BYTES:
            content.write(piece)
    if content.tell() < size:
        content = io.BytesIO()
        content.writelines(_pieces(name, compressed))
    return content.getvalue()


def _pieces(name: str, compressed: BinaryIO) -> Iterator[bytes]:
    """The libraries' own file classes won't do: `lzma.open` drops what follows a padded stream."""
    new_decompressor, library_error = _library(name)
    compressed.seek(0)
    decompressor, data = None, b""
    while data := data or compressed.read(_INPUT_BYTES):
        if decompressor is None:
            if not (data := data.lstrip(b"\0")):
                continue
            decompressor = new_decompressor()
        try:
            yield (piece := decompressor.decompress(data, CHUNK))
            while len(piece) == CHUNK and not decompressor.eof:
                # zlib hands back the input that it has not used yet, and the others keep it.
                data = getattr(decompressor, "unconsumed_tail", b"")
                yield (piece := decompressor.decompress(data, CHUNK))
        except library_error as error:
            cause = f"its {name} data is corrupt, or other bytes follow: {error}"
            raise DecodeError(cause) from None
        data = b""
        if decompressor.eof:
            data, decompressor = decompressor.unused_data, None
    if decompressor is not None:
        raise DecodeError(f"its {name} data is cut short", "copy or dump it again")


def _library(name: str) -> tuple[Callable[[], Any], type[Exception]]:
    """Returns the function that makes a decompressor for one stream, and the error it raises."""
    if name == "xz":
        import lzma

        return partial(lzma.LZMADecompressor, lzma.FORMAT_XZ), lzma.LZMAError
    if name == "zstd":
        with requires_extra("containers", "reading zstd"):
            if sys.version_info >= (3, 14):
                from compression import zstd
            else:
                import backports.zstd as zstd
        return zstd.ZstdDecompressor, zstd.ZstdError
    window_bits = zlib.MAX_WBITS + 16 if name == "gzip" else zlib.MAX_WBITS
    return partial(zlib.decompressobj, window_bits), zlib.error
