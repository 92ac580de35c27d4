"""Converts between LiteralProto and NumPy arrays, bit for bit. Needs `xla-protos[numpy]`."""

from collections.abc import Sequence
from typing import Any

from xla_protos import xla
from xla_protos._core.codecs import binary, wire
from xla_protos._core.schema.errors import ContentError, requires_extra
from xla_protos._core.wrappers.message import proto_of
from xla_protos._elements import ELEMENTS, Element, element_and_count, store
from xla_protos.pb2.xla.xla_data_pb2 import LiteralProto as LiteralPb
from xla_protos.pb2.xla.xla_data_pb2 import PrimitiveType

with requires_extra("numpy", "xla_protos.literals"):
    import ml_dtypes
    import numpy as np
    from numpy.typing import ArrayLike, NDArray

__all__ = ["from_numpy", "to_numpy"]

_TYPE_BY_DTYPE = {
    element.dtype: PrimitiveType.ValueType(number) for number, element in ELEMENTS.items()
}
_MAX_TUPLE_DEPTH = wire.MAX_DEPTH - 10  # Leaves room for the shape, and for a module around it.


def to_numpy(literal: xla.LiteralProto) -> NDArray[Any] | Any:
    """Returns a new array, or for a tuple literal a tuple of such values.

    Indexing is logical whatever the layout, and a dynamic dimension has its actual size. Raises
    `ContentError` for a token, a sparse literal, or data that doesn't fit the shape.
    """
    return _read_value(proto_of(literal, xla.LiteralProto), "literal")


def from_numpy(
    array: ArrayLike | tuple[Any, ...], *, minor_to_major: Sequence[int] | None = None
) -> xla.LiteralProto:
    """Returns the literal of an array, or of a tuple of such values.

    The layout is row-major, unless `minor_to_major` lists the axes from fastest to slowest. Raises
    `TypeError` for a dtype that XLA lacks, and `ContentError` for over 2 GiB in one array.
    """
    literal = xla.LiteralProto()
    _write_value(literal.proto, array, minor_to_major, 0)
    return literal


def _read_value(literal: LiteralPb, path: str) -> Any:
    if literal.shape.element_type != PrimitiveType.TUPLE:
        try:
            return _read_array(literal)
        except ValueError as error:  # A ContentError, or NumPy's for too large a shape.
            raise ContentError(f"{path}: {error}") from None
    parts, expected = literal.tuple_literals[:], len(literal.shape.tuple_shapes)
    if len(parts) != expected:
        raise ContentError(
            f"{path}: tuple_literals has {len(parts)} items, and the shape {expected}"
        )
    return tuple(_read_value(part, f"{path}.tuple_literals[{i}]") for i, part in enumerate(parts))


def _read_array(literal: LiteralPb) -> NDArray[Any]:
    shape = literal.shape
    element, count = element_and_count(shape)
    if literal.sparse_indices:
        raise ContentError("sparse_indices is set, and sparse literals are not supported")
    data = _read_bytes(literal, element)
    if data.size != count * element.size:
        raise ContentError(
            f"{element.field} holds {data.size / element.size:g} elements, but shape.dimensions"
            f" {shape.dimensions[:]} needs {count}"
        )
    sizes = shape.dimensions[:]
    major_to_minor = _major_to_minor(shape.layout.minor_to_major[:] or None, len(sizes))
    stored = data.view(_dtype(element)).reshape([sizes[axis] for axis in major_to_minor])
    array = stored.transpose(sorted(range(len(sizes)), key=major_to_minor.__getitem__))
    if True in shape.is_dynamic_dimension and literal.dynamic_sizes:
        return array[tuple(map(slice, _actual_sizes(literal)))]
    return array


def _actual_sizes(literal: LiteralPb) -> list[int]:
    """XLA reads `dynamic_sizes` only for the dimensions that are dynamic."""
    bounds, dynamic = literal.shape.dimensions[:], literal.shape.is_dynamic_dimension[:]
    given = literal.dynamic_sizes[:]
    if len(given) == len(dynamic) == len(bounds):
        sizes = [given[axis] if dynamic[axis] else bound for axis, bound in enumerate(bounds)]
        if all(0 <= size <= bound for size, bound in zip(sizes, bounds, strict=True)):
            return sizes
    raise ContentError(f"dynamic_sizes {given[:64]} don't fit shape.dimensions {bounds}")


def _read_bytes(literal: LiteralPb, element: Element) -> NDArray[np.uint8]:
    """Returns a writable copy of the data, as bytes."""
    values = getattr(literal, element.field)
    if isinstance(values, bytes):
        return _clear_unused_bits(np.frombuffer(bytearray(values), np.uint8), element)
    # A complex number is stored as two real parts.
    part = np.finfo(element.dtype).dtype if element.name[0] in "fc" else np.dtype(element.dtype)
    if hasattr(values, "__array__"):
        return np.array(values, part).view(np.uint8)
    if part != np.float32 or not values:
        return np.array(values[:], part).view(np.uint8)
    # Before protobuf 7.34, reading a float goes through a double, which alters signalling NaNs.
    data = binary.serialize(literal)
    number = literal.DESCRIPTOR.fields_by_name[element.field].number
    start, end = next(r[2:] for r in wire.records(data, 0, len(data)) if r[0] == number)
    return np.frombuffer(data, np.uint8)[start:end].copy()


def _clear_unused_bits(data: NDArray[np.uint8], element: Element) -> NDArray[np.uint8]:
    """Clears the bits that a type narrower than its byte doesn't use."""
    return data & np.uint8((1 << element.bits) - 1) if element.bits < 8 else data


def _dtype(element: Element) -> np.dtype[Any]:
    scalar = getattr(ml_dtypes, element.dtype, element.dtype)
    try:
        return np.dtype(scalar)
    except TypeError:
        raise ImportError(f"{element.name} needs a newer ml_dtypes, with {element.dtype}") from None


def _major_to_minor(minor_to_major: Sequence[int] | None, rank: int) -> list[int]:
    if minor_to_major is None:
        return list(range(rank))
    if sorted(minor_to_major) != list(range(rank)):
        raise ContentError(f"minor_to_major is not an order of the {rank} dimensions")
    return list(minor_to_major)[::-1]


def _write_value(
    literal: LiteralPb, value: Any, minor_to_major: Sequence[int] | None, depth: int
) -> None:
    shape = literal.shape
    if isinstance(value, tuple):
        if depth >= _MAX_TUPLE_DEPTH:
            raise ContentError(f"tuples are nested more than {_MAX_TUPLE_DEPTH} levels deep")
        shape.element_type = PrimitiveType.TUPLE
        for item in value:
            part = literal.tuple_literals.add()
            _write_value(part, item, minor_to_major, depth + 1)
            shape.tuple_shapes.append(part.shape)
        return
    array = np.asarray(value)
    if array.dtype.name not in _TYPE_BY_DTYPE:
        raise TypeError(f"XLA has no element type for the dtype {array.dtype}")
    shape.element_type = _TYPE_BY_DTYPE[array.dtype.name]
    element = ELEMENTS[shape.element_type]
    if array.nbytes > wire.MAX_BYTES:  # Checked before a broadcast view is copied out.
        raise ContentError(f"the shape {array.shape} is larger than protobuf's limit of 2 GiB")
    major_to_minor = _major_to_minor(minor_to_major, array.ndim)
    shape.dimensions.extend(array.shape)
    shape.is_dynamic_dimension.extend([False] * array.ndim)
    shape.layout.minor_to_major.extend(reversed(major_to_minor))
    shape.layout.tail_padding_alignment_in_elements = 1
    stored = np.ascontiguousarray(array.transpose(major_to_minor), _dtype(element))
    data = stored.reshape(-1).view(np.uint8)
    if element.name == "pred":
        data = np.minimum(data, 1)
    store(literal, element, _clear_unused_bits(data, element).data)
