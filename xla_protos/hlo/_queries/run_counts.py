"""Counts how often instructions run, by propagating counts down the call graph.

The entry computation runs once. Any other runs the sum, over its call sites, of the site's own
count times the calls that the site makes. None stands for a count that the module doesn't give.
"""

from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

from xla_protos.hlo._base.ids import topological_order
from xla_protos.hlo._base.types import Instruction
from xla_protos.hlo._queries.call_graph import IndexedCallGraph, Site
from xla_protos.hlo._queries.loops import LoopReader

if TYPE_CHECKING:
    from xla_protos.hlo._module import Module

# Old releases list the callee on `async-update` and `async-done` too, but only the start runs it.
_CALLS_BY_OPCODE = {"call": 1, "fusion": 1, "async-start": 1, "async-update": 0, "async-done": 0}


def run_count(module: "Module", instruction: Instruction) -> int | None:
    """Returns how often an instruction runs in one run of the module, or None if unknown."""
    return run_counts(module, [instruction])[0]


def run_counts(module: "Module", instructions: Iterable[Instruction]) -> list[int | None]:
    parents = [module.parent(each).id for each in instructions]
    counts = computation_run_counts(module, parents)
    return [counts[parent] for parent in parents]


def computation_run_counts(module: "Module", ids: Iterable[int]) -> dict[int, int | None]:
    """Returns, by id, the counts of these computations and of all that lead to them.

    It visits each call site once, so it is the linear way to count many instructions.
    """

    @cache
    def call_sites(callee_id: int) -> list[tuple[int, int | None]]:
        """Returns each site's computation, and the calls that one run of the site makes."""
        callers = module.callers(callee_id)
        return [(module.parent(site).id, _calls_made(module, site, callee_id)) for site in callers]

    entry_id = module.entry.id
    counts: dict[int, int | None] = {}
    for callee_id in topological_order(ids, lambda callee: dict(call_sites(callee))):
        # In a recursive module, a caller has no count yet, which makes the cycle's counts unknown.
        terms = [_product(counts.get(caller), calls) for caller, calls in call_sites(callee_id)]
        if callee_id == entry_id:
            terms.append(1)
        counts[callee_id] = None if None in terms else sum(filter(None, terms))
    return counts


def _product(left: int | None, right: int | None) -> int | None:
    if left == 0 or right == 0:
        return 0
    return None if left is None or right is None else left * right


def _calls_made(module: "Module", site: Instruction, callee_id: int) -> int | None:
    # A loop's condition has no count: given a trip count, some backends skip the condition.
    if site.opcode == "while" and callee_id not in site.proto.called_computation_ids[1:]:
        loop = Site(module.parent(site).proto, site.proto)
        return LoopReader(IndexedCallGraph(module._index())).trip_count(loop)
    return _CALLS_BY_OPCODE.get(site.opcode)
