"""Drops from a module what a text dump doesn't record, so that the two can be compared."""

from xla_protos import xla
from xla_protos._core.schema.pool import copy_of
from xla_protos.hlo._base.ids import InstructionIdTable, topological_order
from xla_protos.hlo._base.references import INSTRUCTION, Role, fields_with
from xla_protos.hlo._base.types import ComputationPb, InstructionPb, ModulePb
from xla_protos.hlo._comparing.programs import Program
from xla_protos.hlo._module import Module

# The fields of a module that HLO has no syntax for.
NOT_IN_TEXT = (
    *("backend_config", "cross_program_prefetches", "device_assignment", "device_type"),
    *("is_dynamic", "profile_info", "spmd_output_sharding", "spmd_parameters_shardings"),
    "use_auto_spmd_partitioning",
)
_GET = "get-tuple-element"
_KEPT_IN_GET = ("name", "id", "opcode", "shape", "operand_ids", "tuple_index", "metadata")
# XLA prints a start's own, and none for the instruction that it wraps.
_ONLY_OF_START = ("backend_config", "backend_config_payload", "frontend_attributes", "sharding")
_NOT_FROM_WRAPPED = {"shape", "opcode", *_ONLY_OF_START}


def as_text_records(left: Program, right: Program) -> tuple[Program, Program]:
    """Returns the two as they are, unless one records more than the other."""
    is_compact = [bool(each.text and not each.text.lists_tuple_elements) for each in (left, right)]
    if bool(left.text) == bool(right.text) and is_compact[0] == is_compact[1]:
        return left, right

    def reduced(program: Program) -> Program:
        module: ModulePb = copy_of(program.module.message.proto)
        _abridge_async_operations(module)
        for computation in module.computations if any(is_compact) else ():
            _merge_tuple_elements(module, computation)
        return program._replace(module=Module(xla.HloModuleProto.wrap(module)))

    return reduced(left), reduced(right)


def _merge_tuple_elements(module: ModulePb, computation: ComputationPb) -> None:
    """Leaves one bare, unscheduled `get-tuple-element` for each element that is used."""
    items = computation.instructions[:]
    table = InstructionIdTable(computation, [item.id for item in items], range(len(items)))
    operands = table.resolve_each([item.operand_ids[:] for item in items], items, "operand_ids")
    gets = {at for at, item in enumerate(items) if item.opcode == _GET and operands[at]}
    gets.discard(table.find(computation.root_id))
    if not gets:
        return
    stand_ins = list(range(len(items)))
    first: dict[tuple[int, int], int] = {}
    for at in topological_order(sorted(gets), lambda at: gets.intersection(operands[at])):
        stand_ins[at] = first.setdefault((stand_ins[operands[at][0]], items[at].tuple_index), at)
    others = (at for at in range(len(items)) if at not in gets)
    kept = set(topological_order(others, lambda at: [stand_ins[each] for each in operands[at]]))
    lists = [item.control_predecessor_ids for item in items]
    if computation.id in module.schedule.sequences:
        lists.append(module.schedule.sequences[computation.id].instruction_ids)
    for ids in filter(None, lists):
        ids[:] = [each for each in ids if table.find(each) not in gets]
    for at in reversed(range(len(items))):
        items[at].operand_ids[:] = [items[stand_ins[each]].id for each in operands[at]]
    for at in gets:
        for field, _ in items[at].ListFields():
            if field.name not in _KEPT_IN_GET:
                items[at].ClearField(field.name)  # type: ignore[arg-type]
    for at in sorted(gets - kept, reverse=True):
        del computation.instructions[at]


def _abridge_async_operations(module: ModulePb) -> None:
    """Gives each `async-start` the form in which XLA's parser reads its dump."""
    computations = {each.id: each for each in module.computations}
    inlined = set()
    for computation in module.computations:
        items = computation.instructions
        table = InstructionIdTable(computation, [item.id for item in items], items)
        renamed: dict[int, str] = {}
        for start in (item for item in items if item.opcode == "async-start"):
            callee = computations.get(next(iter(start.called_computation_ids), -1))
            if callee is None or (wrapped := _only_operation(callee)) is None:
                continue
            for name in _ONLY_OF_START:
                wrapped.ClearField(name)  # type: ignore[arg-type]
            if _prints_as_own_opcode(wrapped):
                inlined.add(callee.id)
                renamed[start.id] = wrapped.opcode
                _inline(start, wrapped)
        for done in (item for item in items if renamed and item.opcode == "async-done"):
            operand = table.find(next(iter(done.operand_ids), -1))
            if operand is not None and operand.id in renamed:
                done.opcode = f"{renamed[operand.id]}-done"
                del done.called_computation_ids[:]
    for at in reversed(range(len(module.computations))):
        if (number := module.computations[at].id) in inlined:
            module.schedule.sequences.pop(number, None)
            del module.computations[at]


def _only_operation(computation: ComputationPb) -> InstructionPb | None:
    operations = [item for item in computation.instructions if item.opcode != "parameter"]
    return operations[0] if len(operations) == 1 else None


def _prints_as_own_opcode(wrapped: InstructionPb) -> bool:
    """With a tuple for its result, nothing tells its start from, say, an `all-gather-start`."""
    is_ambiguous = wrapped.opcode in ("all-gather", "collective-permute", "copy")
    return is_ambiguous and bool(wrapped.shape.tuple_shapes)


def _inline(start: InstructionPb, wrapped: InstructionPb) -> None:
    start.opcode = f"{wrapped.opcode}-start"
    del start.called_computation_ids[:]
    attributes = set(fields_with(INSTRUCTION, Role.CONTENT)) - _NOT_FROM_WRAPPED
    fields = {
        field.name: value for field, value in wrapped.ListFields() if field.name in attributes
    }
    start.MergeFrom(InstructionPb(**fields))
