"""Drops the byte offsets that a GPU has cached for a slice, once they may be stale.

Where a slice's offsets follow from a loop's counter, XLA works them out as it compiles. The GPU
then goes by the config, and ignores the offset operands. A config stays only if the slice's
*formula*, which is what its offsets compute from the number of the trip, is one that the config
had before the edit. A formula holds no names or ids, so it compares across modules too.
"""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from xla_protos._core.codecs.binary import serialize
from xla_protos._core.schema.errors import ContentError, excerpt
from xla_protos._core.schema.pool import copy_of
from xla_protos.hlo._base.embedded_references import MEMCPY_OFFSETS, SLICE_OFFSETS, ConfigPath
from xla_protos.hlo._base.references import Role, clear_fields
from xla_protos.hlo._base.shape_trees import ShapeIndex, minor_to_major
from xla_protos.hlo._base.types import Instruction, InstructionPb, ModulePb
from xla_protos.hlo._editing import config_keys
from xla_protos.hlo._index.module_index import ModuleIndex, current_index
from xla_protos.hlo._queries.configs import config_bytes
from xla_protos.hlo._queries.loops import LoopReader, stated_trip_count

_FIRST_OFFSET = {"dynamic-slice": 1, "dynamic-update-slice": 2}  # Its position among the operands.
_PATH_BY_OPCODE = {"fusion": MEMCPY_OFFSETS} | dict.fromkeys(_FIRST_OFFSET, SLICE_OFFSETS)
_FUSION_KIND = ("fusion_backend_config", "kind")
_CUSTOM_FUSION_NAME = ("fusion_backend_config", "custom_fusion_config", "name")
_NOT_CONTENT = [role for role in Role if role is not Role.CONTENT]


def drop_stale_offsets(
    index: ModuleIndex, sources: Iterable[ModulePb], before: dict[int, InstructionPb | None]
) -> None:
    """`sources` are the module from before the edit, and each module that it copied from.

    `before` has the copy of each instruction that was edited. Raises `ContentError` for a stale
    config that a GPU can't do without.
    """
    cached = list(_cached_offsets(index))
    if not cached:
        return
    numbers: dict[Hashable, int] = {}
    most_trips: dict[Hashable, int] = {}  # For which each config is known to hold.
    for source in map(current_index, sources):
        formulas = _Formulas(source, numbers)
        for holder, _, config in _cached_offsets(source):
            if formula := formulas.of(holder):
                key = config, formula.number
                most_trips[key] = max(formula.trips, most_trips.get(key, 0))
    formulas = _Formulas(index, numbers)
    for holder, path, config in cached:
        formula = formulas.of(holder)
        if formula and formula.trips <= most_trips.get((config, formula.number), -1):
            continue
        old = before.get(id(holder.proto))
        was_set = old is not None and config != _config_at(index.module, old, path)
        if not was_set:
            _drop(index, holder, path)


def _cached_offsets(index: ModuleIndex) -> Iterator[tuple[Instruction, ConfigPath, str]]:
    """Yields each instruction that caches offsets, their path in its config, and their text."""
    for item in index.instructions():
        path = _PATH_BY_OPCODE.get(item.proto.opcode)
        if path and (config := _config_at(index.module, item.proto, path)):
            yield item, path, config


def _config_at(module: ModulePb, instruction: InstructionPb, path: ConfigPath) -> str:
    value = config_keys.value_at(config_keys.config_of(module, instruction), *path)
    return "" if value is None else repr(value)


def _drop(index: ModuleIndex, holder: Instruction, path: ConfigPath) -> None:
    if path == MEMCPY_OFFSETS:  # Its kind makes the fusion a plain copy, which needs the offsets.
        config_keys.drop(index.module, holder.proto, path, _FUSION_KIND)
        return
    for fusion in index.callers(index.owner(holder).computation):
        config = config_keys.config_of(index.module, fusion.proto)
        # With no config, such a fusion takes the slice from the start of the array.
        if config_keys.value_at(config, *_CUSTOM_FUSION_NAME) == "dynamic_slice_fusion":
            raise ContentError(
                f"{excerpt(fusion.name)} slices by the offsets in the config of"
                f" {excerpt(holder.name)}, which may no longer be true",
                "set that config in the same block, or compile with"
                " --xla_gpu_enable_dynamic_slice_fusion=false",
            )
    config_keys.drop(index.module, holder.proto, path)


class _Formula(NamedTuple):
    """Equal formulas have one number. `trips` is the count of the loop that it depends on, or 0."""

    number: int
    trips: int


class _NoFormulaError(Exception):
    """The value depends on more than constants and the counters of loops with fixed counts."""


class _Formulas:
    """Value numbering, which sees through copies, tuples, fusions and calls."""

    def __init__(self, index: ModuleIndex, numbers: dict[Hashable, int]) -> None:
        self._index, self._numbers, self._reader = index, numbers, LoopReader(index)
        self._known: dict[tuple[int, ShapeIndex], _Formula | None] = {}

    def of(self, holder: Instruction) -> _Formula | None:
        with suppress(_NoFormulaError, ContentError, LookupError, RecursionError):
            return self._memcpy(holder) if holder.opcode == "fusion" else self._slice(holder)
        return None

    def _slice(self, item: Instruction) -> _Formula:
        operands = self._index.owner(item).operands(item)
        whole, first = operands[0].proto.shape, _FIRST_OFFSET[item.opcode]
        part = (item if first == 1 else operands[1]).proto.shape
        sizes = zip(operands[first:], whole.dimensions, part.dimensions, strict=False)
        # Where the slice spans a dimension, XLA clamps any offset to 0.
        offsets = [self._value(offset) for offset, size, taken in sizes if size != taken]
        arrays = ((a.element_type, *a.dimensions, *minor_to_major(a)) for a in (whole, part))
        return self._numbered((item.opcode, *arrays), offsets)

    def _memcpy(self, fusion: Instruction) -> _Formula:
        """The copy stands for the whole body, so any operation on arrays counts."""
        body = self._index.of(self._index.callees(fusion.proto)[0])
        on_arrays = [item for item in body.views.values() if item.proto.shape.dimensions]
        opcodes = sorted(item.opcode for item in on_arrays if item.opcode != "parameter")
        slices = [self._slice(item) for item in on_arrays if item.opcode in _FIRST_OFFSET]
        return self._numbered((body.root().opcode, *opcodes), slices)

    def _value(self, item: Instruction, index: ShapeIndex = ()) -> _Formula:
        item, index = self._index.owner(item).origin(item, index)
        key = id(item.proto), index
        if key not in self._known:
            self._known[key] = None  # It stays so if there is no formula, and ends a cycle.
            self._known[key] = self._computed(item, index)
        if (formula := self._known[key]) is None:
            raise _NoFormulaError
        return formula

    def _computed(self, item: Instruction, index: ShapeIndex) -> _Formula:
        proto, owner = item.proto, self._index.owner(item)
        match proto.opcode:
            case "copy" | "opt-barrier":
                return self._value(owner.operands(item)[0], index)
            case "call" | "fusion":
                return self._value(self._index.of(self._index.callees(proto)[0]).root(), index)
            case "while":
                start, step, trips = self._counter(item, index)
                return self._numbered(("after the loop", start + step * trips), [])
            case "parameter":
                callers = self._index.callers(owner.computation)
                passed = {self._argument(each, proto.parameter_number, index) for each in callers}
                if len(passed) != 1:
                    raise _NoFormulaError
                return passed.pop()
        if proto.called_computation_ids:
            raise _NoFormulaError
        content: InstructionPb = copy_of(proto)
        clear_fields(content, *_NOT_CONTENT)
        inputs = list(map(self._value, owner.operands(item)))
        return self._numbered((serialize(content), index), inputs)

    def _argument(self, caller: Instruction, number: int, index: ShapeIndex) -> _Formula:
        if caller.opcode == "while":
            start, step, trips = self._counter(caller, index)
            return self._numbered(("in the loop", start, step), [])._replace(trips=trips)
        if caller.opcode == "conditional":
            raise _NoFormulaError
        return self._value(self._index.owner(caller).operands(caller)[number], index)

    def _counter(self, loop: Instruction, position: ShapeIndex) -> tuple[int, int, int]:
        """Returns the start and step of a part of a loop's state, and the loop's trips.

        XLA caches offsets only in a loop that states its count, so they go when that goes.
        """
        progression = self._reader.progression(loop, position)
        trips = stated_trip_count(config_bytes(self._index.module, loop.proto))
        if progression is None or trips is None:
            raise _NoFormulaError
        return *progression, trips

    def _numbered(self, operation: Hashable, inputs: list[_Formula]) -> _Formula:
        key = operation, *(each.number for each in inputs)
        trips = max((each.trips for each in inputs), default=0)
        return _Formula(self._numbers.setdefault(key, len(self._numbers)), trips)
