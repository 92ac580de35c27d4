"""Restores what XLA demands of stored order and of the schedule, by topological sorting."""

from collections import defaultdict
from itertools import pairwise

from xla_protos._core.schema.pool import Proto
from xla_protos._core.wrappers.watching import will_edit
from xla_protos.hlo._base.ids import topological_order
from xla_protos.hlo._base.references import thread_of
from xla_protos.hlo._index.computation_index import ComputationIndex, refuse_cycle
from xla_protos.hlo._index.edges import Edges
from xla_protos.hlo._index.listing import Listing, Rank
from xla_protos.hlo._index.module_index import ModuleIndex


def order_instructions(index: ModuleIndex, computation: ComputationIndex) -> None:
    """Stores a computation's inputs before their readers, and brings its sequence up to date."""
    views, proto = computation.views, computation.computation.proto
    order = computation.topological_ranks()
    if proto.id in index.module.schedule.sequences:
        ids = index.module.schedule.sequences[proto.id].instruction_ids
        listed = list(map(computation.ids().find, ids[:]))
        scheduled = [rank for rank in dict.fromkeys(listed) if rank is not None]
        updated = _reschedule(
            scheduled, order, computation.edges(), computation.rank(computation.root())
        )
        if updated != listed:
            ids[:] = [views[rank].proto.id for rank in updated]
    _store_in_order(proto, "instructions", computation, order)


def _reschedule(scheduled: list[Rank], order: list[Rank], edges: Edges, root: Rank) -> list[Rank]:
    """Adds the unscheduled instructions to a sequence, and mends it where new edges forbid it.

    A new instruction runs right after its last input, so that it reads a buffer before anything
    overwrites the buffer. If it has no scheduled input, it runs just before its first reader.
    """
    inputs = edges.inputs
    old_places = {rank: place for place, rank in enumerate(scheduled)}
    places, new_after, isolated = old_places.copy(), defaultdict(list), []
    for rank in order:
        if rank not in old_places:
            places[rank] = max((places[needed] for needed in inputs[rank]), default=-1)
            if places[rank] >= 0:
                new_after[places[rank]].append(rank)
            elif not edges.uses.get(rank):
                isolated.append(rank)
    draft = [each for rank in scheduled for each in (rank, *new_after.get(places[rank], ()))]
    end = len(draft) - 1 if draft[-1:] == [root] else len(draft)
    draft[end:end] = isolated

    def breaks(sequence: list[Rank]) -> int:
        """Counts the places where the old instructions no longer follow each other."""
        kept = [old_places[rank] for rank in sequence if rank in old_places]
        return sum(second != first + 1 for first, second in pairwise([-1, *kept]))

    # Either move late inputs forward, or move early readers back: whichever disturbs less.
    inputs_advanced = topological_order(draft, inputs.__getitem__)
    if not breaks(inputs_advanced):
        return inputs_advanced
    backward = topological_order(reversed(draft), lambda rank: sorted(edges.readers(rank)))
    readers_delayed = topological_order(reversed(backward), inputs.__getitem__)
    return min(inputs_advanced, readers_delayed, key=breaks)


def order_computations(index: ModuleIndex) -> None:
    """Stores each computation before its callers."""
    views, ranks = index.computations.views, index.computations.ranks

    def callees(rank: Rank) -> list[Rank]:
        callers = (item for item in views[rank].proto.instructions if item.called_computation_ids)
        return [ranks[id(callee.proto)] for item in callers for callee in index.callees(item)]

    order = topological_order(
        views, callees, lambda caller, callee: refuse_cycle(views[caller], views[callee])
    )
    _store_in_order(index.module, "computations", index.computations, order)


def update_fusion_bodies(index: ModuleIndex) -> None:
    """Sets `is_fusion_computation` where a fusion calls. Only other computations are scheduled."""
    module, entry = index.module, index.entry()
    sequences = module.schedule.sequences
    scheduled = [each for each in module.computations if each.id in sequences]
    for computation_id in set(sequences) - {each.id for each in scheduled}:
        del sequences[computation_id]
    threads = set(map(thread_of, [entry.proto, *scheduled])) if module.HasField("schedule") else ()
    for view in index.computations.views.values():
        computation = view.proto
        is_body = any(caller.opcode == "fusion" for caller in index.callers(view))
        computation.is_fusion_computation = is_body
        if is_body and computation.id in sequences:
            del sequences[computation.id]
        elif not is_body and computation.id not in sequences and thread_of(computation) in threads:
            ids = [item.id for item in computation.instructions]
            sequences[computation.id].instruction_ids.extend(ids)


def _store_in_order(owner: Proto, field: str, listing: Listing[Proto], order: list[Rank]) -> None:
    if order != list(listing.views):
        places = {id(listing.views[rank].proto): place for place, rank in enumerate(order)}
        will_edit(owner, field)
        getattr(owner, field).sort(key=lambda proto: places[id(proto)])
