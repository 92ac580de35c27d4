"""Walks and compares pb2 shapes. A shape is a tree, whose inner nodes are tuples."""

import math
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from xla_protos._elements import ELEMENTS, TUPLE
from xla_protos.hlo._base.types import ShapePb

ShapeIndex: TypeAlias = tuple[int, ...]


def leaves(shape: ShapePb, index: ShapeIndex = ()) -> Iterator[tuple[ShapeIndex, ShapePb]]:
    """Yields each subshape that is not a tuple, after its shape index."""
    if shape.element_type != TUPLE:
        yield index, shape
        return
    for position, part in enumerate(shape.tuple_shapes[:]):
        yield from leaves(part, (*index, position))


def subshape(shape: ShapePb, index: Iterable[int]) -> ShapePb | None:
    """Returns the subshape that a shape index names, or None if the index is out of range."""
    for position in index:
        if not 0 <= position < len(shape.tuple_shapes):
            return None
        shape = shape.tuple_shapes[position]
    return shape


def array_at(shape: ShapePb, index: Iterable[int]) -> ShapePb | None:
    """Returns the subshape that a shape index names, if that is an array."""
    found = subshape(shape, index)
    return found if found is not None and found.element_type in ELEMENTS else None


def without_layout(shape: ShapePb) -> list[ShapePb]:
    """Returns the arrays in a shape that have no layout."""
    arrays = (leaf for _, leaf in leaves(shape) if leaf.element_type in ELEMENTS)
    return [array for array in arrays if not array.HasField("layout")]


def compatible(left: ShapePb, right: ShapePb) -> bool:
    """Says whether two shapes differ in nothing but layouts and which sizes are dynamic."""
    return (
        left.element_type == right.element_type
        and left.dimensions[:] == right.dimensions[:]
        and len(left.tuple_shapes) == len(right.tuple_shapes)
        and all(map(compatible, left.tuple_shapes, right.tuple_shapes))
    )


def same_size(left: ShapePb, right: ShapePb) -> bool:
    """Says whether two arrays could share a buffer."""
    sizes = {ELEMENTS[a.element_type].size * math.prod(a.dimensions) for a in (left, right)}
    return len(sizes) == 1


def minor_to_major(array: ShapePb) -> list[int]:
    """Returns the order of an array's dimensions in memory, which by default is row-major."""
    if array.HasField("layout"):
        return array.layout.minor_to_major[:]
    return list(reversed(range(len(array.dimensions))))


def same_order(left: ShapePb, right: ShapePb) -> bool:
    """Says whether two arrays order their dimensions alike. One of size 1 in both doesn't count."""
    sizes = enumerate(zip(left.dimensions, right.dimensions, strict=False))
    long = {dimension for dimension, pair in sizes if pair != (1, 1)}
    first, second = ([n for n in minor_to_major(array) if n in long] for array in (left, right))
    return first == second


def layout_conflict(left: ShapePb, right: ShapePb) -> tuple[list[int], list[int]] | None:
    """Returns both `minor_to_major`s of the first array that two shapes order differently.

    Shapes that aren't compatible have no such array.
    """
    if compatible(left, right):
        for (_, first), (_, second) in zip(leaves(left), leaves(right), strict=True):
            if not same_order(first, second):
                return minor_to_major(first), minor_to_major(second)
    return None
