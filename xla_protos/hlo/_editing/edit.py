"""`Edit`: changes a module's graph in steps, each of which leaves its edges sound."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

from xla_protos._core.schema.errors import ContentError, NotFoundError, excerpt, listed
from xla_protos._core.schema.public import public_in
from xla_protos._core.wrappers.message import proto_of, watcher_of
from xla_protos.hlo._base.ids import Named
from xla_protos.hlo._base.shape_trees import compatible, layout_conflict
from xla_protos.hlo._base.types import Computation, Instruction, InstructionPb
from xla_protos.hlo._editing.copying import Copier
from xla_protos.hlo._editing.operand_positions import fit_layout_constraints, follow_operands
from xla_protos.hlo._editing.transaction import Savepoint, Transaction, savepoint_for
from xla_protos.hlo._index.computation_index import ComputationIndex, refuse_cycle
from xla_protos.hlo._index.edges import Edges, two_way_search
from xla_protos.hlo._index.listing import Rank
from xla_protos.hlo._index.module_index import ModuleIndex

if TYPE_CHECKING:
    from xla_protos.hlo._module import Module


class _InterruptProofExit:
    """A decorator for `__exit__` that rolls a block back if Ctrl-C kept `__exit__` from finishing.

    No `try` can cover an interrupt that comes before the first line of `__exit__`. But a `with`
    statement holds the bound `__exit__` for exactly as long as the block lasts, however the block
    ends. So each bound method gets a finalizer, which rolls back the block if it is still open.
    """

    def __init__(self, method: Callable[..., None]) -> None:
        self._method = method

    def __get__(self, edit: "Edit | None", owner: object = None) -> Callable[..., None]:
        if edit is None:
            return self._method
        bound = partial(self._method, edit)
        weakref.finalize(bound, edit._roll_back_to, len(edit._savepoints))
        return bound


@public_in("xla_protos.hlo")
class Edit:
    """The steps of `with module.edit() as edit:`. Each shows in the Module at once.

    A wrong step raises `ContentError` and changes nothing. The block is a transaction. Leaving it
    updates all that its changes made untrue, such as stored order, the schedule, aliases, program
    shapes and trip counts. Leaving it by an exception puts the module back as it was.
    """

    def __init__(self, module: "Module") -> None:
        self._holder = module._holder
        self._savepoints: list[Savepoint] = []  # One for each block that is open on this object.

    def __enter__(self) -> Self:
        self._savepoints.append(savepoint_for(self._holder))
        # Joining comes second, so that an interrupt always finds a savepoint to roll back to.
        self._transaction().join(self._holder)
        return self

    @_InterruptProofExit
    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        depth = len(self._savepoints) - 1
        try:
            if kind is None:
                self._transaction().commit(self._savepoints[-1])
                self._savepoints.pop()
        finally:
            self._roll_back_to(depth)

    def add(
        self,
        computation: Computation | str | int,
        instruction: Instruction,
        operands: Iterable[Instruction] | None = None,
        *,
        from_module: "Module | None" = None,
    ) -> Instruction:
        """Adds a copy of an instruction, with a fresh id, and returns the live one.

        It keeps its name if that is free, and its `operand_ids` unless `operands` is given. An
        array with no layout takes that of its operand or its callee's result, or else is row-major.
        A parameter becomes the computation's last. A fusion, loop or conditional shares no callee.
        For an instruction of another module, pass `from_module`, and its callees, configs and
        source lines come along.

        Raises `ContentError` for an operand from another computation, a dangling id, a recursive
        call, another module's Python callback, or callees or configs of a module that was not
        passed.
        """
        operands = None if operands is None else list(operands)
        original = proto_of(instruction, Instruction)
        transaction, copier = self._transaction(), self._copier(instruction, from_module)
        index = transaction.index()
        owner, is_live = index.of(computation), index.has(original)
        if is_live:
            transaction.operand_positions.update(original)
        draft = copier.draft_instruction(original)
        draft.name = draft.name or draft.opcode
        # The ids of an instruction's inputs mean something only in its own computation.
        has_other_owner = is_live and index.owner(instruction) is not owner
        if copier.is_foreign or has_other_owner:
            draft.ClearField("control_predecessor_ids")
            if operands is None and draft.operand_ids:
                name = excerpt(owner.computation.name)
                raise ContentError(f"{excerpt(draft.name)} needs operands from {name}")
        if operands is not None:
            ranks = self._ranks(owner, draft, operands)
            draft.operand_ids[:] = [owner.views[rank].id for rank in ranks]
            if is_live and not has_other_owner:
                follow_operands(draft, original)
                fit_layout_constraints(draft, [item.proto.shape for item in operands])
        operand_ranks = owner.input_ranks(draft)[: len(draft.operand_ids)]
        copier.complete_layouts(draft, (owner.views[rank].proto for rank in operand_ranks))
        if not copier.is_foreign:
            _refuse_recursion(index, owner.computation, original)
        if draft.opcode == "parameter":
            self._number_parameter(owner, draft, is_copy=watcher_of(instruction) is not None)
        copier.assign_id_and_name(draft, owner.computation.id, owner)
        copier.store(draft)
        owner.computation.instructions.append(Instruction.wrap(draft))
        owner = transaction.index().of(owner.computation)
        added = next(reversed(owner.views.values()))
        transaction.set_baselines([added.proto])
        return added

    def replace_uses(
        self, old: Instruction, new: Instruction, *, keep: Iterable[Instruction] = ()
    ) -> None:
        """Puts `new` wherever `old` is an operand, a control predecessor or the root.

        `new` itself, and any in `keep`, go on reading `old`. What had to run before `old` still
        runs before what follows. Raises `ContentError` if the two are in different computations, if
        a cycle would result, or if a bitcast would read an array of another layout.
        """
        kept, owner = [new, *keep], self._owner(old)
        kept_ranks = set(self._ranks(owner, old, kept))
        if new.proto is old.proto:
            return
        edges, old_rank, new_rank = owner.edges(), owner.rank(old), owner.rank(new)
        uses = [use for use in edges.uses.get(old_rank, ()) if use[0] not in kept_ranks]
        readers = sorted({reader for reader, _ in uses})
        # No cycle is possible if every input of `new` is `old` or an input of `old`.
        if not {old_rank, *edges.inputs[old_rank]}.issuperset(edges.inputs[new_rank]):
            _refuse_cycles(owner, readers, [new_rank])
        for reader in readers:
            _refuse_reinterpreting(owner.views[reader].proto, old.proto, new.proto)
        successors = _control_successors(edges, old_rank, new_rank, readers)

        transaction, computation = self._transaction(), owner.computation
        for reader in readers:
            transaction.operand_positions.update(owner.views[reader].proto)
        transaction.index().change_tables(lambda: owner.replace_inputs(uses, new))
        for reader in readers:  # Each alias stays at its position, and so moves to `new`.
            transaction.operand_positions.set_baseline(owner.views[reader].proto)
        _pass_on_control_predecessors(owner, old, new, successors)
        if owner.is_root(old):
            computation.root_id = new.id
        if compatible(old.proto.shape, new.proto.shape):
            transaction.signature.note_replaced(computation.proto, old.id, new.id)

    def set_operands(self, instruction: Instruction, operands: Iterable[Instruction]) -> None:
        """Replaces all of an instruction's operands. What names them by position follows.

        Raises `ContentError` for one from another computation, or one that would close a cycle.
        """
        operands = list(operands)
        owner = self._owner(instruction)
        ranks = self._ranks(owner, instruction, operands)
        _refuse_cycles(owner, [owner.rank(instruction)], ranks)
        positions = self._transaction().operand_positions
        positions.refuse_operand_count(instruction.proto, len(operands))
        positions.update(instruction.proto)
        instruction.operand_ids[:] = [item.id for item in operands]
        positions.update(instruction.proto)
        fit_layout_constraints(instruction.proto, [item.proto.shape for item in operands])
        positions.set_baseline(instruction.proto)

    def set_root(self, instruction: Instruction) -> None:
        """Makes an instruction the result of its computation.

        Raises `ContentError` if it is not in this module.
        """
        self._owner(instruction).computation.root_id = instruction.id

    def remove(self, instruction: Instruction) -> None:
        """Takes out an instruction that is no operand, control predecessor or root.

        Its view stays readable, and the computations that it called stay. Later parameters move
        down when the block ends. Raises `ContentError`, with the names, if it is still used.
        """
        owner, index = self._owner(instruction), self._transaction().index()
        computation, rank = owner.computation, owner.rank(instruction)
        readers = [owner.views[reader] for reader in sorted(set(owner.edges().readers(rank)))]
        _refuse_removal(instruction, "it is still used by", readers)
        if owner.is_root(instruction):
            _refuse_removal(instruction, "it is the root of", [computation])
        if instruction.opcode == "parameter":
            count = len(owner.find("opcode", "parameter"))
            passing = [
                caller
                for caller in index.callers(computation)
                if caller.opcode not in ("call", "fusion") or len(caller.operand_ids) >= count
            ]
            _refuse_removal(instruction, "it is still passed by", passing)
        index.change_tables(lambda: index.remove_instruction(instruction))

    def add_computation(
        self, computation: Computation, *, from_module: "Module | None" = None
    ) -> Computation:
        """Adds a copy of a computation, with fresh ids and unique names, and returns the live one.

        It may be empty, to fill with `add`. For a computation of another module, pass
        `from_module`, and its callees, configs and source lines come along. Raises `ContentError`
        for a dangling id, a cycle, another module's Python callback, or callees or configs of a
        module that was not passed.
        """
        original = proto_of(computation, Computation)
        copier = self._copier(computation, from_module)
        copier.draft_computation(original)
        copier.store()
        return next(reversed(self._transaction().index().computations.views.values()))

    def remove_computation(self, computation: Computation | str | int) -> None:
        """Takes out a computation that is not the entry, and that nothing calls.

        Raises `ContentError`, with the callers' names, for any other.
        """
        index = self._transaction().index()
        found = index.of(computation).computation
        if found.proto is index.entry().proto:
            raise ContentError(f"can't remove {excerpt(found.name)}: it is the entry computation")
        _refuse_removal(found, "it is still called by", index.callers(found))
        if found.id in index.module.schedule.sequences:
            del index.module.schedule.sequences[found.id]
        index.change_tables(lambda: index.remove_computation(found))

    def _transaction(self) -> Transaction:
        if not self._savepoints:
            raise RuntimeError("an Edit works only inside `with module.edit() as edit:`")
        return self._savepoints[-1].transaction

    def _roll_back_to(self, depth: int) -> None:
        while len(self._savepoints) > depth:
            self._transaction().roll_back(self._savepoints[-1])
            self._savepoints.pop()

    def _copier(self, original: Instruction | Computation, from_module: "Module | None") -> Copier:
        if from_module is not None and not hasattr(from_module, "_index"):
            raise TypeError(f"from_module must be an hlo.Module, not {type(from_module).__name__}")
        return Copier(self._transaction(), original, from_module._index() if from_module else None)

    def _owner(self, instruction: Instruction) -> ComputationIndex:
        try:
            return self._transaction().index().owner(instruction)
        except NotFoundError as error:
            raise ContentError(error.cause) from None

    def _ranks(self, owner: ComputationIndex, user: Named, items: list[Instruction]) -> list[Rank]:
        """Raises `ContentError` unless the items are all in `user`'s computation."""
        for item in items:
            if (other := self._owner(item)) is not owner:
                raise ContentError(
                    f"{excerpt(item.name)} is in {excerpt(other.computation.name)}, but"
                    f" {excerpt(user.name)} is in {excerpt(owner.computation.name)}"
                )
        return list(map(owner.rank, items))

    def _number_parameter(
        self, owner: ComputationIndex, draft: InstructionPb, is_copy: bool
    ) -> None:
        """Gives a new parameter the next number, past those of any that this block removed."""
        parameters = owner.find("opcode", "parameter")
        if not is_copy and draft.parameter_number not in (0, len(parameters)):
            raise ContentError(
                f"{excerpt(draft.name)} can't be parameter {draft.parameter_number} of"
                f" {excerpt(owner.computation.name)}, whose next is {len(parameters)}"
            )
        at_start = self._transaction().snapshot.parameter_count(owner.computation.proto)
        after_newest = [item.parameter_number + 1 for item in islice(reversed(parameters), 1)]
        draft.parameter_number = max(len(parameters), at_start, *after_newest)


def _control_successors(edges: Edges, old: Rank, new: Rank, readers: list[Rank]) -> list[Rank]:
    """Returns the instructions that must run after `old`'s control predecessors, in its place."""
    if old in edges.inputs[new]:
        return []  # They still run before `old`, and so before `new` and its readers.
    is_fresh_operation = edges.inputs[new] and not edges.uses.get(new)
    return [new] if is_fresh_operation else readers


def _pass_on_control_predecessors(
    owner: ComputationIndex, old: Instruction, new: Instruction, successors: list[Rank]
) -> None:
    predecessors = owner.control_predecessors(old)
    more = [item.id for item in predecessors if item.proto is not new.proto]
    for successor in successors if more else ():
        ids = owner.views[successor].control_predecessor_ids
        ids[:] = dict.fromkeys([*ids, *more])


def _refuse_reinterpreting(reader: InstructionPb, old: InstructionPb, new: InstructionPb) -> None:
    """A bitcast doesn't state the layout that it expects, so `check` couldn't tell afterwards."""
    if reader.opcode == "bitcast" and (orders := layout_conflict(old.shape, new.shape)):
        raise ContentError(
            f"the bitcast {excerpt(reader.name)} reads {excerpt(old.name)} by the layout"
            f" {excerpt(orders[0])}, but {excerpt(new.name)} has {excerpt(orders[1])}",
            f"give it that layout, or add a copy that has the shape of {excerpt(old.name)}",
        )


def _refuse_cycles(owner: ComputationIndex, readers: list[Rank], new_inputs: list[Rank]) -> None:
    for reader in readers:
        for new_input in new_inputs:
            if owner.edges().closes_cycle(reader, new_input):
                refuse_cycle(owner.views[reader], owner.views[new_input])


def _refuse_recursion(index: ModuleIndex, computation: Computation, caller: InstructionPb) -> None:
    """Searches the call graph, whose nodes are computation ids."""

    def callees(computation_id: int) -> Iterator[int]:
        for item in index.of(computation_id).views.values():
            yield computation_id  # Lets the other search take a turn at every instruction.
            yield from item.proto.called_computation_ids

    def callers(computation_id: int) -> Iterator[int]:
        found = index.find("called_computation_ids", computation_id)
        return (index.owner(item).computation.id for item in found)

    for callee in index.callees(caller):
        if two_way_search(callee.id, computation.id, callees, callers) is None:
            refuse_cycle(computation, callee)


def _refuse_removal(item: Named, reason: str, others: Iterable[Named]) -> None:
    if names := [excerpt(other.name) for other in others]:
        raise ContentError(f"can't remove {excerpt(item.name)}: {reason} {listed(names, 3)}")
