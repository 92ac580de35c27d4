"""A module's canonical form, on which both the fingerprint and the diff rest."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from hashlib import sha256
from itertools import chain

from xla_protos._schema.pool import Proto
from xla_protos.hlo._comparing.columns import split_module
from xla_protos.hlo._comparing.contents import hashed, stripped
from xla_protos.hlo._comparing.graphs import Graphs
from xla_protos.hlo._comparing.numbering import Digraph, described, numbered, operands_first
from xla_protos.hlo._ids import IdTable
from xla_protos.hlo._module import Module, proto_of_module

MODULE_IGNORES = (
    "name",
    "id",
    "pjrt_id",
    "entry_computation_name",
    "entry_computation_id",
    "payloads",
    "stack_frame_index",
    "original_value_recovery_table",
)


def fingerprint(module: Module) -> str:
    """Returns 64 hex digits, which two modules share exactly when `diff` finds no change.

    Ids, names, stored order, metadata and the choice among XLA's encodings don't count. The value
    may change with this package's version. Raises `ContentError` for a dangling or repeated id.
    """
    return Form(module).fingerprint


class Form:
    """A module as graphs of hashes. Computations and instructions go by their stored index."""

    def __init__(self, module: Module, like: "Form | None" = None) -> None:
        """Reuses the work done for `like`, unless an interned config means another thing there."""
        self.source = source = proto_of_module(module)
        self.graphs: Graphs = Graphs(source)
        if like and like.source.payloads == source.payloads:
            self.graphs = like.graphs
        encodings, self.rest = split_module(source)  # `rest` ends as what is in no computation.
        computations = source.computations[:]
        ids = [computation.id for computation in computations]
        self.indices = IdTable(source, ids, range(len(ids)))
        (self.entry,) = self.indices.resolve([module.entry.id], source, "entry_computation_id")
        sequences = dict(self.rest.schedule.sequences)
        self.indices.resolve(list(sequences), source, "the schedule")
        self.bodies = [
            Body(self, *parts)
            for parts in zip(computations, encodings, map(sequences.get, ids), strict=True)
        ]
        if sequences:
            self.rest.schedule.ClearField("sequences")
        for name in MODULE_IGNORES:
            self.rest.ClearField(name)

        calls = [body.calls for body in self.bodies]
        callers = Counter(chain.from_iterable(calls))
        for index in operands_first([self.entry, *range(len(calls))], calls):
            calls[index] = self.bodies[index].finish(self.bodies, callers)
        graph = Digraph([body.digest for body in self.bodies], calls, {})
        numbers = numbered(graph, [self.entry])
        self.fingerprint = sha256(hashed(self.rest) + described(graph, numbers)).hexdigest()


class Body:
    """One computation of a `Form`: its graph, which twins share, and the computations it calls."""

    digest = b""  # Until it is finished, which a cycle of calls doesn't wait for.

    def __init__(self, form: Form, source: Proto, encoded: bytes, sequence: Proto | None) -> None:
        self.source, self._module = source, form.source
        self.graph, called_ids = form.graphs.of(source, encoded, sequence)
        if None in map(form.indices.find, called_ids):
            for item in source.instructions:
                form.indices.resolve(item.called_computation_ids, item, "called_computation_ids")
        self._by_slot = form.indices.resolve(called_ids, source, "called_computation_ids")
        self.calls = self._by_slot  # In canonical order, once it is finished.

    def finish(self, bodies: Sequence["Body"], callers: Mapping[int, int]) -> list[int]:
        """Numbers and hashes it, once its callees are. Returns those in canonical order."""
        callees = tuple([(bodies[index].digest, callers[index]) for index in self.calls])
        self.labels, self.numbers, self.digest, order = self.graph.calling(callees)
        self.calls = list(map(self._by_slot.__getitem__, order))
        return self.calls

    @cached_property
    def callees(self) -> dict[int, Sequence[int]]:
        """Maps each instruction that calls computations to those."""
        return {
            at: self._by_slot[slots.start : slots.stop] for at, slots in self.graph.slots.items()
        }

    def stripped(self, at: int) -> Proto:
        """Returns a copy of an instruction with just what its contents hash stands for."""
        return stripped(self._module, self.source, at, self.graph.operands[at])
