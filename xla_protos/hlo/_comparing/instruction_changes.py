"""The summary's lists of instructions. Each counts equal changes, and puts likely causes first."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from hashlib import sha256
from typing import TypeAlias

from xla_protos._core.codecs.binary import serialize
from xla_protos._core.schema.errors import listed
from xla_protos._elements import ELEMENTS
from xla_protos._wording import counted
from xla_protos.hlo._base.devices import GROUPED
from xla_protos.hlo._base.references import INSTRUCTION, Role, fields_with
from xla_protos.hlo._base.types import Instruction
from xla_protos.hlo._comparing.changes import (
    changed_fields,
    constant_text,
    field_of,
    literal_text,
    shape_text,
)
from xla_protos.hlo._comparing.diff import Change
from xla_protos.hlo._module import Module

Located: TypeAlias = list[tuple[Change, str]]  # Each change with its source line.

NO_SOURCE = "no source"

# A change in the number of these matters more than a larger one in reshapes or parameters.
_COSTLY = {"convolution", "copy", "custom-call", "dot", "fusion", "while", *GROUPED}
_EDGES = {*fields_with(INSTRUCTION, Role.INSTRUCTION_ID, Role.COMPUTATION_ID), "root"}
_FLOATING = {number for number, element in ELEMENTS.items() if "float" in element.dtype}
_FORWARDING = {"get-tuple-element", "parameter", "tuple"}
# Kinds of changed instruction, the likeliest cause first. A new shape is mostly an effect, and in a
# computation that was rebuilt, two instructions may be paired by chance.
_LIKELY_CAUSE, _NEW_SHAPE, _IN_REBUILT_COMPUTATION, _ONLY_WIRING = range(4)


def opcode_counts(left: Module, right: Module) -> Iterator[str]:
    """Gives net counts, since an instruction that only moves to another fusion changes nothing."""
    before, after = _opcodes(left), _opcodes(right)
    growth = {opcode: after[opcode] - before[opcode] for opcode in before | after}
    cheap = {opcode for opcode in growth if opcode.removesuffix("-start") not in _COSTLY}
    for opcode in sorted(growth, key=lambda opcode: (opcode in cheap, -abs(growth[opcode]))):
        if growth[opcode]:
            yield f"{opcode}: {before[opcode]:,} -> {after[opcode]:,} ({growth[opcode]:+,})"


def _opcodes(module: Module) -> Counter[str]:
    return Counter(item.opcode for item in module.instructions())


def element_types(located: Located, left: Module, right: Module) -> Iterator[str]:
    """Names each floating-point type that only one side has, with its commonest source."""
    before, after = (Counter(map(_element_type, side.instructions())) for side in (left, right))
    for number in sorted((before.keys() ^ after.keys()) & _FLOATING):
        is_new = number in after
        items = ((change.right if is_new else change.left, source) for change, source in located)
        sources = Counter(source for i, source in items if i and _element_type(i) == number)
        count = counted(before[number] + after[number], "instruction")
        yield f"{ELEMENTS[number].name} is {'new' if is_new else 'gone'}: {count}{_at(sources)}"


def _element_type(instruction: Instruction) -> int:
    return instruction.proto.shape.element_type


def is_restructured(left: Module, right: Module) -> bool:
    """Says whether operations came or went, beyond those that bring a constant to its users."""
    before, after = _opcodes(left), _opcodes(right)
    return not set((before - after) | (after - before)) <= {"broadcast", "constant", "parameter"}


def split_off_constants(located: Located) -> tuple[list[str], Located]:
    """Returns the lines about constants, and the changes that those lines leave to be listed.

    It goes by the net count of each value, so a constant that only moves has no line.
    """
    values = [_values(change) for change, _ in located]
    before, after = (Counter(filter(None, (pair[side] for pair in values))) for side in (0, 1))
    gone, come = before - after, after - before
    changed, added, removed = _Tally(), _Tally(), _Tally()
    others: Located = []
    pairs_first = sorted(zip(located, values, strict=True), key=lambda each: None in each[1])
    for (change, source), (old, new) in pairs_first:
        is_gone, has_come = gone[old] > 0, come[new] > 0
        gone[old] -= is_gone
        come[new] -= has_come
        if change.left and change.right and is_gone and has_come:
            changed.add("constant", _phrase(change), source)
            continue
        others.append((change, source))
        if change.right and has_come:
            added.add("added constant", constant_text(change.right), source)
        if change.left and is_gone:
            removed.add("removed constant", constant_text(change.left), source)
    return [*changed.lines(), *added.lines(), *removed.lines()], others


def changed_instructions(located: Located, left: Module, right: Module) -> Iterator[str]:
    shrunk = {left.parent(c.left).id for c, _ in located if c.left and not c.right}
    grown = {right.parent(c.right).id for c, _ in located if c.right and not c.left}
    tally = _Tally()
    for change, source in located:
        if not (change.left and change.right):
            continue
        fields = set(map(field_of, change.differences))
        if change.right.opcode in _FORWARDING or fields <= {*_EDGES, "frontend_attributes"}:
            rank = _ONLY_WIRING
        elif left.parent(change.left).id in shrunk or right.parent(change.right).id in grown:
            rank = _IN_REBUILT_COMPUTATION
        else:
            rank = _NEW_SHAPE if "shape" in fields else _LIKELY_CAUSE
        tally.add(change.right.opcode, _phrase(change), source, rank)
    return tally.lines()


def by_source(located: Located) -> Iterator[str]:
    kinds: defaultdict[str, Counter[str]] = defaultdict(Counter)
    opcodes: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for change, source in located:
        instruction = change.right or change.left
        if instruction and instruction.opcode != "parameter":
            kinds[source][change.kind] += 1
            opcodes[source][instruction.opcode] += 1
    for source in sorted(kinds, key=lambda source: (not source, -kinds[source].total())):
        counts = ", ".join(f"{count:,} {kind}" for kind, count in sorted(kinds[source].items()))
        commonest = [opcode for opcode, _ in opcodes[source].most_common()]
        yield f"{source or NO_SOURCE}: {counts} ({listed(commonest, 3)})"


class _Tally:
    """Gives one line for each subject and text, by rank and then by count."""

    def __init__(self) -> None:
        self._sources: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self._ranks: dict[tuple[str, str], int] = {}

    def add(self, subject: str, text: str, source: str, rank: int = 0) -> None:
        key = subject, text
        self._sources[key][source] += 1
        self._ranks[key] = min(rank, self._ranks.get(key, rank))

    def lines(self) -> Iterator[str]:
        sources = self._sources
        for key in sorted(sources, key=lambda key: (self._ranks[key], -sources[key].total())):
            yield f"{key[0]} ({sources[key].total():,}){_at(sources[key])}: {key[1]}"


def _at(sources: Counter[str]) -> str:
    places = [source for source, _ in sources.most_common() if source]
    return f" at {listed(places, 1)}" if places else ""


def _phrase(change: Change) -> str:
    fields = changed_fields(change)
    phrases = [phrase for field, phrase in fields.items() if field not in _EDGES]
    return "; ".join(phrases) or f"different {' and '.join(fields)}"


def _values(change: Change) -> tuple[Hashable, Hashable]:
    """Returns a key for each side that equal constants share. It is None for no constant."""
    is_new_value = "literal" in map(field_of, change.differences)

    def key(item: Instruction | None) -> Hashable:
        if item is None or item.opcode != "constant":
            return None
        if text := literal_text(item):
            return shape_text(item.proto.shape), text
        return object() if is_new_value else sha256(serialize(item.proto.literal)).digest()

    return key(change.left), key(change.right)
