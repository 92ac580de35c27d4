"""A GPU combines all-reduces into one of a single array: it concatenates them, and slices after."""

from xla_protos.hlo._base.types import Instruction
from xla_protos.hlo._index.module_index import ModuleIndex

_MOST_WRAPPERS = 16  # Between an all-reduce and its concatenate. It also ends a cycle.


def pieces_of(index: ModuleIndex, operation: Instruction) -> list[Instruction]:
    """Returns the operands of that concatenate, which has no metadata, or else none."""
    if operation.opcode.removesuffix("-start") != "all-reduce" or len(operation.operand_ids) != 1:
        return []

    def operands(item: Instruction) -> list[Instruction]:
        return index.owner(item).operands(item)

    [item] = operands(operation)
    for _ in range(_MOST_WRAPPERS):
        if item.opcode == "fusion":
            sources = [index.of(body).root() for body in index.callees(item.proto)]
        elif item.opcode == "parameter":
            callers = index.callers(index.owner(item).computation)
            wrappers = [each for each in callers if each.opcode in ("async-start", "fusion")]
            number = item.parameter_number
            sources = [o for each in wrappers for o in operands(each)[number : number + 1]]
        else:
            sources = operands(item) if item.opcode in ("bitcast", "convert") else []
        if len(sources) != 1:
            break
        [item] = sources
    is_flat = item.opcode == "concatenate" and len(item.proto.shape.dimensions) == 1
    return operands(item) if is_flat and not item.proto.metadata.op_name else []


def sliced_piece(pieces: list[Instruction], cut: Instruction) -> Instruction | None:
    """Returns the piece that a slice of the all-reduce's result takes, if it takes exactly one."""
    bounds, start = [(each.start, each.limit) for each in cut.proto.slice_dimensions], 0
    for piece in pieces:
        end = start + sum(piece.proto.shape.dimensions)
        if bounds == [(start, end)]:
            return piece
        start = end
    return None
