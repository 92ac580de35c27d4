"""Joins a buffer assignment to its module, and refuses an assignment that doesn't fit.

Nothing records that a module was edited after XLA assigned its buffers, so the two are compared.
Each buffer must have a value of its size and type, and each value a buffer. The heap trace must
allocate buffers in schedule order, and free each buffer at its last reader.

Only a TPU tiles its arrays. That backend's rules are not public, so a tiled array may have a larger
buffer than its shape needs, a longer life, or no buffer.
"""

from collections import defaultdict
from typing import NamedTuple, TypeAlias

from xla_protos import xla
from xla_protos._core.schema.errors import ContentError, NotFoundError, excerpt
from xla_protos._core.wrappers.message import proto_of
from xla_protos._elements import ELEMENTS
from xla_protos.hlo._base.ids import IdTable, InstructionIdTable, Named, entry_id, topological_order
from xla_protos.hlo._base.references import thread_of
from xla_protos.hlo._base.shape_trees import ShapeIndex, leaves, subshape
from xla_protos.hlo._base.shapes import shape_bytes
from xla_protos.hlo._base.types import ComputationPb, InstructionPb, ModulePb, ShapePb
from xla_protos.hlo._module import Module
from xla_protos.pb2.xla.service.hlo_pb2 import BufferAssignmentProto, HeapSimulatorTrace

Value: TypeAlias = tuple[int, ShapeIndex]  # An instruction's `id()`, and a part of its result.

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

    instruction: InstructionPb
    shape_index: ShapeIndex
    size: int
    allocation: int
    offset: int
    color: int
    shape: ShapePb


class Assignment:
    """An HloProto's buffer assignment, which is known to fit the module."""

    def __init__(self, hlo_proto: xla.HloProto) -> None:
        holder = proto_of(hlo_proto, xla.HloProto)
        module, self.proto = holder.hlo_module, holder.buffer_assignment
        if not self.proto.buffer_allocations:
            cause = "this xla.HloProto has no buffer assignment: it had none, or was edited"
            raise ContentError(cause, USE_A_DUMP)
        self.buffers = _join(self.proto, Module(hlo_proto))
        values = {(id(buffer.instruction), buffer.shape_index) for buffer in self.buffers.values()}
        lifetimes, computations = _Lifetimes(), _control_flow_computations(module)
        for computation in computations:
            is_entry = computation is computations[-1]
            for instruction in computation.instructions[:]:
                if is_entry or instruction.opcode != "parameter":
                    _require_buffers(instruction, values)
            if computation.id in module.schedule.sequences:
                order = module.schedule.sequences[computation.id].instruction_ids[:]
                lifetimes.add_computation(computation, order, is_entry)
        # Where values must share a buffer, as in a loop, XLA moves the ends of their lifetimes.
        self.aliased_ids = {alias.source_buffer_id for alias in self.proto.buffer_aliases[:]}
        for trace in self.proto.heap_simulator_traces:
            lifetimes.check(self, trace)

    def buffer(self, buffer_id: int) -> AssignedBuffer:
        if buffer_id not in self.buffers:
            raise _missing_buffer_error(buffer_id)
        return self.buffers[buffer_id]


def _join(assignment: BufferAssignmentProto, module: Module) -> dict[int, AssignedBuffer]:
    """Returns the buffers by id, allocation by allocation, with their sizes and types checked."""
    # Indexing the whole module would take longer than the rest, and fusions hold no buffers.
    proto = module.message.proto
    computations = [each for each in proto.computations if not each.is_fusion_computation]
    unfused = [instruction for each in computations for instruction in each.instructions[:]]
    by_id = IdTable(proto, [instruction.id for instruction in unfused], unfused)
    logical_buffers = {logical.id: logical for logical in assignment.logical_buffers[:]}
    buffers = {}
    for allocation in assignment.buffer_allocations[:]:
        for assigned in allocation.assigned[:]:
            buffer_id = assigned.logical_buffer_id
            if (logical := logical_buffers.get(buffer_id)) is None:
                raise _missing_buffer_error(buffer_id)
            at, size = logical.defined_at, logical.size
            instruction = by_id.find(at.instruction_id)
            try:
                if instruction is None or at.instruction_name or by_id.repeated:
                    instruction = module.instruction(at.instruction_name or at.instruction_id).proto
            except NotFoundError as error:
                raise _mismatch(
                    f"buffer {buffer_id} has no instruction, as {error.cause}"
                ) from None
            index = tuple(at.shape_index[:])
            shape = subshape(instruction.shape, index)
            if shape is None or not _fits(shape, size, assigned.element_type):
                raise _mismatch(
                    f"{excerpt(instruction.name)} has another size or type than its buffer"
                )
            buffers[buffer_id] = AssignedBuffer(
                instruction, index, size, allocation.index, assigned.offset, logical.color, shape
            )
    return buffers


def _fits(shape: ShapePb, size: int, element_type: int) -> bool:
    """Old releases record no element type. Each backend has its own size for a tuple or token."""
    if element_type and element_type != shape.element_type:
        return False
    if shape.element_type not in ELEMENTS or size == (needed := shape_bytes(shape)):
        return True
    is_dynamic = True in shape.is_dynamic_dimension  # The buffer then holds the sizes too.
    is_padded = bool(shape.layout.tiles) or shape.layout.tail_padding_alignment_in_elements > 1
    return size > needed and (is_dynamic or is_padded)


def _control_flow_computations(module: ModulePb) -> list[ComputationPb]:
    """Returns the computations that XLA lays out together, with the entry last."""
    stored = module.computations[:]
    by_id = IdTable(module, [each.id for each in stored], range(len(stored)))

    def callees(position: int) -> list[int]:
        caller = stored[position]
        return [
            callee
            for site in caller.instructions[:]
            if site.opcode in _CONTROL_FLOW
            for callee in by_id.resolve(site.called_computation_ids, site, "called_computation_ids")
            if thread_of(stored[callee]) == thread_of(caller)
        ]

    entry = by_id.resolve([entry_id(module)], module, "entry_computation_id")
    return [stored[position] for position in topological_order(entry, callees)]


def _forwards(instruction: InstructionPb) -> bool:
    opcode = instruction.opcode
    is_tuple_copy = opcode == "copy" and bool(instruction.shape.tuple_shapes)
    return opcode in _FORWARDING or opcode.endswith(_ASYNC_SUFFIXES) or is_tuple_copy


def _require_buffers(instruction: InstructionPb, values: set[Value]) -> None:
    for index, part in () if _forwards(instruction) else leaves(instruction.shape):
        has_buffer = (id(instruction), index) in values
        if not has_buffer and part.element_type in ELEMENTS and not part.layout.tiles:
            raise _mismatch(f"{excerpt(instruction.name)} has no buffer")


class _Lifetimes:
    """When each value is made and last read, as positions in its computation's schedule."""

    def __init__(self) -> None:
        self._made_at: dict[int, tuple[int, int]] = {}  # By `id()`: computation id and position.
        self._last_read: dict[Value, int] = {}
        # Instructions with a result that may live on after its last reader, as through a tuple.
        self._escaping: set[int] = set()
        self._outputs: set[Value] = set()

    def add_computation(self, computation: ComputationPb, order: list[int], is_entry: bool) -> None:
        stored, computation_id = computation.instructions[:], computation.id
        by_id = InstructionIdTable(computation, [each.id for each in stored], stored)
        value_of: dict[int, Value] = {}  # A view stands for the value that it is a view of.

        def values(ids: list[int], reader: Named, field: str) -> list[Value]:
            try:
                return [value_of[id(each)] for each in by_id.resolve(ids, reader, field)]
            except KeyError:
                raise _mismatch(f"{excerpt(reader.name)} runs before an operand") from None

        for position, instruction in enumerate(by_id.resolve(order, computation, "the schedule")):
            key, opcode = id(instruction), instruction.opcode
            inputs = values(instruction.operand_ids[:], instruction, "operand_ids")
            value_of[key] = key, ()
            if opcode in _VIEWS and inputs:
                source, index = inputs[0]
                if opcode == "get-tuple-element":
                    index = (*index, instruction.tuple_index)
                value_of[key] = inputs[0] = source, index
            elif _forwards(instruction):
                self._escaping.update(source for source, _ in inputs)
            for value in inputs:
                self._last_read[value] = position
            if opcode != "parameter":  # A parameter lives from the computation's start.
                self._made_at[key] = computation_id, position
        (result,) = values([computation.root_id], computation, "root_id")
        self._last_read[result] = len(order)
        if is_entry:
            (root,) = by_id.resolve([computation.root_id], computation, "root_id")
            elements = root.operand_ids[:] if root.opcode == "tuple" else []
            self._outputs = {result, *values(elements, root, "operand_ids")}

    def check(self, assignment: Assignment, trace: HeapSimulatorTrace) -> None:
        """Replays a heap trace. In each computation, its events must follow the schedule."""
        clocks: dict[int, int] = defaultdict(int)  # By computation: the latest event's position.
        for event in trace.events[:]:
            buffer = assignment.buffer(event.buffer_id)
            key, index = id(buffer.instruction), buffer.shape_index
            if buffer.color or key not in self._made_at:  # Other passes trace other memory spaces.
                continue
            if (key, index) in self._outputs:
                raise _mismatch(f"the output {excerpt(buffer.instruction.name)} is in the heap")
            computation_id, position = self._made_at[key]
            if event.kind == _FREE:
                if event.buffer_id in assignment.aliased_ids:
                    continue
                for depth in range(len(index) + 1):  # Reading a tuple reads its elements.
                    position = max(position, self._last_read.get((key, index[:depth]), 0))
                if position < clocks[computation_id] and self._may_outlive_readers(buffer):
                    continue
            if position < clocks[computation_id]:
                name = excerpt(buffer.instruction.name)
                raise _mismatch(f"the heap trace and the schedule disagree on lifetimes, at {name}")
            clocks[computation_id] = position

    def _may_outlive_readers(self, buffer: AssignedBuffer) -> bool:
        is_tuple, is_tiled = bool(buffer.shape.tuple_shapes), bool(buffer.shape.layout.tiles)
        return is_tuple or is_tiled or id(buffer.instruction) in self._escaping


def _missing_buffer_error(buffer_id: int) -> ContentError:
    return ContentError(f"the buffer assignment refers to buffer {buffer_id}, but lacks it")


def _mismatch(reason: str) -> ContentError:
    """Names no cause: besides an edit, TensorFlow may have paired it with an earlier stage."""
    return ContentError(f"the buffer assignment doesn't fit the module: {reason}")
