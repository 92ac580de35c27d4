"""Walks and compares pb2 shapes, which tuples make into trees."""

import math
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from xla_protos._schema.elements import ELEMENTS, TUPLE
from xla_protos._schema.pool import Proto

ShapeIndex: TypeAlias = tuple[int, ...]


def leaves(shape: Proto, index: ShapeIndex = ()) -> Iterator[tuple[ShapeIndex, Proto]]:
    """Yields each part that is no tuple, with its shape index."""
    if shape.element_type != TUPLE:
        yield index, shape
        return
    for position, part in enumerate(shape.tuple_shapes[:]):
        yield from leaves(part, (*index, position))


def array_at(shape: Proto, index: Iterable[int]) -> Proto | None:
    """Returns the array that a shape index names, if it names one."""
    for position in index:
        if not 0 <= position < len(shape.tuple_shapes):
            return None
        shape = shape.tuple_shapes[position]
    return shape if shape.element_type in ELEMENTS else None


def without_layout(shape: Proto) -> list[Proto]:
    """Returns the arrays in a shape that have no layout."""
    arrays = (leaf for _, leaf in leaves(shape) if leaf.element_type in ELEMENTS)
    return [array for array in arrays if not array.HasField("layout")]


def compatible(left: Proto, right: Proto) -> bool:
    """Says whether two shapes differ in nothing but layouts and which sizes are dynamic."""
    return (
        left.element_type == right.element_type
        and left.dimensions[:] == right.dimensions[:]
        and len(left.tuple_shapes) == len(right.tuple_shapes)
        and all(map(compatible, left.tuple_shapes, right.tuple_shapes))
    )


def same_size(left: Proto, right: Proto) -> bool:
    """Says whether two arrays could share a buffer."""
    sizes = {ELEMENTS[a.element_type].size * math.prod(a.dimensions) for a in (left, right)}
    return len(sizes) == 1
