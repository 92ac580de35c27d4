"""Finds the executable in a pickle by reading its opcodes. Nothing is ever unpickled."""

import io
import re
from collections.abc import Iterator
from typing import Any

from xla_protos._core.schema.errors import DecodeError
from xla_protos._files.containers.executables.serialized import HEADER
from xla_protos._files.layers import Layer

_PROTOCOL = re.compile(rb"\x80[\x02-\x05]")
_BOOKKEEPING = {"FRAME", "MEMOIZE", "BINPUT", "LONG_BINPUT"}
_BYTES = {"SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"}
# JAX pickles devices and executables as persistent ids. Only an executable's id ends in bytes.
_PERSISTENT_PAIR = ["TUPLE2", "BINPERSID"]


def recognizes(layer: Layer) -> bool:
    return bool(_PROTOCOL.match(layer.head)) and not layer.could_be_message


def peel(layer: Layer) -> bytes:
    """Returns the one executable, or the one inner pickle that may have it."""
    try:
        found = list(_candidates(layer.data))
    except (ValueError, OverflowError, DeprecationWarning):
        raise DecodeError("it is a pickle that is cut short or damaged") from None
    if len(found) > 1:
        raise DecodeError(
            f"it is a pickle of {len(found)} executables",
            "if you trust it, unpickle it, and pass each to executables.loads",
        )
    if not found:
        raise DecodeError(
            "it is a pickle with no JAX executable in it, and is never unpickled here"
        )
    return found[0]


def _candidates(data: bytes) -> Iterator[bytes]:
    """Yields the bytes values that are executables, or are pickles that may hold one."""
    import pickletools

    stream = io.BytesIO(data)
    # Protocol 2 writes bytes as Latin-1 text.
    bytes_opcodes = _BYTES | {"BINUNICODE"} if data[1] == 2 else _BYTES
    value: Any = None  # The latest bytes, until the opcodes after them show what they are.
    following: list[str] = []
    while stream.tell() < len(data):  # Several dumps may share a file.
        for opcode, argument, _ in pickletools.genops(stream):
            if opcode.name in bytes_opcodes:
                value, following = argument, []
                if isinstance(value, str):
                    value = value.encode("latin-1", "replace")
                is_pickle = _PROTOCOL.match(value) and value.endswith(b".") and b"exec" in value
                if is_pickle or HEADER.match(value):
                    yield bytes(value)
                    value = None
            elif value and opcode.name not in _BOOKKEEPING:
                following.append(opcode.name)
                if following == _PERSISTENT_PAIR:
                    yield bytes(value)
                if len(following) == len(_PERSISTENT_PAIR):
                    value = None
