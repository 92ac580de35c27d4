"""Says how two programs' devices, arguments and results differ."""

from collections import defaultdict
from collections.abc import Iterator

from xla_protos._core.schema.pool import copy_of
from xla_protos._core.wrappers.differences import contrast
from xla_protos._wording import counted, shorten
from xla_protos.hlo._base.shape_trees import minor_to_major
from xla_protos.hlo._base.types import ShapePb
from xla_protos.hlo._comparing.alignment import Alignment
from xla_protos.hlo._comparing.arrays import Array
from xla_protos.hlo._comparing.changes import shape_text
from xla_protos.hlo._comparing.programs import Program
from xla_protos.hlo._comparing.wording import VALUE_WIDTH

_MEMORY_KINDS = {0: "device", 5: "pinned_host", 6: "unpinned_host"}  # By a layout's memory space.


def device_changes(left: Program, right: Program) -> list[str]:
    if left.device_count and right.device_count and left.device_count != right.device_count:
        return [f"the number of devices differs: {left.device_count:,} -> {right.device_count:,}"]
    before, after = left.devices, right.devices
    if not (before and after) or before == after:
        return []
    ids = contrast(",".join(map(str, before)), ",".join(map(str, after)), VALUE_WIDTH)
    kind = "are in another order" if sorted(before) == sorted(after) else "are other ones"
    return [f"the devices {kind}: {ids}"]


def array_changes(noun: str, alignment: Alignment, on_one_device: bool) -> Iterator[str]:
    """Yields one line for each kind of change, with a count and the first example.

    On one device, every sharding means the same.
    """
    left, right, pairs = alignment
    examples = defaultdict(list)
    for kind, arrays, paired in ("gone", left, set(pairs)), ("new", right, set(pairs.values())):
        for position, array in enumerate(arrays):
            if position not in paired:
                examples[kind].append((array, shorten(_whole_shape(array), VALUE_WIDTH)))
    moves = zip(pairs.items(), sorted(pairs.values()), strict=True)
    moved = (pair for pair, in_order in moves if pair[1] != in_order)
    for x, y in sorted(moved, key=lambda pair: abs(pair[0] - pair[1]), reverse=True):
        examples["in another position"].append((left[x], f"{x} -> {y}"))
    for x, y in pairs.items():
        for kind, before, after in _differences(left[x], right[y], on_one_device):
            examples[kind].append((right[y], before and contrast(before, after, VALUE_WIDTH)))
    for kind, ((array, detail), *others) in examples.items():
        verb, such_as = ("are", ", such as") if others else ("is", ":")
        example = ": ".join(filter(None, [shorten(array.name, VALUE_WIDTH), detail]))
        yield f"{counted(1 + len(others), noun)} {verb} {kind}{such_as} {example}"


def unrecorded_shardings(alignment: Alignment) -> int:
    left, right, pairs = alignment
    return sum(None in (left[x].sharding, right[y].sharding) for x, y in pairs.items())


def _differences(a: Array, b: Array, on_one_device: bool) -> Iterator[tuple[str, str, str]]:
    """Yields each kind of change with its two values. A new sharding is not a new shape."""
    if a.sharding is None or b.sharding is None:
        a, b = (each._replace(tiles=[1] * len(each.tiles)) for each in (a, b))
    has_same_rank = len(a.dimensions) == len(b.dimensions)
    if a.shape.element_type != b.shape.element_type:
        yield "of another type", _whole_shape(a), _whole_shape(b)
    if not (has_same_rank and _has_same_sizes(a, b)):
        where = "" if a.sharding and b.sharding else " on each device"
        yield f"of another shape{where}", _whole_shape(a), _whole_shape(b)
    if a.sharding and b.sharding and a.sharding != b.sharding and not on_one_device:
        yield "sharded differently", a.sharding, b.sharding
    spaces = a.shape.layout.memory_space, b.shape.layout.memory_space
    if spaces[0] != spaces[1]:
        before, after = (_MEMORY_KINDS.get(space, f"memory space {space}") for space in spaces)
        yield "in another kind of memory", before, after
    if a.is_donated != b.is_donated:
        yield "now donated" if b.is_donated else "no longer donated", "", ""
    is_alike = has_same_rank and a.shape.element_type == b.shape.element_type
    if is_alike and a.shape.layout != b.shape.layout and _layout(a.shape) != _layout(b.shape):
        yield "laid out differently", _layout(a.shape), _layout(b.shape)


def _has_same_sizes(a: Array, b: Array) -> bool:
    """The partitioner pads a dimension that its tiles don't divide, by less than their number."""
    sizes = zip(a.dimensions, a.tiles, b.dimensions, b.tiles, strict=True)
    dynamic = [[at for at, yes in enumerate(x.shape.is_dynamic_dimension) if yes] for x in (a, b)]
    return dynamic[0] == dynamic[1] and all(x - m < y and y - n < x for x, m, y, n in sizes)


def _whole_shape(array: Array) -> str:
    shape = ShapePb(element_type=array.shape.element_type, dimensions=array.dimensions)
    shape.is_dynamic_dimension.extend(array.shape.is_dynamic_dimension)
    return shape_text(shape)


def _layout(stored: ShapePb) -> str:
    shape: ShapePb = copy_of(stored)
    shape.layout.minor_to_major[:] = minor_to_major(stored)
    shape.layout.memory_space = 0
    return shape_text(shape).partition("]")[2] or "{}"
