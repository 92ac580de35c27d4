"""Turns a computation into a graph of hashes, in which instructions go by their stored index."""

from collections.abc import Hashable, Sequence
from itertools import accumulate, compress, count, pairwise
from typing import NamedTuple, NoReturn

from xla_protos._schema.pool import Proto
from xla_protos.hlo._comparing.columns import Columns, columns_of
from xla_protos.hlo._comparing.contents import hashed, stripped
from xla_protos.hlo._comparing.numbering import Digraph, described, digest, numbered
from xla_protos.hlo._ids import LOCAL_MASK, InstructionIdTable


class Canonical(NamedTuple):
    labels: Sequence[bytes]  # Each instruction's contents, and the digests of its callees.
    numbers: dict[int, int]
    digest: bytes
    slots: list[int]  # Those of all calls, by their instructions' numbers.


class Graph:
    """A computation, without the choice of what it calls. Each call has a numbered slot."""

    def __init__(
        self,
        known: "Graphs",
        source: Proto,
        columns: Columns,
        schedule: Sequence[int] | None,
        rest_of_schedule: bytes,
    ) -> None:
        """Raises KeyError for an id that dangles or is used twice."""
        positions = dict(zip(columns.ids, count()))
        if len(positions) < len(columns.ids):
            raise KeyError
        position = positions.__getitem__
        self.root = position(columns.root_id)
        self.schedule = None if schedule is None else tuple(map(position, schedule))
        keys, self.rest = columns.split()
        # Stands for all but its instructions, such as its signature.
        self.own = rest_of_schedule + known.hash_of_rest(source, self.rest)
        get = known.facts.get
        facts = [get(key) or known.learn(key, source, at) for at, key in enumerate(keys)]
        contents, operands, predecessors, callees, compares = zip(*facts, strict=True)

        ends = [0, *accumulate(operands)]
        flat = tuple(map(position, columns.operand_ids))
        self.operands = [flat[start:end] for start, end in pairwise(ends)]
        flat = tuple(map(position, columns.control_predecessor_ids))
        self.predecessors = {at: flat[r.start : r.stop] for at, r in _ranges(predecessors).items()}
        self.slots = _ranges(callees)
        self.contents: list[bytes] = list(contents)
        for at in compress(count(), compares):  # What their order means depends on the operands.
            key = keys[at], keys[self.operands[at][0]]
            self.contents[at] = (get(key) or known.learn(key, source, at, self.operands[at]))[0]
        self._canonical: dict[Hashable, Canonical] = {}

    def calling(self, callees: tuple[tuple[bytes, int], ...]) -> Canonical:
        """Takes, for each slot, the digest of what is called and how many calls that has."""
        if callees not in self._canonical:
            labels, ranks = self.contents[:], self.contents[:]
            for at, slots in self.slots.items():
                labels[at] += b"".join([callees[slot][0] for slot in slots])
                # Of two dead twins, one may call a computation that is shared.
                ranks[at] = labels[at] + repr([callees[slot][1] for slot in slots]).encode()
            first = [*(self.schedule or ()), self.root]
            numbers = numbered(Digraph(ranks, self.operands, self.predecessors), first)
            edges = described(Digraph(labels, self.operands, self.predecessors), numbers)
            order = self.schedule and list(map(numbers.__getitem__, self.schedule))
            whole = digest(self.own, edges, numbers[self.root], order)
            callers = sorted(self.slots, key=numbers.__getitem__)
            in_order = [slot for at in callers for slot in self.slots[at]]
            self._canonical[callees] = Canonical(labels, numbers, whole, in_order)
        return self._canonical[callees]


class _Facts(NamedTuple):
    contents: bytes  # A hash that leaves out all that the instruction refers to.
    operands: int
    predecessors: int
    callees: int
    is_compare: bool


class Graphs:
    """Makes a module's graphs. What recurs, as most instructions do, is worked out once."""

    def __init__(self, module: Proto) -> None:
        self._module = module
        self.facts: dict[Hashable, _Facts] = {}
        self._rests: dict[bytes, bytes] = {}
        self._graphs: dict[Hashable, Graph] = {}

    def of(self, source: Proto, encoded: bytes, sequence: Proto | None) -> tuple[Graph, list[int]]:
        """Returns a computation's graph, and the id in each slot. Empties the sequence's ids."""
        columns, called_ids = columns_of(source, encoded)
        schedule, rest = None, b""
        if sequence is not None:
            schedule = tuple(map(LOCAL_MASK.__and__, sequence.instruction_ids[:]))
            sequence.ClearField("instruction_ids")
            rest = sequence.SerializeToString()
        key = columns, schedule, rest
        if (graph := self._graphs.get(key)) is None:
            try:
                graph = self._graphs[key] = Graph(self, source, *key)
            except KeyError:
                _name_the_broken_link(source, schedule or ())
        return graph, called_ids

    def learn(self, key: Hashable, source: Proto, at: int, operands: Sequence[int] = ()) -> _Facts:
        item = source.instructions[at]
        facts = self.facts[key] = _Facts(
            hashed(stripped(self._module, source, at, operands)),
            arity := len(item.operand_ids),
            len(item.control_predecessor_ids),
            len(item.called_computation_ids),
            arity > 0 and item.opcode == "compare",
        )
        return facts

    def hash_of_rest(self, source: Proto, rest: bytes) -> bytes:
        if rest not in self._rests:
            self._rests[rest] = hashed(type(source).FromString(rest))
        return self._rests[rest]


def _ranges(sizes: Sequence[int]) -> dict[int, range]:
    """Lays lists of these sizes end to end, and says where each one is that isn't empty."""
    ends = pairwise(accumulate(filter(None, sizes), initial=0))
    return {at: range(*pair) for at, pair in zip(compress(count(), sizes), ends, strict=True)}


def _name_the_broken_link(source: Proto, schedule: Sequence[int]) -> NoReturn:
    ids = [item.id for item in source.instructions]
    indices = InstructionIdTable(source, ids, ids)
    for item in source.instructions:
        indices.resolve(item.operand_ids, item, "operand_ids")
        indices.resolve(item.control_predecessor_ids, item, "control_predecessor_ids")
    indices.resolve([source.root_id], source, "root_id")
    indices.resolve(schedule, source, "the schedule")
    raise AssertionError("every id leads to an instruction")
