"""Lists how two modules differ, instruction by instruction.

Computations are paired from the entry down, through the calls of paired instructions. `matching`
pairs the instructions of each pair of computations.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Literal, NamedTuple

from xla_protos._core.schema.errors import printable
from xla_protos._core.schema.pool import Proto
from xla_protos._core.schema.public import public_in
from xla_protos._core.wrappers import differences
from xla_protos._core.wrappers.differences import Difference
from xla_protos._core.wrappers.packages import wrapper_class
from xla_protos.hlo._base.types import ComputationPb, Instruction, InstructionPb
from xla_protos.hlo._comparing.contents import is_elided
from xla_protos.hlo._comparing.fingerprint import CanonicalComputation, CanonicalModule
from xla_protos.hlo._comparing.matching import ParameterKeys, match
from xla_protos.hlo._comparing.wording import ElidedLiteral, difference_text
from xla_protos.hlo._module import Module

_SHOWN = 4  # Differences in a line: a changed constant can have a million.


@public_in("xla_protos.hlo")
class Change(NamedTuple):
    """One instruction that differs, or, with neither `left` nor `right`, the module itself.

    In `differences`, a value that XLA has several encodings for is in the oldest encoding, and a
    field that holds ids gives names.
    """

    kind: Literal["added", "removed", "changed"]
    left: Instruction | None
    right: Instruction | None
    differences: list[Difference]

    def __str__(self) -> str:
        sides = [side for side in (self.left, self.right) if side is not None]
        names = " -> ".join(dict.fromkeys(side.name for side in sides))
        subject = f"{sides[-1].opcode} {names}" if sides else "the module"
        details = list(map(difference_text, self.differences[:_SHOWN]))
        if len(self.differences) > _SHOWN:
            details.append(f"and {len(self.differences) - _SHOWN:,} more")
        line = f"{self.kind} {subject}"
        return printable(f"{line}: {'; '.join(details)}" if details else line)


def diff(left: Module, right: Module, *, skip_elided: bool = False) -> list[Change]:
    """Returns what it takes to turn `left` into `right`: nothing if their fingerprints agree.

    Instructions are paired by what they do and where they stand, never by name or id. A constant
    that HLO text left out is listed as changed, since it can't be compared. `skip_elided` takes it
    to equal any constant of its shape. Raises `ContentError` for a dangling or repeated id.
    """
    before = CanonicalModule(left)
    return changes_between(before, CanonicalModule(right, earlier=before), skip_elided)


def changes_between(
    before: CanonicalModule,
    after: CanonicalModule,
    skip_elided: bool,
    arguments: ParameterKeys | None = None,
) -> list[Change]:
    """`arguments` pairs the entries' parameters, which otherwise go by their numbers."""
    if before.fingerprint == after.fingerprint and (skip_elided or not before.elided_contents):
        return []
    # An unknown field inside a sequence, for one, belongs to nothing that a Change can name.
    unplaced = Difference("fingerprint", before.fingerprint, after.fingerprint)
    changes = list(_Comparison(before, after, arguments).changes())
    if not changes:
        return [Change("changed", None, None, [unplaced])]
    if skip_elided:
        return filter_differences(changes, lambda _, each: not isinstance(each, ElidedLiteral))
    return changes


def filter_differences(
    changes: list[Change], keeps: Callable[[Change, Difference], bool]
) -> list[Change]:
    """Drops the other differences, and each pair of instructions that is left with none."""
    filtered = (
        change._replace(differences=[each for each in change.differences if keeps(change, each)])
        for change in changes
    )
    return [change for change in filtered if change.differences or change.kind != "changed"]


class _Comparison:
    """`a` is a left computation and `x` a position in it. `b` and `y` are those on the right."""

    def __init__(
        self, left: CanonicalModule, right: CanonicalModule, arguments: ParameterKeys | None
    ) -> None:
        self._parameter_keys = {(left.entry, right.entry): arguments}
        self._elided = left.elided_contents | right.elided_contents
        self._settings = left.settings, right.settings
        self._lefts, self._rights = left.computations, right.computations
        self._partners: dict[int, int] = {}  # From left computations to right ones, by position.
        self._paired_rights: set[int] = set()
        self._instruction_pairs: dict[int, dict[int, int]] = {}  # For each left computation.
        self._pair_with_callees(left.entry, right.entry)
        self._pair_leftovers(lambda each: each.digest)
        self._pair_leftovers(CanonicalComputation.pairing_key)

    def _pair_with_callees(self, left: int, right: int) -> None:
        """Pairs two computations, and then the callees of their paired instructions."""
        pending = deque([(left, right)])
        while pending:
            left, right = pending.popleft()
            if left in self._partners or right in self._paired_rights:
                continue
            a, b = self._lefts[left], self._rights[right]
            self._partners[left] = right
            self._paired_rights.add(right)
            self._instruction_pairs[left] = pairs = match(
                a, b, self._parameter_keys.get((left, right))
            )
            for x in filter(pairs.__contains__, a.callees):
                for callees in zip(a.callees[x], b.callees.get(pairs[x], ()), strict=False):
                    if self._lefts[callees[0]].digest == self._rights[callees[1]].digest:
                        pending.appendleft(callees)
                    elif _view(a, x).opcode == _view(b, pairs[x]).opcode:
                        pending.append(callees)

    def _pair_leftovers(self, key: Callable[[CanonicalComputation], Hashable]) -> None:
        """Pairs computations with equal keys that no pair of callers has led to."""
        candidates: dict[Hashable, list[int]] = defaultdict(list)
        for right, b in enumerate(self._rights):
            if right not in self._paired_rights:
                candidates[key(b)].append(right)
        for left, a in reversed(list(enumerate(self._lefts))):  # Callers are stored last.
            alike = [] if left in self._partners else candidates[key(a)]
            while alike and left not in self._partners:
                self._pair_with_callees(left, alike.pop())

    def changes(self) -> Iterator[Change]:
        in_module = _field_differences(*self._settings)
        for left, a in enumerate(self._lefts):
            if left not in self._partners:
                yield from _removed(a, range(len(a.labels)))
                continue
            b, pairs = self._rights[self._partners[left]], self._instruction_pairs[left]
            if a.digest != b.digest:
                where = f"computations[{b.proto.name!r}]"
                settings = (ComputationPb.FromString(each.settings) for each in (a, b))
                found = _field_differences(*settings) + _reordering(a, b, pairs)
                in_module += [each._replace(path=f"{where}.{each.path}") for each in found]
            # Equal computations may still differ in which of their callees are shared.
            is_same = a.digest == b.digest and list(map(self._partners.get, a.calls)) == b.calls
            if not is_same or (self._elided and not self._elided.isdisjoint(a.contents)):
                yield from self._instruction_changes(a, b, pairs)
        for right, b in enumerate(self._rights):
            if right not in self._paired_rights:
                yield from (Change("added", None, _view(b, y), []) for y in range(len(b.labels)))
        if in_module:
            yield Change("changed", None, None, in_module)

    def _instruction_changes(
        self, a: CanonicalComputation, b: CanonicalComputation, pairs: Mapping[int, int]
    ) -> Iterator[Change]:
        yield from _removed(a, (x for x in range(len(a.labels)) if x not in pairs))
        left_partners = {y: x for x, y in pairs.items()}
        for y in range(len(b.labels)):
            x = left_partners.get(y)
            found = [] if x is None else list(self._differences(a, x, b, y, pairs))
            if y == b.root and x != a.root:
                found.append(Difference("root", _name(a, a.root), _name(b, y)))
            if x is None:
                yield Change("added", None, _view(b, y), found)
            elif found:
                yield Change("changed", _view(a, x), _view(b, y), found)

    def _differences(
        self,
        a: CanonicalComputation,
        x: int,
        b: CanonicalComputation,
        y: int,
        pairs: Mapping[int, int],
    ) -> Iterator[Difference]:
        if a.contents[x] != b.contents[y] or a.contents[x] in self._elided:
            yield from _content_differences(a.normalized(x), b.normalized(y))
        if tuple(map(pairs.get, a.operands[x])) != b.operands[y]:
            for index, old, new in _mismatches(a.operands[x], b.operands[y], pairs):
                yield Difference(f"operand_ids[{index}]", _name(a, old), _name(b, new))
        if x in a.callees or y in b.callees:
            callees = a.callees.get(x, ()), b.callees.get(y, ())
            for index, old, new in _mismatches(*callees, self._partners):
                yield Difference(
                    f"called_computation_ids[{index}]",
                    None if old is None else self._lefts[old].proto.name,
                    None if new is None else self._rights[new].proto.name,
                )
        if x in a.predecessors or y in b.predecessors:
            before, after = a.predecessors.get(x, ()), b.predecessors.get(y, ())
            if set(map(pairs.get, before)) != set(after):
                names = [_name(a, old) for old in before], [_name(b, new) for new in after]
                yield Difference("control_predecessor_ids", *names)


def _mismatches(
    lefts: Sequence[int], rights: Sequence[int], pairs: Mapping[int, int]
) -> Iterator[tuple[int, int | None, int | None]]:
    """Yields each index at which two lists don't hold partners, with the two items there."""
    for index, (x, y) in enumerate(zip_longest(lefts, rights)):
        if y is None or pairs.get(x) != y:
            yield index, x, y


def _reordering(
    a: CanonicalComputation, b: CanonicalComputation, pairs: Mapping[int, int]
) -> list[Difference]:
    """Returns the first place where two schedules run their paired instructions out of step."""
    if a.schedule is None or b.schedule is None:
        sides = [None if each.schedule is None else "present" for each in (a, b)]
        return [] if a.schedule is b.schedule else [Difference("schedule", *sides)]
    paired_rights = set(pairs.values())
    before = [x for x in a.schedule if x in pairs]
    after = [y for y in b.schedule if y in paired_rights]
    for _, x, y in _mismatches(before, after, pairs):
        index = len(b.schedule) if y is None else b.schedule.index(y)
        return [Difference(f"schedule[{index}]", _name(a, x), _name(b, y))]
    return []


def _content_differences(left: InstructionPb, right: InstructionPb) -> list[Difference]:
    found = _field_differences(left, right)
    if left.opcode != right.opcode or not (is_elided(left) or is_elided(right)):
        return found
    values = (Instruction.wrap(side).literal for side in (left, right))
    return [*(each for each in found if each.path != "literal"), ElidedLiteral("literal", *values)]


def _field_differences(left: Proto, right: Proto) -> list[Difference]:
    wrap = wrapper_class(left.DESCRIPTOR).wrap
    return differences.diff(wrap(left), wrap(right))


def _removed(computation: CanonicalComputation, positions: Iterable[int]) -> Iterator[Change]:
    return (Change("removed", _view(computation, x), None, []) for x in positions)


def _view(computation: CanonicalComputation, position: int) -> Instruction:
    return Instruction.wrap(computation.proto.instructions[position])


def _name(computation: CanonicalComputation, position: int | None) -> str | None:
    return None if position is None else computation.proto.instructions[position].name
