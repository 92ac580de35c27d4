"""Lists how two modules differ, instruction by instruction."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Literal, NamedTuple

from xla_protos._schema.errors import printable
from xla_protos._schema.pool import Proto
from xla_protos._schema.public import public_in
from xla_protos._wrappers import differences
from xla_protos._wrappers.differences import Difference
from xla_protos._wrappers.packages import wrapper_class
from xla_protos.hlo._comparing.contents import simplify
from xla_protos.hlo._comparing.fingerprint import Body, Form
from xla_protos.hlo._comparing.matching import match
from xla_protos.hlo._module import Module
from xla_protos.hlo._types import Instruction

_SHOWN = 4  # Differences in a line: a changed constant can have a million.


@public_in("xla_protos.hlo")
class Change(NamedTuple):
    """One instruction that differs, or, with neither `left` nor `right`, the module itself.

    In `differences`, a value that XLA has several encodings for is in its oldest, and a field that
    holds ids gives names.
    """

    kind: Literal["added", "removed", "changed"]
    left: Instruction | None
    right: Instruction | None
    differences: list[Difference]

    def __str__(self) -> str:
        sides = [side for side in (self.left, self.right) if side is not None]
        names = " -> ".join(dict.fromkeys(side.name for side in sides))
        subject = f"{sides[-1].opcode} {names}" if sides else "the module"
        details = list(map(str, self.differences[:_SHOWN]))
        if len(self.differences) > _SHOWN:
            details.append(f"and {len(self.differences) - _SHOWN:,} more")
        return printable(f"{self.kind} {subject}{': ' * bool(details)}{'; '.join(details)}")


def diff(left: Module, right: Module) -> list[Change]:
    """Returns what it takes to turn `left` into `right`: nothing if their fingerprints agree.

    Instructions are paired by what they do and where they stand, never by name or id. Raises
    `ContentError` for a dangling or repeated id.
    """
    a = Form(left)
    b = Form(right, like=a)
    if a.fingerprint == b.fingerprint:
        return []
    changes = list(_Comparison(a, b).changes())
    # Such as an unknown field inside the schedule, which belongs to nothing that can be shown.
    unplaced = Difference("fingerprint", a.fingerprint, b.fingerprint)
    return changes or [Change("changed", None, None, [unplaced])]


class _Comparison:
    def __init__(self, left: Form, right: Form) -> None:
        self._left, self._right = left, right
        # By a left computation's index: its partner's, and the pairs among their instructions.
        self._partners: dict[int, int] = {}
        self._taken: set[int] = set()
        self._pairs: dict[int, dict[int, int]] = {}
        self._pair_from(left.entry, right.entry)
        self._pair_leftovers(lambda body: body.digest)
        self._pair_leftovers(lambda body: (body.graph.own, body.graph.contents[body.graph.root]))

    def _pair_leftovers(self, key: Callable[[Body], Hashable]) -> None:
        """Pairs computations whose callers have no partners, if they have callers at all."""
        spare: dict[Hashable, list[int]] = defaultdict(list)
        for index, body in enumerate(self._right.bodies):
            if index not in self._taken:
                spare[key(body)].append(index)
        for index, body in reversed(list(enumerate(self._left.bodies))):  # Callers are stored last.
            while index not in self._partners and spare[key(body)]:
                self._pair_from(index, spare[key(body)].pop())

    def _pair_from(self, left: int, right: int) -> None:
        """Pairs two computations, and then those that their paired instructions call."""
        pending = deque([(left, right)])
        while pending:
            left, right = pending.popleft()
            if left in self._partners or right in self._taken:
                continue
            a, b = self._left.bodies[left], self._right.bodies[right]
            self._partners[left] = right
            self._taken.add(right)
            self._pairs[left] = pairs = match(a, b)
            for at, callees in a.callees.items():
                for x, y in zip(callees, b.callees.get(pairs.get(at, -1), ()), strict=False):
                    if self._left.bodies[x].digest == self._right.bodies[y].digest:
                        pending.appendleft((x, y))
                    elif _live(a, at).opcode == _live(b, pairs[at]).opcode:
                        pending.append((x, y))

    def changes(self) -> Iterator[Change]:
        left, right = self._left, self._right
        own = _between(left.rest, right.rest)
        for index, a in enumerate(left.bodies):
            if index not in self._partners:
                yield from _removed(a, range(len(a.labels)))
                continue
            b, pairs = right.bodies[self._partners[index]], self._pairs[index]
            if a.digest != b.digest:
                where = f"computations[{b.source.name!r}]"
                rests = [type(body.source).FromString(body.graph.rest) for body in (a, b)]
                found = [*_between(*rests), *_schedules(a, b, pairs)]
                own += [item._replace(path=f"{where}.{item.path}") for item in found]
                yield from self._within(a, b, pairs)
            elif list(map(self._partners.get, a.calls)) != b.calls:
                yield from self._within(a, b, pairs)  # Equal callees may be shared differently.
        for index, b in enumerate(right.bodies):
            if index not in self._taken:
                yield from (Change("added", None, _live(b, at), []) for at in range(len(b.labels)))
        if own:
            yield Change("changed", None, None, own)

    def _within(self, a: Body, b: Body, pairs: Mapping[int, int]) -> Iterator[Change]:
        yield from _removed(a, (at for at in range(len(a.labels)) if at not in pairs))
        sources = {y: x for x, y in pairs.items()}
        for y in range(len(b.labels)):
            x = sources.get(y)
            found = [] if x is None else self._differences(a, x, b, y, pairs)
            if y == b.graph.root and x != a.graph.root:
                found.append(Difference("root", _name(a, a.graph.root), _name(b, y)))
            if x is None:
                yield Change("added", None, _live(b, y), found)
            elif found:
                yield Change("changed", _live(a, x), _live(b, y), found)

    def _differences(
        self, a: Body, x: int, b: Body, y: int, pairs: Mapping[int, int]
    ) -> list[Difference]:
        found = []
        if a.graph.contents[x] != b.graph.contents[y]:
            found = _between(a.stripped(x), b.stripped(y))
        if tuple(map(pairs.get, a.graph.operands[x])) != b.graph.operands[y]:
            found += [
                Difference(f"operand_ids[{slot}]", _name(a, i), _name(b, j))
                for slot, i, j in _unpaired(a.graph.operands[x], b.graph.operands[y], pairs)
            ]
        if x in a.callees or y in b.callees:
            found += [
                Difference(
                    f"called_computation_ids[{slot}]",
                    None if i is None else self._left.bodies[i].source.name,
                    None if j is None else self._right.bodies[j].source.name,
                )
                for slot, i, j in _unpaired(
                    a.callees.get(x, ()), b.callees.get(y, ()), self._partners
                )
            ]
        if x in a.graph.predecessors or y in b.graph.predecessors:
            before, after = a.graph.predecessors.get(x, ()), b.graph.predecessors.get(y, ())
            if set(map(pairs.get, before)) != set(after):
                names = [_name(a, at) for at in before], [_name(b, at) for at in after]
                found.append(Difference("control_predecessor_ids", *names))
        return found


def _unpaired(
    lefts: Sequence[int], rights: Sequence[int], pairs: Mapping[int, int]
) -> Iterator[tuple[int, int | None, int | None]]:
    for slot, (x, y) in enumerate(zip_longest(lefts, rights)):
        if y is None or pairs.get(x) != y:
            yield slot, x, y


def _schedules(a: Body, b: Body, pairs: Mapping[int, int]) -> list[Difference]:
    """Gives the first place where the instructions that both have run in another order."""
    if a.graph.schedule is None or b.graph.schedule is None:
        same = a.graph.schedule is b.graph.schedule
        sides = (None if body.graph.schedule is None else "present" for body in (a, b))
        return [] if same else [Difference("schedule", *sides)]
    kept = set(pairs.values())
    before, after = (
        [at for at in a.graph.schedule if at in pairs],
        [y for y in b.graph.schedule if y in kept],
    )
    for _, x, y in _unpaired(before, after, pairs):
        slot = len(b.graph.schedule) if y is None else b.graph.schedule.index(y)
        return [Difference(f"schedule[{slot}]", _name(a, x), _name(b, y))]
    return []


def _between(left: Proto, right: Proto) -> list[Difference]:
    simplify(left)
    simplify(right)
    wrap = wrapper_class(left.DESCRIPTOR).wrap
    return differences.diff(wrap(left), wrap(right))


def _removed(body: Body, indices: Iterable[int]) -> Iterator[Change]:
    return (Change("removed", _live(body, at), None, []) for at in indices)


def _live(body: Body, at: int) -> Instruction:
    return Instruction.wrap(body.source.instructions[at])


def _name(body: Body, at: int | None) -> str | None:
    return None if at is None else body.source.instructions[at].name
