"""Small messages made by hand."""

from xla_protos import xla

Instruction, Computation = xla.HloInstructionProto, xla.HloComputationProto


def shape(*dimensions, element_type=xla.PrimitiveType.F32):
    order = list(reversed(range(len(dimensions))))
    layout = xla.LayoutProto(minor_to_major=order)
    return xla.ShapeProto(element_type=element_type, dimensions=dimensions, layout=layout)


def module(ids=(1, 2, 3, 4), references=None):
    """x -> call(body) -> add, stored out of schedule order. The ids are of x, call, add and p."""
    x, call, add, p = ids
    to_x, to_call, to_add, to_p = references or ids
    body = Computation(
        name="body",
        id=1,
        root_id=to_p,
        instructions=[Instruction(name="p", opcode="parameter", id=p, shape=shape(2))],
    )
    entry = Computation(name="main", id=2, root_id=to_add)
    entry.instructions = [
        Instruction(name="add", opcode="add", id=add, shape=shape(2), operand_ids=[to_call] * 2),
        Instruction(name="x", opcode="parameter", id=x, shape=shape(2, 3)),
        Instruction(
            name="call", opcode="call", id=call, operand_ids=[to_x], called_computation_ids=[1]
        ),
    ]
    order = xla.HloScheduleProto.InstructionSequence(instruction_ids=[to_x, to_call, to_add])
    return xla.HloModuleProto(
        name="sample",
        entry_computation_name="main",
        entry_computation_id=2,
        computations=[body, entry],
        schedule=xla.HloScheduleProto(sequences={2: order}),
    )


def hlo_proto():
    return xla.HloProto(hlo_module=module())


def snapshot():
    return xla.HloSnapshot(hlo=hlo_proto(), arguments=[xla.LiteralProto(shape=shape(), f32s=[1])])


def one_replica_on(devices):
    """A device assignment with a partition on each of these devices."""
    row = xla.DeviceAssignmentProto.ComputationDevice
    rows = [row(replica_device_ids=[device]) for device in devices]
    return xla.DeviceAssignmentProto(
        replica_count=1, computation_count=len(rows), computation_devices=rows
    )
