"""The rules that hold only for instructions of some opcodes."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from xla_protos._core.schema.errors import excerpt
from xla_protos.hlo._base import references
from xla_protos.hlo._base.devices import GROUPED
from xla_protos.hlo._base.shape_trees import subshape
from xla_protos.hlo._base.types import InstructionPb
from xla_protos.hlo._check import well_formed
from xla_protos.hlo._check.scans import ComputationScan, encode_shape

_ORDER_OF_COMPARISON_TYPE = {
    "FLOAT": "PARTIAL",
    **dict.fromkeys(["TOTALORDER", "SIGNED", "UNSIGNED"], "TOTAL"),
}


def _check_attributes(instruction: InstructionPb, body: ComputationScan) -> Iterator[str]:
    return well_formed.attribute_faults(instruction)


def _check_literal(constant: InstructionPb, body: ComputationScan) -> Iterator[str]:
    literal, shape = constant.literal, constant.shape
    is_scalar = not shape.dimensions and not shape.tuple_shapes  # Scalars repeat, and are small.
    key = (encode_shape(shape), literal.SerializeToString()) if is_scalar else None
    if not constant.HasField("literal"):
        if not body.program.allow_elided:
            yield "is a constant with no literal"
    elif key not in body.program.sound_scalars:
        yield from (faults := list(well_formed.literal_faults(literal, shape)))
        if key and not faults:
            body.program.sound_scalars.add(key)


def _check_tuple_index(reader: InstructionPb, body: ComputationScan) -> Iterator[str]:
    ids, index = reader.operand_ids, reader.tuple_index
    operand = body.find(ids[0]) if ids else None
    if operand is not None and not 0 <= index < len(operand.shape.tuple_shapes):
        yield f"has the tuple_index {index}, which {excerpt(operand.name)} lacks"


def _check_operand_aliases(instruction: InstructionPb, body: ComputationScan) -> Iterator[str]:
    for alias in instruction.output_operand_aliasing:
        if subshape(instruction.shape, index := alias.output_shape_index[:]) is None:
            yield f"has no output at {excerpt(index)}, which output_operand_aliasing names"
        number, index = alias.operand_index, alias.operand_shape_index[:]
        if not 0 <= number < len(instruction.operand_ids):
            yield f"has no operand {number}, which output_operand_aliasing names"
            continue
        operand = body.find(instruction.operand_ids[number])
        if operand is not None and subshape(operand.shape, index) is None:
            yield f"aliases {excerpt(index)} of {excerpt(operand.name)}, which is out of range"


def _check_layout_constraints(call: InstructionPb, body: ComputationScan) -> Iterator[str]:
    listed, given = len(call.operand_shapes_with_layout), len(call.operand_ids)
    if call.constrain_layout and listed != given:
        yield f"has {listed} operand_shapes_with_layout for {given} operands"


def _check_replica_groups(collective: InstructionPb, body: ComputationScan) -> Iterator[str]:
    form = collective.WhichOneof("replica_group_list") if collective.replica_groups else None
    if form == "collective_device_list":
        yield f"has {form}, which XLA ignores beside replica_groups"
    elif form:
        yield f"has replica_groups, which XLA ignores beside {form}"


def _check_comparison(compare: InstructionPb, body: ComputationScan) -> Iterator[str]:
    """jaxlib 0.10.2 reads only `comparison_type`, and 0.12.2 prefers `comparison_order`."""
    kind, order = compare.comparison_type, compare.comparison_order
    if order and _ORDER_OF_COMPARISON_TYPE.get(kind, order) != order:
        yield (
            f"has the comparison_type {excerpt(kind)} and the comparison_order {excerpt(order)},"
            " which disagree; releases of XLA differ in which they obey"
        )


_OPCODES_BY_RULE: dict[Callable[[InstructionPb, ComputationScan], Iterator[str]], Iterable[str]] = {
    _check_attributes: well_formed.REQUIRED_ATTRIBUTES,
    _check_literal: ["constant"],
    _check_tuple_index: ["get-tuple-element"],
    # An async-start may alias an operand or an output that only a later step supplies.
    _check_operand_aliases: references.ALIASES_OPERANDS - {"async-start"},
    _check_layout_constraints: ["custom-call"],
    _check_replica_groups: [*GROUPED, *(f"{opcode}-start" for opcode in GROUPED)],
    _check_comparison: ["compare"],
}
OPCODE_RULES = {
    opcode: [rule for rule, opcodes in _OPCODES_BY_RULE.items() if opcode in opcodes]
    for opcode in chain.from_iterable(_OPCODES_BY_RULE.values())
}
