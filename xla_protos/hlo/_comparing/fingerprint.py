"""Puts a module in canonical form, on which both the fingerprint and the diff rest.

One pass hashes each instruction's contents and turns its ids into edges. Each computation is then
hashed as a graph in canonical order, callees before callers, as in a Merkle tree. Last, the call
graph is hashed the same way. Instructions and computations go by their stored positions.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy as shallow_copy
from itertools import chain
from typing import Any, TypeAlias

from xla_protos._core.codecs.binary import serialize
from xla_protos._core.schema.errors import ContentError, excerpt
from xla_protos._core.schema.pool import copy_of, same_encoding
from xla_protos.hlo._base.ids import IdTable, InstructionIdTable, entry_id, topological_order
from xla_protos.hlo._base.types import ComputationPb, InstructionPb
from xla_protos.hlo._comparing import contents
from xla_protos.hlo._comparing.ordering import (
    Digraph,
    Numbering,
    canonical_order,
    digest,
    graph_digest,
)
from xla_protos.hlo._comparing.wording import FOR_A_FULL_DUMP
from xla_protos.hlo._module import Module, proto_of_module
from xla_protos.pb2.xla.service.hlo_pb2 import HloScheduleProto

_Sequence: TypeAlias = HloScheduleProto.InstructionSequence
# The ignored fields that nearly every instruction sets.
_ON_EVERY_INSTRUCTION = ("name", "id", "operand_ids", "metadata")
_IGNORED = frozenset(contents.IGNORED_IN_INSTRUCTION)
# A method is slow to look up on a pb2 instance.
_clear_field: Callable[[InstructionPb, Any], None] = InstructionPb.ClearField
_encode = InstructionPb.SerializeToString


def fingerprint(module: Module, *, skip_elided: bool = False) -> str:
    """Returns 64 hex digits, which two modules share exactly when `diff` finds no change.

    Ids, names, stored order, metadata and the choice among XLA's encodings don't count. The value
    may change with this package's version. Raises `ContentError` for a dangling or repeated id,
    and for a constant that HLO text left out. With `skip_elided`, that counts by its shape alone.
    """
    canonical = CanonicalModule(module)
    if canonical.elided_contents and not skip_elided:
        raise ContentError(
            f"module {excerpt(canonical.proto.name)} has elided constants, so two programs that"
            " differ could share its fingerprint",
            f"{FOR_A_FULL_DUMP}, or pass skip_elided=True",
        )
    return canonical.fingerprint


class CanonicalModule:
    """A module's computations in canonical form, and `settings`: its other fields, normalized."""

    computations: list["CanonicalComputation"]

    def __init__(self, module: Module, earlier: "CanonicalModule | None" = None) -> None:
        """Reuses the work done for `earlier`, unless a payload id means another config there."""
        self.module = module
        self.proto = proto = proto_of_module(module)
        # Most instructions recur, and so do many computations, so their hashes are memoized.
        self.known_contents: dict[Hashable, bytes] = {}
        self.known_graphs: dict[Hashable, tuple[Numbering, bytes]] = {}
        self.elided_contents: set[bytes] = set()  # The hashes of constants that have no value.
        self._earlier: dict[int, CanonicalComputation] = {}  # By id.
        if earlier and earlier.proto.payloads == proto.payloads:
            self._earlier = {each.proto.id: each for each in earlier.computations}
            self.known_contents, self.known_graphs = earlier.known_contents, earlier.known_graphs
            self.elided_contents = earlier.elided_contents
        stored = proto.computations[:]
        self.positions = IdTable(proto, [each.id for each in stored], range(len(stored)))
        (self.entry,) = self.positions.resolve([entry_id(proto)], proto, "entry_computation_id")
        self._sequences = dict(proto.schedule.sequences)
        self.positions.resolve(list(self._sequences), proto, "the schedule")

        self.settings = contents.normalized_module(proto)
        self.computations = list(map(self._read, stored))

        calls = [list(chain.from_iterable(each.callees.values())) for each in self.computations]
        caller_counts = Counter(chain.from_iterable(calls))
        for position in topological_order([self.entry, *range(len(stored))], calls.__getitem__):
            self.computations[position].hash_graph(self, caller_counts)
        digests = [computation.digest for computation in self.computations]
        call_graph = Digraph(digests, [computation.calls for computation in self.computations], {})
        structure = graph_digest(call_graph, canonical_order(call_graph, [self.entry]))
        self.fingerprint = digest(contents.message_digest(self.settings), structure).hex()

    def _read(self, proto: ComputationPb) -> "CanonicalComputation":
        """Reads a computation, unless the earlier module has the same one, in the same sequence."""
        sequence, same = self._sequences.get(proto.id), self._earlier.get(proto.id)
        if same is None or same.sequence != sequence or not same_encoding(same.proto, proto):
            return CanonicalComputation(self, proto, sequence)
        reused = shallow_copy(same)
        reused.module, reused.proto, reused.callees = self.module, proto, {}
        for position in same.callees:  # The callees may be stored elsewhere in this module.
            reused.read_callees(proto.instructions[position], position, self.positions)
        return reused


class CanonicalComputation:
    """One computation as a hash of each instruction's contents, and the edges between them."""

    # `hash_graph` sets these. Only a cycle of calls reads a digest before then.
    digest = b""
    labels: list[bytes]  # Each instruction's contents, followed by the digests of its callees.
    numbers: Numbering
    calls: list[int]  # Every callee, in the canonical order of the callers.

    def __init__(
        self, parent: CanonicalModule, proto: ComputationPb, sequence: _Sequence | None
    ) -> None:
        self.module, self.proto, self.sequence = parent.module, proto, sequence
        copy: ComputationPb = copy_of(proto)
        ids, operand_ids, encodings = [], [], []
        for instruction in copy.instructions:
            ids.append(instruction.id)
            operand_ids.append(instruction.operand_ids[:])
            for field in _ON_EVERY_INSTRUCTION:
                _clear_field(instruction, field)
            encodings.append(_encode(instruction))
        positions = InstructionIdTable(proto, ids, range(len(ids)))
        (self.root,) = positions.resolve([proto.root_id], proto, "root_id")
        self.operands = positions.resolve_each(operand_ids, proto.instructions, "operand_ids")
        self.predecessors: dict[int, Sequence[int]] = {}
        self.callees: dict[int, Sequence[int]] = {}
        # The known encodings have no callee or control ids, so a match has only operand edges.
        self.contents = [
            parent.known_contents.get(encoded)
            or self._read_instruction(
                parent, copy.instructions[position], encoded, position, positions
            )
            for position, encoded in enumerate(encodings)
        ]
        contents.normalize_computation(copy)
        self.settings = serialize(copy)  # The computation's own fields.
        self.schedule: list[int] | None = None
        self.sequence_settings = b""  # Any fields of the sequence that the schema lacks.
        if sequence is not None:
            self.schedule = positions.resolve(sequence.instruction_ids[:], proto, "the schedule")
            unknown = copy_of(sequence)
            unknown.ClearField("instruction_ids")
            self.sequence_settings = serialize(unknown)

    def read_callees(self, caller: InstructionPb, position: int, callees: IdTable[int]) -> None:
        if ids := caller.called_computation_ids[:]:
            self.callees[position] = callees.resolve(ids, caller, "called_computation_ids")

    def _read_instruction(
        self,
        parent: CanonicalModule,
        copy: InstructionPb,
        encoded: bytes,
        position: int,
        inputs: IdTable[int],
    ) -> bytes:
        """Records an instruction's rarer edges, and returns the hash of its contents."""
        item = self.proto.instructions[position]
        if ids := item.control_predecessor_ids[:]:
            self.predecessors[position] = inputs.resolve(ids, item, "control_predecessor_ids")
        self.read_callees(item, position, parent.positions)
        rare = [field.name for field, _ in copy.ListFields() if field.name in _IGNORED]
        for name in rare:
            _clear_field(copy, name)
        key: Hashable = _encode(copy) if rare else encoded  # A large constant is slow to encode.
        if copy.opcode == "compare":  # The meaning of its order depends on its operands' type.
            key = key, self._operand_type(position)
        if key not in parent.known_contents:
            parent.known_contents[key] = contents.message_digest(self.normalized(position))
            if contents.is_elided(copy):
                parent.elided_contents.add(parent.known_contents[key])
        return parent.known_contents[key]

    def _operand_type(self, position: int) -> int:
        operands = self.operands[position]
        return self.proto.instructions[operands[0]].shape.element_type if operands else 0

    def normalized(self, position: int) -> InstructionPb:
        """Returns a copy of an instruction, with just the fields that its contents hash covers."""
        instruction, operand_type = self.proto.instructions[position], self._operand_type(position)
        return contents.normalized_instruction(self.module, instruction, operand_type)

    def pairing_key(self) -> Hashable:
        """Returns hashes of the computation's own fields, its root and its parameters."""
        opcodes = enumerate(instruction.opcode for instruction in self.proto.instructions)
        parameters = [self.contents[node] for node, opcode in opcodes if opcode == "parameter"]
        return self.settings, self.contents[self.root], *sorted(parameters)

    def hash_graph(self, parent: CanonicalModule, caller_counts: Mapping[int, int]) -> None:
        """Numbers the instructions and sets `digest`. The callees must have their digests."""
        self.labels, colors = self.contents[:], self.contents[:]
        for position, callees in self.callees.items():
            self.labels[position] += b"".join([parent.computations[at].digest for at in callees])
            # Tie-break identical unused instructions by how many callers their callees have.
            counts = [caller_counts[callee] for callee in callees]
            colors[position] = self.labels[position] + repr(counts).encode()
        key = tuple(colors), self.operands, repr((self.predecessors, self.schedule, self.root))
        if key not in parent.known_graphs:
            graph = Digraph(self.labels, self.operands, self.predecessors)
            starts = [*(self.schedule or ()), self.root]
            numbers = canonical_order(graph._replace(labels=colors), starts)
            schedule = self.schedule and [numbers[position] for position in self.schedule]
            structure = digest(graph_digest(graph, numbers), numbers[self.root], schedule)
            parent.known_graphs[key] = numbers, structure
        self.numbers, structure = parent.known_graphs[key]
        self.digest = digest(structure, self.settings, self.sequence_settings)
        callers = sorted(self.callees, key=self.numbers.__getitem__)
        self.calls = [callee for caller in callers for callee in self.callees[caller]]
