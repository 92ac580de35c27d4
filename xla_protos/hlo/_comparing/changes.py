"""Puts a change from `hlo.diff` into words, with no long value printed whole."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from xla_protos import xla
from xla_protos._core.schema.errors import ContentError, Error
from xla_protos._core.wrappers.differences import contrast
from xla_protos._core.wrappers.summary import summarize
from xla_protos._wording import shorten
from xla_protos.hlo._base.shapes import format_shape
from xla_protos.hlo._base.types import Instruction, ShapePb
from xla_protos.hlo._comparing.diff import Change
from xla_protos.hlo._comparing.wording import VALUE_WIDTH, difference_text
from xla_protos.hlo._module import Module
from xla_protos.hlo._older_xla.oldest_forms import restate_sharding
from xla_protos.hlo._queries.sources import source_label

_SOURCE_WIDTH = 72
_NAMES_WIDTH = 160
_ELEMENTS_IN_A_LINE = 4


def change_lines(change: Change, left: Module, right: Module) -> list[str]:
    """Returns one line for an instruction, or one for each of the module's own fields."""
    details = list(changed_fields(change).values())
    instruction = change.right or change.left
    if instruction is None:
        return [f"changed the module: {detail}" for detail in details]
    names = dict.fromkeys(side.name for side in (change.left, change.right) if side)
    shape = shorten(shape_text(instruction.proto.shape), VALUE_WIDTH)
    subject = shorten(f"{instruction.opcode} {' -> '.join(names)}", _NAMES_WIDTH)
    line = f"{change.kind} {subject} {shape}"
    if source := source_of(change, left, right):
        line += f" at {source}"
    return [f"{line}: {'; '.join(details)}" if details else line]


def source_of(change: Change, left: Module, right: Module) -> str:
    """Returns the user's line, from the right module if the instruction is there."""
    for module, instruction in (right, change.right), (left, change.left):
        if instruction and (source := source_label(module, instruction)):
            return shorten(source, _SOURCE_WIDTH)
    return ""


def changed_fields(change: Change) -> dict[str, str]:
    """Maps each top-level field that differs to one phrase about all its differences."""
    by_field = defaultdict(list)
    for difference in change.differences:
        path = re.sub(r"^computations\[.*['\"]\]\.", "", difference.path)
        by_field[re.split(r"[.\[]", path)[0]].append(difference)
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


def _literal_text(instruction: Instruction) -> str:
    """Decodes a small constant. A large one gets no text, so its first difference is shown."""
    from xla_protos import literals  # Needs NumPy.

    value = literals.to_numpy(instruction.literal) if instruction.literal else None
    if value is None or isinstance(value, tuple) or value.size > _ELEMENTS_IN_A_LINE:
        return ""
    return ", ".join(map(str, value.flat))


_FORMATTERS: dict[str, Callable[[Instruction], str]] = {
    "literal": _literal_text,
    "shape": lambda instruction: shape_text(instruction.proto.shape),
    "sharding": lambda instruction: sharding_text(instruction.sharding),
}
