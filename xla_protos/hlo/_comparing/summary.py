"""The page that `xla-protos diff --hlo --summary` prints.

Each section counts equal changes, ranks them, and keeps a fixed number of lines.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from xla_protos import xla
from xla_protos._core.schema.errors import listed, printable
from xla_protos._core.wrappers.differences import Difference
from xla_protos._wording import format_bytes, shorten
from xla_protos.hlo._base.devices import GROUPED
from xla_protos.hlo._base.references import INSTRUCTION, MODULE, Role, fields_with
from xla_protos.hlo._comparing.changes import changed_fields, source_of
from xla_protos.hlo._comparing.diff import Change
from xla_protos.hlo._comparing.signatures import signature_changes
from xla_protos.hlo._comparing.wording import difference_text
from xla_protos.hlo._module import Module
from xla_protos.hlo._queries.totals import allocated_bytes, collective_traffic

_Located = list[tuple[Change, str]]  # Each change with its source line.

_WIDTH = 200
# A change in the number of these matters more than a larger one in reshapes or parameters.
_COSTLY = {"convolution", "copy", "custom-call", "dot", "fusion", "while", *GROUPED}
_EDGES = {*fields_with(INSTRUCTION, Role.INSTRUCTION_ID, Role.COMPUTATION_ID), "root"}
_FORWARDING = {"get-tuple-element", "parameter", "tuple"}
# Kinds of changed instruction, the likeliest cause first. A new shape is mostly an effect, and in a
# computation that was rebuilt, two instructions may be paired by chance.
_LIKELY_CAUSE, _NEW_SHAPE, _IN_REBUILT_COMPUTATION, _ONLY_WIRING = range(4)
_NEW_RELEASE_FLAGS = 10  # People set a few flags by hand, and each release adds or drops dozens.


class Side(NamedTuple):
    """One of the two programs. `hlo_proto` is None if it has no buffer assignment."""

    module: Module
    hlo_proto: xla.HloProto | None
    backend: str | None


def summary(
    left: Side, right: Side, changes: list[Change], settings: list[Difference]
) -> list[str]:
    before, after = left.module, right.module
    signature = list(signature_changes(before, after))
    if signature:  # The config repeats the signature.
        settings = [each for each in settings if "entry_computation_layout" not in each.path]
    located = [(change, source_of(change, before, after)) for change in changes]
    lines = [
        *_section("signature, donation and shardings", signature or ["no change"], 7),
        *_section("memory and communication", _costs(left, right), 3),
        *_section("number of instructions, by opcode", _opcode_counts(before, after), 6),
        *_section(
            "changed instructions, by opcode", _changed_instructions(located, before, after), 4
        ),
        *_section("by source line", _by_source(located), 4),
        *_section("the module's other fields", _module_fields(changes, bool(signature)), 2),
        *_section("compile settings", _settings(settings, right), 4),
    ]
    return [shorten(printable(line), _WIDTH) for line in lines]


def _section(title: str, lines: Iterable[str], room: int) -> list[str]:
    kept = list(lines)
    if len(kept) > room:
        kept[room:] = [f"and {len(kept) - room:,} more"]
    return [f"{title}:", *(f"  {line}" for line in kept)] if kept else []


def _costs(left: Side, right: Side) -> Iterator[str]:
    if left.hlo_proto and right.hlo_proto:
        before, after = allocated_bytes(left.hlo_proto), allocated_bytes(right.hlo_proto)
        if before != after:
            yield f"allocated memory: {format_bytes(before)} -> {format_bytes(after)}"
    old, new = collective_traffic(left.module), collective_traffic(right.module)
    for opcode in new | old:
        if old.get(opcode) != new.get(opcode):
            yield f"{opcode}: {old.get(opcode, 'none')} -> {new.get(opcode, 'none')}"


def _opcode_counts(left: Module, right: Module) -> Iterator[str]:
    """Gives net counts, since an instruction that only moves to another fusion changes nothing."""
    before, after = (Counter(i.opcode for i in side.instructions()) for side in (left, right))
    growth = {opcode: after[opcode] - before[opcode] for opcode in before | after}
    cheap = {opcode for opcode in growth if opcode.removesuffix("-start") not in _COSTLY}
    for opcode in sorted(growth, key=lambda opcode: (opcode in cheap, -abs(growth[opcode]))):
        if growth[opcode]:
            yield f"{opcode}: {before[opcode]:,} -> {after[opcode]:,} ({growth[opcode]:+,})"


def _changed_instructions(located: _Located, left: Module, right: Module) -> Iterator[str]:
    """Yields one line for each set of equal changes, the likeliest causes first."""
    shrunk = {left.parent(c.left).id for c, _ in located if c.left and not c.right}
    grown = {right.parent(c.right).id for c, _ in located if c.right and not c.left}
    sources: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    ranks: dict[tuple[str, str], int] = {}
    for change, source in located:
        if not (change.left and change.right):
            continue
        fields = changed_fields(change)
        opcode: str = change.right.opcode
        if opcode in _FORWARDING or fields.keys() <= {*_EDGES, "frontend_attributes"}:
            rank = _ONLY_WIRING
        elif left.parent(change.left).id in shrunk or right.parent(change.right).id in grown:
            rank = _IN_REBUILT_COMPUTATION
        else:
            rank = _NEW_SHAPE if "shape" in fields else _LIKELY_CAUSE
        phrases = [phrase for field, phrase in fields.items() if field not in _EDGES]
        key = opcode, "; ".join(phrases) or f"different {' and '.join(fields)}"
        sources[key][source] += 1
        ranks[key] = min(rank, ranks.get(key, rank))
    for key in sorted(sources, key=lambda key: (ranks[key], -sources[key].total())):
        opcode, text = key
        lines = [source for source, _ in sources[key].most_common() if source]
        where = f" at {listed(lines, 1)}" if lines else ""
        yield f"{opcode} ({sources[key].total():,}){where}: {text}"


def _by_source(located: _Located) -> Iterator[str]:
    kinds: defaultdict[str, Counter[str]] = defaultdict(Counter)
    opcodes: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for change, source in located:
        if instruction := change.right or change.left:
            kinds[source][change.kind] += 1
            opcodes[source][instruction.opcode] += 1
    for source in sorted(kinds, key=lambda source: (not source, -kinds[source].total())):
        counts = ", ".join(f"{count:,} {kind}" for kind, count in sorted(kinds[source].items()))
        commonest = [opcode for opcode, _ in opcodes[source].most_common()]
        yield f"{source or 'no source'}: {counts} ({listed(commonest, 3)})"


def _module_fields(changes: list[Change], has_new_signature: bool) -> Iterator[str]:
    covered = fields_with(MODULE, Role.SIGNATURE) if has_new_signature else ()
    for change in changes:
        if not (change.left or change.right):
            phrases = changed_fields(change)
            yield from (phrases[field] for field in phrases if field not in covered)


def _settings(settings: list[Difference], right: Side) -> Iterator[str]:
    """Lists a flag once, though options and config both hold it, and other backends' flags last."""
    by_name = {re.sub(r".*\bdebug_options\.", "", each.path): each for each in settings}
    flags = [name for name in by_name if re.fullmatch(r"xla_\w+", name)]
    one_sided = {name for name in flags if None in (by_name[name].left, by_name[name].right)}
    if len(one_sided) >= _NEW_RELEASE_FLAGS:
        yield f"{len(one_sided)} flags are set on one side only, which suggests two releases of XLA"
    foreign = tuple(f"xla_{other}_" for other in ("cpu", "gpu", "tpu") if other != right.backend)
    for name in sorted(by_name, key=lambda name: (name.startswith(foreign), name in one_sided)):
        yield difference_text(by_name[name]._replace(path=name))
