"""Converts between LiteralProto and NumPy arrays, bit for bit. Needs `xla-protos[numpy]`."""

from collections.abc import Sequence
from typing import Any

from xla_protos import xla
from xla_protos._codecs import binary, wire
from xla_protos._codecs.literal_data import store
from xla_protos._schema.elements import ELEMENTS, TUPLE, Element, array_of
from xla_protos._schema.errors import ContentError, needing
from xla_protos._schema.pool import Proto
from xla_protos._wrappers.message import proto_of

with needing("numpy", "xla_protos.literals"):
    import ml_dtypes
    import numpy as np
    from numpy.typing import ArrayLike, NDArray

__all__ = ["from_numpy", "to_numpy"]

_BY_DTYPE = {element.dtype: number for number, element in ELEMENTS.items()}
_MAX_TUPLE_DEPTH = wire.MAX_DEPTH - 10  # Leaves room for the shape, and for a module around it.


def to_numpy(literal: xla.LiteralProto) -> NDArray[Any] | Any:
    """Returns a new array, or for a tuple literal a tuple of such values.

    Indexing is logical whatever the layout, and a dynamic dimension has its actual size. Raises
    `ContentError` for a token, a sparse literal, or data that doesn't fit the shape.
    """
    return _value(proto_of(literal, xla.LiteralProto), "literal")


def from_numpy(
    array: ArrayLike | tuple[Any, ...], *, minor_to_major: Sequence[int] | None = None
) -> xla.LiteralProto:
    """Returns the literal of an array, or of a tuple of such values.

    The layout is row-major, unless `minor_to_major` lists the axes from fastest to slowest. Raises
    `TypeError` for a dtype that XLA lacks, and `ContentError` for over 2 GiB in one array.
    """
    literal = xla.LiteralProto()
    _fill(literal.proto, array, minor_to_major, 0)
    return literal


def _value(literal: Proto, path: str) -> Any:
    if literal.shape.element_type != TUPLE:
        try:
            return _array(literal)
        except ValueError as error:  # Ours, or NumPy's for a shape beyond its limits.
            raise ContentError(f"{path}: {error}") from None
    parts, expected = literal.tuple_literals[:], len(literal.shape.tuple_shapes)
    if len(parts) != expected:
        raise ContentError(
            f"{path}: tuple_literals has {len(parts)} items, and the shape {expected}"
        )
    return tuple(_value(part, f"{path}.tuple_literals[{i}]") for i, part in enumerate(parts))


def _array(literal: Proto) -> NDArray[Any]:
    shape = literal.shape
    element, count = array_of(shape)
    if literal.sparse_indices:
        raise ContentError("sparse_indices is set, and sparse literals are not supported")
    data = _data(literal, element)
    if data.size != count * element.size:
        raise ContentError(
            f"{element.field} holds {data.size / element.size:g} elements, but shape.dimensions"
            f" {shape.dimensions[:]} needs {count}"
        )
    sizes = shape.dimensions[:]
    slowest_first = _slowest_first(shape.layout.minor_to_major[:] or None, len(sizes))
    stored = data.view(_dtype(element)).reshape([sizes[axis] for axis in slowest_first])
    array = stored.transpose(sorted(range(len(sizes)), key=slowest_first.__getitem__))
    dynamic = shape.is_dynamic_dimension[:]
    if True in dynamic and (actual := literal.dynamic_sizes[:]):
        cuts = [
            size if is_dynamic else None for size, is_dynamic in zip(actual, dynamic, strict=False)
        ]
        if not len(actual) == len(dynamic) == len(sizes) or not all(
            0 <= (cut or 0) <= bound for cut, bound in zip(cuts, sizes, strict=True)
        ):
            raise ContentError(f"dynamic_sizes {actual[:64]} don't fit shape.dimensions {sizes}")
        array = array[tuple(map(slice, cuts))]
    return array


def _data(literal: Proto, element: Element) -> NDArray[np.uint8]:
    """Returns a writable copy of the data, as bytes."""
    values = getattr(literal, element.field)
    if isinstance(values, bytes):
        return _low_bits(np.frombuffer(values, np.uint8), element, copy=True)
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


def _low_bits(data: NDArray[np.uint8], element: Element, *, copy: bool) -> NDArray[np.uint8]:
    """Clears the bits that a type narrower than its byte doesn't use."""
    if element.bits < 8:
        return data & np.uint8((1 << element.bits) - 1)
    return data.copy() if copy else data


def _dtype(element: Element) -> np.dtype[Any]:
    scalar = getattr(ml_dtypes, element.dtype, element.dtype)
    try:
        return np.dtype(scalar)
    except TypeError:
        raise ImportError(f"{element.name} needs a newer ml_dtypes, with {element.dtype}") from None


def _slowest_first(minor_to_major: Sequence[int] | None, rank: int) -> list[int]:
    if minor_to_major is None:
        return list(range(rank))
    if sorted(minor_to_major) != list(range(rank)):
        raise ContentError(f"minor_to_major is not an order of the {rank} dimensions")
    return list(minor_to_major)[::-1]


def _fill(literal: Proto, value: Any, minor_to_major: Sequence[int] | None, depth: int) -> None:
    shape = literal.shape
    if isinstance(value, tuple):
        if depth >= _MAX_TUPLE_DEPTH:
            raise ContentError(f"tuples are nested more than {_MAX_TUPLE_DEPTH} levels deep")
        shape.element_type = TUPLE
        for item in value:
            part = literal.tuple_literals.add()
            _fill(part, item, minor_to_major, depth + 1)
            shape.tuple_shapes.append(part.shape)
        return
    array = np.asarray(value)
    if array.dtype.name not in _BY_DTYPE:
        raise TypeError(f"XLA has no element type for the dtype {array.dtype}")
    shape.element_type = _BY_DTYPE[array.dtype.name]
    element = ELEMENTS[shape.element_type]
    if array.nbytes > wire.MAX_BYTES:  # Checked before a broadcast view is copied out.
        raise ContentError(f"the shape {array.shape} is larger than protobuf's limit of 2 GiB")
    slowest_first = _slowest_first(minor_to_major, array.ndim)
    shape.dimensions.extend(array.shape)
    shape.is_dynamic_dimension.extend([False] * array.ndim)
    shape.layout.minor_to_major.extend(reversed(slowest_first))
    shape.layout.tail_padding_alignment_in_elements = 1
    stored = np.ascontiguousarray(array.transpose(slowest_first), _dtype(element))
    data = stored.reshape(-1).view(np.uint8)
    if element.name == "pred":
        data = np.minimum(data, 1)
    store(literal, element, _low_bits(data, element, copy=False).data)
