"""How LiteralProto stores each of XLA's element types. Nothing here needs NumPy."""

import math
from typing import NamedTuple

from xla_protos._core.codecs import wire
from xla_protos._core.schema.errors import ContentError
from xla_protos._core.schema.pool import POOL, Proto, is_repeated

_TYPES = POOL.FindEnumTypeByName("xla.PrimitiveType")
_LITERAL = POOL.FindMessageTypeByName("xla.LiteralProto")
TUPLE, TOKEN = (_TYPES.values_by_name[name].number for name in ("TUPLE", "TOKEN"))
MAX_RANK = 64
UNBOUNDED_SIZE = -(2**63)  # The size of a dynamic dimension that has no bound.
_INTEGERS_AT_ONCE = 4096
_VARINT_FORMATS = {"s32s": "i", "s64s": "q", "u32s": "I", "u64s": "Q"}


class Element(NamedTuple):
    """An element type: its name in HLO text, its field, its width, and its dtype's name."""

    name: str
    field: str
    bits: int
    dtype: str

    @property
    def size(self) -> int:
        """An element's bytes in a literal, where a sub-byte type takes a whole byte."""
        return max(self.bits // 8, 1)


def _element(name: str) -> Element:
    """Reads a name such as "f8e4m3fn": a family, a width, and for some floats a format."""
    if name == "pred":
        return Element(name, "preds", 1, "bool")
    prefix = name[: 2 if name.startswith("bf") else 1]
    bits, _, variant = name.removeprefix(prefix).partition("e")
    family = {"s": "int", "u": "uint", "f": "float", "bf": "bfloat", "c": "complex"}[prefix]
    dtype = f"{family}{bits}_e{variant}" if variant else f"{family}{bits}"
    return Element(name, f"{name}s", int(bits), dtype)


# A type holds array data exactly if LiteralProto has a field named after it.
ELEMENTS = {
    value.number: _element(value.name.lower())
    for value in _TYPES.values
    if f"{value.name.lower()}s" in _LITERAL.fields_by_name
}


def element_and_count(shape: Proto) -> tuple[Element, int]:
    """Returns an array shape's element type and number of elements."""
    if shape.element_type not in ELEMENTS:
        known = _TYPES.values_by_number.get(shape.element_type)
        name = known.name if known else shape.element_type
        raise ContentError(f"shape.element_type is {name}, which holds no array data")
    if len(sizes := shape.dimensions[:]) > MAX_RANK:
        raise ContentError(f"shape.dimensions has more than {MAX_RANK} entries")
    if sizes and min(sizes) < 0:
        raise ContentError(f"shape.dimensions {sizes} is negative or unbounded")
    return ELEMENTS[shape.element_type], math.prod(sizes)


def store(literal: Proto, element: Element, data: memoryview) -> None:
    """Fills a literal's data field from little-endian elements of `element.size` bytes."""
    if len(data) > wire.MAX_BYTES:
        raise ContentError(f"{element.field} would be larger than protobuf's limit of 2 GiB")
    field = literal.DESCRIPTOR.fields_by_name[element.field]
    if element.field in _VARINT_FORMATS:
        numbers = data.cast(_VARINT_FORMATS[element.field])  # type: ignore[call-overload]
        for start in range(0, len(numbers), _INTEGERS_AT_ONCE):  # Each becomes a Python object.
            getattr(literal, element.field).extend(numbers[start : start + _INTEGERS_AT_ONCE])
    elif not is_repeated(field):
        setattr(literal, element.field, bytes(data))
    elif data:
        # Packed floats and bools are their own buffer, and this way NaNs keep their bits.
        literal.MergeFromString(wire.record(field.number, wire.DELIMITED, data))
