"""Says which part of the user's program a value or a piece of work belongs to."""

import re
from typing import TYPE_CHECKING, NamedTuple

from xla_protos._core.schema.public import public_in
from xla_protos.hlo._base.shape_trees import ShapeIndex
from xla_protos.hlo._base.types import Instruction
from xla_protos.hlo._queries import op_names
from xla_protos.hlo._queries.flat_all_reduces import pieces_of
from xla_protos.hlo._queries.labels import Label, Quality
from xla_protos.hlo._queries.origin_search import OriginSearch, is_combined
from xla_protos.hlo._queries.sources import Frame, call_stack, user_frame

if TYPE_CHECKING:
    from xla_protos.hlo._module import Module

# With no table of stack frames, a combined collective has `a.py:3,b.py:5` for its file.
_JOINED_LINES = re.compile(r"(.+?):(\d+)(?:,|\Z)")


@public_in("xla_protos.hlo")
class Origin(NamedTuple):
    """A part of the user's program. A string is empty where the framework recorded nothing.

    `instruction` is the one whose metadata was used, or the entry's parameter. `layer` is its
    scope, such as "Net/block_3/mlp", or an argument's path in the pytree, or "parameter 8".
    `operation` is the framework's name for it, and `frame` the user's line.
    """

    instruction: Instruction
    layer: str
    phase: op_names.Phase
    operation: str
    frame: Frame | None


class Origins:
    """Gives many origins in a module that is not edited meanwhile. It reads each stack once."""

    def __init__(self, module: "Module") -> None:
        self._index = index = module._index()
        self._search: OriginSearch = index.memo.get(OriginSearch) or OriginSearch(index)
        index.memo[OriginSearch] = self._search
        self._frames: dict[tuple[int, str, int], Frame | None] = {}
        self._part_frames: dict[tuple[int, int], Frame | None] = {}

    def of(self, instruction: Instruction, shape_index: ShapeIndex = ()) -> Origin | None:
        self._index.owner(instruction)  # Refuses an instruction of another module.
        if (found := self._search.find(instruction, shape_index)) is None:
            return None
        item, part, quality = found
        if quality is Quality.ARGUMENT:
            return Origin(item, _argument_name(item, part), "argument", "", self._frame(item))
        names = op_names.combined_names(name := self._search.labels.op_name(item))
        is_one_part = bool(part) and len(names) == len(item.proto.operand_ids) > 1
        parsed = op_names.parse(
            names[part[0]] if is_one_part else name, item.proto.metadata.op_type
        )
        phase = parsed.phase
        if name and parsed.is_jax and not phase and not self._search.labels.has_backward_pass:
            phase = "forward"
        if is_one_part:
            frame = self._frame_of_part(found, parsed.layer)
        elif len(names) > 1 or is_combined(item) or self.pieces(item):  # Equal names become one.
            frame = _shared_line(item)
        else:
            frame = self._frame(item)
        return Origin(item, parsed.layer, phase, parsed.operation, frame)

    def pieces(self, operation: Instruction) -> list[Instruction]:
        """Returns the arrays that a GPU has joined into this all-reduce's one, if it has."""
        return pieces_of(self._index, operation)

    def _frame(self, item: Instruction) -> Frame | None:
        metadata = item.proto.metadata
        key = metadata.stack_frame_id, metadata.source_file, metadata.source_line
        if key not in self._frames:
            stack = _joined_lines(item)[:1] or call_stack(self._index.module, item.proto)
            self._frames[key] = user_frame(stack)
        return self._frames[key]

    def _frame_of_part(self, combined: Label, layer: str) -> Frame | None:
        """A combined collective keeps only its first part's stack, so an operand's stands in."""
        item, (position, *_), _ = combined
        if len(lines := _joined_lines(item)) == len(item.proto.operand_ids):
            return user_frame([lines[position]])
        if position == 0:
            return self._frame(item)
        if (key := (id(item.proto), position)) not in self._part_frames:
            self._part_frames[key] = None  # An operand with no metadata leads back to this part.
            operand = self.of(self._index.owner(item).operands(item)[position])
            self._part_frames[key] = operand.frame if operand and operand.layer == layer else None
        return self._part_frames[key]


def source_text(origin: Origin) -> str:
    """Returns the user's line, as in `train.py:12`, or "" if none was recorded."""
    return f"{origin.frame.file}:{origin.frame.line}" if origin.frame else ""


def origin_label(origin: Origin | None) -> str:
    """Returns one phrase for a person, or "" if nothing was recorded. It is not escaped.

    That is an argument's name, or the user's line, or else the layer and operation.
    """
    if origin is None:
        return ""
    if origin.phase == "argument":
        return origin.layer
    return source_text(origin) or "/".join(filter(None, [origin.layer, origin.operation]))


def _argument_name(parameter: Instruction, part: ShapeIndex) -> str:
    name = parameter.proto.metadata.op_name
    if op_names.is_placeholder(name):
        name = f"parameter {parameter.parameter_number}"
    return f"{name}{list(part) or ''}"


def _shared_line(combined: Instruction) -> Frame | None:
    """Returns the line of a whole combined collective, if every part is known to be from it."""
    lines = list(dict.fromkeys(_joined_lines(combined)))
    return user_frame(lines) if len(lines) == 1 else None


def _joined_lines(item: Instruction) -> list[Frame]:
    metadata = item.proto.metadata
    lines = () if metadata.source_line else _JOINED_LINES.findall(metadata.source_file)
    return [Frame(file, "", int(line)) for file, line in lines]
