"""Reads from a module's schedule when each value is made, and when it is last read."""

from collections.abc import Iterable
from typing import TypeAlias

from xla_protos._core.schema.errors import ContentError, excerpt
from xla_protos.hlo._base.ids import InstructionIdTable, Named
from xla_protos.hlo._base.opcodes import CONTROL_FLOW
from xla_protos.hlo._base.shape_trees import ShapeIndex
from xla_protos.hlo._base.types import ComputationPb, InstructionPb

Value: TypeAlias = tuple[int, ShapeIndex]  # An instruction's `id()`, and a part of its result.
# A position in the entry's schedule, then one in the schedule of what is called there, and so on.
Moment: TypeAlias = tuple[int, ...]

SCHEDULED_CALLERS = {*CONTROL_FLOW, "async-start"}
_VIEWS = {"bitcast", "get-tuple-element"}
# The results of these can be in their operands' buffers, or in their callees'.
_FORWARDING = {
    *("add-dependency", "domain", "opt-barrier", "send", "tuple"),
    *(_VIEWS | SCHEDULED_CALLERS),
}
_ASYNC_SUFFIXES = ("-start", "-update", "-done")


class Lifetimes:
    """When each value is made and last read, as positions in its computation's schedule."""

    def __init__(self) -> None:
        self.made_at: dict[int, tuple[int, int]] = {}  # By `id()`: computation id and position.
        self._last_read: dict[Value, int] = {}
        # Instructions with a result that may live on after its last reader, as through a tuple.
        self.escaping: set[int] = set()
        self.outputs: set[Value] = set()
        self._called_at: dict[int, tuple[int, int]] = {}  # By computation: as in `made_at`.

    def add_computation(self, computation: ComputationPb, order: list[int], is_entry: bool) -> None:
        stored, computation_id = computation.instructions[:], computation.id
        by_id = InstructionIdTable(computation, [each.id for each in stored], stored)
        value_of: dict[int, Value] = {}  # A view stands for the value that it is a view of.

        def values(ids: list[int], reader: Named, field: str) -> list[Value]:
            try:
                return [value_of[id(each)] for each in by_id.resolve(ids, reader, field)]
            except KeyError:
                raise mismatch(f"{excerpt(reader.name)} runs before an operand") from None

        for position, instruction in enumerate(by_id.resolve(order, computation, "the schedule")):
            key, opcode = id(instruction), instruction.opcode
            inputs = values(instruction.operand_ids[:], instruction, "operand_ids")
            value_of[key] = key, ()
            if opcode in _VIEWS and inputs:
                source, index = inputs[0]
                if opcode == "get-tuple-element":
                    index = (*index, instruction.tuple_index)
                value_of[key] = inputs[0] = source, index
            elif forwards(instruction):
                self.escaping.update(source for source, _ in inputs)
                for callee_id in instruction.called_computation_ids:
                    self._called_at[callee_id] = computation_id, position
            for value in inputs:
                self._last_read[value] = position
            if opcode != "parameter":  # A parameter lives from the computation's start.
                self.made_at[key] = computation_id, position
        (result,) = values([computation.root_id], computation, "root_id")
        self._last_read[result] = len(order)
        if is_entry:
            (root,) = by_id.resolve([computation.root_id], computation, "root_id")
            elements = root.operand_ids[:] if root.opcode == "tuple" else []
            self.outputs = {result, *values(elements, root, "operand_ids")}

    def last_read(self, value: Value) -> int:
        key, index = value  # Reading a tuple reads its elements.
        return max(self._last_read.get((key, index[:depth]), 0) for depth in range(len(index) + 1))

    def made(self, instruction: InstructionPb) -> Moment:
        """Is empty for a parameter, and for an instruction that has no place in the schedule."""
        place = self.made_at.get(id(instruction))
        return self._moment(*place) if place else ()

    def is_needed(self, positions: Iterable[Value], moment: Moment) -> bool:
        """Says whether a value, which these positions hold, is read at a moment or after it."""
        scheduled = (value for value in positions if value[0] in self.made_at)
        ends = (self._moment(self.made_at[v[0]][0], self.last_read(v)) for v in scheduled)
        return any(moment[: len(end)] <= end for end in ends)

    def _moment(self, computation_id: int, position: int) -> Moment:
        path, seen = [position], set()
        while computation_id in self._called_at and computation_id not in seen:
            seen.add(computation_id)
            computation_id, position = self._called_at[computation_id]
            path.append(position)
        return tuple(reversed(path))


def forwards(instruction: InstructionPb) -> bool:
    opcode = instruction.opcode
    is_tuple_copy = opcode == "copy" and bool(instruction.shape.tuple_shapes)
    return opcode in _FORWARDING or opcode.endswith(_ASYNC_SUFFIXES) or is_tuple_copy


def mismatch(reason: str) -> ContentError:
    """Names no cause: besides an edit, TensorFlow may have paired it with an earlier stage."""
    return ContentError(f"the buffer assignment doesn't fit the module: {reason}")
