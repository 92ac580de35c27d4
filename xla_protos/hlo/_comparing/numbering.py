"""Orders a graph's nodes by its structure alone, so that how it was stored doesn't show."""

import struct
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import sha256
from itertools import chain
from typing import NamedTuple

# Each sweep tells dead nodes apart by what lies one more turn away, from operands to users and
# back. Repeating until nothing changes would take quadratic time on a zigzag.
_SWEEPS = 2
_UNORDERED = -1


class Digraph(NamedTuple):
    """Nodes are indices. Each has a label, a list of operands, and maybe a set of predecessors."""

    labels: Sequence[bytes]
    operands: Sequence[Sequence[int]]
    predecessors: Mapping[int, Sequence[int]]

    def edges(self, node: int) -> list[tuple[int, int]]:
        """Returns what a node points to, each after its position."""
        others = self.predecessors.get(node, ())
        return [*enumerate(self.operands[node]), *((_UNORDERED, other) for other in others)]


def digest(*parts: object) -> bytes:
    """Hashes bytes, numbers, strings, and lists and tuples of them."""
    return sha256(repr(parts).encode()).digest()


def operands_first(nodes: Iterable[int], operands: Sequence[Sequence[int]]) -> Iterator[int]:
    """Yields the nodes and all that they reach, each after its operands unless in a cycle."""
    seen: set[int] = set()
    pending = list(nodes)[::-1]
    while pending:
        node = pending.pop()
        if node < 0:
            yield ~node
        elif node not in seen:
            seen.add(node)
            pending.append(~node)
            pending += operands[node][::-1]


def numbered(graph: Digraph, first: Iterable[int]) -> dict[int, int]:
    """Numbers all nodes, in the dict's order: `first`, all that those read, and then the rest."""
    order = list(dict.fromkeys(first))
    numbers = {node: number for number, node in enumerate(order)}
    operands = graph.operands
    if len(order) < len(operands):
        for node in order:
            for operand in operands[node]:
                if operand not in numbers:
                    numbers[operand] = len(order)
                    order.append(operand)
    if len(order) < len(operands):
        for node in _Rest(graph, numbers).order():
            numbers[node] = len(numbers)
    return numbers


def described(graph: Digraph, numbers: Mapping[int, int]) -> bytes:
    """Hashes the nodes and their edges, as numbered. Equal results mean equal graphs."""
    labels = list(map(graph.labels.__getitem__, numbers))
    rows = list(map(graph.operands.__getitem__, numbers))
    counts = [len(labels), *map(len, labels), *map(len, rows)]
    counts += map(numbers.__getitem__, chain.from_iterable(rows))
    others = sorted(
        (numbers[node], sorted({numbers[other] for other in row}))
        for node, row in graph.predecessors.items()
    )
    parts = [struct.pack(f"<{len(counts)}I", *counts), *labels, repr(others).encode()]
    return sha256(b"".join(parts)).digest()


class _Rest:
    """The nodes that have no number yet: dead code, and what only a control edge leads to."""

    def __init__(self, graph: Digraph, numbers: Mapping[int, int]) -> None:
        self._graph, self._numbers = graph, numbers
        self._nodes = [node for node in range(len(graph.labels)) if node not in numbers]
        self._down = {node: graph.edges(node) for node in self._nodes}
        self._up: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for node in {*self._nodes, *graph.predecessors}:
            for position, other in graph.edges(node):
                self._up[other].append((position, node))
        self._colors = {node: graph.labels[node] for node in self._nodes}

    def order(self) -> list[int]:
        colors = self._colors
        linked = self._graph.predecessors or not self._up.keys().isdisjoint(colors)
        if not linked or len(set(colors.values())) == len(colors):  # Any ties are true twins.
            return sorted(colors, key=lambda node: (colors[node], self._links(node, {})))
        self._refine()
        pieces, seen = [], set[int]()
        for node in self._nodes:
            if node not in seen:
                piece = self._walk(node)
                seen.update(piece)
                counts = Counter(map(colors.__getitem__, piece))
                pieces.append(self._walk(min(piece, key=lambda n: (counts[colors[n]], colors[n]))))
        return [node for piece in sorted(pieces, key=self._shape) for node in piece]

    def _refine(self) -> None:
        """Gives each node a color that sums up its surroundings."""
        inner: list[list[int]] = [[]] * len(self._graph.labels)
        for node, edges in self._down.items():
            inner[node] = [other for _, other in edges if other in self._down]
        order = list(operands_first(self._nodes, inner))
        for nodes, neighbors in [(order, self._down), (order[::-1], self._up)] * _SWEEPS:
            for node in nodes:
                around = sorted((at, self._mark(other, {})) for at, other in neighbors[node])
                self._colors[node] = digest(self._colors[node], around)

    def _mark(self, node: int, piece: Mapping[int, int]) -> tuple[int, int, bytes]:
        """Says all that is known of a node so far."""
        return self._numbers.get(node, -1), piece.get(node, -1), self._colors.get(node, b"")

    def _walk(self, start: int) -> dict[int, int]:
        """Numbers the connected piece around `start`, following edges both ways."""
        piece: dict[int, int] = {}

        def rank(edge: tuple[int, int]) -> object:
            at, node = edge
            return at, self._colors[node], self._links(node, piece)

        pending = [start]
        while pending:
            node = pending.pop()
            if node not in piece:
                piece[node] = len(piece)
                for edges in self._up[node], self._down[node]:
                    fresh = [e for e in edges if e[1] in self._colors and e[1] not in piece]
                    pending += [other for _, other in sorted(fresh, key=rank)]  # type: ignore[arg-type]
        return piece

    def _links(self, node: int, piece: Mapping[int, int]) -> Sequence[object]:
        return sorted((at, self._mark(other, piece)) for at, other in self._down[node])

    def _shape(self, piece: Mapping[int, int]) -> bytes:
        return digest([(self._colors[node], self._links(node, piece)) for node in piece])
