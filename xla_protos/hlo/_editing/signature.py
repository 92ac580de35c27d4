"""Keeps what a module says of its parameters and outputs true through an edit.

Program shapes and `spmd_parameters_shardings` are lists by parameter number. Aliases, donors and
prefetches name a parameter by its number, and an output by its shape index. An item that the edit
left alone follows its parameter or output. An item that the edit wrote goes by the numbers and
indices that the edit ended with.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias, TypeVar

from xla_protos._core.codecs.traversal import instructions_of
from xla_protos._core.schema.errors import ContentError
from xla_protos._core.schema.pool import Proto, copy_of
from xla_protos.hlo._base.embedded_references import OUTPUT_LISTS, PARAMETER_LISTS
from xla_protos.hlo._base.ids import LOCAL_MASK
from xla_protos.hlo._base.references import Role, clear_fields
from xla_protos.hlo._base.shape_trees import (
    ShapeIndex,
    array_at,
    compatible,
    leaves,
    same_size,
    subshape,
)
from xla_protos.hlo._base.types import (
    Computation,
    ComputationPb,
    Instruction,
    InstructionPb,
    ModulePb,
    ShapePb,
    ShardingPb,
)
from xla_protos.hlo._editing.snapshot import ComputationChange
from xla_protos.hlo._index.computation_index import ComputationIndex
from xla_protos.hlo._index.edit_log import Key
from xla_protos.hlo._index.module_index import ModuleIndex
from xla_protos.pb2.xla.xla_data_pb2 import ProgramShapeProto

T = TypeVar("T")
# Where an array comes from: an instruction's local id, and an index into its shape.
Origin: TypeAlias = tuple[int, ShapeIndex]
_MANUAL = ShardingPb(type=ShardingPb.MANUAL)


class Parameters:
    """A computation's parameters, which it renumbers from 0, and the numbers that they had."""

    def __init__(self, computation: ComputationIndex, before: Mapping[Key, InstructionPb]) -> None:
        """`before` has copies of instructions from before the edit, by the live ones' keys."""
        self.items = [item.proto for item in computation.parameters()]
        # The final numbers, keyed by the number at the edit's end, and by that at its start.
        self._by_end_number = {item.parameter_number: n for n, item in enumerate(self.items)}
        self._by_start_number: dict[int, int] = {}
        for final, item in enumerate(self.items):
            if (saved := before.get(id(item))) is not None and saved.opcode == "parameter":
                self._by_start_number[saved.parameter_number] = final
            else:  # A new parameter stands in for one that had its number and is gone.
                self._by_start_number.setdefault(item.parameter_number, final)
            item.parameter_number = final

    def final_numbers(self, was_edited: bool) -> dict[int, int]:
        return self._by_end_number if was_edited else self._by_start_number

    def rearranged(self, now: Sequence[T], before: Sequence[T]) -> dict[int, T]:
        """Returns the items of a list by parameter number, under their final numbers."""
        by_start, by_end = self._by_start_number, self._by_end_number
        followed = {by_start[n]: item for n, item in enumerate(before) if n in by_start}
        if len(now) == len(self.items) and now != before:
            is_in_step = all(now[number] == item for number, item in followed.items())
            if is_in_step or len(now) < len(before):  # The edit deleted the removed ones' items.
                return dict(enumerate(now))
        written = ((n, item) for n, item in enumerate(now) if [item] != before[n : n + 1])
        return followed | {by_end[n]: item for n, item in written if n in by_end}


def update_callee(index: ModuleIndex, change: ComputationChange) -> dict[int, int]:
    """Renumbers a computation's parameters, and updates its program shape.

    Returns the parameters' new numbers, by those that they had before the edit.
    """
    computation = index.of(Computation.wrap(change.live))
    parameters, root = Parameters(computation, change.before), computation.root().proto
    update_program_shape(change.live.program_shape, change.saved.program_shape, parameters, root)
    return parameters.final_numbers(was_edited=False)


def update_program_shape(
    program_shape: ProgramShapeProto,
    before: ProgramShapeProto,
    parameters: Parameters,
    root: InstructionPb,
) -> None:
    """Makes a program shape match a computation. The parameters keep their listed names."""
    names = parameters.rearranged(program_shape.parameter_names, before.parameter_names)
    updated = ProgramShapeProto(
        parameters=[item.shape for item in parameters.items],
        parameter_names=[names.get(n, item.name) for n, item in enumerate(parameters.items)],
        result=root.shape,
    )
    if program_shape != updated:
        program_shape.CopyFrom(updated)


class SignatureState(NamedTuple):
    """What `Signature` needs again once an inner block is undone."""

    replacements: dict[int, int]
    originals: list[Proto]  # For each alias, donor and prefetch, its copy, or None if it is new.


class Signature:
    """The entry's parameters, and where its outputs came from, when the transaction began."""

    _replacements: dict[int, int]  # From an instruction's local id to that of its replacement.
    # Each alias, donor and prefetch that the module had: the live message, and its copy.
    _originals: dict[Key, tuple[Proto, Proto]]

    def __init__(self, index: ModuleIndex, saved: ModulePb) -> None:
        self._module, self._before = index.module, saved
        self.restore(SignatureState({}, _aliases_donors_and_prefetches(saved)))
        self._entry: ComputationPb | None = None
        self._program_shape = ProgramShapeProto()
        self._parameters: dict[Key, InstructionPb] = {}
        self._result = ShapePb()
        self._origins: dict[ShapeIndex, Origin] = {}
        with suppress(ContentError):  # The edit may be what gives the module an entry, or a root.
            entry = index.of(index.entry())
            self._entry = entry.computation.proto
            self._program_shape = copy_of(self._entry.program_shape)
            self._parameters = {id(item.proto): copy_of(item.proto) for item in entry.parameters()}
            self._result = copy_of(entry.root().proto.shape)
            self._origins = dict(_outputs(entry))

    def state(self) -> SignatureState:
        originals = list(map(self._original, _aliases_donors_and_prefetches(self._module)))
        return SignatureState(self._replacements.copy(), originals)

    def restore(self, state: SignatureState) -> None:
        self._replacements = state.replacements
        pairs = zip(_aliases_donors_and_prefetches(self._module), state.originals, strict=True)
        self._originals = {id(live): (live, original) for live, original in pairs}

    def note_replaced(self, computation: ComputationPb, old_id: int, new_id: int) -> None:
        if computation is self._entry:
            self._replacements[old_id & LOCAL_MASK] = new_id & LOCAL_MASK
            self._replacements.pop(new_id & LOCAL_MASK, None)

    def update(self, index: ModuleIndex) -> None:
        entry = index.of(index.entry())
        proto, root, moves = entry.computation.proto, entry.root().proto, self._output_moves(entry)
        parameters = Parameters(entry, self._parameters)
        self._module.entry_computation_name = proto.name
        before = self._program_shape if proto is self._entry else proto.program_shape
        update_program_shape(proto.program_shape, before, parameters, root)
        self._update_host_program_shape(parameters, root, moves)
        self._update_aliases(parameters, root, moves)
        self._update_donors_and_prefetches(parameters)
        self._update_parameter_shardings(parameters)
        places = [place for place, _ in leaves(root.shape)]
        if places != list(self._origins) or any(moves.get(place) != place for place in places):
            self._update_output_sharding(places, moves)
            self._refuse_stale_lists(OUTPUT_LISTS, "output")
        if self._have_moved(parameters):
            self._refuse_stale_lists(PARAMETER_LISTS, "parameter")

    def _have_moved(self, parameters: Parameters) -> bool:
        """A list may also go by the elements of a parameter that is a tuple."""
        numbers = parameters.final_numbers(was_edited=False)
        return len(parameters.items) != len(self._parameters) or any(
            numbers.get(number := old.parameter_number) != number
            or len(old.shape.tuple_shapes) != len(parameters.items[number].shape.tuple_shapes)
            for old in self._parameters.values()
        )

    def _refuse_stale_lists(self, names: Sequence[str], kind: str) -> None:
        now, before = (each.frontend_attributes.map for each in (self._module, self._before))
        for name in names:
            if name in now and now[name] == before.get(name):
                raise ContentError(
                    f"the module's attribute {name} has an item for each {kind}",
                    f"rewrite or delete it in the block that adds, removes or moves the {kind}s",
                )

    def _update_host_program_shape(
        self, parameters: Parameters, root: InstructionPb, moves: dict[ShapeIndex, ShapeIndex]
    ) -> None:
        """Updates `host_program_shape`, whose layouts may differ from the instructions'.

        A compatible host shape is kept if its instruction's shape is unchanged, or if the edit
        wrote `host_program_shape` itself.
        """
        host, before = self._module.host_program_shape, self._before.host_program_shape
        old_host: ProgramShapeProto = copy_of(host)
        was_edited = old_host != before
        update_program_shape(host, before, parameters, root)

        def keep(shape: ShapePb | None, asked_for: ShapePb | None, former: ShapePb | None) -> None:
            if shape is None or asked_for is None or not compatible(shape, asked_for):
                return
            if was_edited or shape == former:
                shape.CopyFrom(asked_for)

        numbers = parameters.final_numbers(was_edited=False)
        formers = {numbers.get(p.parameter_number): p.shape for p in self._parameters.values()}
        for number, shape in parameters.rearranged(old_host.parameters, before.parameters).items():
            keep(host.parameters[number], shape, formers.get(number))
        if old_host.result != before.result:
            keep(host.result, old_host.result, None)
        else:
            for old, new in moves.items():
                asked_for, former = subshape(before.result, old), subshape(self._result, old)
                keep(subshape(host.result, new), asked_for, former)

    def _output_moves(self, entry: ComputationIndex) -> dict[ShapeIndex, ShapeIndex]:
        """Maps each old output to the index that has its value now, or else to itself if free."""
        outputs = dict(_outputs(entry))
        # Local ids mean nothing in another entry, so there each output stays at its index.
        origins = self._origins if entry.computation.proto is self._entry else {}
        moves = {place: place for place in origins if outputs.get(place) == origins[place]}
        places: dict[Origin, dict[ShapeIndex, None]] = {}  # Each value is an ordered set.
        for place, origin in outputs.items():
            if place not in moves:
                places.setdefault(origin, {})[place] = None
        for old_place in [place for place in origins if place not in moves]:
            origin = origins[old_place]
            if found := places.get(self._replaced_origin(entry, origin)) or places.get(origin):
                moves[old_place] = old_place if old_place in found else next(iter(found))
                del found[moves[old_place]]
        free = outputs.keys() - set(moves.values())
        return {place: place for place in self._origins if place in free} | moves

    def _replaced_origin(self, entry: ComputationIndex, origin: Origin) -> Origin:
        """Follows a value through the chain of instructions that replaced its own."""
        local_id, shape_index = origin
        while local_id in self._replacements:
            local_id = self._replacements[local_id]
        rank = entry.ids().find(local_id)
        return origin if rank is None else _origin(entry, entry.views[rank], shape_index)

    def _update_aliases(
        self, parameters: Parameters, root: InstructionPb, moves: dict[ShapeIndex, ShapeIndex]
    ) -> None:
        aliases = self._module.input_output_alias.entries
        for position, alias, was_edited in self._last_first(aliases):
            number = parameters.final_numbers(was_edited).get(alias.parameter_number)
            place: ShapeIndex | None = tuple(alias.output_shape_index)
            if number is not None and not was_edited and place in self._origins:
                given = array_at(parameters.items[number].shape, alias.parameter_shape_index)
                place = moves.get(place)
                output = None if place is None else array_at(root.shape, place)
                if given is None or output is None or not same_size(given, output):
                    place = None
            if number is None or place is None:
                del aliases[position]
            else:
                alias.parameter_number, alias.output_shape_index[:] = number, place

    def _update_donors_and_prefetches(self, parameters: Parameters) -> None:
        module = self._module
        self._renumber(module.buffer_donor.entries, "parameter_number", parameters)
        for position in self._renumber(module.cross_program_prefetches, "parameter", parameters):
            _close_prefetch_gap(module, position)

    def _renumber(self, entries: Proto, field: str, parameters: Parameters) -> list[int]:
        """Updates entries that name a parameter. Returns the positions of those that it drops."""
        dropped = []
        for position, entry, was_edited in self._last_first(entries):
            number = parameters.final_numbers(was_edited).get(getattr(entry, field))
            if number is None:
                del entries[position]
                dropped.append(position)
            else:
                setattr(entry, field, number)
        return dropped

    def _last_first(self, entries: Proto) -> Iterator[tuple[int, Proto, bool]]:
        """Yields each entry's position, the entry, and whether the edit wrote it."""
        for position, entry in reversed(list(enumerate(entries))):
            yield position, entry, entry != self._original(entry)

    def _original(self, entry: Proto) -> Proto:
        return self._originals.get(id(entry), (entry, None))[1]

    def _update_parameter_shardings(self, parameters: Parameters) -> None:
        """A new parameter gets the sharding MANUAL, as the module is already partitioned."""
        if shardings := self._module.spmd_parameters_shardings:
            known = parameters.rearranged(shardings, self._before.spmd_parameters_shardings)
            updated = [known.get(number, _MANUAL) for number in range(len(parameters.items))]
            if shardings[:] != updated:
                del shardings[:]
                shardings.extend(updated)

    def _update_output_sharding(
        self, places: list[ShapeIndex], moves: dict[ShapeIndex, ShapeIndex]
    ) -> None:
        module, before = self._module, self._before.spmd_output_sharding
        was_edited = module.spmd_output_sharding != before
        if was_edited or not self._before.HasField("spmd_output_sharding"):
            return
        parts = before.tuple_shardings[:] or [before] * len(self._origins)
        known = {moves.get(old): part for old, part in zip(self._origins, parts, strict=False)}
        updated = [known.get(place, _MANUAL) for place in places]
        as_tuple = ShardingPb(type=ShardingPb.TUPLE, tuple_shardings=updated)
        if module.HasField("spmd_output_sharding"):
            module.spmd_output_sharding.CopyFrom(updated[0] if places == [()] else as_tuple)


def _aliases_donors_and_prefetches(module: ModulePb) -> list[Proto]:
    aliases, donors = module.input_output_alias.entries, module.buffer_donor.entries
    return [*aliases, *donors, *module.cross_program_prefetches]


def _close_prefetch_gap(module: ModulePb, removed: int) -> None:
    for item in instructions_of(module):
        if item.cross_program_prefetch_index > removed:
            item.cross_program_prefetch_index -= 1
        elif item.cross_program_prefetch_index == removed:
            clear_fields(item, Role.PREFETCH_INDEX)


def _outputs(entry: ComputationIndex) -> Iterator[tuple[ShapeIndex, Origin]]:
    root = entry.root()
    return ((place, _origin(entry, root, place)) for place, _ in leaves(root.proto.shape))


def _origin(entry: ComputationIndex, item: Instruction, place: ShapeIndex) -> Origin:
    item, place = entry.origin(item, place)
    return item.id & LOCAL_MASK, place
