"""Reads the records of a riegeli file, one chunk in memory at a time.

A file is a series of chunks, each a header and its data. At every multiple of 64 KiB, a block
header interrupts whatever is there. Both kinds of header start with a hash of their other bytes.
"""

import struct
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from xla_protos._codecs import wire
from xla_protos._files.containers.riegeli.highwayhash import highway_hash
from xla_protos._files.reading import Job, Source
from xla_protos._schema.errors import DecodeError, needing

MAGIC = bytes.fromhex("83af70d10d884a3f")
_BLOCK, _BLOCK_HEADER = 1 << 16, 24
_CHUNK_HEADER = struct.Struct("<8xQQc7sQ")
_NO_RECORDS = (b"s", b"p", b"m")  # Signature, padding and metadata.
_CODECS = {ord("s"): "snappy", ord("b"): "brotli", ord("z"): "zstd"}


class _Chunk(NamedTuple):
    kind: bytes
    records: int
    records_size: int
    data: memoryview


def recognizes(source: Source) -> bool:
    return source.head.startswith(MAGIC)


def check(source: Source) -> None:
    """Verifies the checksums, and decompresses nothing."""
    for _ in _Reader(source).chunks():
        pass


class Records:
    """The records of a file, to be taken in order."""

    def __init__(self, source: Source) -> None:
        self._job, self._chunks = source.job, _Reader(source).chunks()
        self._sizes: deque[int] = deque()
        self._values = memoryview(b"")

    def remain(self) -> bool:
        while not self._sizes:
            self._values = memoryview(b"")  # Frees the last chunk before the next is read.
            chunk = next(self._chunks, None)
            if chunk is None:
                return False
            self._sizes, self._values = _contents(chunk, self._job)
        return True

    def joined(self, count: int) -> Iterator[memoryview]:
        """Yields the next `count` records, joined where they share a chunk."""
        while count:
            if not self.remain():
                raise _cut_short()
            taken = [self._sizes.popleft() for _ in range(min(count, len(self._sizes)))]
            count -= len(taken)
            with self._values[: sum(taken)] as part:
                self._values = self._values[len(part) :]
                yield part

    def one(self) -> bytes:
        return b"".join(map(bytes, self.joined(1)))

    def __iter__(self) -> Iterator[bytes]:
        while self.remain():
            yield self.one()


class _Reader:
    def __init__(self, source: Source) -> None:
        self._source, self._position = source, 0
        source.stream.seek(0)

    def chunks(self) -> Iterator[_Chunk]:
        job = self._source.job
        while (start := self._position) < self._source.size:
            header = self._checked(self._read(_CHUNK_HEADER.size), start)
            size, checksum, kind, count, records_size = _CHUNK_HEADER.unpack(header)
            count = int.from_bytes(count, "little")
            job.check(job.unpacked + records_size)
            data = self._read(size)
            if job.verify and kind != b"p" and self._hash(data) != checksum:
                raise _damaged(f"the chunk at byte {start:,} doesn't match its checksum")
            # A chunk is filled out to a byte for each record, and never ends at a block's header.
            end = start + count
            if 0 < end % _BLOCK <= _BLOCK_HEADER:
                end += _BLOCK_HEADER + 1 - end % _BLOCK
            if end > self._position:
                self._need(end - self._position)
                self._position = self._source.stream.seek(end)
            yield _Chunk(kind, count, records_size, data)
            del data
        if job.verify and job.progress:
            job.progress(self._position, self._source.size)

    def _hash(self, data: memoryview) -> int:
        progress, start = self._source.job.progress, self._position - len(data)
        return highway_hash(data, progress and (lambda n: progress(start + n, self._source.size)))

    def _read(self, size: int) -> memoryview:
        """Reads on, past any block headers."""
        self._need(size)
        # Compressing can add a little, which a block's worth allows for.
        self._source.job.check(size - size // 4 - _BLOCK)
        rest = data = memoryview(bytearray(size))
        while rest:
            if self._position % _BLOCK == 0:
                self._checked(self._fill(memoryview(bytearray(_BLOCK_HEADER))), self._position)
            rest = rest[len(self._fill(rest[: _BLOCK - self._position % _BLOCK])) :]
        return data

    def _fill(self, buffer: memoryview) -> memoryview:
        self._need(len(buffer))
        self._position += len(buffer)
        if self._source.stream.readinto(buffer) != len(buffer):  # type: ignore[attr-defined]
            raise _cut_short()
        return buffer

    def _need(self, size: int) -> None:
        if self._position + size > self._source.size:
            raise _cut_short()

    def _checked(self, header: memoryview, position: int) -> memoryview:
        if highway_hash(header[8:]) != int.from_bytes(header[:8], "little"):
            raise _damaged(f"the header near byte {position:,} doesn't match its checksum")
        return header


def _contents(chunk: _Chunk, job: Job) -> tuple[deque[int], memoryview]:
    """Returns the records' sizes and bytes. Before those come a codec and the sizes' length."""
    if chunk.kind in _NO_RECORDS:
        return deque(), memoryview(b"")
    if chunk.kind != b"r":
        what = "transposed records" if chunk.kind == b"t" else f"chunks of type {chunk.kind!r}"
        raise DecodeError(f"it is a riegeli file with {what}, which XLA doesn't write")
    job.spend(max(chunk.records_size, chunk.records))
    try:
        length, start = wire.read_varint(chunk.data, 1)
        codec = chunk.data[0]
        varints = _decompress(codec, chunk.data[start : start + length], 10 * chunk.records)
        values = _decompress(codec, chunk.data[start + length :], chunk.records_size)
        sizes, at = deque[int](), 0
        while at < len(varints):
            size, at = wire.read_varint(varints, at)
            sizes.append(size)
    except wire.WireError:
        raise _damaged("a chunk's sizes are corrupt") from None
    if len(sizes) != chunk.records or not sum(sizes) == len(values) == chunk.records_size:
        raise _damaged("a chunk's sizes don't add up")
    return sizes, values


def _decompress(codec: int, data: memoryview, most: int) -> memoryview:
    if not codec:
        return data
    if codec not in _CODECS:
        raise _damaged(f"compression {codec} is not known")
    name = _CODECS[codec]
    with needing("containers", f"reading riegeli's {name} data"):
        import cramjam

    size, start = wire.read_varint(data, 0)
    if size > most:
        raise _damaged("a chunk declares more than its header does")
    library, buffer = getattr(cramjam, name), bytearray(size)
    into = library.decompress_raw_into if name == "snappy" else library.decompress_into
    try:
        return memoryview(buffer)[: into(data[start:], buffer)]
    except cramjam.DecompressionError as error:
        raise _damaged(f"its {name} data is corrupt: {error}") from None


def _cut_short() -> DecodeError:
    return DecodeError("its riegeli data is cut short", "copy or dump it again")


def _damaged(cause: str) -> DecodeError:
    return DecodeError(f"its riegeli data is damaged: {cause}", "copy or dump it again")
