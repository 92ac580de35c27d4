"""An entry of JAX's compilation cache, once decompressed: the compile time, then an executable."""

from xla_protos._files.containers.executables import serialized
from xla_protos._files.reading import Source

_TIME_BYTES = 4  # Whole seconds, big-endian.


def recognizes(source: Source) -> bool:
    """Any time below 194 days starts with a zero byte, which no message or text does."""
    return source.is_inside("zlib", "zstd") and (
        source.head.startswith(b"\0") or bool(serialized.HEADER.match(source.head, _TIME_BYTES))
    )


def peel(source: Source) -> bytes:
    source.job.compile_seconds = int.from_bytes(source.head[:_TIME_BYTES], "big")
    return source.data[_TIME_BYTES:]
