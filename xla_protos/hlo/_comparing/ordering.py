"""Orders a directed graph's nodes by its structure alone, whatever order they were stored in.

Operands have an order, so breadth-first search numbers every node that the root depends on. The
unreached nodes, which are mostly dead code, are numbered by Weisfeiler-Lehman color refinement.
"""

import struct
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from typing import NamedTuple, TypeAlias

from xla_protos.hlo._base.ids import topological_order

Numbering: TypeAlias = dict[int, int]  # Each node's place in an order. The keys are in that order.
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


def canonical_order(graph: Digraph, starts: Iterable[int]) -> Numbering:
    """Numbers `starts`, then their transitive operands, and then the unreached nodes."""
    order = list(dict.fromkeys(starts))
    numbers = {node: number for number, node in enumerate(order)}
    for node in order:
        for operand in graph.operands[node]:
            if operand not in numbers:
                numbers[operand] = len(order)
                order.append(operand)
    if len(order) < len(graph.labels):
        for node in _Unreached(graph, numbers).order():
            numbers[node] = len(numbers)
    return numbers


def graph_digest(graph: Digraph, numbers: Numbering) -> bytes:
    """Hashes the labels and edges in numbered order. Equal digests mean isomorphic graphs."""
    labels = [graph.labels[node] for node in numbers]
    operands = [graph.operands[node] for node in numbers]
    sizes = [len(numbers), *map(len, labels), *map(len, operands)]
    values = sizes + [numbers[operand] for row in operands for operand in row]
    controls = sorted(
        (numbers[node], sorted({numbers[other] for other in others}))
        for node, others in graph.predecessors.items()
    )
    packed = struct.pack(f"<{len(values)}I", *values)
    return sha256(packed + b"".join(labels) + repr(controls).encode()).digest()


class _Unreached:
    """The nodes that have no number yet: dead code, and nodes that only control edges lead to."""

    def __init__(self, graph: Digraph, numbers: Numbering) -> None:
        self._graph, self._numbers = graph, numbers
        self._colors = {n: label for n, label in enumerate(graph.labels) if n not in numbers}
        self._inputs = {node: graph.inputs(node) for node in self._colors}
        self._users: dict[int, list[_Edge]] = defaultdict(list)
        for node in {*self._colors, *graph.predecessors}:
            for position, other in graph.inputs(node):
                self._users[other].append((position, node))

    def order(self) -> list[int]:
        colors = self._colors
        are_connected = self._graph.predecessors or not self._users.keys().isdisjoint(colors)
        if not are_connected or len(set(colors.values())) == len(colors):
            return sorted(colors, key=lambda node: self._sort_key(node, {}))  # Ties are identical.
        self._refine_colors()
        components, seen = [], set[int]()
        for node in colors:
            if node not in seen:
                members = self._component(node)
                seen.update(members)
                counts = Counter(colors[member] for member in members)
                rarest = min(members, key=lambda member: (counts[colors[member]], colors[member]))
                components.append(self._component(rarest))
        components.sort(key=lambda each: digest([self._sort_key(node, each) for node in each]))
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

    def _component(self, start: int) -> Numbering:
        """Numbers the connected component of `start` depth first, following edges both ways."""
        component: Numbering = {}
        pending = [start]
        while pending:
            node = pending.pop()
            if node in component:
                continue
            component[node] = len(component)
            for edges in self._users[node], self._inputs[node]:
                new = [e for e in edges if e[1] in self._colors and e[1] not in component]
                new.sort(key=lambda edge: (edge[0], self._sort_key(edge[1], component)))
                pending += [other for _, other in new]
        return component

    def _sort_key(self, node: int, component: Numbering) -> tuple[bytes, Sequence[object]]:
        return self._colors[node], self._neighbors(self._inputs[node], component)

    def _neighbors(self, edges: list[_Edge], component: Numbering) -> Sequence[object]:
        """Describes the far end of each edge by the numbers and the color that it has so far."""
        numbers, colors = self._numbers, self._colors
        return sorted(
            (position, numbers.get(node, -1), component.get(node, -1), colors.get(node, b""))
            for position, node in edges
        )
