"""Takes tuples apart and puts them together, inside an edit block."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from xla_protos import xla
from xla_protos.hlo._base.shape_trees import ShapeIndex
from xla_protos.hlo._base.types import Computation, Instruction
from xla_protos.hlo._editing.edit import Edit
from xla_protos.hlo._module import Module


def add_copy(
    module: Module, edit: Edit, array: Instruction, shape: xla.ShapeProto | None = None
) -> Instruction:
    """Adds a copy of an array. `shape` gives it another layout."""
    new = Instruction(opcode="copy", shape=shape or array.shape)
    return edit.add(module.parent(array), new, [array])


def tuple_of(edit: Edit, computation: Computation, parts: list[Instruction]) -> Instruction:
    shapes = [part.shape or xla.ShapeProto() for part in parts]
    shape = xla.ShapeProto(element_type=xla.PrimitiveType.TUPLE, tuple_shapes=shapes)
    return edit.add(computation, Instruction(opcode="tuple", shape=shape), parts)


def elements(module: Module, edit: Edit, whole: Instruction) -> list[Instruction]:
    """Returns an instruction for each element of a tuple."""
    if whole.opcode == "tuple":
        return module.operands(whole)
    parent, shapes = module.parent(whole), enumerate(module.shape(whole).tuple_shapes)
    readers = (Instruction(opcode="get-tuple-element", tuple_index=n, shape=s) for n, s in shapes)
    return [edit.add(parent, reader, [whole]) for reader in readers]


def with_arrays_replaced(
    module: Module,
    edit: Edit,
    whole: Instruction,
    indexes: Iterable[ShapeIndex],
    replace: Callable[[ShapeIndex, Instruction], Instruction],
) -> Instruction:
    """Returns a value like `whole`, but with `replace(index, array)` at each of the indexes."""

    def rebuild(value: Instruction, depth: int, within: list[ShapeIndex]) -> Instruction:
        if len(within[0]) == depth:
            return replace(within[0], value)
        by_element = defaultdict(list)
        for index in within:
            by_element[index[depth]].append(index)
        parts = elements(module, edit, value)
        for position, inner in by_element.items():
            parts[position] = rebuild(parts[position], depth + 1, inner)
        return tuple_of(edit, module.parent(value), parts)

    return rebuild(whole, 0, list(indexes))
