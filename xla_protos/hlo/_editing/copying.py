"""Copies instructions and computations into a module, with all that they refer to.

`references.ROLES` says what that is: callees, interned payloads, stack frames, and names or
positions that mean something only in the module that they came from.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

from xla_protos import xla
from xla_protos._core.schema.errors import ContentError, excerpt
from xla_protos._core.schema.pool import copy_of
from xla_protos._core.wrappers.message import watcher_of
from xla_protos.hlo._base.embedded_references import MESHES
from xla_protos.hlo._base.ids import LOCAL_MASK, InstructionIdTable, topological_order
from xla_protos.hlo._base.opcodes import refuse_unknown
from xla_protos.hlo._base.references import (
    INPUT_FIELDS,
    OWNS_CALLEE,
    OWNS_CALLEE_ONCE_COMPILED,
    FileLocation,
    Role,
    clear_fields,
    interned_payloads,
    is_python_callback,
    payload_bytes,
    stack_locations,
)
from xla_protos.hlo._base.shape_trees import without_layout
from xla_protos.hlo._base.types import (
    Computation,
    ComputationPb,
    Instruction,
    InstructionPb,
    ShapePb,
)
from xla_protos.hlo._editing.layouts import complete_layouts
from xla_protos.hlo._index.computation_index import ComputationIndex, refuse_cycle
from xla_protos.hlo._index.module_index import ModuleIndex

if TYPE_CHECKING:
    from xla_protos.hlo._editing.transaction import Transaction

_NEVER_SHARES_CALLEES = OWNS_CALLEE | OWNS_CALLEE_ONCE_COMPILED


class Copier:
    """Copies one instruction or computation. It changes the module only in `store`.

    `source` is the index of `from_module`, if that was given.
    """

    def __init__(
        self,
        transaction: "Transaction",
        original: Instruction | Computation,
        source: ModuleIndex | None,
    ) -> None:
        self._transaction, self._target = transaction, transaction.index()
        self._source = source or self._target
        self.is_foreign = self._source.module is not self._target.module
        self._is_source_given = source is not None
        self._is_source_unknown = source is None and not _is_own(original, self._target)
        self._drafts: list[ComputationPb] = []
        self._draft_names: set[str] = set()
        self._new_ids: dict[int, int] = {}  # Of the callees that were copied, by their old ids.
        self._result_shapes: dict[int, ShapePb] = {}  # Of the drafts, by their new ids.
        self._sequences: dict[int, list[int]] = {}
        self._stacks: dict[int, list[FileLocation]] = {}  # By the source's frame ids.
        self._needs_meshes = False

    def draft_instruction(self, original: InstructionPb) -> InstructionPb:
        """Returns a copy that still has its old id, name and inputs."""
        self._draft_callees([original])
        return self._copy_for_target(original)

    def draft_computation(self, original: ComputationPb) -> None:
        """Drafts a computation, which `store` adds after its callees."""
        self._draft_callees(original.instructions)
        self._draft_computation(original)

    def assign_id_and_name(
        self, draft: InstructionPb, computation_id: int, owner: ComputationIndex | None
    ) -> None:
        """Gives a draft a free id and name."""
        transaction, target = self._transaction, self._target
        draft.id = transaction.ids().instruction_id(target, computation_id, owner)
        draft.name = self._free_name(draft.name or draft.opcode, target.find)
        if draft.metadata.scheduling_name:
            draft.metadata.scheduling_name = draft.name

    def complete_layouts(self, draft: InstructionPb, operands: Iterable[InstructionPb]) -> None:
        if without_layout(draft.shape) or draft.HasField("literal"):
            results = list(map(self._result_shape, draft.called_computation_ids))
            complete_layouts(draft, [each.shape for each in operands], results)

    def store(self, *instructions: InstructionPb) -> None:
        """Adds the drafted computations, and the stack frames of those and of `instructions`."""
        module = self._target.module
        copy_stack = partial(self._transaction.stack_frames.copy, self._source.module)
        frame_ids = {old: copy_stack(stack) for old, stack in self._stacks.items()}
        for item in [*instructions, *(i for draft in self._drafts for i in draft.instructions)]:
            if item.metadata.stack_frame_id in frame_ids:
                item.metadata.stack_frame_id = frame_ids[item.metadata.stack_frame_id]
        if self._needs_meshes:
            meshes = self._source.module.frontend_attributes.map[MESHES]
            module.frontend_attributes.map[MESHES] = meshes
        for draft in self._drafts:
            xla.HloModuleProto.wrap(module).computations.append(Computation.wrap(draft))
            if draft.id in self._sequences:
                module.schedule.sequences[draft.id].instruction_ids.extend(
                    self._sequences[draft.id]
                )
            stored = self._transaction.index().of(draft.id).computation
            self._transaction.set_baselines(stored.proto.instructions)

    def _result_shape(self, callee_id: int) -> ShapePb:
        if callee_id in self._result_shapes:
            return self._result_shapes[callee_id]
        callee = self._target.of(callee_id)
        root = callee.ids().find(callee.computation.root_id)  # A new callee may have none yet.
        return ShapePb() if root is None else callee.views[root].proto.shape

    def _free_name(self, wanted: str, find: Callable[[str, str], object]) -> str:
        def is_taken(name: str) -> object:
            return name in self._draft_names or find("name", name)

        self._draft_names.add(name := self._transaction.names.allocate(wanted, is_taken))
        return name

    def _draft_callees(self, callers: Iterable[InstructionPb]) -> None:
        def callees_of(computation_id: int) -> list[int]:
            return self._callees_to_copy(view_of(computation_id).proto.instructions)

        def view_of(computation_id: int) -> Computation:
            return self._source.of(computation_id).computation

        for computation_id in topological_order(
            self._callees_to_copy(callers),
            callees_of,
            lambda caller, callee: refuse_cycle(view_of(caller), view_of(callee)),
        ):
            self._draft_computation(view_of(computation_id).proto)

    def _callees_to_copy(self, callers: Iterable[InstructionPb]) -> list[int]:
        """Within one module, a callee is shared unless it belongs to its caller."""
        found = []
        for caller in callers:
            if self._is_source_unknown and (
                caller.called_computation_ids or interned_payloads(caller)
            ):
                raise ContentError(
                    f"{excerpt(caller.name)} refers to callees or configs by id, and doesn't seem"
                    " to be from this module",
                    "pass the module that it is from as from_module=",
                )
            for callee in self._source.callees(caller):
                is_owned = caller.opcode in _NEVER_SHARES_CALLEES and self._source.callers(callee)
                if (self.is_foreign or is_owned) and callee.id not in self._new_ids:
                    found.append(callee.id)
        return found

    def _draft_computation(self, original: ComputationPb) -> None:
        transaction, target = self._transaction, self._target
        draft: ComputationPb = copy_of(original)
        items = draft.instructions[:]
        for item, original_item in zip(items, original.instructions, strict=True):
            item.CopyFrom(self._copy_for_target(original_item))
        positions = InstructionIdTable(original, [item.id for item in items], range(len(items)))
        inputs = [
            {field: positions.resolve(getattr(item, field), item, field) for field in INPUT_FIELDS}
            for item in items
        ]
        inputs_first = topological_order(
            range(len(items)),
            lambda at: [each for listed in inputs[at].values() for each in listed],
            lambda reader, needed: refuse_cycle(items[reader], items[needed]),
        )
        roots = positions.resolve([draft.root_id], draft, "root_id") if items else []
        for at in inputs_first:
            self.complete_layouts(items[at], (items[each] for each in inputs[at]["operand_ids"]))

        draft.id = transaction.ids().computation_id(target)
        draft.name = self._free_name(draft.name or "computation", target.computations.find)
        for item in items:
            self.assign_id_and_name(item, draft.id, None)
        for item, listed in zip(items, inputs, strict=True):
            for field, places in listed.items():
                getattr(item, field)[:] = [items[at].id for at in places]
        draft.root_id = items[roots[0]].id if roots else 0
        parameters = [item for item in items if item.opcode == "parameter"]
        for number, item in enumerate(sorted(parameters, key=lambda item: item.parameter_number)):
            item.parameter_number = number
        self._drafts.append(draft)
        self._result_shapes[draft.id] = items[roots[0]].shape if roots else ShapePb()

        if self._is_source_given or id(original) in self._source.computations.ranks:
            self._new_ids[original.id] = draft.id
            sequences = self._source.module.schedule.sequences
            if original.id in sequences and target.module.HasField("schedule"):
                scheduled = map(positions.find, sequences[original.id].instruction_ids)
                self._sequences[draft.id] = [items[at].id for at in scheduled if at is not None]

    def _copy_for_target(self, original: InstructionPb) -> InstructionPb:
        """Returns a copy that is valid in the target, but for its input and stack frame ids."""
        modules = self._source, self._target
        refuse_unknown(original.opcode, (i.opcode for each in modules for i in each.instructions()))
        draft: InstructionPb = copy_of(original)
        callee_ids = draft.called_computation_ids
        callee_ids[:] = [self._new_ids.get(old, old) for old in callee_ids]
        if self.is_foreign:
            self._transaction.note_source(self._source.module)
            for path, payload in interned_payloads(draft):
                payload.value = payload_bytes(self._source.module, draft, path, payload)
            if (frame_id := draft.metadata.stack_frame_id) and frame_id not in self._stacks:
                self._stacks[frame_id] = stack_locations(self._source.module, draft)
            self._note_meshes(draft)
        if self.is_foreign or self._is_source_unknown:
            self._refuse_callback(draft)
            clear_fields(draft, Role.PREFETCH_INDEX)
            if draft.HasField("metadata"):
                clear_fields(draft.metadata, Role.INSTRUCTION_NAME)
        if self._is_source_unknown and draft.HasField("metadata"):
            clear_fields(draft.metadata, Role.STACK_FRAME_ID)
        return draft

    def _refuse_callback(self, draft: InstructionPb) -> None:
        """A module with no computations, which `extract` fills, has no callbacks to be mistaken."""
        if is_python_callback(draft) and self._target.computations.views:
            raise ContentError(
                f"can't copy {excerpt(draft.name)} from another module: it calls Python by a number"
                " that means another function, or none, in this module",
                "call the function in the program that this module was lowered from",
            )

    def _note_meshes(self, draft: InstructionPb) -> None:
        theirs, ours = (
            each.module.frontend_attributes.map for each in (self._source, self._target)
        )
        if MESHES in theirs and any("sdy." in key for key in draft.frontend_attributes.map):
            if MESHES in ours and ours[MESHES] != theirs[MESHES]:
                raise ContentError(
                    f"{excerpt(draft.name)} is sharded over its own module's meshes, and this"
                    " module has other ones"
                )
            self._needs_meshes = True


def _is_own(original: Instruction | Computation, target: ModuleIndex) -> bool:
    """Says whether the ids in an original can be read as the target's.

    That holds for a view of the target, for a clone of such a view, and for a message that
    looks hand-made. Content can't prove more, as similar programs have the same ids and names.
    """
    if watcher := watcher_of(original):
        return watcher is target.log.watcher
    if isinstance(original, Instruction):
        return not original.id
    return not original.has_field("program_shape") and not any(
        item.id > LOCAL_MASK or item.HasField("metadata") for item in original.proto.instructions
    )
