"""What a file's suffixes say about its encoding and compression."""

from typing import NamedTuple

ENCODINGS = {
    **dict.fromkeys([".pb", ".binpb", ".bin", ".prof"], "binary"),
    **dict.fromkeys([".pbtxt", ".txtpb", ".textproto", ".prototxt", ".txt"], "text"),
    ".debug_options": "text",
    ".json": "json",
}
COMPRESSIONS = {".gz": "gzip", ".xz": "xz"}

_READ_ONLY_COMPRESSIONS = (".zst", ".zlib")
CONTAINER_ENDINGS = (
    *_READ_ONLY_COMPRESSIONS,
    ".riegeli",
    ".pickle",
    ".pkl",
    ".executable",
    "-cache",
)


class Suffixes(NamedTuple):
    encoding: str | None
    compression: str | None


def suffixes_of(name: str) -> Suffixes:
    last = _last_suffix(name.lower())
    compression = "gzip" if last == ".prof" else COMPRESSIONS.get(last)  # pprof files always are.
    return Suffixes(ENCODINGS.get(_last_suffix(without_compression(name))), compression)


def without_compression(name: str) -> str:
    """Returns the name in lower case, less any suffix of a compression."""
    last = _last_suffix(name := name.lower())
    return name.removesuffix(last) if last in (*COMPRESSIONS, *_READ_ONLY_COMPRESSIONS) else name


def _last_suffix(name: str) -> str:
    return "".join(name.rpartition(".")[1:])
