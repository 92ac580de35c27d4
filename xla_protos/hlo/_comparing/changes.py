"""Puts a change from `hlo.diff` into words, with no long value printed whole."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from xla_protos import xla
from xla_protos._core.schema.errors import ContentError, Error
from xla_protos._core.schema.pool import is_repeated
from xla_protos._core.wrappers.differences import Difference, contrast
from xla_protos._core.wrappers.summary import summarize
from xla_protos._wording import shorten
from xla_protos.hlo._base.shapes import format_shape
from xla_protos.hlo._base.types import Instruction, ShapePb
from xla_protos.hlo._comparing.diff import Change
from xla_protos.hlo._comparing.wording import VALUE_WIDTH, difference_text
from xla_protos.hlo._module import Module
from xla_protos.hlo._older_xla.oldest_forms import restate_sharding
from xla_protos.hlo._queries.origins import Origins, origin_label

_SOURCE_WIDTH = 72
_NAMES_WIDTH = 160
_ELEMENTS_IN_A_LINE = 4


class Sources:
    """Finds the part of the user's program that each change belongs to."""

    def __init__(self, left: Module, right: Module) -> None:
        self._left, self._right = Origins(left), Origins(right)

    def of(self, change: Change) -> str:
        """Goes by the right module, if the instruction is there and has an origin."""
        for origins, item in (self._right, change.right), (self._left, change.left):
            origin = origins.of(item) if item else None
            # Where nothing has metadata, every search ends at an argument.
            if item and origin and (origin.phase != "argument" or item.opcode == "parameter"):
                return shorten(origin_label(origin), _SOURCE_WIDTH)
        return ""


def change_lines(change: Change, source: str) -> list[str]:
    """Returns one line for an instruction, or one for each of the module's own fields."""
    details = list(changed_fields(change).values())
    instruction = change.right or change.left
    if instruction is None:
        return [f"changed the module: {detail}" for detail in details]
    names = dict.fromkeys(side.name for side in (change.left, change.right) if side)
    shape = shorten(shape_text(instruction.proto.shape), VALUE_WIDTH)
    subject = shorten(f"{instruction.opcode} {' -> '.join(names)}", _NAMES_WIDTH)
    line = f"{change.kind} {subject} {shape}"
    if source:
        line += f" at {source}"
    return [f"{line}: {'; '.join(details)}" if details else line]


def field_of(difference: Difference) -> str:
    """Returns the top-level field of an instruction, a computation or a module."""
    path = re.sub(r"^computations\[.*['\"]\]\.", "", difference.path)
    return re.split(r"[.\[]", path)[0]


def changed_fields(change: Change) -> dict[str, str]:
    """Maps each top-level field that differs to one phrase about all its differences."""
    by_field = defaultdict(list)
    for difference in change.differences:
        by_field[field_of(difference)].append(difference)
    phrases = {}
    for field, (first, *others) in by_field.items():
        phrases[field] = difference_text(first) + (f" (and {len(others):,} more)" if others else "")
        if change.left and change.right and field in _FORMATTERS:
            with suppress(Error):  # If the value can't be formatted, the raw difference stays.
                before, after = map(_FORMATTERS[field], (change.left, change.right))
                if before != after:
                    phrases[field] = f"{field}: {contrast(before, after, VALUE_WIDTH)}"
    return phrases


def shape_text(shape: ShapePb) -> str:
    try:
        return format_shape(xla.ShapeProto.wrap(shape))
    except ContentError:  # An element type from a newer XLA.
        return summarize(xla.ShapeProto.wrap(shape))


def sharding_text(stored: xla.OpSharding | None) -> str:
    """Gives the same text for each of XLA's encodings of one sharding."""
    if stored is None:
        return "unset"
    sharding = stored.clone()
    with suppress(ContentError):
        restate_sharding(sharding.proto)
    if sharding.tuple_shardings:
        return f"({', '.join(map(sharding_text, sharding.tuple_shardings))})"
    if sharding.named_sharding or sharding.last_tile_dims:  # Open, manual or unreduced axes.
        return " ".join(sharding.to_text(skip_unknown=True).split())
    text = xla.OpSharding.Type(sharding.proto.type).name.lower()
    if text == "other":
        tiles = list(sharding.tile_assignment_dimensions)
        if sharding.replicate_on_last_tile_dim:
            tiles = tiles[:-1]
        text = f"split {'x'.join(map(str, tiles))}"
    devices = ",".join(map(str, sharding.tile_assignment_devices))
    return f"{text} on {devices}" if devices else text


def literal_text(instruction: Instruction) -> str:
    """Decodes a small constant. A large one gets no text, so its first difference is shown."""
    literal = instruction.literal
    if literal is None or math.prod(literal.proto.shape.dimensions) > _ELEMENTS_IN_A_LINE:
        return ""
    with suppress(Error):  # NumPy is optional.
        from xla_protos import literals

        if not literal.tuple_literals and not isinstance(
            value := literals.to_numpy(literal), tuple
        ):
            return ", ".join(map(str, value.flat))
    return ""


def constant_text(constant: Instruction) -> str:
    """Returns its shape and its value, or as much of that as fits."""
    shape = shorten(shape_text(constant.proto.shape), VALUE_WIDTH)
    return f"{shape} {literal_text(constant) or _first_elements(constant)}".rstrip()


def _first_elements(constant: Instruction) -> str:
    if constant.literal is None:
        return "{...}"
    for field, values in constant.proto.literal.ListFields():
        if is_repeated(field) and not field.message_type:
            shown = [f"{v:g}" if isinstance(v, float) else v for v in values[:_ELEMENTS_IN_A_LINE]]
            return ", ".join(map(str, shown)) + (", ..." if len(values) > len(shown) else "")
    return ""


_FORMATTERS: dict[str, Callable[[Instruction], str]] = {
    "literal": literal_text,
    "shape": lambda instruction: shape_text(instruction.proto.shape),
    "sharding": lambda instruction: sharding_text(instruction.sharding),
}
