"""Remembers which instruction took the place of which, so that aliases can follow their values."""

from xla_protos.hlo._ids import LOCAL_MASK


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
