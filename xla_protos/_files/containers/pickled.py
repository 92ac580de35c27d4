"""Finds the executable in a pickle by reading its opcodes. Nothing is ever unpickled."""

import io
import re
from collections import deque

from xla_protos._files.reading import Source
from xla_protos._schema.errors import DecodeError

_PROTOCOL = re.compile(rb"\x80[\x02-\x05]")
_BOOKKEEPING = {"FRAME", "MEMOIZE", "BINPUT", "LONG_BINPUT"}
_BYTES = {"SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"}
# JAX's pickler writes each device and executable as such a pair, and only the latter has bytes.
_PERSISTENT_PAIR = ["TUPLE2", "BINPERSID"]


def recognizes(source: Source) -> bool:
    return bool(_PROTOCOL.match(source.head)) and not source.could_be_message


def peel(source: Source) -> bytes:
    """Returns the one executable, or the one inner pickle that may have it."""
    import pickletools

    found: list[bytes] = []
    recent: deque[tuple[str, object]] = deque([("", None)] * 3, maxlen=3)
    stream = io.BytesIO(source.data)
    try:
        while stream.tell() < source.size:  # Several dumps may share a file.
            for opcode, value, _ in pickletools.genops(stream):
                if opcode.name in _BOOKKEEPING:
                    continue
                recent.append((opcode.name, value))
                (first, held), *rest = recent
                if first in _BYTES and [name for name, _ in rest] == _PERSISTENT_PAIR:
                    found.append(bytes(held))  # type: ignore[call-overload]
                elif opcode.name in _BYTES and _may_hold_executable(value):  # type: ignore[arg-type]
                    found.append(bytes(value))  # type: ignore[arg-type]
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


def _may_hold_executable(value: bytes) -> bool:
    return bool(_PROTOCOL.match(value)) and b"exec" in value and value.endswith(b".")
