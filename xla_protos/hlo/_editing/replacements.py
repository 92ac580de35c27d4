"""Remembers which instruction took the place of which, so that aliases can follow their values."""

from xla_protos.hlo._ids import LOCAL_MASK
from xla_protos.hlo._types import InstructionPb


class Replacements:
    """Goes by local ids, within the computation whose id is given."""

    def __init__(self) -> None:
        self.successors: dict[tuple[int, int], int] = {}

    def add(self, computation_id: int, old_id: int, new_id: int) -> None:
        self.successors[computation_id, old_id & LOCAL_MASK] = new_id & LOCAL_MASK
        self.successors.pop((computation_id, new_id & LOCAL_MASK), None)

    def was_replaced(self, computation_id: int, instruction_id: int) -> bool:
        return (computation_id, instruction_id & LOCAL_MASK) in self.successors

    def latest(self, computation_id: int, instruction_id: int) -> int:
        """Returns the local id of the last in a chain of replacements."""
        local_id = instruction_id & LOCAL_MASK
        while (computation_id, local_id) in self.successors:
            local_id = self.successors[computation_id, local_id]
        return local_id

    def update_operand_aliases(
        self, computation_id: int, now: InstructionPb, before: InstructionPb
    ) -> None:
        """Has each entry of `output_operand_aliasing` follow its operand, unless it was edited."""
        aliases = now.output_operand_aliasing
        if aliases != before.output_operand_aliasing:
            return
        old_ids, new_ids = ([n & LOCAL_MASK for n in each.operand_ids] for each in (before, now))
        positions = {local_id: at for at, local_id in reversed(list(enumerate(new_ids)))}
        for number, alias in reversed(list(enumerate(aliases))):
            at = alias.operand_index
            if not 0 <= at < len(old_ids):
                continue
            successors = [self.latest(computation_id, old_ids[at]), old_ids[at]]
            if at < len(new_ids) and new_ids[at] in successors:
                continue
            if moved := [positions[each] for each in successors if each in positions]:
                alias.operand_index = moved[0]
            elif len(new_ids) < len(old_ids):  # Otherwise another operand has taken its place.
                del aliases[number]
