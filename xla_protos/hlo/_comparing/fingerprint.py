"""A module's canonical form, on which both the fingerprint and the diff rest."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from hashlib import sha256

from xla_protos._schema.pool import copy_of
from xla_protos.hlo._comparing.contents import Hashes
from xla_protos.hlo._comparing.numbering import Digraph, described, digest, numbered, operands_first
from xla_protos.hlo._index.positions import Indices
from xla_protos.hlo._index.scope import LOCAL_MASK
from xla_protos.hlo._module import Module, proto_of_module
from xla_protos.hlo._older.oldest_forms import restate_comparison, restate_config

_MODULE_IGNORES = (
    "name",
    "id",
    "pjrt_id",
    "entry_computation_name",
    "entry_computation_id",
    "computations",
    "payloads",
    "stack_frame_index",
    "original_value_recovery_table",
)


def fingerprint(module: Module) -> str:
    """Returns 64 hex digits, which two modules share exactly when `diff` finds no change.

    Ids, names, stored order, metadata and the choice among XLA's encodings don't count. The value
    may change with this package's version. Raises `ContentError` for a dangling or repeated id.
    """
    return Form(module, Hashes()).fingerprint


class Form:
    """A module as graphs of hashes. Computations and instructions go by their stored index."""

    def __init__(self, module: Module, hashes: Hashes) -> None:
        self.source, self.hashes = proto_of_module(module), hashes
        self.rest = rest = copy_of(self.source)  # Ends as what is in no computation.
        self.indices = Indices([computation.id for computation in rest.computations], -1, rest)
        self.entry = self.indices[module.entry.id]
        self.sequences = dict(rest.schedule.sequences)
        self.indices.of(self.sequences, rest, "the schedule")
        self.bodies = [Body(self, index) for index in range(len(self.indices))]
        if rest.HasField("schedule"):
            rest.schedule.ClearField("sequences")
        for name in _MODULE_IGNORES:
            rest.ClearField(name)

        calls = [[index for row in body.callees.values() for index in row] for body in self.bodies]
        callers = Counter(index for row in calls for index in row)
        known: dict[Hashable, tuple[dict[int, int], bytes]] = {}
        for index in operands_first([self.entry, *range(len(calls))], calls):
            calls[index] = self.bodies[index].finish(self.bodies, callers, known)
        graph = Digraph([body.digest for body in self.bodies], calls, {})
        numbers = numbered(graph, [self.entry])
        self.fingerprint = sha256(hashes.of(rest) + described(graph, numbers)).hexdigest()


class Body:
    """One computation of a `Form`.

    An instruction's `contents` hash leaves out all that it refers to. Its label adds its callees.
    """

    def __init__(self, form: Form, index: int) -> None:
        self.source = source = form.source.computations[index]
        self.rest = rest = form.rest.computations[index]
        self.instructions = rest.instructions
        ids, operand_ids, encoded = [], [], []
        for item in self.instructions:  # Most of the time goes here, so it does the least.
            ids.append(item.id)
            operand_ids.append(item.operand_ids[:])
            clear = item.ClearField
            clear("name")
            clear("id")
            clear("operand_ids")
            clear("metadata")
            encoded.append(item.SerializeToString())
        self._indices = indices = Indices(ids, LOCAL_MASK, source)
        try:
            self.operands = tuple([tuple(map(indices.__getitem__, row)) for row in operand_ids])
        except KeyError:
            for item in source.instructions:
                indices.of(item.operand_ids, item, "operand_ids")
        self.predecessors: dict[int, tuple[int, ...]] = {}
        self.callees: dict[int, tuple[int, ...]] = {}
        known = form.hashes.instructions.get
        self.contents = [known(data) or self._hash(form, at) for at, data in enumerate(encoded)]
        self.labels = self.contents[:]
        self.root = indices.of([rest.root_id], source, "root_id")[0]
        self.schedule: tuple[int, ...] | None = None
        self.own = b""  # Stands for all but its instructions, such as its signature.
        if (sequence := form.sequences.get(rest.id)) is not None:
            self.schedule = indices.of(sequence.instruction_ids[:], source, "the schedule")
            sequence.ClearField("instruction_ids")
            self.own = sequence.SerializeToString()
        for name in "name", "id", "root_id", "instructions":
            rest.ClearField(name)
        if rest.HasField("program_shape"):
            rest.program_shape.ClearField("parameter_names")
        self.own += form.hashes.of(rest)
        self.numbers: dict[int, int] = {}
        self.digest = b""

    def _hash(self, form: Form, at: int) -> bytes:
        """Takes out what else depends on the module around an instruction, and hashes the rest."""
        item = self.instructions[at]
        item.name = self.source.instructions[at].name  # For errors.
        if ids := item.control_predecessor_ids[:]:
            self.predecessors[at] = self._indices.of(ids, item, "control_predecessor_ids")
        if ids := item.called_computation_ids[:]:
            self.callees[at] = form.indices.of(ids, item, "called_computation_ids")
        if item.opcode == "compare" and self.operands[at]:
            restate_comparison(item, self.instructions[self.operands[at][0]].shape.element_type)
        restate_config(form.source, item)
        for name in "name", "control_predecessor_ids", "called_computation_ids", "original_value":
            item.ClearField(name)
        return form.hashes.of_instruction(item)

    def finish(
        self,
        bodies: Sequence["Body"],
        callers: Mapping[int, int],
        known: dict[Hashable, tuple[dict[int, int], bytes]],
    ) -> list[int]:
        """Numbers and hashes it, once its callees are. Returns those in canonical order."""
        ranks = self.labels[:]  # Of two dead twins, one may call a computation that is shared.
        for at, callees in self.callees.items():
            self.labels[at] = b"".join([self.contents[at], *[bodies[i].digest for i in callees]])
            ranks[at] = self.labels[at] + repr([callers[index] for index in callees]).encode()
        edges = self.operands, tuple(self.predecessors.items())
        key = self.own, self.root, self.schedule, edges, *ranks
        if (found := known.get(key)) is None:
            graph = Digraph(self.labels, self.operands, self.predecessors)
            numbers = numbered(graph._replace(labels=ranks), [*(self.schedule or ()), self.root])
            order = self.schedule and [numbers[at] for at in self.schedule]
            whole = digest(self.own, described(graph, numbers), numbers[self.root], order)
            found = known[key] = numbers, whole
        self.numbers, self.digest = found
        in_order = sorted(self.callees, key=self.numbers.__getitem__)
        return [index for at in in_order for index in self.callees[at]]
