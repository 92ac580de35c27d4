"""The rules for one computation: its edges, ids, parameters and sequence."""

from collections.abc import Callable
from typing import Any

from xla_protos._core.schema.errors import excerpt
from xla_protos.hlo._base import references
from xla_protos.hlo._base.ids import LOCAL_MASK
from xla_protos.hlo._base.references import Role, fields_with
from xla_protos.hlo._base.types import InstructionPb
from xla_protos.hlo._check import well_formed
from xla_protos.hlo._check.layout_rules import check_layouts
from xla_protos.hlo._check.scans import ComputationScan, Findings
from xla_protos.pb2.xla.xla_data_pb2 import OpMetadata

# XLA makes a slot for every local id up to a computation's largest. This many take about 200 MB.
_MAX_UNUSED_IDS = 10_000_000
(_CONFIG_PAYLOAD,) = fields_with(references.INSTRUCTION, Role.PAYLOAD_ID)
(_METADATA_PAYLOAD,) = fields_with(references.METADATA, Role.PAYLOAD_ID)
# A method is slow to look up on a pb2 instance.
_instruction_has: Callable[[InstructionPb, Any], bool] = InstructionPb.HasField
_metadata_has: Callable[[OpMetadata, Any], bool] = OpMetadata.HasField


def _check_inputs(body: ComputationScan) -> Findings:
    if body.positions.find(body.proto.root_id) is None:
        yield body.proto, f"has the dangling root_id {body.proto.root_id}"
    for reader, field, reference in body.late_inputs(range(len(body.ids))):
        if (late := body.find(reference)) is None:
            yield reader, f"has the dangling id {reference} in {field}: its computation lacks it"
        else:
            yield reader, f"is not stored after {excerpt(late.name)}, which is in its {field}"


def _check_callees(body: ComputationScan) -> Findings:
    for position, callee_ids in body.callee_ids.items():
        caller, given = body.instructions[position], len(body.operand_ids[position])
        for number in callee_ids:
            callee = body.program.computations.get(number)
            if callee is None:
                yield caller, f"has the dangling id {number} in called_computation_ids"
            elif (shapes := body.program.parameter_shapes.get(number)) is None:
                yield caller, f"is not stored after {excerpt(callee.name)}, which it calls"
            elif given != len(shapes) and caller.opcode in ("call", "fusion"):
                name, taken = excerpt(callee.name), len(shapes)
                yield caller, f"passes {given} operands to {name}, which has {taken} parameters"


def _check_payloads(body: ComputationScan) -> Findings:
    for item in body.instructions:
        has_config = _instruction_has(item, _CONFIG_PAYLOAD)
        if has_config or _metadata_has(item.metadata, _METADATA_PAYLOAD):
            for path, payload in references.interned_payloads(item):
                if not 0 <= payload.id < len(body.program.proto.payloads):
                    yield item, f"has the dangling {path}.id {payload.id}"
        if has_config and item.backend_config:
            remedy = "use Module.set_config"
            yield item, f"has a backend_config that XLA ignores, beside its payload; {remedy}"


def _check_ids(body: ComputationScan) -> Findings:
    if not 0 <= (number := body.proto.id) < 2**31:
        yield body.proto, f"has the id {number}, outside 0 to 2**31"
    if number in body.program.parameter_shapes:
        yield body.proto, f"shares the id {number} with another computation"
    limit = _MAX_UNUSED_IDS + len(body.program.names) + len(body.ids)
    if not body.positions.repeated and (
        min(body.ids, default=0) >= 0 and max(body.positions.by_local_id, default=0) < limit
    ):
        return
    for instruction, number in zip(body.instructions, body.ids, strict=True):
        if number < 0 or number & LOCAL_MASK >= limit:
            yield instruction, f"has the id {number}, but local ids must be dense, from 0"
        last = body.find(number & LOCAL_MASK) if body.positions.repeated else None
        if last is not None and last is not instruction:
            yield instruction, f"has the same local id as {excerpt(last.name)}"


def _check_required_fields(body: ComputationScan) -> Findings:
    if not body.proto.name:
        yield body.proto, "is a computation with no name"
    for at, instruction in enumerate(body.instructions):
        if not body.names[at]:
            yield instruction, f"has no name, in {excerpt(body.proto.name)}"
        callees = len(body.callee_ids[at]) if at in body.callee_ids else 0
        for fault in well_formed.arity_faults(body.opcodes[at], len(body.operand_ids[at]), callees):
            yield instruction, fault
        for fault in body.program.shape_faults(body.shapes[at]):
            yield instruction, fault


def _check_parameter_numbers(body: ComputationScan) -> Findings:
    unused = set(range(len(body.parameters)))
    for parameter, number in zip(body.parameters, body.parameter_numbers, strict=True):
        if number not in unused:
            rule = f"they must be 0 to {len(body.parameters) - 1}, each once"
            yield parameter, f"has the parameter_number {number}, but {rule}"
        unused.discard(number)


def _check_sequence(body: ComputationScan) -> Findings:
    ids = body.program.sequences.get(body.proto.id)
    if ids is None or ids == body.ids:
        return  # The rule for inputs covers the stored order.
    order: dict[int, None] = {}
    for reference in ids:
        if (position := body.positions.find(reference)) is None:
            yield body.proto, f"has the dangling id {reference} in the schedule"
        elif position in order:
            yield body.instructions[position], "is in the schedule twice"
        else:
            order[position] = None
    for reader, _, reference in body.late_inputs(order):
        if (late := body.find(reference)) is not None:
            yield reader, f"is not scheduled after {excerpt(late.name)}"
    for position, instruction in enumerate(body.instructions):
        if position not in order:
            yield instruction, "is not in the schedule"


COMPUTATION_RULES = (
    _check_inputs,
    _check_callees,
    _check_payloads,
    _check_ids,
    _check_required_fields,
    _check_parameter_numbers,
    _check_sequence,
    check_layouts,
)
