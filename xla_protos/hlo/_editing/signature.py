"""Keeps what a module says of its parameters and outputs true through an edit."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import product
from typing import TypeAlias

from xla_protos import xla
from xla_protos._schema.errors import ContentError
from xla_protos._schema.pool import Proto, copy_of
from xla_protos.hlo._index.module_index import ModuleIndex
from xla_protos.hlo._index.scope import Scope
from xla_protos.hlo._shape_trees import ShapeIndex, array_at, compatible, leaves, same_size
from xla_protos.hlo._types import Instruction

# Where an array comes from: an instruction, and an index into its shape.
Origin: TypeAlias = tuple[Instruction, ShapeIndex]
_Sharding = xla.OpSharding.Type


class Signature:
    """The entry computation's parameters and outputs, as they were when the edit began."""

    def __init__(self, index: ModuleIndex) -> None:
        self._index = index
        self._aliases = [(e, tuple(e.output_shape_index)) for e in _aliases(index.module)]
        self._parameters: dict[int, tuple[Instruction, Proto]] = {}
        self._result: Proto = xla.ShapeProto().proto
        self._origins: dict[ShapeIndex, Origin] = {}
        self._replacements: dict[int, tuple[Instruction, Instruction]] = {}
        self.removed: dict[Scope, list[int]] = defaultdict(list)  # Parameters' numbers.
        self._sharding = copy_of(index.module.spmd_output_sharding)
        with suppress(ContentError):  # The edit may be what gives it an entry, or a root.
            scope = index.scope(index.entry())
            self._result = copy_of(scope.root().proto.shape)
            self._parameters = {
                id(p.proto): (p, copy_of(p.proto.shape)) for p in scope.parameters()
            }
            if self._aliases or index.module.HasField("spmd_output_sharding"):
                self._origins = dict(_outputs(scope))

    def replaced(self, old: Instruction, new: Instruction) -> None:
        if self._origins and compatible(old.proto.shape, new.proto.shape):
            self._replacements[id(old.proto)] = old, new
            self._replacements.pop(id(new.proto), None)

    def renumber(self) -> None:
        """Moves parameters down past the removed ones. Doing so at each removal is quadratic."""
        for scope, gone in self.removed.items():
            if gone and id(scope.computation.proto) in self._index.computations:
                _close_gaps(self._index.module, scope, sorted(gone))
        self._index.catch_up()

    def restore(self) -> None:
        module, entry = self._index.module, self._index.entry()
        scope = self._index.scope(entry)
        module.entry_computation_name = entry.name
        describe(module.host_program_shape, scope, self._is_as_before)
        if entry.has_field("program_shape"):  # An edit inside a shape is not logged.
            describe(entry.proto.program_shape, scope, self._is_as_before)
        moves = self._moves(scope)
        self._move_aliases(scope, moves)
        self._move_shardings(scope, moves)

    def _is_as_before(self, item: Instruction, is_result: bool) -> bool:
        before = self._result if is_result else self._parameters.get(id(item.proto), (0, None))[1]
        return before is not None and item.proto.shape == before

    def _moves(self, scope: Scope) -> dict[ShapeIndex, ShapeIndex]:
        """Says where each output is now: where its value went, or else where it was."""
        if not self._origins:
            return {}
        places: dict[tuple[int, ShapeIndex], dict[ShapeIndex, None]] = {}
        for place, (item, within) in _outputs(scope):
            places.setdefault((id(item.proto), within), {})[place] = None
        moves = {}
        for old, (item, within) in self._origins.items():
            latest = item
            while id(latest.proto) in self._replacements:
                latest = self._replacements[id(latest.proto)][1]
            if id(latest.proto) in self._index.owners:
                latest, inner = _trace(scope, latest, within)
                found = places.get((id(latest.proto), inner)) or places.get(
                    (id(item.proto), within)
                )
                if found:
                    moves[old] = old if old in found else next(iter(found))
                    del found[moves[old]]
        taken, now = set(moves.values()), dict(leaves(scope.root().proto.shape))
        return {old: old for old in self._origins if old in now and old not in taken} | moves

    def _move_aliases(self, scope: Scope, moves: dict[ShapeIndex, ShapeIndex]) -> None:
        """An alias that the edit itself added or moved is left as it is."""
        entries, parameters = _aliases(self._index.module), scope.parameters()
        lost = set()
        for entry, old in self._aliases:
            if tuple(entry.output_shape_index) != old or old not in self._origins:
                continue
            output = array_at(scope.root().proto.shape, moves[old]) if old in moves else None
            given = None
            if 0 <= entry.parameter_number < len(parameters):
                shape = parameters[entry.parameter_number].proto.shape
                given = array_at(shape, entry.parameter_shape_index)
            if output is not None and given is not None and same_size(output, given):
                entry.output_shape_index[:] = moves[old]
            else:
                lost.add(id(entry))
        _drop(entries, lambda entry: id(entry) in lost)

    def _move_shardings(self, scope: Scope, moves: dict[ShapeIndex, ShapeIndex]) -> None:
        """After partitioning, a new parameter or output is each device's own: manual."""
        module, manual = self._index.module, xla.OpSharding(type=_Sharding.MANUAL).proto
        if given := module.spmd_parameters_shardings:
            given.extend([manual] * (len(scope.unordered_parameters) - len(given)))
        before, now = self._sharding, [place for place, _ in leaves(scope.root().proto.shape)]
        unmoved = now == list(self._origins) and all(moves.get(place) == place for place in now)
        if unmoved or not self._origins or not module.HasField("spmd_output_sharding"):
            return
        if module.spmd_output_sharding != before:  # The edit has seen to it.
            return
        parts = before.tuple_shardings[:] or [before] * len(self._origins)
        known = {moves.get(old): part for old, part in zip(self._origins, parts, strict=False)}
        after = xla.OpSharding(type=_Sharding.TUPLE).proto
        after.tuple_shardings.extend(known.get(place, manual) for place in now)
        module.spmd_output_sharding.CopyFrom(after.tuple_shardings[0] if now == [()] else after)


def describe(
    program_shape: Proto,
    scope: Scope,
    is_as_before: Callable[[Instruction, bool], bool] = lambda item, is_result: False,
) -> None:
    """Makes a program shape match. What is as before keeps its layout there, which may differ."""
    parameters, root = scope.parameters(), scope.root()
    shapes, names = program_shape.parameters, program_shape.parameter_names
    del shapes[len(parameters) :], names[len(parameters) :]
    shapes.extend(item.proto.shape for item in parameters[len(shapes) :])
    names.extend(item.name for item in parameters[len(names) :])
    pairs = [(root, program_shape.result), *zip(parameters, shapes, strict=True)]
    for place, (item, shape) in enumerate(pairs):
        actual = item.proto.shape
        if shape != actual and not (is_as_before(item, place == 0) and compatible(shape, actual)):
            shape.CopyFrom(actual)


def _close_gaps(module: Proto, scope: Scope, gone: list[int]) -> None:
    """Takes parameters' numbers, sorted, out of all that lists a computation's by number."""
    computation: Proto = scope.computation.proto
    for item in scope.unordered_parameters.values():
        item.parameter_number -= bisect_left(gone, item.parameter_number)
    lists = [computation.program_shape.parameters, computation.program_shape.parameter_names]
    if computation.id == module.entry_computation_id:
        host, numbers = module.host_program_shape, set(gone)
        lists += [host.parameters, host.parameter_names, module.spmd_parameters_shardings]
        for entries, field in [
            (_aliases(module), "parameter_number"),
            (module.buffer_donor.entries, "parameter_number"),
            (module.cross_program_prefetches, "parameter"),
        ]:
            _drop(entries, lambda entry: getattr(entry, field) in numbers)  # noqa: B023
            for entry in entries:
                number = getattr(entry, field)
                setattr(entry, field, number - bisect_left(gone, number))
    for items, number in product(lists, reversed(gone)):
        if 0 <= number < len(items):
            del items[number]


def _aliases(module: Proto) -> Proto:
    return module.input_output_alias.entries


def _drop(entries: Proto, unwanted: Callable[[Proto], bool]) -> None:
    for position in reversed(range(len(entries))):
        if unwanted(entries[position]):
            del entries[position]


def _outputs(scope: Scope) -> Iterator[tuple[ShapeIndex, Origin]]:
    root = scope.root()
    return ((place, _trace(scope, root, place)) for place, _ in leaves(root.proto.shape))


def _trace(scope: Scope, item: Instruction, place: ShapeIndex) -> Origin:
    """Looks through the instructions that only pack and unpack tuples."""
    for _ in scope.instructions:  # Only a cycle is longer.
        operands = scope.operands.targets().get(id(item.proto), ())
        if item.opcode == "tuple" and place and 0 <= place[0] < len(operands):
            item, place = operands[place[0]], place[1:]
        elif item.opcode == "get-tuple-element" and operands:
            item, place = operands[0], (item.tuple_index, *place)
        else:
            break
    return item, place
