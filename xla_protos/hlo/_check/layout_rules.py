"""The rule that, in a compiled module, both ends of an edge give an array the same layout.

Once layouts are assigned, nothing converts between them. A fusion reads its operand's bytes by the
layout of its own parameter, so a mismatch silently transposes the data.
"""

from collections.abc import Collection

from xla_protos._core.schema.errors import excerpt
from xla_protos.hlo._base.shape_trees import layout_conflict
from xla_protos.hlo._base.types import ShapePb
from xla_protos.hlo._check.scans import ComputationScan, Findings, encode_shape

_PASSES_BUFFERS = frozenset(
    {"call", "conditional", "custom-call", "fusion", "get-tuple-element", "tuple", "while"}
)


def check_layouts(body: ComputationScan) -> Findings:
    if not body.program.is_compiled:
        return
    for position, opcode in enumerate(body.opcodes):
        if opcode in _PASSES_BUFFERS:
            for fault in _operand_faults(body, position):
                yield body.instructions[position], fault
    for position, callee_ids in body.callee_ids.items():
        if (opcode := body.opcodes[position]) in _PASSES_BUFFERS and opcode != "custom-call":
            for callee_id in callee_ids[:1] if opcode == "while" else callee_ids:
                result = body.program.result_shapes.get(callee_id, b"")
                if conflict := _conflict(result, body.shapes[position]):
                    name = excerpt(body.program.computations[callee_id].name)
                    yield body.instructions[position], f"reads the result of {name} {conflict}"


def _operand_faults(body: ComputationScan, position: int) -> Collection[str]:
    opcode = body.opcodes[position]
    faults: dict[str, None] = {}  # An ordered set.
    reads = 2 if opcode == "while" else 1  # Its body reads the state, and so does its condition.
    operands = map(body.positions.find, body.operand_ids[position] * reads)
    for operand, expected in zip(operands, _expected_shapes(body, position), strict=False):
        if operand is None:
            continue
        actual = body.shapes[operand]
        if opcode == "get-tuple-element":
            elements = body.program.element_shapes(actual)
            index = body.instructions[position].tuple_index
            actual = elements[index] if 0 <= index < len(elements) else b""
        if actual != expected and (conflict := _conflict(actual, expected)):
            faults[f"reads {excerpt(body.names[operand])} {conflict}"] = None
    return faults


def _expected_shapes(body: ComputationScan, position: int) -> list[bytes]:
    """Returns the shape by which an instruction reads each of its operands."""
    opcode, program = body.opcodes[position], body.program
    if opcode == "get-tuple-element":
        return [body.shapes[position]]
    if opcode == "tuple":
        return program.element_shapes(body.shapes[position])
    if opcode == "custom-call":
        return list(map(encode_shape, body.instructions[position].operand_shapes_with_layout))
    shapes = [b""] if opcode == "conditional" else []  # Its first operand picks the branch.
    for callee_id in body.callee_ids.get(position, ()):
        shapes += program.parameter_shapes.get(callee_id, ())
    return shapes


def _conflict(actual: bytes, expected: bytes) -> str | None:
    if actual == expected:
        return None
    orders = layout_conflict(ShapePb.FromString(actual), ShapePb.FromString(expected))
    return orders and f"by the layout {excerpt(orders[1])}, but it has {excerpt(orders[0])}"
