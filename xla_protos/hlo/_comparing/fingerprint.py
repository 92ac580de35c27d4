"""Puts a module in canonical form, on which both the fingerprint and the diff rest.

One pass hashes each instruction's contents and turns its ids into edges. Each computation is then
hashed as a graph in canonical order, callees before callers, as in a Merkle tree. Last, the call
graph is hashed the same way. Instructions and computations go by their stored positions.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy as shallow_copy
from hashlib import sha256
from itertools import chain
from typing import Any, TypeAlias

from xla_protos._schema.pool import copy_of, same_encoding
from xla_protos.hlo._comparing import contents
from xla_protos.hlo._comparing.ordering import Digraph, Ranks, canonical_order, digest, graph_digest
from xla_protos.hlo._ids import IdTable, InstructionIdTable, entry_id, topological_order
from xla_protos.hlo._module import Module, proto_of_module
from xla_protos.hlo._types import ComputationPb, InstructionPb
from xla_protos.pb2.xla.service.hlo_pb2 import HloScheduleProto

_Sequence: TypeAlias = HloScheduleProto.InstructionSequence
# The ignored fields that nearly every instruction sets.
_ON_EVERY_INSTRUCTION = ("name", "id", "operand_ids", "metadata")
_clear_field: Callable[[InstructionPb, Any], None] = InstructionPb.ClearField


def fingerprint(module: Module) -> str:
    """Returns 64 hex digits, which two modules share exactly when `diff` finds no change.

    Ids, names, stored order, metadata and the choice among XLA's encodings don't count. The value
    may change with this package's version. Raises `ContentError` for a dangling or repeated id.
    """
    return CanonicalModule(module).fingerprint


class CanonicalModule:
    """A module's computations in canonical form, and `settings`: its other fields, normalized."""

    computations: list["CanonicalComputation"]

    def __init__(self, module: Module, earlier: "CanonicalModule | None" = None) -> None:
        """Reuses the work done for `earlier`, unless a payload id means another config there."""
        self.module = module
        self.source = source = proto_of_module(module)
        # Most instructions recur, and so do many computations.
        self.known_contents: dict[Hashable, bytes] = {}
        self.known_graphs: dict[Hashable, tuple[Ranks, bytes]] = {}
        twins: dict[int, CanonicalComputation] = {}
        if earlier and earlier.source.payloads == source.payloads:
            twins = {computation.source.id: computation for computation in earlier.computations}
            self.known_contents, self.known_graphs = earlier.known_contents, earlier.known_graphs
        ids = [computation.id for computation in source.computations]
        self.positions = IdTable(source, ids, range(len(ids)))
        (self.entry,) = self.positions.resolve([entry_id(source)], source, "entry_computation_id")
        self.positions.resolve(list(source.schedule.sequences), source, "the schedule")

        self.settings = contents.normalized_module(source)
        self.computations = [self._read(each, twins.get(each.id)) for each in source.computations]

        calls = [list(chain.from_iterable(each.callees.values())) for each in self.computations]
        caller_counts = Counter(chain.from_iterable(calls))
        for position in topological_order([self.entry, *range(len(ids))], calls.__getitem__):
            self.computations[position].hash_graph(self, caller_counts)
        digests = [computation.digest for computation in self.computations]
        call_graph = Digraph(digests, [computation.calls for computation in self.computations], {})
        structure = graph_digest(call_graph, canonical_order(call_graph, [self.entry]))
        self.fingerprint = digest(contents.message_digest(self.settings), structure).hex()

    def _read(
        self, source: ComputationPb, twin: "CanonicalComputation | None"
    ) -> "CanonicalComputation":
        """Reads a computation, unless the earlier module's `twin` and its sequence are equal."""
        sequence = self.source.schedule.sequences.get(source.id)
        if twin is None or twin.sequence != sequence or not same_encoding(twin.source, source):
            return CanonicalComputation(self, source, sequence)
        reused = shallow_copy(twin)
        reused.module, reused.source, reused.callees = self.module, source, {}
        for position in twin.callees:  # The callees may be stored elsewhere in this module.
            reused.read_callees(position, self.positions)
        return reused


class CanonicalComputation:
    """One computation as a hash of each instruction's contents, and the edges between them."""

    # `hash_graph` sets these. Only a cycle of calls reads a digest before then.
    digest = b""
    labels: list[bytes]  # Each instruction's contents, followed by the digests of its callees.
    ranks: Ranks
    calls: list[int]  # Every callee, in the canonical order of the callers.

    def __init__(
        self, parent: CanonicalModule, source: ComputationPb, sequence: _Sequence | None
    ) -> None:
        self.module, self.source, self.sequence = parent.module, source, sequence
        copy: ComputationPb = copy_of(source)
        instructions = copy.instructions[:]
        ids = [instruction.id for instruction in instructions]
        positions = InstructionIdTable(source, ids, range(len(ids)))
        (self.root,) = positions.resolve([source.root_id], source, "root_id")
        self.operands = _operand_positions(instructions, ids, positions)
        self.predecessors: dict[int, Sequence[int]] = {}
        self.callees: dict[int, Sequence[int]] = {}
        self.contents: list[bytes] = []
        for field in _ON_EVERY_INSTRUCTION:
            for instruction in instructions:
                _clear_field(instruction, field)
        known = parent.known_contents
        for position, encoded in enumerate(map(InstructionPb.SerializeToString, instructions)):
            # No known key has an id in it, so an instruction that matches one has no other edges.
            if (found := known.get(encoded)) is None:
                self._read_predecessors(position, positions)
                self.read_callees(position, parent.positions)
                found = self._hash_contents(position, instructions[position], known)
            self.contents.append(found)
        contents.normalize_computation(copy)
        self.settings: ComputationPb = copy_of(copy)  # Frees the memory of the instructions.
        self.settings_digest = contents.message_digest(copy)
        self.schedule: list[int] | None = None
        if sequence is not None:
            self.schedule = positions.resolve(sequence.instruction_ids[:], source, "the schedule")
            unknown = copy_of(sequence)
            unknown.ClearField("instruction_ids")
            self.settings_digest += unknown.SerializeToString()

    def _read_predecessors(self, position: int, inputs: IdTable[int]) -> None:
        item = self.source.instructions[position]
        if ids := item.control_predecessor_ids[:]:
            self.predecessors[position] = inputs.resolve(ids, item, "control_predecessor_ids")

    def read_callees(self, position: int, callees: IdTable[int]) -> None:
        item = self.source.instructions[position]
        if ids := item.called_computation_ids[:]:
            self.callees[position] = callees.resolve(ids, item, "called_computation_ids")

    def _hash_contents(
        self, position: int, copy: InstructionPb, known: dict[Hashable, bytes]
    ) -> bytes:
        for field in contents.IGNORED_IN_INSTRUCTION:
            _clear_field(copy, field)
        key: Hashable = copy.SerializeToString()
        if copy.opcode == "compare":  # The meaning of its order depends on its operands' type.
            key = key, self._operand_type(position)
        if key not in known:
            known[key] = contents.message_digest(self.normalized(position))
        return known[key]

    def _operand_type(self, position: int) -> int:
        operands = self.operands[position]
        return self.source.instructions[operands[0]].shape.element_type if operands else 0

    def normalized(self, position: int) -> InstructionPb:
        """Returns a copy of an instruction, with just the fields that its contents hash covers."""
        instruction, operand_type = self.source.instructions[position], self._operand_type(position)
        return contents.normalized_instruction(self.module, instruction, operand_type)

    def signature(self) -> Hashable:
        """Returns hashes of the computation's own fields, its root and its parameters."""
        opcodes = enumerate(instruction.opcode for instruction in self.source.instructions)
        parameters = [self.contents[node] for node, opcode in opcodes if opcode == "parameter"]
        return self.settings_digest, self.contents[self.root], *sorted(parameters)

    def hash_graph(self, parent: CanonicalModule, caller_counts: Mapping[int, int]) -> None:
        """Ranks the instructions and sets `digest`. The callees must have their digests."""
        self.labels, colors = self.contents[:], self.contents[:]
        for position, callees in self.callees.items():
            self.labels[position] += b"".join([parent.computations[at].digest for at in callees])
            # Tie-break identical unused instructions by how many callers their callees have.
            counts = [caller_counts[callee] for callee in callees]
            colors[position] = self.labels[position] + repr(counts).encode()
        key = tuple(colors), self.operands, repr((self.predecessors, self.schedule, self.root))
        if (known := parent.known_graphs.get(key)) is None:
            graph = Digraph(self.labels, self.operands, self.predecessors)
            starts = [*(self.schedule or ()), self.root]
            ranks = canonical_order(graph._replace(labels=colors), starts)
            schedule = self.schedule and [ranks[position] for position in self.schedule]
            structure = digest(graph_digest(graph, ranks), ranks[self.root], schedule)
            known = parent.known_graphs[key] = ranks, structure
        self.ranks, self.digest = known[0], sha256(known[1] + self.settings_digest).digest()
        callers = sorted(self.callees, key=self.ranks.__getitem__)
        self.calls = [callee for caller in callers for callee in self.callees[caller]]


def _operand_positions(
    instructions: list[InstructionPb], ids: list[int], positions: IdTable[int]
) -> tuple[tuple[int, ...], ...]:
    position_of = dict(zip(ids, range(len(ids)), strict=True)).__getitem__
    try:
        return tuple([tuple(map(position_of, each.operand_ids[:])) for each in instructions])
    except KeyError:  # An id is in another style than its instruction's, or dangles.
        resolved = (positions.resolve(i.operand_ids, i, "operand_ids") for i in instructions)
        return tuple(map(tuple, resolved))
