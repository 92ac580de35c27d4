"""Pairs the instructions of two computations, by greedy propagation in linear time.

Value numbering gives the first pairs: instructions that compute the same value, which no other
instruction does. Each pair then suggests more among its operands and users. A weaker likeness,
such as the opcode alone, is tried only when the stronger ones have run out.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property

from xla_protos.hlo._base.ids import topological_order
from xla_protos.hlo._comparing.fingerprint import CanonicalComputation

Likeness = Callable[["_Side", int], Hashable]  # Gives equal keys to instructions that are alike.
# For each side, maps the positions of its parameters to keys that stand in for their numbers.
ParameterKeys = tuple[Mapping[int, Hashable], Mapping[int, Hashable]]
_CALLER = -1  # Stands for the computation's caller, whose one operand is the root.
# How often one instruction's operands are searched on behalf of its users. Without a limit, an
# instruction with many operands and many users would take quadratic time.
_MAX_SEARCHES = 16


def match(
    left: CanonicalComputation, right: CanonicalComputation, keys: ParameterKeys | None = None
) -> dict[int, int]:
    """Maps the position of each left instruction that has a partner to that partner's position."""
    if left.digest == right.digest:
        return dict(zip(left.numbers, right.numbers, strict=True))
    return _Matcher(left, right, keys or ({}, {})).run()


def number_values(
    left: CanonicalComputation, right: CanonicalComputation, keys: ParameterKeys
) -> tuple[list[int], list[int]]:
    """Gives equal numbers to the instructions that surely have the same value, as a copy has."""
    numbering: dict[Hashable, int] = {}
    return (
        _Side(left, numbering, keys[0], through_copies=True).value_numbers,
        _Side(right, numbering, keys[1], through_copies=True).value_numbers,
    )


class _Side:
    """One of the two computations. Its nodes are the positions of its instructions."""

    def __init__(
        self,
        computation: CanonicalComputation,
        numbering: dict[Hashable, int],
        parameter_keys: Mapping[int, Hashable],
        through_copies: bool = False,
    ) -> None:
        self.computation, self.operands = computation, computation.operands
        self._parameter_keys = parameter_keys
        self._labels: list[Hashable] = list(computation.labels)
        for node, key in parameter_keys.items():
            shape = computation.proto.instructions[node].shape
            self._labels[node] = key, shape.element_type, *shape.dimensions
        self.order = topological_order(computation.numbers, self.operands.__getitem__)
        self.pair_numbers: dict[int, int] = {}  # Partners have the same number.
        self.value_numbers = values = [-1] * len(self.order)
        for node in self.order:
            expression = self._labels[node], *map(values.__getitem__, self.operands[node])
            values[node] = numbering.setdefault(expression, len(numbering))
            if through_copies and computation.proto.instructions[node].opcode == "copy":
                values[node] = values[(*self.operands[node], node)[0]]
        self._searches = Counter[int]()
        self._operand_pairs: dict[int, list[int]] = defaultdict(list)
        self._operand_keys: dict[int, str] = {}

    @cached_property
    def users(self) -> dict[int, list[int]]:
        users = defaultdict(list)
        for node in self.order:
            for operand in dict.fromkeys(self.operands[node]):
                users[operand].append(node)
        return users

    def unpaired(self, nodes: Iterable[int]) -> list[int]:
        return [node for node in nodes if node not in self.pair_numbers]

    def unique(self, nodes: Iterable[int], likeness: Likeness) -> dict[Hashable, int]:
        """Maps each key that exactly one of the unpaired nodes has to that node."""
        keyed = [(likeness(self, node), node) for node in self.unpaired(nodes)]
        by_key = dict(keyed)
        for key, node in keyed:
            if by_key.get(key, node) != node:
                del by_key[key]
        return by_key

    def parameters(self) -> list[int]:
        instructions = self.computation.proto.instructions
        leaves = self.unpaired(node for node in self.order if not self.operands[node])
        return [node for node in leaves if instructions[node].opcode == "parameter"]

    def operands_to_search(self, node: int) -> Sequence[int]:
        self._searches[node] += 1
        return self.operands[node] if self._searches[node] <= _MAX_SEARCHES else ()

    # The likenesses, from strong to weak. `object()` is a key that equals no other.

    def by_value(self, node: int) -> Hashable:
        return self.value_numbers[node]

    def by_label(self, node: int) -> Hashable:
        return self._labels[node]

    def by_contents(self, node: int) -> Hashable:
        if node in self._parameter_keys:
            return self._labels[node]
        return self.computation.contents[node]

    def by_opcode(self, node: int) -> Hashable:
        instruction = self.computation.proto.instructions[node]
        return instruction.opcode, self._parameter_keys.get(node, instruction.parameter_number)

    def by_operands(self, node: int) -> Hashable:
        """Equal for instructions whose operands are all partners."""
        if node not in self._operand_keys:
            operands, found = self.operands[node], self._operand_pairs[node]
            while len(found) < len(operands) and operands[len(found)] in self.pair_numbers:
                found.append(self.pair_numbers[operands[len(found)]])  # The next call resumes here.
            if not operands or len(found) < len(operands):
                return object()
            self._operand_keys[node] = repr(found)
        return self._operand_keys[node]

    def by_control_flow(self, node: int) -> Hashable:
        """Equal for any two loops or conditionals, as an unpaired one has its whole body listed."""
        opcode = self.computation.proto.instructions[node].opcode
        return opcode if opcode in ("while", "conditional") else object()


class _Matcher:
    """In its methods, `x` and `a` are nodes of the left side, and `y` and `b` of the right."""

    def __init__(
        self, left: CanonicalComputation, right: CanonicalComputation, keys: ParameterKeys
    ) -> None:
        numbering: dict[Hashable, int] = {}
        self._left, self._right = _Side(left, numbering, keys[0]), _Side(right, numbering, keys[1])
        self._pairs: list[tuple[int, int]] = []
        self._rules: list[tuple[Callable[[int, int, Likeness], None], Likeness]] = [
            (self._pair_operands, _Side.by_label),
            (self._pair_users, _Side.by_value),
            (self._pair_users, _Side.by_label),
            (self._pair_past_insertion, _Side.by_label),
            (self._pair_operands, _Side.by_contents),
            (self._pair_users, _Side.by_contents),
            (self._pair_operands, _Side.by_opcode),
            (self._pair_users, _Side.by_opcode),
            (self._pair_past_insertion, _Side.by_opcode),
            (self._pair_operands, _Side.by_operands),
            (self._pair_users, _Side.by_operands),
        ]
        self._pairs_seen = [0] * len(self._rules)  # How many pairs each rule has been applied to.

    def run(self) -> dict[int, int]:
        left, right = self._left, self._right
        self._pair_unique(left.order, right.order, _Side.by_value)
        self._pair_unique(left.parameters(), right.parameters(), _Side.by_opcode)
        self._pairs.append((_CALLER, _CALLER))
        self._propagate()
        # What is left has no paired neighbor to go by, so pair alike instructions in order.
        for likeness in _Side.by_value, _Side.by_label, _Side.by_control_flow:
            candidates: dict[Hashable, deque[int]] = defaultdict(deque)
            for y in right.unpaired(right.order):
                candidates[likeness(right, y)].append(y)
            for x in left.unpaired(left.order):
                alike = candidates[likeness(left, x)]
                while alike and x not in left.pair_numbers:
                    self._pair(x, alike.popleft())
                    self._propagate()
        return {x: y for x, y in self._pairs if x != _CALLER}

    def _propagate(self) -> None:
        """Applies each rule to each pair once, and returns to the first rule after a new pair."""
        pairs, seen, level = self._pairs, self._pairs_seen, 0
        most_pairs = min(len(self._left.order), len(self._right.order))
        while level < len(self._rules) and len(self._left.pair_numbers) < most_pairs:
            rule, likeness = self._rules[level]
            count = len(pairs)
            while seen[level] < len(pairs) and (level == 0 or len(pairs) == count):
                rule(*pairs[seen[level]], likeness)
                seen[level] += 1
            level = 0 if len(pairs) > count else level + 1

    def _pair(self, x: int, y: int) -> None:
        left, right = self._left.pair_numbers, self._right.pair_numbers
        if x not in left and y not in right:
            left[x] = right[y] = len(self._pairs)
            self._pairs.append((x, y))

    def _pair_unique(self, lefts: Sequence[int], rights: Sequence[int], likeness: Likeness) -> None:
        """Pairs two nodes if each is the only one on its side to have their key."""
        candidates = self._right.unique(rights, likeness)
        for key, x in self._left.unique(lefts, likeness).items():
            if key in candidates:
                self._pair(x, candidates[key])

    def _unpaired_operands(self, a: int, b: int) -> list[tuple[int, int]]:
        """Returns the operands of two partners, position by position, where both are unpaired."""
        left, right = self._left, self._right
        if a == _CALLER:
            both: Iterable[tuple[int, int]] = [(left.computation.root, right.computation.root)]
        else:
            both = zip(left.operands[a], right.operands[b], strict=False)
        return [
            (x, y) for x, y in both if x not in left.pair_numbers and y not in right.pair_numbers
        ]

    def _pair_operands(self, a: int, b: int, likeness: Likeness) -> None:
        for x, y in self._unpaired_operands(a, b):
            if likeness(self._left, x) == likeness(self._right, y):
                self._pair(x, y)

    def _pair_users(self, a: int, b: int, likeness: Likeness) -> None:
        if users := self._left.unpaired(self._left.users[a]):
            self._pair_unique(users, self._right.users[b], likeness)

    def _pair_past_insertion(self, a: int, b: int, likeness: Likeness) -> None:
        """Looks for an operand's partner behind an instruction that only one side has."""
        for x, y in self._unpaired_operands(a, b):
            self._pair_unique([x], self._right.operands_to_search(y), likeness)
            self._pair_unique(self._left.operands_to_search(x), [y], likeness)
