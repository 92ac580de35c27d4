"""Walks between the computations of a module, as pb2 messages. A dangling id raises.

`CallGraph` reads only what it is asked for, so it suits a single pass over a module that has no
index, or whose index may have missed an edit. `IndexedCallGraph` suits a question between edits.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Container
from functools import cached_property
from typing import NamedTuple, TypeAlias

from xla_protos.hlo._base.ids import LOCAL_MASK
from xla_protos.hlo._base.types import Computation, ComputationPb, InstructionPb, ModulePb
from xla_protos.hlo._index.module_index import ModuleIndex

Finder: TypeAlias = Callable[[int], InstructionPb]  # From a local id, in one computation.


class Site(NamedTuple):
    within: ComputationPb
    item: InstructionPb


class CallGraph:
    """The module's graph must not change while this is in use."""

    def __init__(self, module: ModulePb) -> None:
        self.module = module
        self._finders: dict[int, Finder] = {}

    def finder(self, computation: ComputationPb) -> Finder:
        if (finder := self._finders.get(computation.id)) is None:
            items = {item.id & LOCAL_MASK: item for item in computation.instructions[:]}
            finder = self._finders[computation.id] = items.__getitem__
        return finder

    def callee(self, caller: InstructionPb, number: int) -> ComputationPb:
        return self._computations[caller.called_computation_ids[number]]

    def callers(self, callee: ComputationPb) -> Collection[Site]:
        return self._callers.get(callee.id, ())

    def sites(self, opcodes: Container[str]) -> list[Site]:
        """Returns every instruction that has one of these opcodes."""
        return [
            Site(within, item)
            for within, items in self._instructions
            for item in items
            if item.opcode in opcodes
        ]

    @cached_property
    def _computations(self) -> dict[int, ComputationPb]:
        return {each.id: each for each in self.module.computations[:]}

    @cached_property
    def _instructions(self) -> list[tuple[ComputationPb, list[InstructionPb]]]:
        return [(each, each.instructions[:]) for each in self.module.computations[:]]

    @cached_property
    def _callers(self) -> dict[int, list[Site]]:
        callers = defaultdict(list)
        for within, items in self._instructions:
            for item in items:
                if callee_ids := item.called_computation_ids:
                    for callee_id in callee_ids[:]:
                        callers[callee_id].append(Site(within, item))
        return callers


class IndexedCallGraph(CallGraph):
    def __init__(self, index: ModuleIndex) -> None:
        super().__init__(index.module)
        self._index = index

    def finder(self, computation: ComputationPb) -> Finder:
        owner = self._index.of(Computation.wrap(computation))
        return lambda local_id: owner.resolve([local_id], computation, "operand_ids")[0].proto

    def callee(self, caller: InstructionPb, number: int) -> ComputationPb:
        return self._index.callees(caller)[number].proto

    def callers(self, callee: ComputationPb) -> Collection[Site]:
        found = self._index.callers(Computation.wrap(callee))
        return [Site(self._index.owner(each).computation.proto, each.proto) for each in found]
