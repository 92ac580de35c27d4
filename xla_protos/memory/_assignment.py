"""Joins a buffer assignment to its module, and refuses an assignment that doesn't fit.

Nothing records that a module was edited after XLA assigned its buffers, so the two are compared.
Each buffer must have a value of its size and type, and each value a buffer. The heap trace must
allocate buffers in schedule order, and free each buffer at its last reader.

Only a TPU tiles its arrays. That backend's rules are not public, so a tiled array may have a larger
buffer than its shape needs, a longer life, or no buffer.
"""

from collections import defaultdict
from os import PathLike
from typing import NamedTuple, TypeAlias

from xla_protos import xla
from xla_protos._core.schema.errors import ContentError, NotFoundError, excerpt
from xla_protos._core.wrappers.message import proto_of
from xla_protos._elements import ELEMENTS
from xla_protos.hlo._base.ids import IdTable, entry_id, topological_order
from xla_protos.hlo._base.references import thread_of
from xla_protos.hlo._base.shape_trees import ShapeIndex, leaves, subshape
from xla_protos.hlo._base.shapes import shape_bytes
from xla_protos.hlo._base.types import ComputationPb, InstructionPb, ModulePb, ShapePb
from xla_protos.hlo._module import Module
from xla_protos.memory._lifetimes import SCHEDULED_CALLERS, Lifetimes, Value, forwards, mismatch
from xla_protos.pb2.xla.service.hlo_pb2 import HeapSimulatorTrace, LogicalBufferProto

USE_A_DUMP = (
    "compile with XLA_FLAGS='--xla_dump_to=DIR --xla_dump_hlo_as_proto' and no compilation cache,"
    " and open *after_optimizations.hlo.pb"
)
_FREE = HeapSimulatorTrace.Event.FREE
_Location: TypeAlias = LogicalBufferProto.Location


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
        if isinstance(hlo_proto, Module | xla.HloModuleProto | str | PathLike | bytes):
            raise TypeError(
                f"expected an xla.HloProto, got {type(hlo_proto).__name__}; a module alone has no"
                " buffer assignment, so pass xla_protos.load(path, xla.HloProto) for a dump's"
                " *after_optimizations.hlo.pb, or pass its path to costs.memory_table"
            )
        holder = proto_of(hlo_proto, xla.HloProto)
        module, self.proto = holder.hlo_module, holder.buffer_assignment
        if not self.proto.buffer_allocations:
            cause = "this xla.HloProto has no buffer assignment: it had none, or was edited"
            raise ContentError(cause, USE_A_DUMP)
        self.module = Module(hlo_proto)
        # Indexing the whole module would take longer than the rest, and fusions hold no buffers.
        unfused = [each for each in module.computations if not each.is_fusion_computation]
        stored = [instruction for each in unfused for instruction in each.instructions[:]]
        self._by_id = IdTable(module, [instruction.id for instruction in stored], stored)
        self.buffers = self._join()
        values = {(id(buffer.instruction), buffer.shape_index) for buffer in self.buffers.values()}
        self.lifetimes, computations = Lifetimes(), _control_flow_computations(module)
        for computation in computations:
            is_entry = computation is computations[-1]
            for instruction in computation.instructions[:]:
                if is_entry or instruction.opcode != "parameter":
                    _require_buffers(instruction, values)
            if computation.id in module.schedule.sequences:
                order = module.schedule.sequences[computation.id].instruction_ids[:]
                self.lifetimes.add_computation(computation, order, is_entry)
        # Where values must share a buffer, as in a loop, XLA moves the ends of their lifetimes.
        self._aliases: dict[int, list[_Location]] = {}
        for alias in self.proto.buffer_aliases[:]:
            self._aliases.setdefault(alias.source_buffer_id, []).append(alias.location)
        for trace in self.proto.heap_simulator_traces:
            self._check_lifetimes(trace)

    def buffer(self, buffer_id: int) -> AssignedBuffer:
        if buffer_id not in self.buffers:
            raise _missing_buffer_error(buffer_id)
        return self.buffers[buffer_id]

    def positions(self, buffer_id: int) -> list[Value]:
        """Returns each result that holds a buffer's value, such as the element of a tuple."""
        buffer, aliases = self.buffer(buffer_id), self._aliases.get(buffer_id, ())
        others = [(self._instruction(at, buffer_id), tuple(at.shape_index)) for at in aliases]
        return [(id(item), index) for item, index in [buffer[:2], *others]]

    def _join(self) -> dict[int, AssignedBuffer]:
        """Returns the buffers by id, allocation by allocation, and checks their sizes and types."""
        logical_buffers = {logical.id: logical for logical in self.proto.logical_buffers[:]}
        buffers = {}
        for allocation in self.proto.buffer_allocations[:]:
            for assigned in allocation.assigned[:]:
                buffer_id = assigned.logical_buffer_id
                if (logical := logical_buffers.get(buffer_id)) is None:
                    raise _missing_buffer_error(buffer_id)
                at, size = logical.defined_at, logical.size
                item, index = self._instruction(at, buffer_id), tuple(at.shape_index[:])
                shape = subshape(item.shape, index)
                if shape is None or not _fits(shape, size, assigned.element_type):
                    raise mismatch(f"{excerpt(item.name)} has another size or type than its buffer")
                buffers[buffer_id] = AssignedBuffer(
                    item, index, size, allocation.index, assigned.offset, logical.color, shape
                )
        return buffers

    def _instruction(self, at: _Location, buffer_id: int) -> InstructionPb:
        found = self._by_id.find(at.instruction_id)
        if found is not None and not at.instruction_name and not self._by_id.repeated:
            return found
        try:
            return self.module.instruction(at.instruction_name or at.instruction_id).proto
        except NotFoundError as error:
            raise mismatch(f"buffer {buffer_id} has no instruction, as {error.cause}") from None

    def _check_lifetimes(self, trace: HeapSimulatorTrace) -> None:
        """Replays a heap trace. In each computation, its events must follow the schedule."""
        lifetimes = self.lifetimes
        clocks: dict[int, int] = defaultdict(int)  # By computation: the latest event's position.
        for event in trace.events[:]:
            buffer = self.buffer(event.buffer_id)
            key, index = id(buffer.instruction), buffer.shape_index
            if buffer.color or key not in lifetimes.made_at:  # Other passes trace other spaces.
                continue
            if (key, index) in lifetimes.outputs:
                raise mismatch(f"the output {excerpt(buffer.instruction.name)} is in the heap")
            computation_id, position = lifetimes.made_at[key]
            if event.kind == _FREE:
                if event.buffer_id in self._aliases:
                    continue
                position = max(position, lifetimes.last_read((key, index)))
                if position < clocks[computation_id] and self._may_outlive_readers(buffer):
                    continue
            if position < clocks[computation_id]:
                name = excerpt(buffer.instruction.name)
                raise mismatch(f"the heap trace and the schedule disagree on lifetimes, at {name}")
            clocks[computation_id] = position

    def _may_outlive_readers(self, buffer: AssignedBuffer) -> bool:
        is_tuple, is_tiled = bool(buffer.shape.tuple_shapes), bool(buffer.shape.layout.tiles)
        return is_tuple or is_tiled or id(buffer.instruction) in self.lifetimes.escaping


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
            if site.opcode in SCHEDULED_CALLERS
            for callee in by_id.resolve(site.called_computation_ids, site, "called_computation_ids")
            if thread_of(stored[callee]) == thread_of(caller)
        ]

    entry = by_id.resolve([entry_id(module)], module, "entry_computation_id")
    return [stored[position] for position in topological_order(entry, callees)]


def _require_buffers(instruction: InstructionPb, values: set[Value]) -> None:
    for index, part in () if forwards(instruction) else leaves(instruction.shape):
        has_buffer = (id(instruction), index) in values
        if not has_buffer and part.element_type in ELEMENTS and not part.layout.tiles:
            raise mismatch(f"{excerpt(instruction.name)} has no buffer")


def _missing_buffer_error(buffer_id: int) -> ContentError:
    return ContentError(f"the buffer assignment refers to buffer {buffer_id}, but lacks it")
