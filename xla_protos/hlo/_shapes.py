"""Makes, measures and prints shapes as XLA does."""

from collections.abc import Iterable, Iterator
from itertools import zip_longest

from xla_protos import xla
from xla_protos._schema.elements import array_of
from xla_protos._schema.errors import ContentError
from xla_protos._schema.pool import Proto
from xla_protos._wrappers.message import proto_of

_Type = xla.PrimitiveType
_NAMES = {member.value: member.name.lower() for member in _Type} | {_Type.OPAQUE_TYPE: "opaque"}
_NO_ARRAY = {_Type.TOKEN, _Type.OPAQUE_TYPE, _Type.PRIMITIVE_TYPE_INVALID}
_SPECIAL = -(2**63)  # As a dimension, unbounded; in a tile, combined with the next.
_SPARSE_LEVELS = dict(enumerate("DCSH"))


def array_shape(element_type: xla.PrimitiveType, dimensions: Iterable[int]) -> xla.ShapeProto:
    """Returns the static shape of an array, with the row-major layout that XLA would give it.

    Raises `ContentError` for a negative size, or a type that is no array's, such as `TUPLE`.
    """
    shape = xla.ShapeProto(element_type=element_type, dimensions=dimensions)
    array_of(shape.proto)
    rank = len(shape.dimensions)
    shape.is_dynamic_dimension = [False] * rank
    shape.layout = xla.LayoutProto(
        minor_to_major=reversed(range(rank)), tail_padding_alignment_in_elements=1
    )
    return shape


def byte_size(shape: xla.ShapeProto) -> int:
    """Returns the bytes of data in an array, or in all the arrays of a tuple, without padding.

    As in XLA, a type narrower than a byte takes a whole one, unless the layout packs it with
    `element_size_in_bits`. A dynamic dimension counts at its bound, and a token as nothing.
    Raises `ContentError` for an unbounded dimension or an opaque type.
    """
    return _byte_size(proto_of(shape, xla.ShapeProto))


def format_shape(shape: xla.ShapeProto, *, layout: bool = True) -> str:
    """Returns a shape as it stands in HLO text, such as `f32[2,<=3]{1,0:T(8,128)S(1)}`.

    Raises `ContentError` for an element type from a newer XLA.
    """
    return _shape(proto_of(shape, xla.ShapeProto), layout)


def _byte_size(shape: Proto) -> int:
    if shape.element_type in (_Type.TUPLE, _Type.BUFFER, _Type.TOKEN):
        return sum(map(_byte_size, shape.tuple_shapes))
    element, count = array_of(shape)
    bits: int = shape.layout.element_size_in_bits or element.size * 8
    return -(-count * bits // 8)


def _shape(shape: Proto, with_layout: bool) -> str:
    element = shape.element_type
    if element == _Type.TUPLE or element == _Type.BUFFER:
        parts = [_shape(inner, with_layout) for inner in shape.tuple_shapes[:]]
        for index in range(5, len(parts), 5):
            parts[index] = f"/*index={index}*/{parts[index]}"
        return f"{'b' * (element == _Type.BUFFER)}({', '.join(parts)})"
    sizes, dynamic = shape.dimensions[:], shape.is_dynamic_dimension[:]
    if True in dynamic:
        sizes = [
            "?" if size == _SPECIAL else f"<={size}" if is_dynamic else size
            for size, is_dynamic in zip_longest(sizes, dynamic[: len(sizes)])
        ]
    text = f"{_name(element)}[{_commas(sizes)}]"
    if not with_layout or element in _NO_ARRAY or not shape.HasField("layout"):
        return text
    layout = shape.layout
    order, extras = _commas(layout.minor_to_major[:]), "".join(_extras(layout))
    if extras:
        return f"{text}{{{order}:{extras}}}"
    return f"{text}{{{order}}}" if sizes or order else text


def _extras(layout: Proto) -> Iterator[str]:
    if levels := layout.dim_level_types:  # Only releases with sparse layouts write these.
        marked = zip_longest(levels, layout.dim_unique, layout.dim_ordered, fillvalue=True)
        letters = (
            _SPARSE_LEVELS.get(level, "?") + "+" * (not unique) + "~" * (not ordered)
            for level, unique, ordered in list(marked)[: len(levels)]
        )
        yield f"D({_commas(letters)})"
    if tiles := layout.tiles:
        yield "T"
        for tile in tiles[:]:
            yield f"({_commas('*' if size == _SPECIAL else size for size in tile.dimensions[:])})"
    if layout.tail_padding_alignment_in_elements not in (0, 1):
        yield f"L({layout.tail_padding_alignment_in_elements})"
    if layout.index_primitive_type:
        yield f"#({_name(layout.index_primitive_type)})"
    if layout.pointer_primitive_type:
        yield f"*({_name(layout.pointer_primitive_type)})"
    if layout.element_size_in_bits:
        yield f"E({layout.element_size_in_bits})"
    if layout.memory_space:
        yield f"S({layout.memory_space})"
    if splits := layout.split_configs:
        yield "SC"
        yield from (f"({split.dimension}:{_commas(split.split_indices)})" for split in splits)
    if layout.HasField("physical_shape"):
        yield f"P({_shape(layout.physical_shape, True)})"
    if layout.dynamic_shape_metadata_prefix_bytes > 0:
        yield f"M({layout.dynamic_shape_metadata_prefix_bytes})"


def _name(element: int) -> str:
    if element not in _NAMES:
        raise ContentError(f"element_type {element} is from a newer XLA; upgrade xla_protos")
    return _NAMES[element]


def _commas(items: Iterable[object]) -> str:
    return ",".join(map(str, items))
