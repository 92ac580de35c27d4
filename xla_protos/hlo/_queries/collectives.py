"""Lists a module's collectives, also those inside wrappers, and maps their groups to devices."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from xla_protos._core.schema.errors import ContentError, excerpt
from xla_protos._core.schema.public import public_in
from xla_protos.hlo._base.devices import GROUPED, replica_groups
from xla_protos.hlo._base.opcodes import RESULT_IS_SECOND
from xla_protos.hlo._base.shapes import byte_size
from xla_protos.hlo._base.types import Computation, Instruction, InstructionPb, ModulePb

if TYPE_CHECKING:
    from xla_protos.hlo._module import Module

_PERMUTE = "collective-permute"
OPCODES = {name + suffix for name in (*GROUPED, _PERMUTE) for suffix in ("", "-start")}
_WRAPPERS = ("async-start", "fusion")
# XLA reads `use_global_device_ids` only on these.
_HAS_GLOBAL_IDS_FLAG = ("all-gather", "all-reduce", "collective-reduce", "reduce-scatter")


@public_in("xla_protos.hlo")
class Collective(NamedTuple):
    """One exchange between devices.

    `operation` is the all-reduce, all-gather and so on. `instruction` is what starts it in the
    schedule: the operation itself, or the `async-start` or fusion around it. `size` is the size
    of its result on one device, in bytes.

    `groups` are its replica groups, or the `[source, target]` pairs of a collective-permute. They
    hold replica or partition numbers, not device ids: `Module.device_groups` gives those.
    """

    instruction: Instruction
    operation: Instruction
    groups: list[list[int]]
    size: int

    def __repr__(self) -> str:
        what = f"{self.operation.opcode} {excerpt(self.instruction.name)}"
        return f"<hlo.Collective {what}: {self.size:,} bytes>"


def collectives(module: "Module") -> list[Collective]:
    """Returns each collective once, computation by computation and in schedule order."""

    @cache
    def wrappers_of(computation_id: int) -> list[Instruction]:
        return [each for each in module.callers(computation_id) if each.opcode in _WRAPPERS]

    by_start: dict[int, list[Collective]] = defaultdict(list)  # Keyed by the message's identity.
    parent_ids = set()
    for operation in [item for item in module.instructions() if item.opcode in OPCODES]:
        if wrappers_of(module.parent(operation).id) and _is_later_step(module, operation):
            continue
        groups, size = groups_or_pairs(operation), _result_size(module, operation)
        for start in _outermost_wrappers(module, operation, wrappers_of):
            by_start[id(start.proto)].append(Collective(start, operation, groups, size))
            parent_ids.add(module.parent(start).id)
    return [
        collective
        for computation in module.computations()
        if computation.id in parent_ids
        for instruction in _scheduled_then_stored(module, computation)
        for collective in by_start.pop(id(instruction.proto), ())
    ]


def device_groups(module: "Module", collective: Collective | Instruction) -> list[list[int]]:
    """Returns a collective's groups, or a collective-permute's pairs, as device ids."""
    operation = collective.operation if isinstance(collective, Collective) else collective
    module.parent(operation)  # Refuses an instruction of another module.
    return assigned_groups(
        operation, groups_or_pairs(operation), _device_assignment(module.message.proto)
    )


def assigned_groups(
    operation: Instruction, groups: list[list[int]], by_partition: list[list[int]]
) -> list[list[int]]:
    """Maps groups to devices, which are indexed by partition and then by replica.

    What the numbers in a group mean depends on the instruction:

    - Without a channel, they are replicas, and each partition has its own copy of the group.
    - With a channel and `use_global_device_ids`, they are `replica * partitions + partition`.
    - With a channel and that flag false, they are replicas, and the group spans all partitions.
    - With a channel, on an opcode that has no such flag, they are partitions, and each replica
      has its own copy of the group.
    """
    proto = operation.proto
    by_replica = [list(devices) for devices in zip(*by_partition, strict=True)]
    has_flag = proto.opcode.removesuffix("-start") in _HAS_GLOBAL_IDS_FLAG
    has_channel = proto.channel_id > 0 or proto.all_reduce_id > 0

    if has_flag and proto.use_global_device_ids:
        flattened = [device for devices in by_replica for device in devices]
        return _look_up(proto, groups, [flattened], "device")
    if has_flag and has_channel:
        replicas = _look_up(proto, groups, [list(range(len(by_replica)))], "replica")
        return [[device for row in group for device in by_replica[row]] for group in replicas]
    if has_channel:
        return _look_up(proto, groups, by_replica, "partition")
    return _look_up(proto, groups, by_partition, "replica")


def _device_assignment(module: ModulePb) -> list[list[int]]:
    """Returns the device ids, indexed by partition and then by replica."""
    assignment = module.device_assignment
    rows = [row.replica_device_ids[:] for row in assignment.computation_devices]
    if not rows or not rows[0]:
        raise ContentError(
            f"module {excerpt(module.name)} has no device_assignment",
            "use the compiled module, as devices are assigned when it is compiled",
        )
    row_lengths = set(map(len, rows))
    if len(rows) != assignment.computation_count or row_lengths != {assignment.replica_count}:
        raise ContentError("device_assignment doesn't fit its replica_count and computation_count")
    return rows


def _look_up(
    operation: InstructionPb, groups: list[list[int]], tables: list[list[int]], unit: str
) -> list[list[int]]:
    """Maps each group through each of the tables, which have one entry for each `unit`."""
    count = len(tables[0])
    if not groups and not operation.opcode.startswith(_PERMUTE):
        groups = [list(range(count))]
    if not all(0 <= member < count for group in groups for member in group):
        raise ContentError(
            f"{excerpt(operation.name)} names a {unit} that is not among the {count} of the"
            " module's device_assignment"
        )
    return [[table[member] for member in group] for group in groups for table in tables]


def _is_later_step(module: "Module", operation: Instruction) -> bool:
    """On TPU, an async collective spans several fusions, and each holds a copy of the operation."""
    return module.parent(operation).name.startswith("async_collective_fusion") or any(
        user.custom_call_target == "AsyncCollectiveDone" for user in module.users(operation)
    )


def _outermost_wrappers(
    module: "Module", operation: Instruction, wrappers_of: Callable[[int], list[Instruction]]
) -> list[Instruction]:
    """Returns one instruction, unless several wrappers share a computation."""
    outermost, pending, seen = [], [operation], set()
    for instruction in pending:
        parent_id = module.parent(instruction).id
        if not wrappers_of(parent_id):
            outermost.append(instruction)
        elif parent_id not in seen:
            seen.add(parent_id)
            pending += wrappers_of(parent_id)
    return outermost


def _scheduled_then_stored(module: "Module", computation: Computation) -> list[Instruction]:
    """Lists the schedule and then every instruction, as a schedule lacks any just added."""
    is_scheduled = computation.id in module.message.proto.schedule.sequences
    return [*(module.schedule(computation) if is_scheduled else ()), *computation.instructions]


def groups_or_pairs(operation: Instruction) -> list[list[int]]:
    if operation.opcode.removesuffix("-start") == _PERMUTE:
        return [[pair.source, pair.target] for pair in operation.source_target_pairs]
    return replica_groups(operation)


def _result_size(module: "Module", operation: Instruction) -> int:
    shape = module.shape(operation)
    parts = shape.tuple_shapes[1:2] if operation.opcode in RESULT_IS_SECOND else [shape]
    try:
        return sum(map(byte_size, parts))
    except ContentError as error:
        raise ContentError(f"{excerpt(operation.name)}: {error.cause}") from None
