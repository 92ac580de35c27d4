"""Reads the records of a riegeli file, one chunk in memory at a time.

A file is a series of chunks, each a header and its data. At every multiple of 64 KiB, a block
header interrupts whatever is there. Both kinds of header start with a hash of their other bytes.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from xla_protos._codecs import wire
from xla_protos._files.containers.highwayhash import highway_hash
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


def records(source: Source) -> Iterator[memoryview]:
    for chunk in _Reader(source).chunks():
        if chunk.kind == b"r":
            try:
                yield from _records_in(chunk, source.job)
            except wire.WireError:
                raise _damaged("a chunk's sizes are corrupt") from None
        elif chunk.kind not in _NO_RECORDS:
            what = "transposed records" if chunk.kind == b"t" else f"chunks of type {chunk.kind!r}"
            raise DecodeError(f"it is a riegeli file with {what}, which XLA doesn't write")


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
            raise cut_short()
        return buffer

    def _need(self, size: int) -> None:
        if self._position + size > self._source.size:
            raise cut_short()

    def _checked(self, header: memoryview, position: int) -> memoryview:
        if highway_hash(header[8:]) != int.from_bytes(header[:8], "little"):
            raise _damaged(f"the header near byte {position:,} doesn't match its checksum")
        return header


def _records_in(chunk: _Chunk, job: Job) -> Iterator[memoryview]:
    """The data is a codec, the length of the sizes, the sizes, and the records."""
    length, start = wire.read_varint(chunk.data, 1)
    codec = chunk.data[0]
    sizes = _decompress(codec, chunk.data[start : start + length], 10 * chunk.records)
    job.spend(max(chunk.records_size, chunk.records))
    values = _decompress(codec, chunk.data[start + length :], chunk.records_size)
    at = end = 0
    for _ in range(chunk.records):
        size, at = wire.read_varint(sizes, at)
        end += size
        if end > len(values):
            raise _damaged("a record runs past its chunk")
        yield values[end - size : end]
    if (at, end) != (len(sizes), len(values)) or end != chunk.records_size:
        raise _damaged("a chunk's sizes don't add up")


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


def cut_short() -> DecodeError:
    return DecodeError("its riegeli data is cut short", "copy or dump it again")


def _damaged(cause: str) -> DecodeError:
    return DecodeError(f"its riegeli data is damaged: {cause}", "copy or dump it again")
