"""An entry of JAX's compilation cache, once decompressed: the compile time, then an executable."""

from xla_protos._files.containers.executables import serialized
from xla_protos._files.reading import Source

_TIME = 4  # Whole seconds, big-endian.


def recognizes(source: Source) -> bool:
    """The time starts with a zero for 194 days, and no message or text does."""
    return source.is_inside("zlib", "zstd") and (
        source.head.startswith(b"\0") or bool(serialized.HEADER.match(source.head, _TIME))
    )


def peel(source: Source) -> bytes:
    source.job.compile_seconds = int.from_bytes(source.head[:_TIME], "big")
    return source.data[_TIME:]
