"""Copies a part of a module into a module of its own."""

from collections.abc import Iterable

from xla_protos import xla
from xla_protos._schema.errors import ContentError, excerpt
from xla_protos._schema.pool import copy_of
from xla_protos.hlo._ids import LOCAL_MASK
from xla_protos.hlo._index.computation_index import ComputationIndex
from xla_protos.hlo._index.listing import Rank
from xla_protos.hlo._module import Module, proto_of_module
from xla_protos.hlo._references import MODULE, Role, fields_with
from xla_protos.hlo._types import ComputationPb, Instruction, InstructionPb, ModulePb
from xla_protos.pb2.xla import xla_data_pb2

# The fields of a module that hold for any part of it. The others are about its entry.
_INHERITED = ("is_dynamic", "device_type", "device_assignment")
_ALL_SETTINGS = fields_with(MODULE, Role.CONTENT, Role.SIGNATURE)


def extract(module: Module, instructions: Instruction | Iterable[Instruction]) -> Module:
    """Returns a new module that runs these instructions, with the computations that they call.

    Its parameters are any among them, by number, and then the operands from outside, in order of
    first use. Its result is each one that is the root, is used outside or is unused, in stored
    order: a tuple if there are several. A whole computation keeps its own result, and the whole
    entry gives the same program. Raises `ContentError` if there are no instructions, if they are
    from several computations, or if one finishes an async operation whose start is left out.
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
    is_whole_entry = is_whole and parent.computation.id == module.entry.id

    result = Module(xla.HloModuleProto(name=f"{source.name}.{given[0].name}"))
    with result.edit() as edit:
        target = proto_of_module(result)
        _copy_fields(source, target, _ALL_SETTINGS if is_whole_entry else _INHERITED)
        if source.HasField("schedule"):
            target.schedule.SetInParent()
        copier = edit._copier(module)
        if is_whole_entry:
            unused = [each for each in module.computations() if not index.callers(each)]
            copier.draft_computations(c.proto for c in unused if c.id != parent.computation.id)
        copier.draft_computations([parent.computation.proto if is_whole else _part(parent, chosen)])
        copier.store()
        entry = result.computations()[-1]
        target.entry_computation_id = entry.id
        if not is_whole_entry:
            entry.name = edit._transaction().names.allocate(
                "main", result._index().computations.find
            )
            entry.clear_field("execution_thread")
    return result


def _copy_fields(source: ModulePb, target: ModulePb, names: Iterable[str]) -> None:
    wanted = {field.name: value for field, value in source.ListFields() if field.name in names}
    target.MergeFrom(ModulePb(**wanted))


def _part(parent: ComputationIndex, chosen: dict[Rank, Instruction]) -> ComputationPb:
    """Makes a computation of the chosen instructions, with their old ids."""
    own_parameters = [item for item in parent.parameters() if parent.rank(item) in chosen]
    inputs = {parent.rank(item): item for item in own_parameters}
    body: list[InstructionPb] = []
    for item in chosen.values():
        if item.opcode == "parameter":
            continue
        outside = {parent.rank(i): i for i in parent.operands(item) if parent.rank(i) not in chosen}
        if outside and item.opcode.endswith(("-done", "async-update")):
            start = excerpt(parent.operands(item)[0].name)
            raise ContentError(f"can't extract {excerpt(item.name)} without {start}, its start")
        inputs |= outside
        body.append(copy := copy_of(item.proto))
        awaited = copy.control_predecessor_ids
        awaited[:] = [each for each in awaited if parent.ids().find(each) in chosen]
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
