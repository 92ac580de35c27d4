"""Reads a compiled module's buffer assignment: whose buffers they are, and which live together."""

from collections import Counter
from typing import NamedTuple

from xla_protos import xla
from xla_protos._schema.errors import ContentError, NotFoundError
from xla_protos._schema.pool import Proto
from xla_protos._wrappers.message import proto_of
from xla_protos.hlo import Module
from xla_protos.hlo._ids import LOCAL_BITS

__all__ = ["Buffer", "Peak", "buffers", "peak"]

_Kind = xla.HeapSimulatorTrace.Event.Kind
_USE_A_DUMP = (
    "compile with XLA_FLAGS='--xla_dump_to=DIR --xla_dump_hlo_as_proto', and open"
    " *after_optimizations.hlo.pb"
)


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


class Peak(NamedTuple):
    """The most bytes that are in use at once, and the `buffers` that hold them, largest first.

    It is first reached at `instruction`, which is None if every buffer lives throughout.
    """

    size: int
    instruction: xla.HloInstructionProto | None
    buffers: list[Buffer]


def buffers(hlo_proto: xla.HloProto) -> list[Buffer]:
    """Returns every buffer, allocation by allocation.

    Raises `ContentError` if the buffer assignment doesn't fit the module, or if there is none, as
    before compiling and after an edit of the graph.
    """
    assignment = _Assignment(hlo_proto)
    return list(map(assignment.buffer, assignment.places))


def peak(hlo_proto: xla.HloProto, memory_space: int = 0) -> Peak:
    """Returns the peak of one memory space, as XProf's memory viewer counts it.

    That is the parameters, outputs and constants, which live throughout, and the most that the
    temporaries hold at once. Raises `ContentError` as `buffers` does, and if there are
    temporaries but no heap trace to say when they live.
    """
    assignment = _Assignment(hlo_proto)
    size, live, temporaries = 0, [], []
    for allocation in assignment.proto.buffer_allocations:
        if allocation.is_thread_local:  # On a stack or in registers.
            continue
        numbers = [assigned.logical_buffer_id for assigned in allocation.assigned]
        if not _lives_throughout(allocation):
            # On GPU, the temporaries of space 0 may be put in an allocation of another color.
            temporaries += [
                number
                for number in numbers
                if memory_space in (allocation.color, assignment.logical(number).color)
            ]
        elif allocation.color == memory_space and allocation.size and numbers:
            size += allocation.size
            live.append(max(numbers, key=lambda number: assignment.logical(number).size))

    most, last, in_heap = _heap_peak(assignment, _events(assignment, temporaries))
    found = sorted(map(assignment.buffer, live + in_heap), key=lambda buffer: -buffer.size)
    return Peak(size + most, None if last is None else assignment.buffer(last).instruction, found)


class _Assignment:
    """A buffer assignment, with its logical buffers by id."""

    def __init__(self, hlo_proto: xla.HloProto) -> None:
        self.proto = proto_of(hlo_proto, xla.HloProto).buffer_assignment
        if not self.proto.buffer_allocations:
            cause = "this xla.HloProto has no buffer assignment: it had none, or was edited"
            raise ContentError(cause, _USE_A_DUMP)
        self._module = Module(hlo_proto)
        self._logical = {buffer.id: buffer for buffer in self.proto.logical_buffers[:]}
        self.places = {
            assigned.logical_buffer_id: (allocation.index, assigned.offset)
            for allocation in self.proto.buffer_allocations[:]
            for assigned in allocation.assigned[:]
        }

    def logical(self, number: int) -> Proto:
        if number not in self._logical or number not in self.places:
            raise ContentError(f"the buffer assignment refers to buffer {number}, but lacks it")
        return self._logical[number]

    def buffer(self, number: int) -> Buffer:
        logical = self.logical(number)
        at = logical.defined_at
        try:  # A wide id names its computation, which saves indexing the fusions' bodies.
            instruction = self._module.instruction(
                at.instruction_name or at.instruction_id, at.instruction_id >> LOCAL_BITS or None
            )
        except NotFoundError as error:
            cause = f"buffer {number} is not from this module, as {error.cause}"
            raise ContentError(cause) from None
        return Buffer(instruction, tuple(at.shape_index[:]), logical.size, *self.places[number])


def _lives_throughout(allocation: Proto) -> bool:
    return bool(
        allocation.is_entry_computation_parameter
        or allocation.maybe_live_out
        or allocation.is_constant
    )


def _events(assignment: _Assignment, temporaries: list[int]) -> list[Proto]:
    """Finds the trace of these buffers. Its `buffer_allocation_index` is often wrong."""
    wanted = set(temporaries)
    traces = [
        trace.events
        for trace in assignment.proto.heap_simulator_traces
        if trace.events and trace.events[0].buffer_id in wanted
    ]
    if not traces:
        if any(_holds_data(assignment.buffer(number)) for number in temporaries):
            cause = "the buffer assignment has no heap trace, which says when each buffer lives"
            raise ContentError(cause, _USE_A_DUMP)
        return []
    if any(events != traces[0] for events in traces[1:]):  # A heap that is split repeats its own.
        raise ContentError(f"the {len(traces)} heap traces don't say how they overlap in time")
    return list(traces[0][:])


def _holds_data(buffer: Buffer) -> bool:
    """Says that it is not just a tuple's table of pointers, which XLA never traces."""
    shape: Proto = buffer.instruction.proto.shape
    for index in buffer.shape_index:
        if not 0 <= index < len(shape.tuple_shapes):
            return True
        shape = shape.tuple_shapes[index]
    return buffer.size > 0 and shape.element_type != xla.PrimitiveType.TUPLE


def _heap_peak(assignment: _Assignment, events: list[Proto]) -> tuple[int, int | None, list[int]]:
    """Returns the most bytes in use, the buffer that reached that, and those that were live.

    Buffers that share their bytes count once, until the last of them is freed.
    """
    blocks: dict[int, int] = {}  # For each buffer, the first one that had its bytes.
    holders: Counter[int] = Counter()
    changes: list[tuple[int, int | None]] = []  # A block, and who takes it; None frees it.
    size = most = length = 0
    for event in events:
        number, kind = event.buffer_id, event.kind
        if kind == _Kind.SHARE_WITH:
            shared = event.share_with_canonical_id
            blocks[number] = blocks.get(shared, shared)
        block = blocks.get(number, number)
        if kind == _Kind.FREE:
            if not holders[block]:
                raise ContentError(f"the heap trace frees buffer {number}, which is not live")
            holders[block] -= 1
            if not holders[block]:
                size -= assignment.logical(block).size
                changes.append((block, None))
        elif kind in (_Kind.ALLOC, _Kind.SHARE_WITH):
            holders[block] += 1
            if holders[block] == 1:
                size += assignment.logical(block).size
                changes.append((block, number))
                if size > most:
                    most, length = size, len(changes)
        else:
            raise ContentError(f"the heap trace has an event of kind {kind}", "upgrade xla_protos")
    live = [number for number in dict(changes[:length]).values() if number is not None]
    return most, changes[length - 1][1] if length else None, live
