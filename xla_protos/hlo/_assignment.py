"""Joins a buffer assignment to its module, and refuses an assignment that doesn't fit.

Nothing records that a module was edited after XLA assigned its buffers, so the two are compared.
Each buffer must have a value of its size and type, and each value a buffer. The heap trace must
allocate buffers in schedule order, and free each buffer at its last reader.

Only a TPU tiles its arrays. That backend's rules are not public, so a tiled array may have a larger
buffer than its shape needs, a longer life, or no buffer.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from xla_protos import xla
from xla_protos._schema.elements import ELEMENTS
from xla_protos._schema.errors import ContentError, NotFoundError, excerpt
from xla_protos._wrappers.message import proto_of
from xla_protos.hlo._ids import LOCAL_BITS, topological_order
from xla_protos.hlo._module import Module
from xla_protos.hlo._references import thread_of
from xla_protos.hlo._shape_trees import ShapeIndex, leaves
from xla_protos.hlo._shapes import shape_bytes
from xla_protos.hlo._types import Instruction, ShapePb
from xla_protos.pb2.xla.service.hlo_pb2 import BufferAllocationProto, HeapSimulatorTrace

Value: TypeAlias = tuple[int, ShapeIndex]  # The identity of an instruction's message, and a part.

USE_A_DUMP = (
    "compile with XLA_FLAGS='--xla_dump_to=DIR --xla_dump_hlo_as_proto', and open"
    " *after_optimizations.hlo.pb"
)
_FREE = HeapSimulatorTrace.Event.FREE
_CONTROL_FLOW = {"while", "call", "conditional", "async-start"}
_VIEWS = {"bitcast", "get-tuple-element"}
# The results of these can be in their operands' buffers, or in their callees'.
_FORWARDING = {*_VIEWS, *_CONTROL_FLOW, "add-dependency", "domain", "opt-barrier", "send", "tuple"}
_ASYNC_SUFFIXES = ("-start", "-update", "-done")


class AssignedBuffer(NamedTuple):
    """A logical buffer, with the value that it holds and its place in an allocation."""

    instruction: Instruction
    shape_index: ShapeIndex
    size: int
    allocation: int
    offset: int
    color: int
    shape: ShapePb

    @property
    def value(self) -> Value:
        return id(self.instruction.proto), self.shape_index


class Assignment:
    """An HloProto's buffer assignment, which is known to fit the module."""

    def __init__(self, hlo_proto: xla.HloProto) -> None:
        self.proto = proto_of(hlo_proto, xla.HloProto).buffer_assignment
        if not self.proto.buffer_allocations:
            cause = "this xla.HloProto has no buffer assignment: it had none, or was edited"
            raise ContentError(cause, USE_A_DUMP)
        self._module = Module(hlo_proto)
        self._logical = {logical.id: logical for logical in self.proto.logical_buffers[:]}
        self.buffers = {
            assigned.logical_buffer_id: self._join(assigned, allocation.index)
            for allocation in self.proto.buffer_allocations[:]
            for assigned in allocation.assigned[:]
        }
        lifetimes = _Lifetimes()
        values = {buffer.value for buffer in self.buffers.values()}
        entry_id = self._module.entry.id
        for computation_id in topological_order([entry_id], self._control_flow_callees):
            for instruction in self._module.computation(computation_id).instructions:
                if computation_id == entry_id or instruction.opcode != "parameter":
                    _require_buffers(instruction, values)
            if computation_id in self._module.message.proto.schedule.sequences:
                lifetimes.add_computation(self._module, computation_id)
        # Where values must share a buffer, as in a loop, XLA moves the ends of their lifetimes.
        aliased_ids = {alias.source_buffer_id for alias in self.proto.buffer_aliases[:]}
        for trace in self.proto.heap_simulator_traces:
            lifetimes.check(
                (event.kind == _FREE, self.buffer(event.buffer_id))
                for event in trace.events[:]
                if event.kind != _FREE or event.buffer_id not in aliased_ids
            )

    def buffer(self, buffer_id: int) -> AssignedBuffer:
        if buffer_id not in self.buffers:
            raise _lacks(buffer_id)
        return self.buffers[buffer_id]

    def _join(self, assigned: BufferAllocationProto.Assigned, allocation: int) -> AssignedBuffer:
        if (logical := self._logical.get(assigned.logical_buffer_id)) is None:
            raise _lacks(assigned.logical_buffer_id)
        at = logical.defined_at
        try:  # A wide id names its computation, which saves indexing the fusions' bodies.
            instruction = self._module.instruction(
                at.instruction_name or at.instruction_id, at.instruction_id >> LOCAL_BITS or None
            )
        except NotFoundError as error:
            raise _misfit(f"buffer {logical.id} has no instruction, as {error.cause}") from None
        shape, index = instruction.proto.shape, tuple(at.shape_index[:])
        for position in index:
            if not 0 <= position < len(shape.tuple_shapes):
                raise _misfit(f"{excerpt(instruction.name)} has no element {list(index)}")
            shape = shape.tuple_shapes[position]
        if assigned.element_type not in (0, shape.element_type) or not _fits(shape, logical.size):
            raise _misfit(f"{excerpt(instruction.name)} has another size or type than its buffer")
        return AssignedBuffer(
            instruction, index, logical.size, allocation, assigned.offset, logical.color, shape
        )

    def _control_flow_callees(self, computation_id: int) -> list[int]:
        """XLA assigns the buffers of one execution thread, and none inside a fusion."""
        computation = self._module.computation(computation_id)
        return [
            callee.id
            for instruction in computation.instructions
            if instruction.opcode in _CONTROL_FLOW
            for callee in self._module.called_computations(instruction)
            if thread_of(callee.proto) == thread_of(computation.proto)
        ]


class _Lifetimes:
    """When each value is made and last read, as positions in its computation's schedule."""

    def __init__(self) -> None:
        self._made_at: dict[int, tuple[int, int]] = {}  # Identity: (computation id, position).
        self._last_read: dict[Value, int] = {}
        # Instructions with a result that lives on after its last reader, as through a tuple.
        self._escaping: set[int] = set()
        self._outputs: set[Value] = set()

    def add_computation(self, module: Module, computation_id: int) -> None:
        schedule = module.schedule(computation_id)
        viewed: dict[int, Value] = {}  # For each instruction so far, the value that it stands for.
        for position, instruction in enumerate(schedule):
            key, opcode = id(instruction.proto), instruction.opcode
            try:
                inputs = [viewed[id(operand.proto)] for operand in module.operands(instruction)]
            except KeyError:
                raise _misfit(f"{excerpt(instruction.name)} runs before an operand") from None
            viewed[key] = key, ()
            if opcode in _VIEWS and inputs:
                source, index = inputs[0]
                if opcode == "get-tuple-element":
                    index = (*index, instruction.proto.tuple_index)
                viewed[key] = inputs[0] = source, index
            elif _forwards(instruction):
                self._escaping.update(source for source, _ in inputs)
            for value in inputs:
                self._last_read[value] = position
            if opcode != "parameter":  # A parameter lives from the computation's start.
                self._made_at[key] = computation_id, position
        root = module.root(computation_id)
        if id(root.proto) not in viewed:
            raise _misfit(f"the schedule lacks {excerpt(root.name)}")
        self._last_read[viewed[id(root.proto)]] = len(schedule)
        if computation_id == module.entry.id:
            outputs = module.operands(root) if root.opcode == "tuple" else [root]
            self._outputs = {viewed[id(output.proto)] for output in outputs}

    def check(self, events: Iterable[tuple[bool, AssignedBuffer]]) -> None:
        """Replays a heap trace, with a clock for each computation."""
        earliest: dict[int, int] = defaultdict(int)  # The trace has passed each earlier position.
        for is_freed, buffer in events:
            key, index = buffer.value
            if buffer.color or key not in self._made_at:  # Other passes trace other memory spaces.
                continue
            if buffer.value in self._outputs:
                raise _misfit(f"the output {excerpt(buffer.instruction.name)} is in the heap")
            computation_id, position = self._made_at[key]
            if is_freed:
                parts = [(key, index[:depth]) for depth in range(len(index) + 1)]
                position = max(self._last_read.get(part, position) for part in parts)
                if key in self._escaping or buffer.shape.layout.tiles or buffer.shape.tuple_shapes:
                    position = max(position, earliest[computation_id])
            if position < earliest[computation_id]:
                name = excerpt(buffer.instruction.name)
                raise _misfit(f"the heap trace and the schedule disagree on lifetimes, at {name}")
            earliest[computation_id] = position


def _forwards(instruction: Instruction) -> bool:
    opcode = instruction.opcode
    is_tuple_copy = opcode == "copy" and bool(instruction.proto.shape.tuple_shapes)
    return opcode in _FORWARDING or opcode.endswith(_ASYNC_SUFFIXES) or is_tuple_copy


def _require_buffers(instruction: Instruction, values: set[Value]) -> None:
    if _forwards(instruction):
        return
    for index, part in leaves(instruction.proto.shape):
        has_buffer = (id(instruction.proto), index) in values
        if not has_buffer and part.element_type in ELEMENTS and not part.layout.tiles:
            raise _misfit(f"{excerpt(instruction.name)} has no buffer")


def _fits(shape: ShapePb, size: int) -> bool:
    """A tuple's table of pointers, and a token, fit any size: each backend has its own."""
    if shape.element_type not in ELEMENTS:
        return True
    needed, layout = shape_bytes(shape), shape.layout
    if size <= needed:
        return size == needed
    is_dynamic = True in shape.is_dynamic_dimension  # The buffer then holds the sizes too.
    return is_dynamic or bool(layout.tiles) or layout.tail_padding_alignment_in_elements > 1


def _lacks(buffer_id: int) -> ContentError:
    return ContentError(f"the buffer assignment refers to buffer {buffer_id}, but lacks it")


def _misfit(reason: str) -> ContentError:
    return ContentError(
        f"the buffer assignment doesn't fit the module: {reason}",
        "an edited module needs a new assignment, which only compiling it can give",
    )
