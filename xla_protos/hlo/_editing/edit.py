"""Changes a module's graph in steps, each of which leaves its edges sound."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Self
from weakref import WeakValueDictionary

from xla_protos._schema.errors import ContentError, NotFoundError, excerpt
from xla_protos._schema.pool import Proto, copy_of
from xla_protos._schema.public import public_in
from xla_protos._wrappers.message import proto_of
from xla_protos.hlo._editing.allocators import Fresh
from xla_protos.hlo._editing.restoring import restore
from xla_protos.hlo._editing.signature import Signature
from xla_protos.hlo._ids import LOCAL_MASK
from xla_protos.hlo._index.graph import Graph
from xla_protos.hlo._index.module_index import ModuleIndex
from xla_protos.hlo._index.ordering import cycle, in_order
from xla_protos.hlo._index.scope import Scope
from xla_protos.hlo._references import INPUT_FIELDS
from xla_protos.hlo._shape_trees import without_layout
from xla_protos.hlo._types import Computation, Instruction

# The outermost open block of each module, by the identity of its pb2 message.
_OPEN: WeakValueDictionary[int, "Edit"] = WeakValueDictionary()


@public_in("xla_protos.hlo")
class Edit:
    """The steps of `with module.edit() as edit:`. Each shows in the Module at once.

    A wrong step raises `ContentError` and changes nothing. Leaving the block, even by an
    exception, restores stored order, the schedule, aliases and program shapes. A block inside
    another on the same module is a part of that one.
    """

    def __init__(self, module: Graph) -> None:
        self._module = module
        self._depth = 0

    def __enter__(self) -> Self:
        index = self._module._current()
        outer = _OPEN.get(id(index.module))
        if outer is None:
            index.read_all()
            self._target, self._fresh, self._signature = index, Fresh(index), Signature(index)
            _OPEN[id(index.module)] = self
        else:
            self._module, self._target = outer._module, outer._target
            self._fresh, self._signature = outer._fresh, outer._signature
        self._depth += 1
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._depth -= 1
        if self._depth or _OPEN.get(id(self._target.module)) is not self:
            return
        del _OPEN[id(self._target.module)]
        with suppress(*[ContentError] if kind else []):  # The first error says more.
            if self._module._current() is self._target:
                restore(self._target, self._signature)

    def add(
        self,
        computation: Computation | str | int,
        instruction: Instruction,
        operands: Iterable[Instruction] | None = None,
    ) -> Instruction:
        """Adds a copy of an instruction, with a fresh id, and returns the live one.

        It keeps its name if that is free, and its `operand_ids` unless `operands` is given. An
        array with no layout becomes row-major. A parameter becomes the computation's last. Raises
        `ContentError` for an operand from another computation, a dangling id or a recursive call.
        """
        index = self._index()
        scope, new = index.scope_of(computation), copy_of(proto_of(instruction, Instruction))
        new.name = new.name or new.opcode
        if operands is not None:
            new.operand_ids[:] = [item.id for item in self._members(scope, new, operands)]
        for field in INPUT_FIELDS:
            scope.ids.resolve(getattr(new, field)[:], new, field)
        if new.called_computation_ids:
            self._refuse_recursion(scope.computation, Instruction.wrap(new))
        if new.opcode == "parameter":
            number = len(scope.unordered_parameters)
            if new.parameter_number not in (0, number):
                raise ContentError(
                    f"{excerpt(new.name)} can't be parameter {new.parameter_number} of"
                    f" {excerpt(scope.computation.name)}, whose next is {number}"
                )
            new.parameter_number = number + len(self._signature.removed[scope])
        _complete(new)
        new.id = self._fresh.instruction_id(scope.computation.id, scope.ids.first)
        new.name = self._fresh.instruction_name(new.name)
        scope.computation.instructions.append(Instruction.wrap(new))
        index.catch_up()
        return scope.instructions[-1]

    def replace_uses(
        self, old: Instruction, new: Instruction, *, keep: Iterable[Instruction] = ()
    ) -> None:
        """Puts `new` wherever `old` is an operand, a control predecessor or the root.

        `new` itself, and any in `keep`, go on reading `old`. What had to run before `old` still
        runs before what follows. Raises `ContentError` if the two are in different computations, or
        a cycle would result.
        """
        scope = self._owner(old)
        staying = {id(item.proto) for item in self._members(scope, old, [new, *keep])}
        if new.proto is old.proto:
            return
        readers = [item for item in scope.readers(old) if id(item.proto) not in staying]
        is_root, needed = scope.root().proto is old.proto, _keys(scope.inputs(new))
        is_safe = needed <= _keys([old, *scope.inputs(old)])  # No reader can come before `new`.
        for reader in readers:
            scope.admit(reader, new, is_safe=is_safe)
        awaited = {item.id for item in self._module.control_predecessors(old)} - {new.id}
        if awaited and id(old.proto) not in needed:
            for heir in [new] if needed and not scope.readers(new) else readers:
                if more := awaited.difference(heir.control_predecessor_ids):
                    heir.control_predecessor_ids.extend(sorted(more))
        users = scope.operands.holders().get(id(old.proto), ())
        successors = scope.controls.holders().get(id(old.proto), ())
        for reader in readers:
            if id(reader.proto) in users:
                self._target.redirect(scope, reader, old, new)
            if id(reader.proto) in successors:
                ids, local = reader.control_predecessor_ids, old.id & LOCAL_MASK
                ids[:] = dict.fromkeys(new.id if n & LOCAL_MASK == local else n for n in ids)
        if is_root:
            scope.computation.root_id = new.id
        self._signature.replaced(old, new)

    def set_operands(self, instruction: Instruction, operands: Iterable[Instruction]) -> None:
        """Replaces all of an instruction's operands.

        Raises `ContentError` for one from another computation, or one that would close a cycle.
        """
        scope = self._owner(instruction)
        members = self._members(scope, instruction, operands)
        scope.levels.admit(instruction, members)
        instruction.operand_ids[:] = [item.id for item in members]

    def set_root(self, instruction: Instruction) -> None:
        """Makes an instruction the result of its computation.

        Raises `ContentError` if it is not in this module.
        """
        self._owner(instruction).computation.root_id = instruction.id

    def remove(self, instruction: Instruction) -> None:
        """Takes out one that is no operand, control predecessor or root. Its view stays readable.

        The computations that it called stay. Later parameters move down when the block ends. Raises
        `ContentError`, with the names, if it is still used.
        """
        scope, name = self._owner(instruction), excerpt(instruction.name)
        if readers := scope.readers(instruction):
            raise ContentError(f"can't remove {name}: it is still used by {_names(readers)}")
        if id(instruction.proto) in _keys(scope.ids.named_by(scope.computation.root_id)):
            raise ContentError(
                f"can't remove {name}: it is the root of {_names([scope.computation])}"
            )
        if instruction.opcode == "parameter":
            self._release_parameter(scope, instruction)
        self._fresh.give_back(scope, instruction.id)
        del scope.computation.instructions[scope.listing.position(instruction)]

    def add_computation(self, computation: Computation) -> Computation:
        """Adds a copy of a computation, with fresh ids and unique names, and returns the live one.

        Its `called_computation_ids` must be this module's. It may be empty, to fill with `add`.
        Raises `ContentError` for a dangling id or a cycle.
        """
        index, new = self._index(), Computation.wrap(copy_of(proto_of(computation, Computation)))
        draft = Scope(new)
        for item in draft.in_order():
            self._module.called_computations(item)
        root = draft.root() if draft.instructions else None
        inputs = {field: links.targets() for field, links in draft.links.items()}
        new.id = self._fresh.computation_id()
        new.name = self._fresh.computation_name(new.name or "computation")
        for number, item in enumerate(draft.parameters()):
            item.parameter_number = number
        for item in draft.instructions:
            item.id = self._fresh.instruction_id(new.id, ())
            item.name = self._fresh.instruction_name(item.name or item.opcode)
            _complete(item.proto)
        for item in draft.instructions:
            for field, targets in inputs.items():
                if found := targets.get(id(item.proto)):
                    setattr(item, field, [target.id for target in found])
        new.root_id = root.id if root else 0
        self._module.message.computations.append(new)
        index.catch_up()
        return index.listing.items[-1]

    def remove_computation(self, computation: Computation | str | int) -> None:
        """Takes out one that is not the entry, and that nothing calls.

        Raises `ContentError`, with the callers' names, for any other.
        """
        index = self._index()
        found = index.scope_of(computation).computation
        if found is index.entry():
            raise ContentError(f"can't remove {excerpt(found.name)}: it is the entry computation")
        if callers := index.callers(found):
            raise ContentError(
                f"can't remove {excerpt(found.name)}: it is still called by {_names(callers)}"
            )
        if found.id in index.module.schedule.sequences:
            del index.module.schedule.sequences[found.id]
        del self._module.message.computations[index.listing.position(found)]

    def _index(self) -> ModuleIndex:
        if not self._depth:
            raise RuntimeError("an Edit works only inside `with module.edit() as edit:`")
        if self._module._current() is not self._target:
            raise ContentError("the module was replaced in its holder, so this edit is over")
        return self._target

    def _owner(self, instruction: Instruction) -> Scope:
        try:
            return self._index().owner(instruction)
        except NotFoundError as error:
            raise ContentError(error.cause) from None

    def _members(
        self, scope: Scope, user: Proto, items: Iterable[Instruction]
    ) -> list[Instruction]:
        members = list(items)
        for item in members:
            if (other := self._owner(item)) is not scope:
                raise ContentError(
                    f"{excerpt(item.name)} is in {excerpt(other.computation.name)}, but"
                    f" {excerpt(user.name)} is in {excerpt(scope.computation.name)}"
                )
        return members

    def _refuse_recursion(self, computation: Computation, caller: Instruction) -> None:
        index, called = self._index(), _keys(self._module.called_computations(caller))
        for above in in_order(
            [computation], lambda c: [*map(self._module.parent, index.callers(c))]
        ):
            if id(above.proto) in called:
                raise cycle(computation, above)

    def _release_parameter(self, scope: Scope, parameter: Instruction) -> None:
        count = len(scope.unordered_parameters)
        passing = [
            caller
            for caller in self._index().callers(scope.computation)
            if caller.opcode not in ("call", "fusion") or len(caller.operand_ids) >= count
        ]
        if passing:
            raise ContentError(
                f"can't remove {excerpt(parameter.name)}: it is still passed by {_names(passing)}"
            )
        self._signature.removed[scope].append(parameter.parameter_number)


def _complete(instruction: Proto) -> None:
    """XLA aborts on an array with no layout, once it has assigned layouts."""
    arrays = without_layout(instruction.shape)
    if instruction.HasField("literal"):
        arrays += without_layout(instruction.literal.shape)
    for array in arrays:
        array.layout.SetInParent()
        array.layout.minor_to_major.extend(reversed(range(len(array.dimensions))))


def _keys(items: Iterable[Instruction | Computation]) -> set[int]:
    return {id(item.proto) for item in items}


def _names(items: Sequence[Instruction | Computation]) -> str:
    return ", ".join(excerpt(item.name) for item in items[:3]) + ", ..." * (len(items) > 3)
