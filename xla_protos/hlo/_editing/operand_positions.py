"""Updates all that names an instruction's operands by position, when they come or go.

That is its aliases, its lists with an item for each operand, and some frontend attributes. While
the number of operands is the same, they stay at their positions: a kernel or a fusion's body
expects the same of an argument, whichever value is passed there.
"""

import re
from bisect import bisect_left
from collections.abc import Sequence

from xla_protos._core.schema.errors import ContentError, excerpt
from xla_protos._core.schema.pool import Proto, copy_of
from xla_protos.hlo._base.embedded_references import (
    NOT_INVARIANT_OPERANDS,
    OPERAND_LISTS,
    OPERAND_MEMORY_SPACES,
)
from xla_protos.hlo._base.ids import LOCAL_MASK
from xla_protos.hlo._base.references import ALIASES_OPERANDS
from xla_protos.hlo._base.shape_trees import compatible, leaves, minor_to_major, subshape
from xla_protos.hlo._base.types import Instruction, InstructionPb, ShapePb
from xla_protos.hlo._editing.layouts import set_minor_to_major
from xla_protos.hlo._index.edit_log import Key

_ATTRIBUTES = frozenset({NOT_INVARIANT_OPERANDS, OPERAND_MEMORY_SPACES, *OPERAND_LISTS})
_has_field = Instruction._pb2.HasField  # Looking a method up on a pb2 instance is slow.


class OperandPositions:
    """Keeps a *baseline* of each such instruction: a copy from when its positions were true."""

    def __init__(self) -> None:
        self._baselines: dict[Key, tuple[InstructionPb, InstructionPb]] = {}  # Live, and the copy.
        self.written: dict[Key, InstructionPb] = {}  # Instructions whose aliases the user wrote.

    def set_baseline(self, instruction: InstructionPb) -> None:
        if instruction.opcode in ALIASES_OPERANDS and _names_operands(instruction):
            self._baselines[id(instruction)] = instruction, copy_of(instruction)

    def update(self, instruction: InstructionPb) -> None:
        """Follows the changes to an instruction's operands, in whatever was not edited too."""
        _, before = self._baselines.get(id(instruction), (instruction, instruction))
        if instruction.output_operand_aliasing != before.output_operand_aliasing:
            self.written[id(instruction)] = instruction
        follow_operands(instruction, before)
        self._baselines.pop(id(instruction), None)
        self.set_baseline(instruction)

    def update_all(self) -> None:
        for instruction, before in list(self._baselines.values()):
            if instruction != before:
                self.update(instruction)

    def refuse_operand_count(self, instruction: InstructionPb, count: int) -> None:
        """Raises now what `update` would raise if the instruction had this many operands."""
        _, before = self._baselines.get(id(instruction), (instruction, InstructionPb()))
        _refuse_stale_lists(instruction, before, count)

    def follow_parameters(
        self, caller: InstructionPb, before: InstructionPb, new_numbers: dict[int, int]
    ) -> None:
        """Moves each alias to the new number of the parameter that it named in `before`.

        An alias whose parameter is gone is dropped, unless it has followed its operand elsewhere.
        """
        if id(caller) in self.written:
            return
        aliases, old_aliases = caller.output_operand_aliasing, before.output_operand_aliasing
        old_numbers = {tuple(each.output_shape_index): each.operand_index for each in old_aliases}
        for position, alias in reversed(list(enumerate(aliases))):
            old_number = old_numbers.get(tuple(alias.output_shape_index))
            if old_number in new_numbers:
                alias.operand_index = new_numbers[old_number]
            elif old_number == alias.operand_index:
                del aliases[position]


def follow_operands(now: InstructionPb, before: InstructionPb) -> None:
    """Updates whatever names operands by position, and is still as it was in `before`."""
    if now.operand_ids == before.operand_ids:
        return
    _refuse_stale_lists(now, before, len(now.operand_ids))
    moves = _moves(before.operand_ids, now.operand_ids)
    # This one is about values, which may change while the kernel runs, wherever they are passed.
    _follow_attribute(now, before, NOT_INVARIANT_OPERANDS, moves)
    if len(now.operand_ids) == len(before.operand_ids):
        return
    if (aliases := now.output_operand_aliasing) == before.output_operand_aliasing:
        for number, alias in reversed(list(enumerate(aliases))):
            if alias.operand_index in moves:
                alias.operand_index = moves[alias.operand_index]
            elif 0 <= alias.operand_index < len(before.operand_ids):
                del aliases[number]
    # Where two uses of an operand become one, that is the one that was there, or else the first.
    sources = {new: old for old, new in reversed(moves.items())}
    sources |= {new: old for old, new in moves.items() if old == new}
    kept = {old: new for new, old in sources.items()}
    _follow_attribute(now, before, OPERAND_MEMORY_SPACES, kept)
    old_positions = [sources.get(position) for position in range(len(now.operand_ids))]
    if now.constrain_layout:  # `fit_layout_constraints` fills in the empty shapes.
        shapes = now.operand_shapes_with_layout, before.operand_shapes_with_layout
        _follow_list(*shapes, old_positions, default=ShapePb())
    if before.precision_config.operand_precision:
        precisions = now.precision_config, before.precision_config
        _follow_list(
            precisions[0].operand_precision, precisions[1].operand_precision, old_positions, 0
        )


def fit_layout_constraints(call: InstructionPb, operands: Sequence[ShapePb]) -> None:
    """Gives each of `operand_shapes_with_layout` its operand's type and sizes.

    The layout is what the kernel expects, so it stays. For another rank, it becomes row-major.
    """
    for constraint, operand in zip(call.operand_shapes_with_layout, operands, strict=False):
        if not compatible(constraint, operand):
            fitted: ShapePb = copy_of(operand)
            for index, array in leaves(fitted):
                if array.HasField("layout") or array.dimensions:
                    array.ClearField("layout")
                    old = subshape(constraint, index)
                    has_rank = old is not None and len(old.dimensions) == len(array.dimensions)
                    set_minor_to_major(array, minor_to_major(old if old and has_rank else array))
            constraint.CopyFrom(fitted)


def _names_operands(item: InstructionPb) -> bool:
    if item.output_operand_aliasing or item.constrain_layout:
        return True
    if _has_field(item, "frontend_attributes") and _ATTRIBUTES & set(item.frontend_attributes.map):
        return True
    return bool(_has_field(item, "precision_config"))


def _moves(old_operands: Sequence[int], new_operands: Sequence[int]) -> dict[int, int]:
    """Maps each operand's old position to its new one, or to that of its replacement."""
    old_ids, new_ids = ([n & LOCAL_MASK for n in ids] for ids in (old_operands, new_operands))
    old_uses, new_uses = _positions(old_ids), _positions(new_ids)
    moves = {}
    for position, operand in enumerate(old_ids):
        had, has = old_uses[operand], new_uses.get(operand, [])
        if len(has) == len(had):  # Of a repeated operand, the nth use stays the nth.
            moves[position] = has[bisect_left(had, position)]
        elif has:
            moves[position] = position if new_ids[position : position + 1] == [operand] else has[0]
        elif len(new_ids) >= len(old_ids) and new_ids[position] not in old_uses:
            moves[position] = position
    return moves


def _positions(ids: list[int]) -> dict[int, list[int]]:
    positions: dict[int, list[int]] = {}
    for position, each in enumerate(ids):
        positions.setdefault(each, []).append(position)
    return positions


def _follow_list(
    now: Proto, before: Proto, old_positions: list[int | None], default: object
) -> None:
    if now == before:
        items: dict[int | None, object] = dict(enumerate(before))
        del now[:]
        now.extend(items.get(position, default) for position in old_positions)


def _follow_attribute(
    now: InstructionPb, before: InstructionPb, name: str, moves: dict[int, int]
) -> None:
    """Rewrites a list whose entries start with a position, and may have `:` and a value."""
    text = before.frontend_attributes.map.get(name)
    if text is not None and now.frontend_attributes.map.get(name) == text:
        entries = re.findall(r"(\d{1,9})\s*(:\s*\d+)?", text)
        moved = sorted({(moves[int(old)], value) for old, value in entries if int(old) in moves})
        listed = ",".join(f"{position}{value}" for position, value in moved)
        now.frontend_attributes.map[name] = f"{{{listed}}}" if "{" in text else listed


def _refuse_stale_lists(now: InstructionPb, before: InstructionPb, count: int) -> None:
    for name in OPERAND_LISTS if count != len(before.operand_ids) else ():
        text = before.frontend_attributes.map.get(name)
        if text is not None and now.frontend_attributes.map.get(name) == text:
            raise ContentError(
                f"the attribute {name} of {excerpt(now.name)} has an item for each operand",
                "rewrite or delete it before you change the number of operands",
            )
