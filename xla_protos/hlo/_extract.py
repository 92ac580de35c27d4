"""Copies a part of a module into a module of its own."""

from collections.abc import Iterable

from xla_protos import xla
from xla_protos._schema.errors import ContentError, excerpt
from xla_protos._schema.pool import Proto
from xla_protos.hlo._ids import LOCAL_MASK, dangling
from xla_protos.hlo._index.ordering import in_order
from xla_protos.hlo._module import Module, proto_of_module
from xla_protos.hlo._types import Computation, Instruction

# Shardings inside the instructions name these. The module's other attributes are about its entry.
_MESHES = "xla.sdy.meshes"


def extract(module: Module, instructions: Instruction | Iterable[Instruction]) -> Module:
    """Returns a new module that runs these instructions, with the computations that they call.

    Its parameters are any among them, by number, and then the operands from outside, in order of
    first use. Its result is each one that is the root, is used outside or is unused, in stored
    order: a tuple if there are several. A whole computation keeps its own result. Raises
    `ContentError` if there are no instructions, or they are from several computations.
    """
    proto_of_module(module)
    given = [instructions] if isinstance(instructions, Instruction) else list(instructions)
    if not given:
        raise ContentError("there are no instructions to extract")
    parent = module.parent(given[0])
    for item in given:
        if module.parent(item) is not parent:
            names = f"{excerpt(given[0].name)} and {excerpt(item.name)}"
            raise ContentError(f"can't extract {names} together: their computations differ")
    rank = module._current().scope_of(parent).listing.rank
    chosen = {id(item.proto): item for item in sorted(given, key=rank)}

    def called(items: Iterable[Instruction]) -> list[Computation]:
        return [callee for item in items for callee in module.called_computations(item)]

    callees = in_order(called(chosen.values()), lambda callee: called(callee.instructions))
    result, new_ids = Module(_surroundings(module.message, given[0].name)), dict[int, int]()
    with result.edit() as edit:
        for original, draft in [
            *((callee, callee.clone()) for callee in callees),
            (parent, _entry(module, parent, chosen)),
        ]:
            _order_as_scheduled(module, original, draft)
            for item in draft.instructions:
                item.called_computation_ids = [new_ids[n] for n in item.called_computation_ids]
                _inline_payloads(module.message.proto, item.proto)
            new_ids[original.id] = edit.add_computation(draft).id
        result.message.entry_computation_id = new_ids[parent.id]
    return result


def _surroundings(source: xla.HloModuleProto, name: str) -> xla.HloModuleProto:
    attributes = source.frontend_attributes.map if source.frontend_attributes else {}
    return xla.HloModuleProto(
        name=f"{source.name}.{name}",
        is_dynamic=source.is_dynamic,
        device_type=source.device_type,
        device_assignment=source.device_assignment,
        stack_frame_index=source.stack_frame_index,
        schedule=source.schedule and xla.HloScheduleProto(),
        frontend_attributes=xla.FrontendAttributes(map={_MESHES: attributes[_MESHES]})
        if _MESHES in attributes
        else None,
    )


def _outputs(
    module: Module, parent: Computation, chosen: dict[int, Instruction]
) -> list[Instruction]:
    def is_output(item: Instruction) -> bool:
        users = module.users(item)
        needed = not users or any(id(user.proto) not in chosen for user in users)
        return item.proto is root.proto or (needed and item.opcode != "parameter")

    root = module.root(parent)
    if len(chosen) == len(parent.instructions):
        return [root]
    return list(filter(is_output, chosen.values())) or list(chosen.values())


def _entry(module: Module, parent: Computation, chosen: dict[int, Instruction]) -> Computation:
    """Makes the new entry computation, with the old ids."""
    own = [item for item in chosen.values() if item.opcode == "parameter"]
    inputs = {id(i.proto): i for i in sorted(own, key=lambda item: item.parameter_number)}
    body = []
    for item in chosen.values():
        if item.opcode != "parameter":
            inputs |= {id(i.proto): i for i in module.operands(item) if id(i.proto) not in chosen}
            body.append(copy := item.clone())
            awaited = module.control_predecessors(item)
            copy.control_predecessor_ids = [i.id for i in awaited if id(i.proto) in chosen]
    parameters = [
        Instruction(name=i.name, id=i.id, opcode="parameter", parameter_number=n, shape=i.shape)
        for n, i in enumerate(inputs.values())
    ]
    outputs = _outputs(module, parent, chosen)
    root_id = outputs[0].id
    if len(outputs) > 1:
        root_id = max(item.id & LOCAL_MASK for item in [*parameters, *body]) + 1
        shapes = [module.shape(item) for item in outputs]
        shape = xla.ShapeProto(element_type=xla.PrimitiveType.TUPLE, tuple_shapes=shapes)
        ids = [item.id for item in outputs]
        body.append(Instruction(opcode="tuple", id=root_id, shape=shape, operand_ids=ids))
    return Computation(name="main", id=parent.id, root_id=root_id, instructions=parameters + body)


def _order_as_scheduled(module: Module, original: Computation, draft: Computation) -> None:
    """A new computation is scheduled in stored order."""
    schedule = module.message.schedule
    several = sum(item.opcode != "parameter" for item in draft.instructions) > 1
    if several and schedule and original.id in schedule.sequences:
        places = {
            n & LOCAL_MASK: p for p, n in enumerate(schedule.sequences[original.id].instruction_ids)
        }
        draft.instructions.sort(key=lambda item: places.get(item.id & LOCAL_MASK, len(places)))


def _inline_payloads(module: Proto, instruction: Proto) -> None:
    for payload in (instruction.backend_config_payload, instruction.metadata.metadata_payload):
        if payload.HasField("id"):
            if not 0 <= payload.id < len(module.payloads):
                raise dangling(f"{excerpt(instruction.name)}: a payload", payload.id)
            payload.value = module.payloads[payload.id]
