"""A program that reads words from its input, and prints each word that is an opcode to jaxlib.

`opcodes.py` runs it in a process of its own, with one release of jaxlib first on the path.
"""

import sys

from jaxlib import xla_client

_HLO = getattr(xla_client, "hlo", None) or xla_client._xla
_VALID_MODULE = _HLO.hlo_module_from_text(
    "HloModule m ENTRY e { a = f32[] parameter(0) }"
).as_serialized_hlo_module_proto()


def _field(number: int, payload: bytes) -> bytes:
    """Encodes a length-delimited field of under 128 bytes."""
    return bytes([number << 3 | 2, len(payload)]) + payload


def _is_opcode(word: str) -> bool:
    """Gives XLA an instruction with only an opcode. XLA checks the opcode, and then the shape."""
    computation = _field(3, _field(2, _field(2, word.encode())))  # computations.instructions.opcode
    try:
        _HLO.HloModule.from_serialized_hlo_module_proto(_VALID_MODULE + computation)
    except Exception as error:
        return "has_shape" in str(error)
    return False


if __name__ == "__main__":
    print(*filter(_is_opcode, sys.stdin.read().split()))
