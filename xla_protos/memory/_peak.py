"""Finds the peak by replaying XLA's heap trace, with a reference count for each block of bytes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from xla_protos import xla
from xla_protos._core.schema.errors import ContentError, excerpt, listed
from xla_protos._core.schema.public import public_in
from xla_protos._elements import TUPLE
from xla_protos.memory._assignment import USE_A_DUMP, AssignedBuffer, Assignment
from xla_protos.memory._lifetimes import Moment
from xla_protos.pb2.xla.service.hlo_pb2 import BufferAllocationProto, HeapSimulatorTrace

Kind: TypeAlias = Literal["argument", "output", "constant", "temporary"]

_Event = HeapSimulatorTrace.Event
_ALLOC, _FREE, _SHARE_WITH = _Event.ALLOC, _Event.FREE, _Event.SHARE_WITH


@public_in("xla_protos.memory")
class Buffer(NamedTuple):
    """The place of one value: `instruction`'s result, or its tuple element at `shape_index`.

    It takes `size` bytes from `offset` in the allocation whose index is `allocation`. Buffers
    overlap where they share a value or live at different times, so their sizes don't add up.
    """

    instruction: xla.HloInstructionProto
    shape_index: tuple[int, ...]
    size: int
    allocation: int
    offset: int

    def __repr__(self) -> str:
        value = f"{excerpt(self.instruction.name)}{list(self.shape_index) or ''}"
        place = f"at {self.offset:,} in allocation {self.allocation}"
        return f"<memory.Buffer {value}: {self.size:,} bytes {place}>"


@public_in("xla_protos.memory")
class Peak(NamedTuple):
    """The most bytes that are in use at once, and the `buffers` that hold them, largest first.

    The peak is first reached at `instruction`, which is None if every buffer lives throughout.
    """

    size: int
    instruction: xla.HloInstructionProto | None
    buffers: list[Buffer]

    def __repr__(self) -> str:
        at = f" at {excerpt(self.instruction.name)}" if self.instruction else ""
        return f"<memory.Peak of {self.size:,} bytes{at}: [{listed(self.buffers, 5)}]>"


def buffers(hlo_proto: xla.HloProto) -> list[Buffer]:
    """Returns every buffer, allocation by allocation.

    Raises `ContentError` if there is no buffer assignment, as before compiling, or if the module
    was edited so that the assignment no longer fits.
    """
    return [_public(buffer, buffer.size) for buffer in Assignment(hlo_proto).buffers.values()]


def peak(hlo_proto: xla.HloProto, memory_space: int = 0) -> Peak:
    """Returns the peak of one memory space, as XProf's memory viewer counts it.

    That is the parameters, outputs and constants, which live throughout, and the most that the
    temporaries hold at once. XLA lends an output's allocation to other values until the output is
    made, and `buffers` then has the one that fills it at the peak.

    Raises `ContentError` as `buffers` does, and if there are temporaries but no heap trace to say
    when they live.
    """
    return peak_of(Assignment(hlo_proto), memory_space)


def peak_of(assignment: Assignment, memory_space: int) -> Peak:
    permanent, temporary_ids = [], set[int]()
    for allocation in assignment.proto.buffer_allocations:
        if allocation.is_thread_local:  # On a stack or in registers.
            continue
        ids = [assigned.logical_buffer_id for assigned in allocation.assigned]
        if kind_of(allocation) == "temporary":
            # On GPU, the temporaries of space 0 may be put in an allocation of another color.
            temporary_ids.update(
                buffer_id
                for buffer_id in ids
                if memory_space in (allocation.color, assignment.buffer(buffer_id).color)
            )
        elif allocation.color == memory_space and allocation.size and ids:
            permanent.append((allocation, ids))

    heap = _heap_peak(assignment, _heap_trace(assignment, temporary_ids))
    moment = assignment.lifetimes.made(heap.instruction.proto) if heap.instruction else ()
    live = [
        _public(_occupant(assignment, ids, kind_of(allocation), moment), allocation.size)
        for allocation, ids in permanent
    ]
    live = sorted([*live, *heap.buffers], key=lambda buffer: -buffer.size)
    return Peak(sum(buffer.size for buffer in live), heap.instruction, live)


def kind_of(allocation: BufferAllocationProto) -> Kind:
    """All but temporaries live throughout. A donated argument counts once, as an argument."""
    if allocation.is_entry_computation_parameter:
        return "argument"
    if allocation.is_constant:
        return "constant"
    return "output" if allocation.maybe_live_out else "temporary"


def _occupant(assignment: Assignment, ids: list[int], kind: Kind, moment: Moment) -> AssignedBuffer:
    """Returns the buffer that stands for an allocation that lives throughout.

    That is its argument or constant. For an output, it is the value that fills the allocation at
    that moment, or else the output itself, which is made last.
    """
    lifetimes, largest = assignment.lifetimes, max(assignment.buffer(n).size for n in ids)
    filling = [n for n in ids if assignment.buffer(n).size == largest]
    if len(filling) == 1:
        return assignment.buffer(filling[0])
    made = sorted((lifetimes.made(assignment.buffer(n).instruction), n) for n in filling)
    if kind != "output":
        return assignment.buffer(made[0][1])
    earlier = (n for start, n in reversed(made) if start <= moment)
    live = (n for n in earlier if lifetimes.is_needed(assignment.positions(n), moment))
    return assignment.buffer(next(live, made[-1][1]))


def _public(buffer: AssignedBuffer, size: int) -> Buffer:
    instruction = xla.HloInstructionProto.wrap(buffer.instruction)
    return Buffer(instruction, buffer.shape_index, size, buffer.allocation, buffer.offset)


def _heap_trace(assignment: Assignment, buffer_ids: set[int]) -> Sequence[_Event]:
    """Finds the trace by its first buffer, as its `buffer_allocation_index` is often wrong."""
    traces = [
        trace.events
        for trace in assignment.proto.heap_simulator_traces
        if trace.events and trace.events[0].buffer_id in buffer_ids
    ]
    if not traces:
        # XLA never traces an empty buffer, or a tuple's table of pointers.
        untraced = map(assignment.buffer, buffer_ids)
        if any(buffer.size and buffer.shape.element_type != TUPLE for buffer in untraced):
            cause = "the buffer assignment has no heap trace, which says when each buffer lives"
            raise ContentError(cause, USE_A_DUMP)
        return []
    # A heap that is split over several allocations has the same trace for each.
    if any(events != traces[0] for events in traces[1:]):
        raise ContentError(f"the {len(traces)} heap traces don't say how they overlap in time")
    return traces[0][:]


def _heap_peak(assignment: Assignment, events: Sequence[_Event]) -> Peak:
    """Buffers that share a block of bytes count once, until the last of them is freed."""
    block_of: dict[int, int] = {}  # A block is named by the id of the first buffer that had it.
    reference_counts: dict[int, int] = defaultdict(int)
    changes: list[tuple[int, AssignedBuffer | None]] = []  # A block's new owner, or None if freed.
    size = peak_size = changes_until_peak = 0
    for event in events:
        buffer_id, kind = event.buffer_id, event.kind
        if kind == _SHARE_WITH:
            shared_id = event.share_with_canonical_id
            block_of[buffer_id] = block_of.get(shared_id, shared_id)
        block = block_of.get(buffer_id, buffer_id)
        if kind == _FREE:
            if not reference_counts[block]:
                raise ContentError(f"the heap trace frees buffer {buffer_id}, which is not live")
            reference_counts[block] -= 1
            if not reference_counts[block]:
                size -= assignment.buffer(block).size
                changes.append((block, None))
        elif kind in (_ALLOC, _SHARE_WITH):
            reference_counts[block] += 1
            if reference_counts[block] == 1:
                size += assignment.buffer(block).size
                changes.append((block, assignment.buffer(buffer_id)))
                if size > peak_size:
                    peak_size, changes_until_peak = size, len(changes)
        else:
            raise ContentError(f"the heap trace has an event of kind {kind}", "upgrade xla_protos")
    owners = dict(changes[:changes_until_peak]).items()
    live = [_public(owner, assignment.buffer(block).size) for block, owner in owners if owner]
    last = changes[changes_until_peak - 1][1] if changes_until_peak else None
    return Peak(peak_size, xla.HloInstructionProto.wrap(last.instruction) if last else None, live)
