"""Adds the copies that a compiled module needs after an edit.

XLA works in place. An update overwrites its operand, and a loop's next state, or an output that
has a donated argument's buffer, overwrites a parameter. XLA protects the old values with copies,
and has dropped every copy that it didn't need before a hook sees the module. Nothing later checks.

A new order can need copies too. On GPU, XLA drops more of them after the scheduler, by the schedule
alone, and leaves no control edge behind (`RunPostSchedulingCopyInsertion`).

So each overwrite is held against the readers of what it overwrites. If they all come earlier it
stays in place, and where no schedule fixes that order, control edges do. Otherwise it gets a copy.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from xla_protos.hlo._base.opcodes import CONTROL_FLOW
from xla_protos.hlo._base.shape_trees import ShapeIndex
from xla_protos.hlo._base.types import Computation, Instruction
from xla_protos.hlo._editing.edit import Edit
from xla_protos.hlo._jax.dataflow import Dataflow, Dataflows, Update, Value
from xla_protos.hlo._jax.differences import Differences
from xla_protos.hlo._jax.tuples import add_copy, with_arrays_replaced
from xla_protos.hlo._module import Module

# The arrays of these are not the computation's own: one may be a constant, or two the same.
_BORROWS = ("call", "conditional", "constant")


def insert_copies(module: Module, original: Module | None = None) -> None:
    """Makes every value of a compiled module safe from being overwritten before it is read.

    `original` is the module as XLA made it. What XLA left without a copy there gets none, unless
    the edit bears on it. With no original, all that may need a copy gets one.
    """
    with module.edit() as edit:
        inserter = _Inserter(module, edit, original)
        for computation, caller in reversed(_unshare_callees(module, edit)):
            inserter.protect(computation, caller)


def _unshare_callees(module: Module, edit: Edit) -> list[tuple[Computation, Instruction | None]]:
    """Gives each call, loop and conditional its own callees, as a callee has one set of buffers.

    Returns the entry and those callees, each with its caller, and callers first.
    """
    found: list[tuple[Computation, Instruction | None]] = [(module.entry, None)]
    seen = set[int]()
    for computation, _ in found:
        for caller in [each for each in computation.instructions if each.opcode in CONTROL_FLOW]:
            for position, callee in enumerate(module.called_computations(caller)):
                if callee.id in seen:
                    callee = edit.add_computation(callee)
                    caller.called_computation_ids[position] = callee.id
                seen.add(callee.id)
                found.append((callee, caller))
    return found


class _Write(NamedTuple):
    """An instruction writes into a buffer that has held another value."""

    writer: Instruction
    place: tuple[object, ...]  # Which of the writer's operands, or of the computation's outputs.
    readers: list[Instruction]  # Those of the old value.
    # Why it may be unsafe: the readers that come too late, by name, or one of the words below.
    risks: set[str]


_READS_ITSELF = "(the writer reads the old value, which is safe only element by element)"
_NOT_OURS = "(the buffer is not the computation's to write)"
_RETURNED = "(the old value is an output)"


class _Analysis:
    """Lists the writes of one computation that may be unsafe."""

    def __init__(self, flows: Dataflows, computation: Computation, caller: Instruction | None):
        self._flows, self._module, self._caller = flows, flows.module, caller
        self.flow: Dataflow = flows.of(computation)
        self._shared = dict(self._shared_buffers(computation))
        self._writable = set(self._shared.values())

    def _shared_buffers(self, computation: Computation) -> Iterator[tuple[ShapeIndex, Value]]:
        """Yields each output that has to be in a parameter's buffer, with that parameter."""
        caller, parameters = self._caller, self._module.parameters(computation)
        pairs = []
        if caller is None:
            aliases = self._module.message.proto.input_output_alias.entries
            pairs = [
                (tuple(a.output_shape_index), a.parameter_number, tuple(a.parameter_shape_index))
                for a in aliases
            ]
        elif caller.opcode == "while" and caller.called_computation_ids[0] == computation.id:
            pairs = [(index, 0, index) for index in self.flow.outputs]
        for output, number, index in pairs:
            if isinstance(value := self.flow.at(parameters[number], index), Value):
                yield output, value

    def updates(self) -> Iterator[tuple[Update, _Write]]:
        """Yields each update in place."""
        returned = set(self.flow.outputs.values())
        for update in self.flow.updates:
            writer, value = update.instruction, update.value
            write = self._write(writer, ("operand", update.operand, update.path), value.readers, 1)
            if value in returned:
                write.risks.add(_RETURNED)
            if not self._is_ours(value) or writer.opcode in _BORROWS:
                write.risks.add(_NOT_OURS)
            if _update_inside_fusion(self._flows, update):
                write.risks.add(_READS_ITSELF)
            yield update, write

    def borrowed_outputs(self) -> Iterator[tuple[ShapeIndex, _Write]]:
        """Yields each output that needs a buffer of its own, and has none."""
        if self._caller is not None and self._caller.opcode == "call":
            return  # Its caller takes them as borrowed.
        kept = {i: v for i, v in self.flow.outputs.items() if v.first is self._shared.get(i)}
        taken = {value.first for value in kept.values()}
        for index, value in self.flow.outputs.items():
            if index in kept and value.instruction.opcode not in _BORROWS:
                continue
            is_parameter = value.first.instruction.opcode == "parameter"
            if is_parameter or value.first in taken or not self._is_ours(value):
                yield index, _Write(value.instruction, ("own", index), [], {_NOT_OURS})
            taken.add(value.first)

    def outputs_over_parameters(self) -> Iterator[tuple[ShapeIndex, _Write]]:
        """Yields each new value that goes into a parameter's buffer."""
        readers = defaultdict[Value, list[Instruction]](list)  # By a buffer's first value.
        for value in self.flow.values:
            readers[value.first] += value.readers
        for index, parameter in self._shared.items():
            if (first := self.flow.outputs[index].first) is not parameter:
                yield index, self._write(first.instruction, ("over", index), readers[parameter], 0)

    def risks(self) -> set[tuple[object, ...]]:
        found = [*self.updates(), *self.borrowed_outputs(), *self.outputs_over_parameters()]
        return {(w.writer.name, w.place, risk) for _, w in found for risk in w.risks}

    def _is_ours(self, value: Value) -> bool:
        opcode = value.instruction.opcode
        return value in self._writable if opcode == "parameter" else opcode not in _BORROWS

    def _write(
        self, writer: Instruction, place: tuple[object, ...], readers: list[Instruction], own: int
    ) -> _Write:
        """`own` is how many of the writer's reads are a part of the write."""
        places, others = self.flow.places, [each for each in readers if each is not writer]
        risks = {each.name for each in others if places[each.name] > places[writer.name]}
        if len(readers) - len(others) > own:
            risks.add(_READS_ITSELF)
        return _Write(writer, place, others, risks)


def _update_inside_fusion(flows: Dataflows, update: Update) -> Update | None:
    """Returns the update inside a fusion, if the fusion also reads that parameter elsewhere."""
    if update.instruction.opcode != "fusion":
        return None
    (body,) = flows.module.called_computations(update.instruction)
    for inner in flows.of(body).updates:
        source = inner.value.instruction
        is_operand = source.opcode == "parameter" and source.parameter_number == update.operand
        if is_operand and inner.value.index == update.path and len(inner.value.readers) > 1:
            return inner
    return None


class _Inserter:
    def __init__(self, module: Module, edit: Edit, original: Module | None) -> None:
        self._module, self._edit, self._flows = module, edit, Dataflows(module)
        self._differences = Differences(original, module)
        self._original_flows = original and Dataflows(original)
        self._old_names = {each.name for each in module.instructions()}

    def protect(self, computation: Computation, caller: Instruction | None) -> None:
        """Its callees must be protected first."""
        differences = self._differences
        is_rewired = differences.is_rewired(computation, caller)
        if not is_rewired and not differences.is_reordered(computation):
            return
        accepted: set[tuple[object, ...]] = set()
        if self._original_flows and (before := differences.original_of(computation, caller)):
            accepted = _Analysis(self._original_flows, *before).risks()
        if is_rewired:  # XLA's proof still holds for what an untouched instruction does alone.
            accepted = {
                (name, place, risk)
                for name, place, risk in accepted
                if risk == _READS_ITSELF and differences.is_untouched(str(name))
            }
        self._protect(computation, caller, accepted)

    def _protect(
        self,
        computation: Computation,
        caller: Instruction | None,
        accepted: set[tuple[object, ...]],
    ) -> None:
        def analysis() -> _Analysis:
            return _Analysis(self._flows, computation, caller)

        def is_unsafe(write: _Write) -> bool:
            return any((write.writer.name, write.place, r) not in accepted for r in write.risks)

        # A call or a conditional overwrites an operand only because its callee does.
        unsafe = [write.writer for _, write in analysis().updates() if is_unsafe(write)]
        for inner in {each.name: each for each in unsafe if each.opcode in _BORROWS}.values():
            for callee in self._module.called_computations(inner):
                self._protect(callee, inner, set())
            self._flows.forget(computation)

        to_copy = defaultdict(list)
        for update, write in list(analysis().updates()):
            if is_unsafe(write):
                to_copy[update.instruction.name, update.operand].append(update)
            else:
                self._keep_after(write.writer, write.readers)
        for updates in to_copy.values():
            self._copy_operand(updates)
            self._flows.forget(computation)

        borrowed = analysis().borrowed_outputs()
        self._copy_outputs(computation, {i: [] for i, write in borrowed if is_unsafe(write)})

        late = {}
        for index, write in list(analysis().outputs_over_parameters()):
            if is_unsafe(write):
                late[index] = write.readers
            else:
                self._keep_after(write.writer, write.readers)
        self._copy_outputs(computation, late)

    def _copy_operand(self, updates: list[Update]) -> None:
        """Gives an instruction its own copy of these arrays, which are all in one operand."""
        module, edit = self._module, self._edit
        writer, position = updates[0].instruction, updates[0].operand
        operands = module.operands(writer)
        indexes = [update.path for update in updates]
        own = with_arrays_replaced(
            module, edit, operands[position], indexes, lambda _, x: add_copy(module, edit, x)
        )
        if inner := _update_inside_fusion(self._flows, updates[0]):
            self._update_a_new_parameter(inner)
            edit.set_operands(writer, [*operands, own])
            for alias in writer.output_operand_aliasing:
                if alias.operand_index == position:
                    alias.operand_index = len(operands)
        else:
            writer.operand_ids[position] = own.id
            edit.set_operands(writer, module.operands(writer))

    def _update_a_new_parameter(self, inner: Update) -> None:
        """Keeps a fusion's other reads on the old array, while the update gets the copy."""
        module, edit = self._module, self._edit
        body, operands = module.parent(inner.instruction), module.operands(inner.instruction)
        views = [operands[inner.operand]]  # The bitcasts back to the parameter, and the parameter.
        while views[-1].opcode != "parameter":
            views.append(module.operands(views[-1])[0])
        own = edit.add(body, views.pop())
        for view in reversed(views):
            own = edit.add(body, view, [own])
        inner.instruction.operand_ids[inner.operand] = own.id
        for view in views:
            if not module.users(view):  # XLA allows no dead code in a fusion.
                edit.remove(view)
        self._flows.forget(body)

    def _copy_outputs(
        self, computation: Computation, readers: dict[ShapeIndex, list[Instruction]]
    ) -> None:
        """Returns a copy of each of these outputs, which is made after its `readers`."""
        module, edit = self._module, self._edit

        def copy(index: ShapeIndex, output: Instruction) -> Instruction:
            made = add_copy(module, edit, output)
            self._keep_after(made, readers[index])
            return made

        if readers:
            edit.set_root(
                with_arrays_replaced(module, edit, module.root(computation), readers, copy)
            )
            self._flows.forget(computation)

    def _keep_after(self, writer: Instruction, readers: list[Instruction]) -> None:
        """A schedule keeps the order of the instructions that it lists."""
        is_scheduled = self._module.message.schedule is not None and writer.name in self._old_names
        ids = [each.id for each in readers if not (is_scheduled and each.name in self._old_names)]
        known = {*writer.operand_ids, *writer.control_predecessor_ids}
        if more := [each for each in dict.fromkeys(ids) if each not in known]:
            writer.control_predecessor_ids.extend(more)
