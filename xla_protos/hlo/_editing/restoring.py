"""Puts back what XLA demands of order and schedule, in the computations that were edited."""

from collections import defaultdict
from functools import partial
from itertools import pairwise

from xla_protos._schema.errors import ContentError
from xla_protos._schema.pool import Proto
from xla_protos._wrappers.watching import will_edit
from xla_protos.hlo._editing.signature import Signature, describe
from xla_protos.hlo._holders import path_to_module
from xla_protos.hlo._index.indexes import T
from xla_protos.hlo._index.module_index import ModuleIndex
from xla_protos.hlo._index.ordering import in_order
from xla_protos.hlo._index.scope import Scope
from xla_protos.hlo._references import thread_of
from xla_protos.hlo._types import Computation, Instruction


def restore(index: ModuleIndex, signature: Signature) -> None:
    """Raises the first `ContentError`, but only after restoring all that it can."""
    signature.renumber()
    jobs = [partial(_restore_computation, index, each) for each in index.edited.values()]
    if index.calls_edited:
        jobs += [partial(_order_computations, index), partial(_match_callers, index)]
    if jobs:
        _drop_buffer_assignment(index)
    errors = []
    for job in [*jobs, partial(signature.restore)]:
        try:
            job()
        except ContentError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    index.edited, index.calls_edited = {}, False


def _restore_computation(index: ModuleIndex, computation: Computation) -> None:
    scope, sequences = index.scope(computation), index.module.schedule.sequences
    ordered = scope.in_order()
    describe(computation.proto.program_shape, scope)
    if computation.id in sequences:
        _reschedule(sequences[computation.id], scope, ordered)
    _store(computation.proto, "instructions", scope.instructions, ordered)


def _drop_buffer_assignment(index: ModuleIndex) -> None:
    """It would describe another program, and by ids that may since have been given out again."""
    for holder in path_to_module(index.holder):
        if holder.DESCRIPTOR.full_name == "xla.HloProto":
            holder.ClearField("buffer_assignment")


def _store(owner: Proto, field: str, before: list[T], after: list[T]) -> None:
    if _moved(before, after):
        places = {id(item.proto): place for place, item in enumerate(after)}
        getattr(owner, field).sort(key=lambda proto: places[id(proto)])
        will_edit(owner, field)


def _moved(before: list[T], after: list[T]) -> bool:
    return any(one is not other for one, other in zip(before, after, strict=True))


def _reschedule(sequence: Proto, scope: Scope, ordered: list[Instruction]) -> None:
    """A newcomer follows its last input, so it reads a buffer before anything overwrites it.

    One with no scheduled input comes just before its first reader.
    """
    ids = sequence.instruction_ids[:]
    old = {id(item.proto): item for number in ids for item in scope.ids.named_by(number)}
    places = {key: place for place, key in enumerate(old)}
    following, loose = defaultdict(list), []
    for item in ordered:
        if id(item.proto) not in old:
            place = max((places.get(id(i.proto), -1) for i in scope.inputs(item)), default=-1)
            places[id(item.proto)] = place
            if place >= 0:
                following[place].append(item)
            elif not scope.readers(item):
                loose.append(item)
    draft = [
        i for place, item in enumerate(old.values()) for i in (item, *following.get(place, ()))
    ]
    last = len(draft) - bool(draft and draft[-1] is scope.root())
    draft[last:last] = loose

    def disturbance(order: list[Instruction]) -> int:
        kept = [places[id(item.proto)] for item in order if id(item.proto) in old]
        return sum(second != first + 1 for first, second in pairwise([-1, *kept]))

    result = in_order(draft, scope.inputs)
    if disturbance(result):  # Inputs came forward. It may do less harm to hold their readers back.
        delayed = in_order(in_order(draft[::-1], scope.readers)[::-1], scope.inputs)
        result = min(result, delayed, key=disturbance)
    if len(result) != len(ids) or len(old) != len(ids) or _moved([*old.values()], result):
        sequence.instruction_ids[:] = [item.id for item in result]


def _order_computations(index: ModuleIndex) -> None:
    called: dict[int, list[Computation]] = defaultdict(list)
    for caller, targets in index.calls().targets().items():
        called[id(index.owners[caller].computation.proto)] += targets
    ordered = in_order(index.listing.items, lambda each: called[id(each.proto)])
    _store(index.module, "computations", index.listing.items, ordered)


def _match_callers(index: ModuleIndex) -> None:
    """Whether a computation is a fusion's body, and so goes without a sequence, is up to them."""
    module, entry = index.module, index.entry()
    sequences, computations = module.schedule.sequences, index.listing.items
    threads = {
        thread_of(each.proto) for each in computations if each.id in sequences or each is entry
    }
    for computation in computations:
        fused = any(caller.opcode == "fusion" for caller in index.callers(computation))
        if computation.is_fusion_computation != fused:
            computation.is_fusion_computation = fused
        if fused and computation.id in sequences:
            del sequences[computation.id]
        elif (
            not fused
            and module.HasField("schedule")
            and computation.id not in sequences
            and thread_of(computation.proto) in threads
        ):
            ordered = index.scope(computation).in_order()
            sequences[computation.id].instruction_ids.extend(item.id for item in ordered)
