"""Copies a part of a module into a module of its own."""

from collections.abc import Container, Iterable

from xla_protos import xla
from xla_protos._core.codecs.traversal import instructions_of
from xla_protos._core.schema.errors import ContentError, excerpt
from xla_protos._core.schema.pool import copy_of
from xla_protos.hlo._base.ids import LOCAL_MASK
from xla_protos.hlo._base.references import stack_locations
from xla_protos.hlo._base.types import (
    Computation,
    ComputationPb,
    Instruction,
    InstructionPb,
    ModulePb,
)
from xla_protos.hlo._editing.stack_frames import StackFrameCopier
from xla_protos.hlo._editing.transaction import has_unfinished_edits
from xla_protos.hlo._index.computation_index import ComputationIndex
from xla_protos.hlo._index.listing import Rank
from xla_protos.hlo._module import Module, proto_of_module
from xla_protos.pb2.xla import xla_data_pb2

# Opcode suffixes of the async steps that have a next step, and of those that have a previous step.
_ASYNC_BEGINNINGS = ("-start", "send", "recv", "async-update")
_ASYNC_CONTINUATIONS = ("-done", "async-update")


def extract(module: Module, instructions: Instruction | Iterable[Instruction]) -> Module:
    """Returns a new module that runs these instructions, with the computations that they call.

    Its parameters are any among them, by number, and then the operands from outside, in order of
    first use. Its result is each one that is the root, is used outside or is unused, in stored
    order: a tuple if there are several. A whole computation keeps its own result, and the whole
    entry gives the same program. Raises `ContentError` if there are no instructions, if they are
    from several computations, or if they are only some of the steps of an async operation.
    """
    source = proto_of_module(module)
    given = [instructions] if isinstance(instructions, Instruction) else list(instructions)
    if not given:
        raise ContentError("there are no instructions to extract")
    index = module._index()
    parent = index.owner(given[0])
    for item in given:
        if index.owner(item) is not parent:
            names = f"{excerpt(given[0].name)} and {excerpt(item.name)}"
            raise ContentError(f"can't extract {names} together: their computations differ")
    chosen = {rank: parent.views[rank] for rank in sorted(map(parent.rank, given))}
    is_whole = len(chosen) == len(parent.views)
    name = f"{source.name}.{given[0].name}"
    if is_whole and parent.computation.id == module.entry.id and not has_unfinished_edits(source):
        return _whole_module(source, name)

    draft: ComputationPb = copy_of(parent.computation.proto) if is_whole else _part(parent, chosen)
    draft.name, draft.execution_thread = "main", ""
    result = Module(_empty_module_like(module.message, name))
    with result.edit() as edit:
        entry = edit.add_computation(Computation.wrap(draft), from_module=module)
        result.message.entry_computation_id = entry.id
    return result


def _whole_module(source: ModulePb, name: str) -> Module:
    """Returns a copy without the stack frames that no instruction has."""
    copy: ModulePb = copy_of(source)
    copy.name = name
    copy.ClearField("stack_frame_index")
    frames, new_ids = StackFrameCopier(copy), dict[int, int]()
    for item in instructions_of(copy):
        if old_id := item.metadata.stack_frame_id:
            if old_id not in new_ids:
                new_ids[old_id] = frames.copy(source, stack_locations(source, item))
            item.metadata.stack_frame_id = new_ids[old_id]
    return Module(xla.HloModuleProto.wrap(copy))


def _empty_module_like(source: xla.HloModuleProto, name: str) -> xla.HloModuleProto:
    """Keeps the fields that hold for any part of a module. The others are about its entry."""
    return xla.HloModuleProto(
        name=name,
        is_dynamic=source.is_dynamic,
        device_type=source.device_type,
        device_assignment=source.device_assignment,
        schedule=source.schedule and xla.HloScheduleProto(),
    )


def _refuse_half_an_async_operation(
    parent: ComputationIndex, chosen: Container[Rank], item: Instruction
) -> None:
    users = parent.users(item) if item.opcode.endswith(_ASYNC_BEGINNINGS) else []
    steps = [user for user in users if user.opcode.endswith(_ASYNC_CONTINUATIONS)]
    if item.opcode.endswith(_ASYNC_CONTINUATIONS):
        steps += parent.operands(item)[:1]
    for step in steps:
        if parent.rank(step) not in chosen:
            raise ContentError(
                f"can't extract {excerpt(item.name)} without {excerpt(step.name)}, as they are"
                " steps of one async operation"
            )


def _part(parent: ComputationIndex, chosen: dict[Rank, Instruction]) -> ComputationPb:
    """Makes a computation of the chosen instructions, with their old ids."""
    own_parameters = [item for item in parent.parameters() if parent.rank(item) in chosen]
    inputs = {parent.rank(item): item for item in own_parameters}
    body: list[InstructionPb] = []
    for item in chosen.values():
        if item.opcode == "parameter":
            continue
        _refuse_half_an_async_operation(parent, chosen, item)
        inputs |= {parent.rank(i): i for i in parent.operands(item) if parent.rank(i) not in chosen}
        body.append(copy := copy_of(item.proto))
        predecessor_ids = copy.control_predecessor_ids
        predecessor_ids[:] = [each for each in predecessor_ids if parent.ids().find(each) in chosen]
    parameters = [_as_parameter(item.proto, number) for number, item in enumerate(inputs.values())]

    outputs = [item.proto for item in _outputs(parent, chosen)]
    root = outputs[0]
    if len(outputs) > 1:
        root = InstructionPb(opcode="tuple", operand_ids=[item.id for item in outputs])
        root.id = (max(parent.ids().by_local_id) + 1) & LOCAL_MASK
        root.shape.element_type = xla_data_pb2.TUPLE
        root.shape.tuple_shapes.extend(item.shape for item in outputs)
        body.append(root)
    return ComputationPb(id=parent.computation.id, root_id=root.id, instructions=parameters + body)


def _as_parameter(item: InstructionPb, number: int) -> InstructionPb:
    parameter = InstructionPb(name=item.name, id=item.id, opcode="parameter", shape=item.shape)
    if item.opcode == "parameter":
        parameter.CopyFrom(item)
        parameter.ClearField("control_predecessor_ids")
    parameter.parameter_number = number
    return parameter


def _outputs(parent: ComputationIndex, chosen: dict[Rank, Instruction]) -> list[Instruction]:
    root = parent.root()

    def is_output(item: Instruction) -> bool:
        users = parent.users(item)
        is_needed = not users or any(parent.rank(user) not in chosen for user in users)
        return item.proto is root.proto or (is_needed and item.opcode != "parameter")

    return list(filter(is_output, chosen.values())) or list(chosen.values())
