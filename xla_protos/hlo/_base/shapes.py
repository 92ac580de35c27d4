"""Makes, measures and prints shapes as XLA does."""

from collections.abc import Iterable, Iterator
from itertools import zip_longest

from xla_protos import xla
from xla_protos._core.schema.errors import ContentError
from xla_protos._core.wrappers.message import proto_of
from xla_protos._elements import UNBOUNDED_SIZE, element_and_count
from xla_protos.hlo._base.types import ShapePb
from xla_protos.pb2.xla.xla_data_pb2 import BUFFER, TOKEN, TUPLE, LayoutProto, PrimitiveType

_TYPE_NAMES = {number: name.lower().removesuffix("_type") for name, number in PrimitiveType.items()}
_WITHOUT_LAYOUT = {TOKEN, PrimitiveType.OPAQUE_TYPE, PrimitiveType.PRIMITIVE_TYPE_INVALID}
_COMBINED_TILE_SIZE = -(2**63)  # The tile combines this dimension with the next.
_SPARSE_LEVELS = dict(enumerate("DCSH"))


def array_shape(element_type: xla.PrimitiveType, dimensions: Iterable[int]) -> xla.ShapeProto:
    """Returns the static shape of an array, with the row-major layout that XLA would give it.

    Raises `ContentError` for a negative size, or a type that is no array's, such as `TUPLE`.
    """
    shape = xla.ShapeProto(element_type=element_type, dimensions=dimensions)
    element_and_count(shape.proto)
    rank = len(shape.dimensions)
    shape.is_dynamic_dimension = [False] * rank
    shape.layout = xla.LayoutProto(
        minor_to_major=reversed(range(rank)), tail_padding_alignment_in_elements=1
    )
    return shape


def byte_size(shape: xla.ShapeProto, *, padded: bool = False) -> int:
    """Returns the bytes of data in an array, or in all the arrays of a tuple.

    `padded` adds the padding that fills the layout's tiles, as on a TPU.

    As in XLA, a type narrower than a byte takes a whole one, unless the layout packs it with
    `element_size_in_bits`. A dynamic dimension counts at its bound, and a token as nothing.
    Raises `ContentError` for an unbounded dimension or an opaque type.
    """
    return shape_bytes(proto_of(shape, xla.ShapeProto), padded)


def format_shape(shape: xla.ShapeProto, *, layout: bool = True) -> str:
    """Returns a shape as it stands in HLO text, such as `f32[2,<=3]{1,0:T(8,128)S(1)}`.

    Raises `ContentError` for an element type from a newer XLA.
    """
    return _format(proto_of(shape, xla.ShapeProto), layout)


def shape_bytes(shape: ShapePb, padded: bool = False) -> int:
    """`byte_size` of a pb2 shape."""
    if shape.element_type in (TUPLE, BUFFER, TOKEN):
        return sum(shape_bytes(part, padded) for part in shape.tuple_shapes)
    element, count = element_and_count(shape)
    if padded and shape.layout.tiles:
        count = _padded_count(shape)
    bits = shape.layout.element_size_in_bits or element.size * 8
    return -(-count * bits // 8)


def _padded_count(shape: ShapePb) -> int:
    """Rounds the minor dimensions up to the first tile. As in XLA, inner tiles add no padding."""
    order, tile = shape.layout.minor_to_major[:], shape.layout.tiles[0].dimensions[:]
    if sorted(order) != list(range(len(shape.dimensions))):
        raise ContentError(f"layout.minor_to_major {order} doesn't fit the shape's dimensions")
    sizes = [1] * (len(tile) - len(order)) + [shape.dimensions[n] for n in reversed(order)]
    count = combined = 1
    for size, step in zip(sizes, [1] * (len(order) - len(tile)) + tile, strict=True):
        combined *= size
        if step != _COMBINED_TILE_SIZE:
            count, combined = count * _round_up(combined, step), 1
    return _round_up(count * combined, shape.layout.tail_padding_alignment_in_elements or 1)


def _round_up(size: int, step: int) -> int:
    if step < 1:
        raise ContentError(f"the layout pads to a multiple of {step}")
    return -(-size // step) * step


def _format(shape: ShapePb, with_layout: bool) -> str:
    element = shape.element_type
    if element in (TUPLE, BUFFER):
        parts = [_format(inner, with_layout) for inner in shape.tuple_shapes[:]]
        for index in range(5, len(parts), 5):
            parts[index] = f"/*index={index}*/{parts[index]}"
        prefix = "b" if element == BUFFER else ""
        return f"{prefix}({', '.join(parts)})"
    sizes: list[int] | list[str] = shape.dimensions[:]
    if True in (dynamic := shape.is_dynamic_dimension[:]):
        sizes = [
            "?" if size == UNBOUNDED_SIZE else f"<={size}" if is_dynamic else str(size)
            for size, is_dynamic in zip_longest(sizes, dynamic[: len(sizes)])
        ]
    text = f"{_type_name(element)}[{_commas(sizes)}]"
    if not with_layout or element in _WITHOUT_LAYOUT or not shape.HasField("layout"):
        return text
    layout = shape.layout
    order, attributes = _commas(layout.minor_to_major[:]), "".join(_layout_attributes(layout))
    if attributes:
        return f"{text}{{{order}:{attributes}}}"
    return f"{text}{{{order}}}" if sizes or order else text


def _layout_attributes(layout: LayoutProto) -> Iterator[str]:
    """Yields what follows the colon in a layout, in XLA's order."""
    if levels := layout.dim_level_types:  # Only releases with sparse layouts write these.
        marked = zip_longest(levels, layout.dim_unique, layout.dim_ordered, fillvalue=True)
        letters = (
            _SPARSE_LEVELS.get(level, "?") + ("" if unique else "+") + ("" if ordered else "~")
            for level, unique, ordered in list(marked)[: len(levels)]
        )
        yield f"D({_commas(letters)})"
    if tiles := layout.tiles:
        yield "T"
        for tile in tiles[:]:
            sizes = ("*" if size == _COMBINED_TILE_SIZE else size for size in tile.dimensions[:])
            yield f"({_commas(sizes)})"
    if layout.tail_padding_alignment_in_elements not in (0, 1):
        yield f"L({layout.tail_padding_alignment_in_elements})"
    if layout.index_primitive_type:
        yield f"#({_type_name(layout.index_primitive_type)})"
    if layout.pointer_primitive_type:
        yield f"*({_type_name(layout.pointer_primitive_type)})"
    if layout.element_size_in_bits:
        yield f"E({layout.element_size_in_bits})"
    if layout.memory_space:
        yield f"S({layout.memory_space})"
    if splits := layout.split_configs:
        yield "SC"
        yield from (f"({split.dimension}:{_commas(split.split_indices)})" for split in splits)
    if layout.HasField("physical_shape"):
        yield f"P({_format(layout.physical_shape, True)})"
    if layout.dynamic_shape_metadata_prefix_bytes > 0:
        yield f"M({layout.dynamic_shape_metadata_prefix_bytes})"


def _type_name(element: PrimitiveType.ValueType) -> str:
    if element not in _TYPE_NAMES:
        raise ContentError(f"element_type {element} is from a newer XLA; upgrade xla_protos")
    return _TYPE_NAMES[element]


def _commas(items: Iterable[object]) -> str:
    return ",".join(map(str, items))
