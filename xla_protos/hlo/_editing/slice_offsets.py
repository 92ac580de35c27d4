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
from xla_protos.hlo._base.ids import LOCAL_MASK
from xla_protos.hlo._base.references import Role, clear_fields
from xla_protos.hlo._base.shape_trees import ShapeIndex
from xla_protos.hlo._base.types import ComputationPb, InstructionPb, ModulePb, ShapePb
from xla_protos.hlo._index.edit_log import Key
from xla_protos.hlo._queries import config_keys
from xla_protos.hlo._queries.call_graph import CallGraph, Site
from xla_protos.hlo._queries.loops import LoopReader

_FIRST_OFFSET = {"dynamic-slice": 1, "dynamic-update-slice": 2}  # Its position among the operands.
_PATH_BY_OPCODE = {"fusion": MEMCPY_OFFSETS} | dict.fromkeys(_FIRST_OFFSET, SLICE_OFFSETS)
_FUSION_KIND = ("fusion_backend_config", "kind")
_CUSTOM_FUSION_NAME = ("fusion_backend_config", "custom_fusion_config", "name")
_NOT_CONTENT = [role for role in Role if role is not Role.CONTENT]
_encode_shape = ShapePb.SerializeToString  # A method is slow to look up on a pb2 instance.


def drop_stale_offsets(
    graph: CallGraph, sources: Iterable[ModulePb], before: dict[Key, InstructionPb | None]
) -> None:
    """`sources` are the module from before the edit, and each module that it copied from.

    `before` has the copy of each instruction that was edited. Raises `ContentError` for a stale
    config that a GPU can't do without.
    """
    cached = list(_cached_offsets(graph))
    if not cached:
        return
    numbers: dict[Hashable, int] = {}
    most_trips: dict[Hashable, int] = {}  # For which each config is known to hold.
    for source in map(CallGraph, sources):
        formulas = _Formulas(source, numbers)
        for holder, _, offsets in _cached_offsets(source):
            if formula := formulas.of(holder):
                key = repr(offsets), formula.number
                most_trips[key] = max(formula.trips, most_trips.get(key, 0))
    formulas = _Formulas(graph, numbers)
    for holder, path, offsets in cached:
        formula = formulas.of(holder)
        if formula and formula.trips <= most_trips.get((repr(offsets), formula.number), -1):
            continue
        old = before.get(id(holder.item))
        was_set = old is not None and offsets != config_keys.find(graph.module, old, *path)
        if not was_set:
            _drop(graph, holder, path)


def _cached_offsets(graph: CallGraph) -> Iterator[tuple[Site, ConfigPath, object]]:
    """Yields each instruction that caches offsets, their path in its config, and their JSON."""
    for site in graph.sites(_PATH_BY_OPCODE):
        path = _PATH_BY_OPCODE[site.item.opcode]
        if (offsets := config_keys.find(graph.module, site.item, *path)) is not None:
            yield site, path, offsets


def _drop(graph: CallGraph, holder: Site, path: ConfigPath) -> None:
    if path == MEMCPY_OFFSETS:  # Its kind makes the fusion a plain copy, which needs the offsets.
        config_keys.drop(graph.module, holder.item, path, _FUSION_KIND)
        return
    for _, fusion in graph.callers(holder.within):
        # With no config, such a fusion takes the slice from the start of the array.
        if config_keys.find(graph.module, fusion, *_CUSTOM_FUSION_NAME) == "dynamic_slice_fusion":
            raise ContentError(
                f"{excerpt(fusion.name)} slices by the offsets in the config of"
                f" {excerpt(holder.item.name)}, which may no longer be true",
                "set that config in the same block, or compile with"
                " --xla_gpu_enable_dynamic_slice_fusion=false",
            )
    config_keys.drop(graph.module, holder.item, path)


class _Formula(NamedTuple):
    """Equal formulas have one number. `trips` is the count of the loop that it depends on, or 0."""

    number: int
    trips: int


class _NoFormulaError(Exception):
    """The value depends on more than constants and the counters of loops with fixed counts."""


class _Formulas:
    """Value numbering, which sees through copies, tuples, fusions and calls."""

    def __init__(self, graph: CallGraph, numbers: dict[Hashable, int]) -> None:
        self._graph, self._numbers, self._reader = graph, numbers, LoopReader(graph)
        self._known: dict[tuple[int, int, ShapeIndex], _Formula | None] = {}

    def of(self, holder: Site) -> _Formula | None:
        with suppress(_NoFormulaError, ContentError, LookupError, RecursionError):
            if holder.item.opcode == "fusion":
                return self._memcpy(self._graph.callee(holder.item, 0))
            return self._slice(*holder)
        return None

    def _slice(self, within: ComputationPb, item: InstructionPb) -> _Formula:
        find, ids, first = self._graph.finder(within), item.operand_ids, _FIRST_OFFSET[item.opcode]
        whole = find(ids[0] & LOCAL_MASK).shape
        part = (item if item.opcode == "dynamic-slice" else find(ids[1] & LOCAL_MASK)).shape
        sizes = zip(ids[first:], whole.dimensions[:], part.dimensions[:], strict=False)
        # Where the slice spans a dimension, XLA clamps any offset to 0.
        offsets = [self._value(within, offset) for offset, size, taken in sizes if size != taken]
        return self._numbered((item.opcode, _encode_shape(whole), _encode_shape(part)), offsets)

    def _memcpy(self, body: ComputationPb) -> _Formula:
        """The copy stands for the whole body, so any operation on arrays counts."""
        on_arrays = [item for item in body.instructions if item.shape.dimensions]
        opcodes = sorted(item.opcode for item in on_arrays if item.opcode != "parameter")
        slices = [self._slice(body, item) for item in on_arrays if item.opcode in _FIRST_OFFSET]
        root = self._graph.finder(body)(body.root_id & LOCAL_MASK)
        return self._numbered((root.opcode, *opcodes), slices)

    def _value(self, within: ComputationPb, reference: int, index: ShapeIndex = ()) -> _Formula:
        key = within.id, reference, index
        if key not in self._known:
            self._known[key] = None  # It stays so if there is no formula, and ends a cycle.
            item = self._graph.finder(within)(reference & LOCAL_MASK)
            self._known[key] = self._computed(within, item, index)
        if (formula := self._known[key]) is None:
            raise _NoFormulaError
        return formula

    def _computed(self, within: ComputationPb, item: InstructionPb, index: ShapeIndex) -> _Formula:
        match item.opcode:
            case "parameter":
                callers = self._graph.callers(within)
                passed = {self._argument(each, item.parameter_number, index) for each in callers}
                if len(passed) != 1:
                    raise _NoFormulaError
                return passed.pop()
            case "constant":
                return self._numbered((serialize(item.literal), index), [])
            case "get-tuple-element":
                return self._value(within, item.operand_ids[0], (item.tuple_index, *index))
            case "tuple":
                return self._value(within, item.operand_ids[index[0]], index[1:])
            case "copy" | "opt-barrier":
                return self._value(within, item.operand_ids[0], index)
            case "call" | "fusion":
                callee = self._graph.callee(item, 0)
                return self._value(callee, callee.root_id, index)
            case "while":
                start, step, trips = self._counter(Site(within, item), index)
                return self._numbered(("after the loop", start + step * trips), [])
        if item.called_computation_ids:
            raise _NoFormulaError
        content: InstructionPb = copy_of(item)
        clear_fields(content, *_NOT_CONTENT)
        inputs = [self._value(within, operand) for operand in item.operand_ids]
        return self._numbered((serialize(content), index), inputs)

    def _argument(self, caller: Site, number: int, index: ShapeIndex) -> _Formula:
        if caller.item.opcode == "while":
            start, step, trips = self._counter(caller, index)
            return self._numbered(("in the loop", start, step), [])._replace(trips=trips)
        if caller.item.opcode == "conditional":
            raise _NoFormulaError
        return self._value(caller.within, caller.item.operand_ids[number], index)

    def _counter(self, loop: Site, position: ShapeIndex) -> tuple[int, int, int]:
        """Returns the start and step of a part of a loop's state, and the loop's trips."""
        progression, trips = self._reader.progression(loop, position), self._reader.trip_count(loop)
        if progression is None or trips is None:
            raise _NoFormulaError
        return *progression, trips

    def _numbered(self, operation: Hashable, inputs: list[_Formula]) -> _Formula:
        key = operation, *(each.number for each in inputs)
        trips = max((each.trips for each in inputs), default=0)
        return _Formula(self._numbers.setdefault(key, len(self._numbers)), trips)
