"""Reads, once, the fields that several rules need.

It reads the pb2 messages, and so also sees edits made through `.proto`, which the index misses.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cache
from operator import attrgetter
from typing import TypeAlias

from xla_protos.hlo._base.ids import InstructionIdTable
from xla_protos.hlo._base.references import INPUT_FIELDS
from xla_protos.hlo._base.types import ComputationPb, InstructionPb, ModulePb, ShapePb
from xla_protos.hlo._check import well_formed
from xla_protos.hlo._queries.call_graph import Site

Findings: TypeAlias = Iterator[tuple[ModulePb | ComputationPb | InstructionPb, str]]

encode_shape = ShapePb.SerializeToString  # A method is slow to look up on a pb2 instance.


class ModuleScan:
    """A module, and what the rules need from the computations that have been checked so far."""

    def __init__(self, proto: ModulePb, allow_elided: bool) -> None:
        self.proto, self.allow_elided = proto, allow_elided
        self.computations = {computation.id: computation for computation in proto.computations}
        self.is_compiled = proto.HasField("schedule") or any(
            item.opcode == "fusion" for each in proto.computations for item in each.instructions
        )
        self.sequences = {
            number: each.instruction_ids[:] for number, each in proto.schedule.sequences.items()
        }
        self.names: list[str] = []
        # These three go by computation id. Shapes are encoded, which is quick to compare.
        self.parameter_shapes: dict[int, list[bytes]] = {}
        self.result_shapes: dict[int, bytes] = {}
        self.callers: dict[int, list[InstructionPb]] = defaultdict(list)
        self.root: InstructionPb | None = None  # Of the entry computation.
        self.parameters: list[InstructionPb] = []  # Of the entry computation.
        self.loops: list[Site] = []
        self.sound_scalars: set[Hashable] = set()
        self.shape_faults = cache(_shape_faults)
        self.element_shapes = cache(_element_shapes)

    def add(self, body: "ComputationScan") -> None:
        computation_id, root = body.proto.id, body.positions.find(body.proto.root_id)
        self.names += body.names
        self.parameter_shapes[computation_id] = body.parameter_shapes
        self.result_shapes[computation_id] = b"" if root is None else body.shapes[root]
        for position, callee_ids in body.callee_ids.items():
            if body.opcodes[position] == "while":
                self.loops.append(Site(body.proto, body.instructions[position]))
            for callee_id in callee_ids:
                self.callers[callee_id].append(body.instructions[position])
        if computation_id == self.proto.entry_computation_id:  # XLA never goes by the name.
            self.root, self.parameters = body.find(body.proto.root_id), body.parameters


class ComputationScan:
    """One computation. Each list has an item for each instruction, in stored order."""

    def __init__(self, program: ModuleScan, proto: ComputationPb) -> None:
        self.program, self.proto = program, proto
        self.instructions = instructions = proto.instructions[:]
        self.ids = [each.id for each in instructions]
        self.names = [each.name for each in instructions]
        self.opcodes = [each.opcode for each in instructions]
        self.shapes = [encode_shape(each.shape) for each in instructions]
        self.operand_ids = [each.operand_ids[:] for each in instructions]
        self.callee_ids = self._where_set("called_computation_ids")
        self.control_ids = self._where_set("control_predecessor_ids")
        self.positions = InstructionIdTable(proto, self.ids, range(len(self.ids)))
        parameters = [at for at, opcode in enumerate(self.opcodes) if opcode == "parameter"]
        self.parameters = [instructions[at] for at in parameters]
        self.parameter_numbers = [each.parameter_number for each in self.parameters]
        by_number = sorted(zip(self.parameter_numbers, parameters, strict=True))
        self.parameter_shapes = [self.shapes[at] for _, at in by_number]

    def _where_set(self, field: str) -> dict[int, list[int]]:
        lists = map(attrgetter(field), self.instructions)
        return {position: ids[:] for position, ids in enumerate(lists) if ids}

    def find(self, reference: int) -> InstructionPb | None:
        position = self.positions.find(reference)
        return None if position is None else self.instructions[position]

    def late_inputs(self, order: Iterable[int]) -> Iterator[tuple[InstructionPb, str, int]]:
        """Yields (instruction, field, id) for each input that doesn't come earlier in `order`."""
        earlier: set[int] = set()
        for position in order:
            if not earlier.issuperset(self.operand_ids[position]) or position in self.control_ids:
                for field in INPUT_FIELDS:
                    for reference in getattr(self.instructions[position], field):
                        if (found := self.find(reference)) is None or found.id not in earlier:
                            yield self.instructions[position], field, reference
            earlier.add(self.ids[position])


def _shape_faults(encoded: bytes) -> list[str]:
    return list(well_formed.shape_faults(ShapePb.FromString(encoded)))


def _element_shapes(encoded: bytes) -> list[bytes]:
    return list(map(encode_shape, ShapePb.FromString(encoded).tuple_shapes))
