"""The edges between the instructions of one computation, which go by their ranks.

Each edge is stored at both ends, so that an input can be replaced without reading the others.
A new edge is tested for a cycle by a two-way search, which an incremental topological numbering
keeps short.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import count
from typing import TypeVar

from xla_protos.hlo._base.ids import topological_order
from xla_protos.hlo._index.listing import Rank

Node = TypeVar("Node", bound=Hashable)


class Edges:
    """`inputs` has each instruction's operands, and then its control predecessors.

    `uses` has, for each instruction, the (reader, position) of every place where it is an input.
    """

    def __init__(self, inputs: dict[Rank, list[Rank]]) -> None:
        self.inputs = inputs
        self.uses: dict[Rank, set[tuple[Rank, int]]] = defaultdict(set)
        for reader, ranks in inputs.items():
            for position, rank in enumerate(ranks):
                self.uses[rank].add((reader, position))
        # No instruction has a lower level than any of its inputs. Made by the first cycle test.
        self._levels: dict[Rank, int] | None = None
        self._search_budget = 0

    def set_inputs(self, reader: Rank, inputs: list[Rank]) -> None:
        if self.inputs.get(reader) == inputs:
            return
        for position, old in enumerate(self.inputs.get(reader, ())):
            self.uses[old].remove((reader, position))
        self.inputs[reader] = inputs
        for position, new in enumerate(inputs):
            self.uses[new].add((reader, position))
        if self._levels is not None and all(new in self._levels for new in inputs):
            above_inputs = max(map(self._levels.__getitem__, inputs), default=0) + 1
            self._levels.setdefault(reader, above_inputs)
            self._restore_levels(reader, inputs)
        else:
            self._levels = None

    def replace_input(self, reader: Rank, position: int, new: Rank) -> None:
        self.uses[self.inputs[reader][position]].remove((reader, position))
        self.inputs[reader][position] = new
        self.uses[new].add((reader, position))
        self._restore_levels(reader, [new])

    def remove(self, unused: Rank) -> None:
        self.set_inputs(unused, [])
        del self.inputs[unused]
        if self._levels is not None:
            del self._levels[unused]

    def readers(self, rank: Rank) -> Iterator[Rank]:
        return (reader for reader, _ in self.uses.get(rank, ()))

    def closes_cycle(self, reader: Rank, new_input: Rank) -> bool:
        """Says whether `new_input` depends on `reader`. If not, puts their levels in order."""
        # Searches leave many equal levels, which make later searches long. So number anew once
        # the searches have moved more nodes than the graph has.
        if self._levels is None or self._search_budget < 0:
            order = topological_order(self.inputs, self.inputs.__getitem__)
            self._levels, self._search_budget = dict(zip(order, count())), len(order)
        levels = self._levels
        low, high = levels[reader], levels[new_input]
        if high < low:
            return False
        # Any path from `reader` to `new_input` has levels from `low` to `high`. An edge out of that
        # range becomes a self-loop, so that the two searches still alternate at every edge.
        closed_side = two_way_search(
            reader,
            new_input,
            successors=lambda rank: (n if levels[n] <= high else rank for n in self.readers(rank)),
            predecessors=lambda rank: (n if levels[n] >= low else rank for n in self.inputs[rank]),
        )
        if closed_side is None:
            return True
        levels.update(dict.fromkeys(closed_side, high if reader in closed_side else low))
        self._search_budget -= len(closed_side)
        return False

    def _restore_levels(self, reader: Rank, new_inputs: list[Rank]) -> None:
        for new in new_inputs:
            is_above = self._levels is not None and self._levels[new] > self._levels[reader]
            if is_above and self.closes_cycle(reader, new):
                self._levels = None  # A plain edit made a cycle, so no levels are valid.


def two_way_search(
    start: Node,
    goal: Node,
    successors: Callable[[Node], Iterable[Node]],
    predecessors: Callable[[Node], Iterable[Node]],
) -> set[Node] | None:
    """Returns None if a path leads from `start` to `goal`.

    It searches forward from `start` and backward from `goal` in turns, one edge at a time, and
    otherwise returns the nodes of whichever search ran out first.
    """
    ahead, behind = {start}, {goal}
    searches = [
        (_breadth_first(start, successors, ahead), ahead, behind),
        (_breadth_first(goal, predecessors, behind), behind, ahead),
    ]
    while True:
        for search, reached, reached_by_other in searches:
            node = next(search, None)
            if node is None:
                return reached
            if node in reached_by_other:
                return None


def _breadth_first(
    start: Node, neighbors: Callable[[Node], Iterable[Node]], reached: set[Node]
) -> Iterator[Node]:
    """Yields `start`, and then the far end of each edge that it follows. Fills `reached`."""
    yield start
    queue = [start]
    for node in queue:
        for neighbor in neighbors(node):
            if neighbor not in reached:
                reached.add(neighbor)
                queue.append(neighbor)
            yield neighbor
