"""Reads the records of a riegeli file, with one chunk in memory at a time.

A file is a series of chunks, each a header and its data. At every multiple of 64 KiB, a block
header interrupts whatever is there. Both kinds of header start with a hash of their other bytes.
"""

import io
import mmap
import struct
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from xla_protos._core.codecs import wire
from xla_protos._core.schema.errors import DecodeError, requires_extra
from xla_protos._files import compression
from xla_protos._files.containers.riegeli.highwayhash import highway_hash
from xla_protos._files.layers import Layer, LoadState

MAGIC = bytes.fromhex("83af70d10d884a3f")
_BLOCK_SIZE, _BLOCK_HEADER_SIZE = 1 << 16, 24
_CHUNK_HEADER = struct.Struct("<8xQQc7sQ")
_SIGNATURE, _PADDING, _METADATA, _RECORDS, _TRANSPOSED = b"s", b"p", b"m", b"r", b"t"
_CODECS = {ord("s"): "snappy", ord("b"): "brotli", ord("z"): "zstd"}
_MAX_VARINT_BYTES = 10


class _Chunk(NamedTuple):
    kind: bytes
    record_count: int
    records_size: int  # Once decompressed.
    data: memoryview


def recognizes(layer: Layer) -> bool:
    return layer.head.startswith(MAGIC)


def check(layer: Layer) -> None:
    """Verifies the checksums, and decompresses nothing."""
    for _ in _ChunkReader(layer).chunks():
        pass


class Records:
    """The records of a file, to be taken in order."""

    def __init__(self, layer: Layer) -> None:
        self._state, self._chunks = layer.state, _ChunkReader(layer).chunks()
        # The sizes and bytes of the current chunk's records that have not been taken.
        self._sizes: deque[int] = deque()
        self._values = memoryview(b"")

    def has_more(self) -> bool:
        while not self._sizes:
            self._values = memoryview(b"")  # Frees the last chunk before the next is read.
            chunk = next(self._chunks, None)
            if chunk is None:
                return False
            self._sizes, self._values = _unpack(chunk, self._state)
        return True

    def take_joined(self, count: int) -> Iterator[memoryview]:
        """Yields the next `count` records, joined where they share a chunk."""
        while count:
            if not self.has_more():
                raise _cut_short()
            sizes = [self._sizes.popleft() for _ in range(min(count, len(self._sizes)))]
            count -= len(sizes)
            with self._values[: sum(sizes)] as joined:
                self._values = self._values[len(joined) :]
                yield joined

    def take(self) -> bytes:
        return b"".join(map(bytes, self.take_joined(1)))

    def __iter__(self) -> Iterator[bytes]:
        while self.has_more():
            yield self.take()


class _ChunkReader:
    def __init__(self, layer: Layer) -> None:
        self._stream, self._size, self._state = layer.stream, layer.size, layer.state
        self._position = self._stream.seek(0)

    def chunks(self) -> Iterator[_Chunk]:
        state = self._state
        while (start := self._position) < self._size:
            header = self._read(_CHUNK_HEADER.size)
            _check_header(header, start)
            size, checksum, kind, count, records_size = _CHUNK_HEADER.unpack(header)
            count = int.from_bytes(count, "little")
            state.check_size(state.unpacked + records_size)
            data = self._read(size)
            if state.verify and kind != _PADDING and self._hash(data) != checksum:
                raise _damaged(f"the chunk at byte {start:,} doesn't match its checksum")
            # A chunk is padded to a byte for each record, and never ends in a block's header.
            end = start + count
            if 0 < end % _BLOCK_SIZE <= _BLOCK_HEADER_SIZE:
                end += _BLOCK_HEADER_SIZE + 1 - end % _BLOCK_SIZE
            if end > self._size:
                raise _cut_short()
            self._position = self._stream.seek(max(end, self._position))
            yield _Chunk(kind, count, records_size, data)
            del data
        if state.verify and state.progress:
            state.progress(self._position, self._size)

    def _hash(self, data: memoryview) -> int:
        progress, start = self._state.progress, self._position - len(data)
        return highway_hash(data, progress and (lambda done: progress(start + done, self._size)))

    def _read(self, size: int) -> memoryview:
        """Reads `size` bytes of a chunk, passing over the block headers among them."""
        if self._position + size > self._size:
            raise _cut_short()
        # Compressed data can be a little larger than its content, which is what the limit counts.
        self._state.check_size(size - size // 4 - _BLOCK_SIZE)
        data = bytearray()
        while len(data) < size:
            if self._position % _BLOCK_SIZE == 0:
                _check_header(self._read_exactly(_BLOCK_HEADER_SIZE), self._position)
            left_in_block = _BLOCK_SIZE - self._position % _BLOCK_SIZE
            data += self._read_exactly(min(size - len(data), left_in_block))
        return memoryview(data)

    def _read_exactly(self, size: int) -> bytes:
        data = self._stream.read(size)
        if len(data) < size:
            raise _cut_short()
        self._position += size
        return data


def _check_header(header: wire.Bytes, position: int) -> None:
    if highway_hash(header[8:]) != int.from_bytes(header[:8], "little"):
        raise _damaged(f"the header near byte {position:,} doesn't match its checksum")


def _unpack(chunk: _Chunk, state: LoadState) -> tuple[deque[int], memoryview]:
    """Returns the records' sizes and bytes, which follow a codec and the length of the sizes."""
    if chunk.kind in (_SIGNATURE, _PADDING, _METADATA):
        return deque(), memoryview(b"")
    if chunk.kind != _RECORDS:
        what = "transposed records" if chunk.kind == _TRANSPOSED else f"{chunk.kind!r} chunks"
        raise DecodeError(f"it is a riegeli file with {what}, which XLA doesn't write")
    state.count_unpacked(max(chunk.records_size, chunk.record_count))
    try:
        length, start = wire.read_varint(chunk.data, 1)
        codec, end = chunk.data[0], start + length
        varints = _decompress(codec, chunk.data[start:end], _MAX_VARINT_BYTES * chunk.record_count)
        values = _decompress(codec, chunk.data[end:], chunk.records_size)
        sizes, position = deque[int](), 0
        while position < len(varints):
            size, position = wire.read_varint(varints, position)
            sizes.append(size)
    except wire.WireError:
        raise _damaged("a chunk's sizes are corrupt") from None
    if len(sizes) != chunk.record_count or not sum(sizes) == len(values) == chunk.records_size:
        raise _damaged("a chunk's sizes don't add up")
    return sizes, values


def _decompress(codec: int, data: memoryview, max_size: int) -> memoryview:
    """Decompresses one part of a chunk, which starts with the size that it declares."""
    if not codec:
        return data
    if codec not in _CODECS:
        raise _damaged(f"compression {codec} is not known")
    size, start = wire.read_varint(data, 0)
    if size > max_size:
        raise _damaged("a chunk declares more than its header does")
    if (name := _CODECS[codec]) == "zstd":
        content = compression.decompress(name, io.BytesIO(data[start:]), size)
        if content is None:
            raise _damaged("a chunk holds more than it declares")
        return memoryview(content)
    with requires_extra("containers", f"reading riegeli's {name} data"):
        import cramjam

    fill = (
        cramjam.snappy.decompress_raw_into if name == "snappy" else cramjam.brotli.decompress_into
    )
    try:
        # cramjam can't stream. Pages that are mapped take memory only once they are written.
        buffer = memoryview(mmap.mmap(-1, max(size, 1), access=mmap.ACCESS_COPY))
    except (OSError, OverflowError):
        raise DecodeError(f"a chunk declares {size:,} bytes, which memory can't hold") from None
    try:
        return buffer[: fill(data[start:], buffer)]
    except cramjam.DecompressionError as error:
        raise _damaged(f"its {name} data is corrupt: {error}") from None


def _cut_short() -> DecodeError:
    return DecodeError("its riegeli data is cut short", "copy or dump it again")


def _damaged(cause: str) -> DecodeError:
    return DecodeError(f"its riegeli data is damaged: {cause}", "copy or dump it again")
