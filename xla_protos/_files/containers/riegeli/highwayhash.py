"""The 64-bit HighwayHash with riegeli's key, which no maintained package offers.

The hash's state is four vectors of four 64-bit lanes. Each is one integer here, with a spare
byte above every lane for carries, so that one operation serves all four lanes.
"""

from collections.abc import Callable
from struct import Struct

from xla_protos._core.codecs.wire import Bytes

_PACKET_BYTES = 32
_PROGRESS_BYTES = 1 << 16  # Between reports of progress.
_VECTOR_BYTES = 36
_pack_vector = Struct("<" + "Qx" * 4).pack
# Each takes 32-bit halves out of a vector's bytes: all of them, the low ones or the high ones.
_halves, _lows, _highs = (Struct("<" + lane * 4).unpack for lane in ("IIx", "I5x", "4xIx"))
_lanes = Struct("<4Q")


def _vector(*lanes: int) -> int:
    return int.from_bytes(_pack_vector(*lanes), "little")


def _swap_halves(vector: int) -> int:
    return (vector >> 32 & _LOW_HALVES) | (vector & _LOW_HALVES) << 32


_LANE_MASK, _LOW_HALVES = _vector(*[2**64 - 1] * 4), _vector(*[2**32 - 1] * 4)
_KEY = _vector(*_lanes.unpack(b"Riegeli/records\n" * 2))
_MUL0 = _vector(0xDBE6D5D5FE4CCE2F, 0xA4093822299F31D0, 0x13198A2E03707344, 0x243F6A8885A308D3)
_MUL1 = _vector(0x3BD39E10CB0EF593, 0xC0ACF169B5F18A8C, 0xBE5466CF34E90C6C, 0x452821E638D01377)
# Where each byte of a "zipper merge" comes from. With a vector's bytes as its table, `translate`
# makes the whole shuffle one call. Byte 255 is always zero.
_PAIR = [3, 13, 2, 5, 15, 1, 16, 0, 255, 12, 4, 11, 14, 10, 6, 9, 7, 255]
_zipper = bytes([*_PAIR, *(min(place + 18, 255) for place in _PAIR)]).translate
_PAD = bytes(256 - _VECTOR_BYTES)

_State = tuple[int, int, int, int]


def highway_hash(data: Bytes, progress: Callable[[int], None] | None = None) -> int:
    """Returns the hash. `progress` gets the number of bytes done, now and then."""
    state = (_MUL0 ^ _KEY, _MUL1 ^ _swap_halves(_KEY), _MUL0, _MUL1)
    whole = len(data) - len(data) % _PACKET_BYTES
    for start in range(0, whole, _PROGRESS_BYTES):
        if progress:
            progress(start)
        state = _update(state, data[start : min(start + _PROGRESS_BYTES, whole)])
    if rest := bytes(data[whole:]):
        state = _update_with_rest(state, rest)
    for _ in range(4):
        a, b, c, d = (_swap_halves(state[0]) >> shift & 2**64 - 1 for shift in (0, 72, 144, 216))
        state = _update(state, _lanes.pack(c, d, a, b))
    return sum(state) & 2**64 - 1


def _update(state: _State, packets: Bytes) -> _State:
    """The algorithm's Update step, for each packet. Products are taken lane by lane."""
    v0, v1, mul0, mul1 = state
    from_bytes, mask = int.from_bytes, _LANE_MASK
    bytes0 = v0.to_bytes(_VECTOR_BYTES, "little")
    for a, b, c, d in _lanes.iter_unpack(packets):
        v1 = v1 + mul0 + from_bytes(_pack_vector(a, b, c, d), "little") & mask
        bytes1 = v1.to_bytes(_VECTOR_BYTES, "little")
        low_a, high_a, low_b, high_b, low_c, high_c, low_d, high_d = _halves(bytes1)
        a, b, c, d = _highs(bytes0)
        mul0 ^= from_bytes(_pack_vector(low_a * a, low_b * b, low_c * c, low_d * d), "little")
        v0 += mul1
        a, b, c, d = _lows(v0.to_bytes(_VECTOR_BYTES, "little"))
        mul1 ^= from_bytes(_pack_vector(high_a * a, high_b * b, high_c * c, high_d * d), "little")
        v0 = v0 + from_bytes(_zipper(bytes1 + _PAD), "little") & mask
        bytes0 = v0.to_bytes(_VECTOR_BYTES, "little")
        v1 += from_bytes(_zipper(bytes0 + _PAD), "little")
    return v0, v1 & mask, mul0, mul1


def _update_with_rest(state: _State, rest: bytes) -> _State:
    """The algorithm's UpdateRemainder step, for a last packet that is not full."""
    v0, v1, mul0, mul1 = state
    size, whole = len(rest), len(rest) & ~3
    v0 = v0 + _vector(*[size << 32 | size] * 4) & _LANE_MASK
    low, high = (
        (half << size | half << size >> 32) & _LOW_HALVES
        for half in (v1 & _LOW_HALVES, v1 >> 32 & _LOW_HALVES)
    )
    packet = bytearray(rest[:whole].ljust(_PACKET_BYTES, b"\0"))
    if size >= 16:
        packet[28:] = rest[-4:]
    elif odd := rest[whole:]:
        packet[16:19] = odd[0], odd[len(odd) // 2], odd[-1]
    return _update((v0, low | high << 32, mul0, mul1), packet)
