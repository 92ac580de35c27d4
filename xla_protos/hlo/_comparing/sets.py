"""Pairs the modules of two dumps, caches or files, and says which of the pairs differ."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from xla_protos._core.schema.errors import ContentError, listed, printable
from xla_protos._wording import counted, short_module_name
from xla_protos.hlo._comparing.comparison import elided_lines
from xla_protos.hlo._comparing.fingerprint import fingerprint
from xla_protos.hlo._comparing.page import PAGE_LINES, Section, page
from xla_protos.hlo._comparing.programs import Program
from xla_protos.hlo._comparing.settings import cache_miss_hint
from xla_protos.hlo._comparing.summary import Summary

_DIFFER, _ELIDED = "differ", "not known, as they have elided constants"
_ONLY_LEFT, _ONLY_RIGHT = "only in the first", "only in the second"
_OTHER_KEYS, _EQUAL = "equal, but under different cache keys", "equal"
_PARTLY_EQUAL = "equal, as far as the files record their shardings and devices"
_UNEQUAL = _DIFFER, _ELIDED, _ONLY_LEFT, _ONLY_RIGHT
# PyTorch/XLA ends a name with a count of instructions, and TensorFlow numbers each trace.
_COUNTERS = re.compile(r"(\.\d+)+\Z|_\d+__.*")
_POSITIONS_SHOWN = 3
_LIST_LINES = 12  # Of a page that also has a summary.


class Member(NamedTuple):
    """One module of a set. `stage` is empty if it is not known."""

    position: int
    name: str
    stage: str
    load: Callable[[], Program]


class _Repeats(NamedTuple):
    """The modules of one side that are the same program, with the name and stage of the first."""

    name: str
    stage: str
    positions: list[int]
    program: Program
    identity: Hashable


class _DifferingPair(NamedTuple):
    left: _Repeats
    right: _Repeats
    line: str
    summary: Summary


_Pair = tuple[_Repeats, _Repeats]
# From strong to weak.
_LIKENESSES: list[Callable[[_Repeats], Hashable]] = [
    lambda each: (each.stage, each.identity, each.program.cache_key),
    lambda each: (each.stage, each.identity),
    lambda each: (each.stage, each.program.device_count, _argument_shapes(each.program)),
    lambda each: (each.stage, each.program.device_count, each.name),
    lambda each: (each.stage, each.name),
    lambda each: each.stage,
]


def repeats_among(programs: Sequence[Program]) -> list[list[int]]:
    """Groups the positions of equal programs with one name. Elided constants may still differ.

    PyTorch/XLA's graphs go by their hashes, as it compiles once for each, whatever their text is.
    """
    groups = defaultdict(list)
    keys: list[Hashable] = [each.graph_hash for each in programs]
    if not all(keys):
        names = (each.module.message.name for each in programs)
        keys = list(zip(names, _identities(programs), strict=True))
    for position, key in enumerate(keys):
        groups[key].append(position)
    return list(groups.values())


def _argument_shapes(program: Program) -> Hashable:
    shapes = program.module.message.proto.host_program_shape.parameters
    return tuple((shape.element_type, *shape.dimensions) for shape in shapes)


def _identities(programs: Iterable[Program]) -> Iterator[Hashable]:
    """Yields keys that equal programs share. Repeats mostly have equal bytes too."""
    known: dict[bytes, Hashable] = {}
    for program in programs:
        if (key := sha256(program.module.message.encode_to_vec()).digest()) not in known:
            known[key] = key
            with suppress(ContentError):
                known[key] = fingerprint(program.module, skip_elided=True)
        settings = program.header_settings, program.flags or {}, program.dumped_options or {}
        yield known[key], *(item for each in settings for item in each.items())


class SetComparison:
    """Loads only the modules whose name is on both sides, one name at a time."""

    def __init__(self, left: Sequence[Member], right: Sequence[Member], skip_elided: bool) -> None:
        titles = _DIFFER, _ELIDED, _ONLY_LEFT, _ONLY_RIGHT, _OTHER_KEYS, _PARTLY_EQUAL, _EQUAL
        self._lines: dict[str, list[str]] = {title: [] for title in titles}
        self._skip_elided, self._elided = skip_elided, 0
        self._differing: list[_DifferingPair] = []  # Only the first two, as each holds its modules.
        self.cache_miss_hint = ""  # For the first pair of equal programs under two keys.
        groups: defaultdict[str, tuple[list[Member], list[Member]]] = defaultdict(lambda: ([], []))
        for side, members in enumerate([left, right]):
            for member in members:
                groups[_COUNTERS.sub("", member.name)][side].append(member)
        for lefts, rights in groups.values():
            if lefts and rights:
                self._compare(_distinct(lefts), _distinct(rights))
            else:
                self._lines[_ONLY_LEFT if lefts else _ONLY_RIGHT] += _by_name(lefts or rights)

    @property
    def are_equal(self) -> bool:
        return not any(self._lines[title] for title in _UNEQUAL)

    @property
    def first_differing(self) -> tuple[int, int] | None:
        """The positions of the first pair that differs."""
        pairs = ((each.left.positions[0], each.right.positions[0]) for each in self._differing)
        return next(pairs, None)

    @property
    def one_program_differs(self) -> bool:
        """Says whether just one pair differs, or just the two stages of one compile."""
        if len(self._lines[_DIFFER]) != 2:
            return len(self._lines[_DIFFER]) == 1
        first, last = (each.left for each in self._differing)
        return first.name == last.name and len({first.stage, last.stage} - {""}) == 2

    def lines(self, on_one_page: bool) -> list[str]:
        """If one program differs, the page ends with the summary of its last stage."""
        last = elided_lines(self._elided)
        sections = [Section(title, lines) for title, lines in self._lines.items()]
        height = PAGE_LINES - len(last)
        if not (on_one_page and self.one_program_differs):
            return [*page(sections, height if on_one_page else None), *last]
        counts = (
            f"{title}: {counted(len(lines), 'module')}"
            for title, lines, _ in sections
            if lines and title not in _UNEQUAL
        )
        unequal = [each for each in sections if each.title in _UNEQUAL]
        pair = self._differing[-1]
        head = [*page(unequal, _LIST_LINES), *counts, "", printable(f"summary of {pair.line}")]
        return [*head, *page(pair.summary.sections, height - len(head)), *last]

    def _compare(self, lefts: list[_Repeats], rights: list[_Repeats]) -> None:
        for left, right in sorted(_take_pairs(lefts, rights), key=lambda pair: pair[0].positions):
            summary = Summary(left.program, right.program, self._skip_elided)
            self._elided += summary.elided
            name = " -> ".join(dict.fromkeys(map(short_module_name, [left.name, right.name])))
            line = _line(name, left.stage or right.stage, left.positions, right.positions)
            if summary.sections:
                if len(self._differing) < 2:
                    self._differing.append(_DifferingPair(left, right, line, summary))
                title, line = _DIFFER, f"{line}: {summary.headline()}"
            elif summary.elided:
                title = _ELIDED
            elif hint := cache_miss_hint(left.program, right.program):
                title, self.cache_miss_hint = _OTHER_KEYS, self.cache_miss_hint or hint
            else:
                title = _PARTLY_EQUAL if summary.unrecorded else _EQUAL
            self._lines[title].append(line)
        for title, unpaired in (_ONLY_LEFT, lefts), (_ONLY_RIGHT, rights):
            self._lines[title] += [
                _line(short_module_name(each.name), each.stage, each.positions) for each in unpaired
            ]


def _distinct(members: list[Member]) -> list[_Repeats]:
    found: dict[Hashable, _Repeats] = {}
    programs = [member.load() for member in members]
    for member, program, identity in zip(members, programs, _identities(programs), strict=True):
        new = _Repeats(member.name, member.stage, [], program, identity)
        # Two compiled programs may differ in their options alone.
        key = member.position if program.backend else (member.stage, identity)
        found.setdefault(key, new).positions.append(member.position)
    return list(found.values())


def _take_pairs(lefts: list[_Repeats], rights: list[_Repeats]) -> Iterator[_Pair]:
    """Pairs alike modules in their order, and removes them from the lists."""
    likenesses = _LIKENESSES.copy()
    if not all(each.stage for each in lefts + rights):
        likenesses += [lambda each: each.identity, lambda each: None]
    for likeness in likenesses:
        candidates: defaultdict[Hashable, deque[_Repeats]] = defaultdict(deque)
        for right in rights:
            candidates[likeness(right)].append(right)
        unpaired = []
        for left in lefts:
            if alike := candidates[likeness(left)]:
                yield left, alike.popleft()
            else:
                unpaired.append(left)
        lefts[:] = unpaired
        remaining = (right for alike in candidates.values() for right in alike)
        rights[:] = sorted(remaining, key=lambda right: right.positions)


def _by_name(members: list[Member]) -> list[str]:
    positions = defaultdict(list)
    for member in members:
        positions[member.name, member.stage].append(member.position)
    return [
        _line(short_module_name(name), stage, found) for (name, stage), found in positions.items()
    ]


def _line(name: str, stage: str, *positions: list[int]) -> str:
    where = " -> ".join(listed(side, _POSITIONS_SHOWN) for side in positions)
    return f"{name} ({stage}), at {where}" if stage else f"{name}, at {where}"
