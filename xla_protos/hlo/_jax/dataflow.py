"""Works out which instruction defines each array of a computation, and which read or overwrite it.

This is a small form of XLA's dataflow analysis. Tuples, bitcasts and the like only forward arrays.
Which operations work in place follows `AliasInfo`, in XLA's hlo/analysis/alias_info.cc.
"""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from xla_protos._core.schema.errors import ContentError, excerpt
from xla_protos._elements import ELEMENTS
from xla_protos.hlo._base.ids import topological_order
from xla_protos.hlo._base.shape_trees import ShapeIndex
from xla_protos.hlo._base.types import Computation, Instruction, ShapePb
from xla_protos.hlo._module import Module

_FORWARDS_OPERAND = frozenset({"add-dependency", "bitcast", "domain", "opt-barrier"})
_ASYNC_STEPS = ("-done", "async-update")
# Where an async operation's result is in the shape of its start. Any other has it at (1,).
_ASYNC_RESULTS = {"all-reduce-done": (), "copy-done": (0,)}


class Value:
    """One array, as one instruction defines it."""

    def __init__(self, instruction: Instruction, index: ShapeIndex) -> None:
        self.instruction, self.index = instruction, index
        self.readers: list[Instruction] = []  # Each as often as it is given the array.
        self.first = self  # The first value in its buffer. An update in place inherits this.


Tree: TypeAlias = "Value | list[Tree]"  # The arrays in a shape. A token is an empty list.


class Update(NamedTuple):
    """An instruction overwrites `value`, the array at `path` in its operand number `operand`."""

    instruction: Instruction
    operand: int
    path: ShapeIndex
    value: Value


class _InPlace(NamedTuple):
    operand: int
    path: ShapeIndex
    output: ShapeIndex | None  # The output that takes the buffer over, if any does.


def arrays(tree: Tree, index: ShapeIndex = ()) -> Iterator[tuple[ShapeIndex, Value]]:
    if isinstance(tree, Value):
        yield index, tree
    else:
        for position, part in enumerate(tree):
            yield from arrays(part, (*index, position))


class Dataflows:
    """The dataflow of each computation of a module, worked out when it is first asked for."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self._known: dict[int, Dataflow] = {}

    def of(self, computation: Computation) -> "Dataflow":
        if computation.id not in self._known:
            self._known[computation.id] = Dataflow(self, computation)
        return self._known[computation.id]

    def forget(self, computation: Computation) -> None:
        self._known.pop(computation.id, None)


class Dataflow:
    """The values of one computation. Instructions are keyed by name."""

    def __init__(self, flows: Dataflows, computation: Computation) -> None:
        self._flows, self._module = flows, flows.module
        self.trees: dict[str, Tree] = {}
        self.values: list[Value] = []
        self.updates: list[Update] = []
        self.places: dict[str, int] = {}  # In the schedule, or else in stored order.
        for place, instruction in enumerate(_run_order(flows.module, computation)):
            self.places[instruction.name] = place
            self.trees[instruction.name] = self._visit(instruction)
        self.root = flows.module.root(computation)
        self.outputs = dict(arrays(self.trees[self.root.name]))

    def at(self, instruction: Instruction, index: ShapeIndex) -> Tree:
        return _part(self.trees[instruction.name], index, instruction)

    def inputs(self, instruction: Instruction) -> list[Value]:
        """Returns the arrays in an instruction's operands."""
        operands = self._module.operands(instruction)
        return [value for each in operands for _, value in arrays(self.trees[each.name])]

    def _visit(self, instruction: Instruction) -> Tree:
        opcode, operands = instruction.opcode, self._module.operands(instruction)
        if opcode == "tuple":
            return [self.trees[each.name] for each in operands]
        if opcode == "get-tuple-element":
            return self.at(operands[0], (instruction.tuple_index,))
        is_shallow_copy = opcode == "copy" and instruction.proto.shape.tuple_shapes
        if opcode in _FORWARDS_OPERAND or is_shallow_copy:
            return self.trees[operands[0].name]
        for value in self.inputs(instruction):
            value.readers.append(instruction)
        if opcode.endswith(_ASYNC_STEPS) and opcode not in ("send-done", "recv-done"):
            return self._async_step(instruction, operands[0])

        forwarded = dict(self._forwarded(instruction, operands))
        tree = self._define(instruction, instruction.proto.shape, (), forwarded)
        for operand, index, output in dict.fromkeys(self._in_place(instruction, tree, forwarded)):
            for inner, value in arrays(self.at(operands[operand], index)):
                self.updates.append(Update(instruction, operand, index + inner, value))
                result = None if output is None else _part(tree, output + inner, instruction)
                if isinstance(result, Value):
                    result.first = value.first
        return tree

    def _define(
        self, item: Instruction, shape: ShapePb, index: ShapeIndex, given: dict[ShapeIndex, Tree]
    ) -> Tree:
        if index in given:
            return given[index]
        if shape.element_type in ELEMENTS:
            self.values.append(Value(item, index))
            return self.values[-1]
        parts = enumerate(shape.tuple_shapes)
        return [self._define(item, part, (*index, n), given) for n, part in parts]

    def _async_step(self, step: Instruction, previous: Instruction) -> Tree:
        """An async operation writes its result from its start, and reads until it is done."""
        if step.opcode == "async-update":
            return self._define(step, step.proto.shape, (), {(0,): self.at(previous, (0,))})
        start = previous
        while start.opcode == "async-update":
            start = self._module.operands(start)[0]
        overwritten = {value.first for _, value in arrays(self.trees[start.name])}
        for value in self.inputs(start):
            if value.first not in overwritten:
                value.readers.append(step)
        if not previous.opcode.endswith(("-start", "-update")):  # It started in another iteration.
            return self._define(step, step.proto.shape, (), {})
        return self.at(previous, _ASYNC_RESULTS.get(step.opcode, (1,)))

    def _forwarded(
        self, instruction: Instruction, operands: list[Instruction]
    ) -> Iterator[tuple[ShapeIndex, Tree]]:
        """Yields the outputs of a loop or call that are its operands' own arrays."""
        if instruction.opcode in ("call", "while"):
            callee = self._flows.of(self._module.called_computations(instruction)[0])
            for index, value in callee.outputs.items():
                source = value.instruction
                is_same_place = instruction.opcode == "call" or index == value.index
                if source.opcode == "parameter" and is_same_place:
                    yield index, self.at(operands[source.parameter_number], value.index)

    def _in_place(
        self, instruction: Instruction, tree: Tree, forwarded: dict[ShapeIndex, Tree]
    ) -> Iterator[_InPlace]:
        opcode, count = instruction.opcode, len(instruction.operand_ids)
        for alias in instruction.proto.output_operand_aliasing:
            if alias.operand_index < count:  # An async operation may get an operand later.
                indexes = tuple(alias.operand_shape_index), tuple(alias.output_shape_index)
                yield _InPlace(alias.operand_index, *indexes)
        if opcode in ("all-reduce-start", "scatter"):
            yield from (_InPlace(n, (), index) for n, (index, _) in enumerate(arrays(tree)))
        elif opcode in ("dynamic-update-slice", "set-dimension-size"):
            yield _InPlace(0, (), ())
        elif opcode == "ragged-all-to-all":
            yield _InPlace(1, (), ())
        elif (
            opcode.startswith("collective-permute")
            and count == 4
            and instruction.dynamic_slice_sizes
        ):
            yield _InPlace(1, (), (1,) if opcode.endswith("-start") else ())
        elif opcode == "while":
            yield from (_InPlace(0, i, i) for i, _ in arrays(tree) if i not in forwarded)
        elif opcode in ("call", "conditional", "fusion"):
            yield from self._in_place_in_callees(instruction, forwarded)

    def _in_place_in_callees(
        self, caller: Instruction, forwarded: dict[ShapeIndex, Tree]
    ) -> Iterator[_InPlace]:
        for branch, computation in enumerate(self._module.called_computations(caller)):
            if caller.opcode == "fusion" and not _may_work_in_place(computation):
                continue
            callee = self._flows.of(computation)
            taken: dict[Value, ShapeIndex | None] = {}
            if caller.opcode != "fusion":  # In a fusion, only the outputs are in memory.
                taken = {update.value: None for update in callee.updates}
            for index, value in callee.outputs.items():
                if index not in forwarded and (
                    value.first is not value or caller.opcode != "fusion"
                ):
                    taken[value.first] = index
            offset = branch + 1 if caller.opcode == "conditional" else 0
            for value, output in taken.items():
                if value.instruction.opcode == "parameter":
                    yield _InPlace(offset + value.instruction.parameter_number, value.index, output)


def _may_work_in_place(body: Computation) -> bool:
    opcodes = ("custom-call", "dynamic-update-slice", "fusion", "scatter")
    return any(each.opcode in opcodes for each in body.proto.instructions)


def _part(tree: Tree, index: ShapeIndex, owner: Instruction) -> Tree:
    for position in index:
        if isinstance(tree, Value) or position >= len(tree):
            name = excerpt(owner.name)
            raise ContentError(f"the shape of {name} doesn't fit its operands or its users")
        tree = tree[position]
    return tree


def _run_order(module: Module, computation: Computation) -> list[Instruction]:
    """One that an open edit block has added comes right before its first user."""
    stored = {each.name: each for each in computation.instructions}
    scheduled = computation.id in module.message.proto.schedule.sequences
    listed = [each.name for each in module.schedule(computation)] if scheduled else []

    def inputs(name: str) -> list[str]:
        item = stored[name]
        return [each.name for each in module.operands(item) + module.control_predecessors(item)]

    return [stored[name] for name in topological_order([*listed, *stored], inputs)]
