"""Gives a new instruction's arrays the layouts that they lack.

Once XLA has assigned layouts, it aborts on an array with none, and converts between none of them.
So a new array is laid out like the one that it is made from.
"""

from collections.abc import Sequence

from xla_protos.hlo._base.opcodes import CONTROL_FLOW
from xla_protos.hlo._base.shape_trees import (
    ShapeIndex,
    leaves,
    minor_to_major,
    subshape,
    without_layout,
)
from xla_protos.hlo._base.types import InstructionPb, ShapePb

# The result's layout is the meaning of these, or is dictated by a library.
_ROW_MAJOR_BY_DEFAULT = frozenset(
    {"bitcast", "convolution", "custom-call", "dot", "fft", "ragged-dot", "scaled-dot"}
)
_RETURNS_CALLEES_RESULT = {*CONTROL_FLOW, "fusion"}


def complete_layouts(
    draft: InstructionPb, operands: Sequence[ShapePb], callee_results: Sequence[ShapePb]
) -> None:
    missing = {id(array): array for array in without_layout(draft.shape)}
    for index, array in leaves(draft.shape):
        if id(array) in missing:
            sources = _source_arrays(draft, index, operands, callee_results)
            rank = len(array.dimensions)
            same_rank = (each for each in sources if each and len(each.dimensions) == rank)
            set_minor_to_major(array, minor_to_major(next(same_rank, array)))
    for array in without_layout(draft.literal.shape):
        set_minor_to_major(array, minor_to_major(array))


def _source_arrays(
    draft: InstructionPb,
    index: ShapeIndex,
    operands: Sequence[ShapePb],
    callee_results: Sequence[ShapePb],
) -> Sequence[ShapePb | None]:
    """Returns the arrays from which the result's array at `index` may take its layout."""
    if draft.opcode in _ROW_MAJOR_BY_DEFAULT:
        return []
    if draft.opcode in _RETURNS_CALLEES_RESULT:
        return [subshape(result, index) for result in callee_results]
    if draft.opcode == "get-tuple-element":
        return [subshape(operand, (draft.tuple_index, *index)) for operand in operands]
    if index and len(operands) == len(draft.shape.tuple_shapes) and draft.opcode != "opt-barrier":
        return [subshape(operands[index[0]], index[1:])]  # As in a `tuple`, or a `sort`.
    return [subshape(operand, index) for operand in operands]


def set_minor_to_major(array: ShapePb, order: list[int]) -> None:
    array.layout.SetInParent()
    array.layout.minor_to_major.extend(order)
