"""What a file's suffixes say about its encoding and compression."""

from typing import NamedTuple

ENCODINGS = {
    **dict.fromkeys([".pb", ".binpb", ".bin", ".prof"], "binary"),
    **dict.fromkeys([".pbtxt", ".txtpb", ".textproto", ".prototxt", ".txt"], "text"),
    ".debug_options": "text",
    ".json": "json",
}
COMPRESSIONS = {".gz": "gzip", ".xz": "xz"}


class Suffixes(NamedTuple):
    encoding: str | None
    compression: str | None


def suffixes_of(name: str) -> Suffixes:
    stem, dot, last = name.lower().rpartition(".")
    if compression := COMPRESSIONS.get(dot + last):
        _, dot, last = stem.rpartition(".")
    elif last == "prof":
        compression = "gzip"  # pprof files always are.
    return Suffixes(ENCODINGS.get(dot + last), compression)
