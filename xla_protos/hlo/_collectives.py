"""Lists the collectives of a module, through the wrappers that hide them."""

from collections import defaultdict
from typing import NamedTuple

from xla_protos._schema.errors import ContentError, excerpt
from xla_protos._schema.public import public_in
from xla_protos.hlo._devices import GROUPED, groups_of
from xla_protos.hlo._index.graph import Graph
from xla_protos.hlo._shapes import byte_size
from xla_protos.hlo._types import Computation, Instruction

_PERMUTE = "collective-permute"
_OPCODES = {name + suffix for name in (*GROUPED, _PERMUTE) for suffix in ("", "-start")}
_WRAPPERS = ("async-start", "fusion")
_WITH_OPERANDS = ("all-gather-start", "collective-permute-start")  # (operands, result, ...)


@public_in("xla_protos.hlo")
class Collective(NamedTuple):
    """One exchange between devices.

    `operation` is the all-reduce, all-gather and so on. `instruction` is the one in the schedule
    that starts it: itself, or the `async-start` or fusion around it. `groups` are its replica
    groups, or the `[source, target]` pairs of a collective-permute. `size` is that of its result
    on one device, in bytes.
    """

    instruction: Instruction
    operation: Instruction
    groups: list[list[int]]
    size: int


def collectives(graph: Graph) -> list[Collective]:
    operations = []
    wrappers: dict[int, list[Instruction]] = defaultdict(list)  # By the id of what they wrap.
    for instruction in graph.instructions():
        opcode = instruction.opcode
        if opcode in _OPCODES:
            operations.append(instruction)
        elif opcode in _WRAPPERS:
            for number in instruction.proto.called_computation_ids[:]:
                wrappers[number].append(instruction)

    started: dict[int, list[Collective]] = defaultdict(list)
    homes = set()
    for operation in operations:
        for start in _starts(graph, operation, wrappers):
            found = Collective(start, operation, _groups(operation), _size(graph, operation))
            started[id(start.proto)].append(found)
            homes.add(graph.parent(start).id)
    return [
        found
        for computation in graph.computations()
        if computation.id in homes
        for instruction in _in_order(graph, computation)
        for found in started.pop(id(instruction.proto), ())
    ]


def _starts(
    graph: Graph, operation: Instruction, wrappers: dict[int, list[Instruction]]
) -> list[Instruction]:
    """Climbs to the outermost wrappers. There is one, unless several share a computation."""
    starts, pending, seen = [], [operation], set()
    for instruction in pending:
        number = graph.parent(instruction).id
        if number not in wrappers:
            starts.append(instruction)
        elif number not in seen:
            seen.add(number)
            pending += wrappers[number]
    return starts


def _in_order(graph: Graph, computation: Computation) -> list[Instruction]:
    """Those that the schedule has come first, and then all, as it lacks any just added."""
    scheduled = computation.id in graph.message.proto.schedule.sequences
    return [*(graph.schedule(computation) if scheduled else ()), *computation.instructions]


def _groups(operation: Instruction) -> list[list[int]]:
    if operation.opcode.startswith(_PERMUTE):
        return [[pair.source, pair.target] for pair in operation.source_target_pairs]
    return groups_of(operation.proto)


def _size(graph: Graph, operation: Instruction) -> int:
    shape = graph.shape(operation)
    parts = shape.tuple_shapes[1:2] if operation.opcode in _WITH_OPERANDS else [shape]
    try:
        return sum(map(byte_size, parts))
    except ContentError as error:
        raise ContentError(f"{excerpt(operation.name)}: {error.cause}") from None
