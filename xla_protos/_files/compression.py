"""Undoes gzip, xz, zlib and zstd. Streams may follow each other; other bytes may not."""

import io
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from xla_protos._files.reading import CHUNK, Source
from xla_protos._schema.errors import DecodeError, needing

# Past this, the rest is only measured at first, so that a refused file costs little memory.
_KEPT_UNMEASURED = 1 << 27
_PIECE = 1 << 16  # Each stream's end copies what is left of the piece.
_GROWTH = 8  # About what zstd makes of a module, so the first guess is mostly enough.


def is_gzip(source: Source) -> bool:
    return source.head.startswith(b"\x1f\x8b")


def is_xz(source: Source) -> bool:
    return source.head.startswith(b"\xfd7zXZ\x00")


def is_zstd(source: Source) -> bool:
    return source.head.startswith(b"\x28\xb5\x2f\xfd")


def is_zlib(source: Source) -> bool:
    if not source.head.startswith((b"\x78\x01", b"\x78\x9c", b"\x78\xda")):
        return False
    try:
        if zlib.decompressobj().decompress(source.head, 1):
            return True
    except zlib.error:
        pass
    return not source.could_be_message


def gunzip(source: Source) -> bytes:
    return _unpack(source, "gzip", lambda: zlib.decompressobj(16 + zlib.MAX_WBITS), zlib.error)


def inflate(source: Source) -> bytes:
    return _unpack(source, "zlib", zlib.decompressobj, zlib.error)


def unxz(source: Source) -> bytes:
    import lzma

    return _unpack(source, "xz", lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ), lzma.LZMAError)


def _unpack(source: Source, name: str, start: Callable[[], Any], fault: type[Exception]) -> bytes:
    kept, size = io.BytesIO(), 0
    try:
        for chunk in _chunks(source, start):
            source.job.spend(len(chunk))
            size += len(chunk)
            if size <= _KEPT_UNMEASURED:
                kept.write(chunk)
        if kept.tell() < size:
            kept = io.BytesIO()
            kept.writelines(_chunks(source, start))
    except EOFError:
        raise DecodeError(f"its {name} data is cut short", "copy or dump it again") from None
    except fault as error:
        raise DecodeError(f"its {name} data is corrupt, or other bytes follow: {error}") from None
    return kept.getvalue()


def _chunks(source: Source, start: Callable[[], Any]) -> Iterator[bytes]:
    """The library's own files won't do: `lzma.open` drops all that follows a padded stream."""
    source.stream.seek(0)
    stream = None
    while piece := source.stream.read(_PIECE):
        while piece := piece if stream else piece.lstrip(b"\0"):
            stream = stream or start()
            yield (chunk := stream.decompress(piece, CHUNK))
            while len(chunk) == CHUNK and not stream.eof:
                # zlib hands back the input that it has not used, and lzma keeps it.
                yield (chunk := stream.decompress(getattr(stream, "unconsumed_tail", b""), CHUNK))
            piece, stream = (stream.unused_data, None) if stream.eof else (b"", stream)
    if stream:
        raise EOFError


def unzstd(source: Source) -> bytes:
    with needing("containers", "reading zstd"):
        import cramjam

    job, data = source.job, source.data
    declared = _declared_size(source.head)
    job.check(job.unpacked + declared)
    # cramjam fills a buffer of a fixed size, and a frame need not declare one, nor be the last.
    room = declared or _GROWTH * len(data)
    while True:
        buffer = bytearray(min(room, job.max_bytes - job.unpacked))
        try:
            size = cramjam.zstd.decompress_into(data, buffer)
            break
        except cramjam.DecompressionError as error:
            if "failed to write whole buffer" not in str(error):
                cause = f"its zstd data is cut short or corrupt, or other bytes follow: {error}"
                raise DecodeError(cause) from None
        job.check(job.unpacked + len(buffer) + 1)
        room *= _GROWTH
    job.spend(size)
    return bytes(memoryview(buffer)[:size])


def _declared_size(frame: bytes) -> int:
    """Returns the size in a zstd frame's header, or 0 if it has none."""
    flags = int.from_bytes(frame[4:5])
    single_segment = flags >> 5 & 1
    start = 6 - single_segment + (0, 1, 2, 4)[flags & 3]
    width = (single_segment, 2, 4, 8)[flags >> 6]
    return int.from_bytes(frame[start : start + width], "little") + 256 * (width == 2)
