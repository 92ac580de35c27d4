"""Updates `output_operand_aliasing` when operands come or go, or a fusion's parameters move.

While the number of operands is the same, an alias stays at its position: a kernel or a fusion's
body writes to that argument, whichever value is passed there.
"""

from bisect import bisect_left

from xla_protos._core.schema.pool import copy_of
from xla_protos.hlo._base.ids import LOCAL_MASK
from xla_protos.hlo._base.references import ALIASES_OPERANDS
from xla_protos.hlo._base.types import InstructionPb
from xla_protos.hlo._index.edit_log import Key


class OperandAliases:
    """Keeps a *baseline* of each aliasing instruction: a copy from when its aliases were true."""

    def __init__(self) -> None:
        self._baselines: dict[Key, tuple[InstructionPb, InstructionPb]] = {}  # Live, and the copy.
        self.written: dict[Key, InstructionPb] = {}  # Instructions whose aliases the user wrote.

    def set_baseline(self, instruction: InstructionPb) -> None:
        if instruction.opcode in ALIASES_OPERANDS and instruction.output_operand_aliasing:
            self._baselines[id(instruction)] = instruction, copy_of(instruction)

    def update(self, instruction: InstructionPb) -> None:
        """Follows the changes to an instruction's operands, unless its aliases were edited too."""
        _, before = self._baselines.pop(id(instruction), (instruction, instruction))
        if instruction.output_operand_aliasing != before.output_operand_aliasing:
            self.written[id(instruction)] = instruction
        else:
            follow_operands(instruction, before)
        self.set_baseline(instruction)

    def update_all(self) -> None:
        for instruction, _ in list(self._baselines.values()):
            self.update(instruction)

    def follow_parameters(
        self, fusion: InstructionPb, before: InstructionPb, new_numbers: dict[int, int]
    ) -> None:
        """Moves each alias to the new number of the parameter that it named in `before`.

        An alias whose parameter is gone is dropped, unless it has followed its operand elsewhere.
        """
        if id(fusion) in self.written:
            return
        aliases, old_aliases = fusion.output_operand_aliasing, before.output_operand_aliasing
        old_numbers = {tuple(each.output_shape_index): each.operand_index for each in old_aliases}
        for position, alias in reversed(list(enumerate(aliases))):
            old_number = old_numbers.get(tuple(alias.output_shape_index))
            if old_number in new_numbers:
                alias.operand_index = new_numbers[old_number]
            elif old_number == alias.operand_index:
                del aliases[position]


def follow_operands(now: InstructionPb, before: InstructionPb) -> None:
    """If operands came or went, moves each alias with its operand, or drops it with the operand.

    An alias stays at its position if a new operand has replaced its own there.
    """
    aliases = now.output_operand_aliasing
    if not aliases or len(now.operand_ids) == len(before.operand_ids):
        return
    old_ids, new_ids = ([n & LOCAL_MASK for n in each.operand_ids] for each in (before, now))
    old_uses, new_uses = _positions(old_ids), _positions(new_ids)
    for number, alias in reversed(list(enumerate(aliases))):
        if not 0 <= (position := alias.operand_index) < len(old_ids):
            continue
        had, has = old_uses[old_ids[position]], new_uses.get(old_ids[position], [])
        if len(has) == len(had):  # Of a repeated operand, the nth use stays the nth.
            alias.operand_index = has[bisect_left(had, position)]
        elif has:
            alias.operand_index = position if position in has else has[0]
        elif len(new_ids) < len(old_ids) or new_ids[position] in old_uses:
            del aliases[number]


def _positions(ids: list[int]) -> dict[int, list[int]]:
    positions: dict[int, list[int]] = {}
    for position, each in enumerate(ids):
        positions.setdefault(each, []).append(position)
    return positions
