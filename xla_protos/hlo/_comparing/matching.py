"""Decides which instruction of one computation stands for which of another, in linear time.

Pairs that are beyond doubt come first, and each pair suggests more among its neighbors. A weaker
likeness is tried only when the stronger ones have run out.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property

from xla_protos.hlo._comparing.fingerprint import Body
from xla_protos.hlo._comparing.numbering import operands_first

Key = Callable[["_Side", int], Hashable]
_RESULT = -1  # Stands for the computation's caller, whose one operand is the root.


class _Side:
    def __init__(self, body: Body, values: dict[Hashable, int]) -> None:
        self.body, self.operands = body, body.graph.operands
        self.partners: dict[int, int] = {}
        self.pairs: dict[int, int] = {}  # The same number on both sides.
        # Equal for instructions that compute the same from the same, on either side.
        self.values = found = [-1] * len(body.graph.operands)
        self.order = list(operands_first(body.numbers, body.graph.operands))
        for at in self.order:
            key = body.labels[at], *map(found.__getitem__, body.graph.operands[at])
            found[at] = values.setdefault(key, len(values))

    @cached_property
    def users(self) -> dict[int, list[int]]:
        users = defaultdict(list)
        for at in self.order:
            for operand in dict.fromkeys(self.operands[at]):
                users[operand].append(at)
        return users

    def free(self, nodes: Iterable[int]) -> list[int]:
        return [at for at in nodes if at not in self.partners]

    def alone(self, nodes: Iterable[int], key: Key) -> dict[Hashable, int]:
        """Maps each key that just one of the free nodes has to that node."""
        free = self.free(nodes)
        keys = [key(self, at) for at in free]
        last = dict(zip(keys, free, strict=True))
        for value, at in zip(keys, free, strict=True):
            if last.get(value, at) != at:
                del last[value]
        return last

    def parameters(self) -> list[int]:
        leaves = self.free(at for at in self.order if not self.operands[at])
        return [at for at in leaves if self.body.source.instructions[at].opcode == "parameter"]

    def value(self, at: int) -> Hashable:
        return self.values[at]

    def label(self, at: int) -> Hashable:
        return self.body.labels[at]

    def content(self, at: int) -> Hashable:
        return self.body.graph.contents[at]

    def opcode(self, at: int) -> Hashable:
        instruction = self.body.source.instructions[at]
        return instruction.opcode, instruction.parameter_number

    def control_flow(self, at: int) -> Hashable:
        """A loop with no partner would have its whole body reported, however little changed."""
        opcode = self.body.source.instructions[at].opcode
        return opcode if opcode in ("while", "conditional") else object()

    def inputs(self, at: int) -> Hashable:
        """Equal for instructions whose operands are all partners."""
        found = tuple(self.pairs.get(operand) for operand in self.operands[at])
        return found if found and None not in found else object()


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
            (self._operands, _Side.label),
            (self._users, _Side.value),
            (self._users, _Side.label),
            (self._past_one, _Side.label),
            (self._operands, _Side.content),
            (self._users, _Side.content),
            (self._operands, _Side.opcode),
            (self._users, _Side.opcode),
            (self._past_one, _Side.opcode),
            (self._operands, _Side.inputs),
            (self._users, _Side.inputs),
        ]
        self._found: list[tuple[int, int]] = []

    def run(self) -> dict[int, int]:
        left, right = self._left, self._right
        self._unique(left.order, right.order, _Side.value)
        self._unique(left.parameters(), right.parameters(), _Side.opcode)
        self._found.append((_RESULT, _RESULT))
        done = [0] * len(self._rules)
        self._spread(done)
        for key in _Side.value, _Side.label, _Side.control_flow:
            waiting: dict[Hashable, deque[int]] = defaultdict(deque)
            for b in right.free(right.order):
                waiting[key(right, b)].append(b)
            for a in left.free(left.order):
                others = waiting[key(left, a)]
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
            while done[level] < len(found) and (len(found) == before or not level):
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
        others = self._right.alone(rights, key)
        for value, a in self._left.alone(lefts, key).items():
            if value in others:
                self._pair(a, others[value])

    def _slots(self, a: int, b: int) -> list[tuple[int, int]]:
        """Returns the operands, position by position, where neither has a partner."""
        left, right = self._left, self._right
        if a == _RESULT:
            slots: Iterable[tuple[int, int]] = [(left.body.graph.root, right.body.graph.root)]
        else:
            slots = zip(left.operands[a], right.operands[b], strict=False)
        return [(x, y) for x, y in slots if x not in left.partners and y not in right.partners]

    def _operands(self, a: int, b: int, key: Key) -> None:
        for x, y in self._slots(a, b):
            if key(self._left, x) == key(self._right, y):
                self._pair(x, y)

    def _users(self, a: int, b: int, key: Key) -> None:
        if users := self._left.free(self._left.users[a]):
            self._unique(users, self._right.users[b], key)

    def _past_one(self, a: int, b: int, key: Key) -> None:
        """Looks for an operand behind an instruction that only one side has."""
        for x, y in self._slots(a, b):
            self._unique([x], self._right.operands[y], key)
            self._unique(self._left.operands[x], [y], key)
