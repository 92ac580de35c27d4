"""Says what an edit has changed about the reads and writes of a module's computations."""

from xla_protos._core.schema.pool import copy_of
from xla_protos.hlo._base import references
from xla_protos.hlo._base.references import Role
from xla_protos.hlo._base.types import Computation, Instruction
from xla_protos.hlo._module import Module

_NO_BEARING_ON_BUFFERS = (
    "backend_config",
    "backend_config_payload",
    "control_predecessor_ids",
    "frontend_attributes",
)


class Differences:
    """Pairs computations by id, and instructions by name. With no original, all is new."""

    def __init__(self, original: Module | None, edited: Module) -> None:
        self._original, self._edited = original or edited, edited
        self._computations = {each.id: each for each in original.computations()} if original else {}
        self._instructions = (
            {each.name: each for each in original.instructions()} if original else {}
        )
        self._same_bodies: dict[int, bool] = {}

    def original_of(
        self, computation: Computation, caller: Instruction | None
    ) -> tuple[Computation, Instruction | None] | None:
        """Returns a computation and its caller as they were, if it had the same role then."""
        if (old := self._computations.get(computation.id)) is None:
            return None
        if caller is None:
            return (old, None) if old.id == self._original.entry.id else None
        old_caller = self._instructions.get(caller.name)
        if old_caller is None or _calls(old_caller) != _calls(caller):
            return None
        return old, old_caller

    def is_rewired(self, computation: Computation, caller: Instruction | None) -> bool:
        """Says whether it has changed in more than its order and new control edges."""
        before, after = self._original.message.proto, self._edited.message.proto
        if caller is None and before.input_output_alias != after.input_output_alias:
            return True
        return not (self.original_of(computation, caller) and self._has_same_body(computation))

    def is_reordered(self, computation: Computation) -> bool:
        """Says whether its sequence in the schedule has changed."""
        before, after = (m.message.proto.schedule.sequences for m in (self._original, self._edited))
        return bool(before.get(computation.id) != after.get(computation.id))

    def is_untouched(self, name: str) -> bool:
        """Says whether an instruction does the same as before, to the same operands."""
        old, found = self._instructions.get(name), self._edited._index().find("name", name)
        return old is not None and any(self._does_the_same(old, new) for new in found)

    def _has_same_body(self, computation: Computation) -> bool:
        if computation.id not in self._same_bodies:
            old = self._computations.get(computation.id)
            self._same_bodies[computation.id] = old is not None and self._compare(old, computation)
        return self._same_bodies[computation.id]

    def _compare(self, old: Computation, new: Computation) -> bool:
        if old.proto == new.proto:
            callers = (each for each in new.instructions if each.proto.called_computation_ids)
            return all(map(self._has_same_callees, callers))
        if old.root_id != new.root_id or len(old.instructions) != len(new.instructions):
            return False
        pairs = [(self._instructions.get(each.name), each) for each in new.instructions]
        return all(
            before is not None
            and self._does_the_same(before, after)
            and set(before.control_predecessor_ids) <= set(after.control_predecessor_ids)
            for before, after in pairs
        )

    def _does_the_same(self, old: Instruction, new: Instruction) -> bool:
        is_same = old.proto == new.proto or _operation(old) == _operation(new)
        return is_same and self._has_same_callees(new)

    def _has_same_callees(self, instruction: Instruction) -> bool:
        return all(map(self._has_same_body, self._edited.called_computations(instruction)))


def _calls(caller: Instruction) -> tuple[str, list[int]]:
    return caller.opcode, caller.proto.called_computation_ids[:]


def _operation(instruction: Instruction) -> object:
    """Returns all that bears on what an instruction reads and writes."""
    bare = copy_of(instruction.proto)
    references.clear_fields(bare, Role.ANNOTATION)
    for field in _NO_BEARING_ON_BUFFERS:
        bare.ClearField(field)
    return bare
