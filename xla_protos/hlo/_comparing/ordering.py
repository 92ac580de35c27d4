"""Orders a directed graph's nodes by its structure alone, whatever order they were stored in.

Operands have an order, so breadth-first search ranks every node that the root depends on. The
unreached nodes, which are mostly dead code, are ranked by Weisfeiler-Lehman color refinement.
"""

import struct
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from typing import NamedTuple, TypeAlias

from xla_protos.hlo._ids import topological_order

Ranks: TypeAlias = dict[int, int]  # Each node's place in an order. The keys are in that order.
_Edge: TypeAlias = tuple[int, int]  # An operand's position, or _CONTROL, and the other node.
_CONTROL = -1
# A round spreads colors from operands to users and back. Repeating until no color changes would
# take quadratic time on a zigzag of edges.
_REFINEMENT_ROUNDS = 2


class Digraph(NamedTuple):
    """Nodes count from 0. Each has a label, ordered operands, and unordered predecessors."""

    labels: Sequence[bytes]
    operands: Sequence[Sequence[int]]
    predecessors: Mapping[int, Sequence[int]]

    def inputs(self, node: int) -> list[_Edge]:
        controls = [(_CONTROL, other) for other in self.predecessors.get(node, ())]
        return [*enumerate(self.operands[node]), *controls]


def digest(*parts: object) -> bytes:
    """Hashes bytes, numbers, strings, and lists and tuples of them."""
    return sha256(repr(parts).encode()).digest()


def canonical_order(graph: Digraph, starts: Iterable[int]) -> Ranks:
    """Ranks `starts`, then their transitive operands, and then the unreached nodes."""
    order = list(dict.fromkeys(starts))
    ranks = {node: rank for rank, node in enumerate(order)}
    for node in order:
        for operand in graph.operands[node]:
            if operand not in ranks:
                ranks[operand] = len(order)
                order.append(operand)
    if len(order) < len(graph.labels):
        for node in _Unreached(graph, ranks).order():
            ranks[node] = len(ranks)
    return ranks


def graph_digest(graph: Digraph, ranks: Ranks) -> bytes:
    """Hashes the labels and edges in ranked order. Equal digests mean isomorphic graphs."""
    labels = [graph.labels[node] for node in ranks]
    operands = [graph.operands[node] for node in ranks]
    sizes = [len(ranks), *map(len, labels), *map(len, operands)]
    numbers = sizes + [ranks[operand] for row in operands for operand in row]
    controls = sorted(
        (ranks[node], sorted({ranks[other] for other in others}))
        for node, others in graph.predecessors.items()
    )
    packed = struct.pack(f"<{len(numbers)}I", *numbers)
    return sha256(packed + b"".join(labels) + repr(controls).encode()).digest()


class _Unreached:
    """The nodes that have no rank yet: dead code, and nodes that only control edges lead to."""

    def __init__(self, graph: Digraph, ranks: Ranks) -> None:
        self._graph, self._ranks = graph, ranks
        self._colors = {node: label for node, label in enumerate(graph.labels) if node not in ranks}
        self._inputs = {node: graph.inputs(node) for node in self._colors}
        self._users: dict[int, list[_Edge]] = defaultdict(list)
        for node in {*self._colors, *graph.predecessors}:
            for position, other in graph.inputs(node):
                self._users[other].append((position, node))

    def order(self) -> list[int]:
        colors = self._colors
        are_connected = self._graph.predecessors or not self._users.keys().isdisjoint(colors)
        if not are_connected or len(set(colors.values())) == len(colors):
            return sorted(colors, key=lambda node: self._signature(node, {}))  # Ties are identical.
        self._refine_colors()
        components, seen = [], set[int]()
        for node in colors:
            if node not in seen:
                members = self._component(node)
                seen.update(members)
                counts = Counter(colors[member] for member in members)
                rarest = min(members, key=lambda member: (counts[colors[member]], colors[member]))
                components.append(self._component(rarest))
        components.sort(key=lambda ranks: digest([self._signature(node, ranks) for node in ranks]))
        return [node for component in components for node in component]

    def _refine_colors(self) -> None:
        """Replaces each color with a hash of that color and the colors of the node's neighbors."""
        colors, inputs = self._colors, self._inputs
        order = topological_order(
            colors, lambda node: [other for _, other in inputs[node] if other in colors]
        )
        for _ in range(_REFINEMENT_ROUNDS):
            for nodes, edges in (order, inputs), (order[::-1], self._users):
                for node in nodes:
                    colors[node] = digest(colors[node], self._neighbors(edges[node], {}))

    def _component(self, start: int) -> Ranks:
        """Ranks the connected component of `start` depth first, following edges both ways."""
        component: Ranks = {}
        pending = [start]
        while pending:
            node = pending.pop()
            if node in component:
                continue
            component[node] = len(component)
            for edges in self._users[node], self._inputs[node]:
                new = [e for e in edges if e[1] in self._colors and e[1] not in component]
                new.sort(key=lambda edge: (edge[0], self._signature(edge[1], component)))
                pending += [other for _, other in new]
        return component

    def _signature(self, node: int, component: Ranks) -> tuple[bytes, Sequence[object]]:
        return self._colors[node], self._neighbors(self._inputs[node], component)

    def _neighbors(self, edges: list[_Edge], component: Ranks) -> Sequence[object]:
        """Describes the far end of each edge by the ranks and the color that it has so far."""
        ranks, colors = self._ranks, self._colors
        return sorted(
            (position, ranks.get(node, -1), component.get(node, -1), colors.get(node, b""))
            for position, node in edges
        )
