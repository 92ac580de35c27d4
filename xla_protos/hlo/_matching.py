"""Decides which instruction of one computation stands for which of another, in linear time.

Pairs that are beyond doubt come first, and each pair suggests more among its neighbors. A weaker
likeness is tried only when the stronger ones have run out.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence

from xla_protos.hlo._fingerprint import Body
from xla_protos.hlo._numbering import operands_first

Key = Callable[["_Side", int], Hashable]


class _Side:
    def __init__(self, body: Body, values: dict[Hashable, int]) -> None:
        self.body, self.operands = body, body.operands
        self.partners: dict[int, int] = {}
        self.pairs: dict[int, int] = {}  # The same number on both sides.
        self.users: list[list[int]] = [[] for _ in body.operands]
        # Equal for instructions that compute the same from the same, on either side.
        self.values = [-1] * len(body.operands)
        self.order = list(operands_first(body.numbers, body.operands))
        for at in self.order:
            key = body.labels[at], *[self.values[operand] for operand in body.operands[at]]
            self.values[at] = values.setdefault(key, len(values))
            for operand in dict.fromkeys(body.operands[at]):
                self.users[operand].append(at)

    def free(self, nodes: Iterable[int]) -> list[int]:
        return [at for at in nodes if at not in self.partners]

    def value(self, at: int) -> Hashable:
        return self.values[at]

    def label(self, at: int) -> Hashable:
        return self.body.labels[at]

    def content(self, at: int) -> Hashable:
        return self.body.contents[at]

    def opcode(self, at: int) -> Hashable:
        instruction = self.body.instructions[at]
        return instruction.opcode, instruction.parameter_number

    def inputs(self, at: int) -> Hashable:
        """Equal for instructions whose operands are all partners."""
        found = tuple(self.pairs.get(operand) for operand in self.operands[at])
        return found if found and None not in found else object()

    def parameter(self, at: int) -> Hashable:
        instruction = self.body.instructions[at]
        return instruction.parameter_number if instruction.opcode == "parameter" else object()


def match(left: Body, right: Body) -> dict[int, int]:
    """Maps the index of each left instruction that has a partner to that partner's."""
    if left.digest == right.digest:
        return dict(zip(left.numbers, right.numbers, strict=True))
    return _Matcher(left, right).run()


class _Matcher:
    def __init__(self, left: Body, right: Body) -> None:
        values: dict[Hashable, int] = {}
        self._left, self._right = _Side(left, values), _Side(right, values)
        self._rules: list[tuple[Callable[[int, int, Key], None], Key]] = [
            (self._neighbors, _Side.value),
            (self._neighbors, _Side.label),
            (self._past_one, _Side.label),
            (self._neighbors, _Side.content),
            (self._neighbors, _Side.opcode),
            (self._past_one, _Side.opcode),
            (self._neighbors, _Side.inputs),
        ]
        self._found: list[tuple[int, int]] = []

    def run(self) -> dict[int, int]:
        left, right = self._left, self._right
        self._unique(left.order, right.order, _Side.value)
        self._unique(left.order, right.order, _Side.parameter)
        self._found.append((_RESULT, _RESULT))
        done = [0] * len(self._rules)
        self._spread(done)
        for key in _Side.value, _Side.label:
            waiting = _grouped(right, right.order, key)
            for a in left.order:
                others = waiting.get(key(left, a), deque())
                while others and a not in left.partners:
                    self._pair(a, others.popleft())
                    self._spread(done)
        return left.partners

    def _spread(self, done: list[int]) -> None:
        """Applies each rule to each pair once. `done` counts the pairs that each has seen."""
        found, level = self._found, 0
        while level < len(done):
            if len(self._left.partners) in (len(self._left.order), len(self._right.order)):
                return
            if done[level] == len(found):
                level += 1
                continue
            rule, key = self._rules[level]
            before = len(found)
            while done[level] < before == len(found):
                rule(*found[done[level]], key)
                done[level] += 1
            if len(found) > before:
                level = 0

    def _pair(self, a: int, b: int) -> None:
        left, right = self._left, self._right
        if a not in left.partners and b not in right.partners:
            left.partners[a], right.partners[b] = b, a
            left.pairs[a] = right.pairs[b] = a
            self._found.append((a, b))

    def _unique(self, lefts: Sequence[int], rights: Sequence[int], key: Key) -> None:
        """Pairs those that alone have some key, on both sides."""
        others = _grouped(self._right, rights, key)
        for value, group in _grouped(self._left, lefts, key).items():
            if len(group) == 1 == len(others.get(value, ())):
                self._pair(group[0], others[value][0])

    def _slots(self, a: int, b: int) -> list[tuple[int, int]]:
        """Returns the operands, position by position, where neither has a partner."""
        left, right = self._left, self._right
        if a == _RESULT:
            slots: Iterable[tuple[int, int]] = [(left.body.root, right.body.root)]
        else:
            slots = zip(left.operands[a], right.operands[b], strict=False)
        return [(x, y) for x, y in slots if x not in left.partners and y not in right.partners]

    def _neighbors(self, a: int, b: int, key: Key) -> None:
        left, right = self._left, self._right
        for x, y in self._slots(a, b):
            if key(left, x) == key(right, y):
                self._pair(x, y)
        if a != _RESULT and (users := left.free(left.users[a])):
            self._unique(users, right.users[b], key)

    def _past_one(self, a: int, b: int, key: Key) -> None:
        """Looks for an operand behind an instruction that only one side has."""
        for x, y in self._slots(a, b):
            self._unique([x], self._right.operands[y], key)
            self._unique(self._left.operands[x], [y], key)


_RESULT = -1  # Stands for the computation's caller, whose one operand is the root.


def _grouped(side: _Side, nodes: Iterable[int], key: Key) -> dict[Hashable, deque[int]]:
    groups: dict[Hashable, deque[int]] = defaultdict(deque)
    for at in side.free(dict.fromkeys(nodes)):
        groups[key(side, at)].append(at)
    return groups
