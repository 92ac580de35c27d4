"""Commits or rolls back a `with module.edit()` block. Nested blocks share one transaction.

Each block starts with a snapshot of the module, and an exception restores that. When the outermost
block ends, the module is compared with its snapshot, so every change is seen, however it was made.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple
from weakref import WeakValueDictionary

from xla_protos._core.codecs.binary import equal
from xla_protos._core.codecs.traversal import instructions_of
from xla_protos._core.schema.errors import ContentError
from xla_protos._core.schema.pool import Proto
from xla_protos._core.wrappers.watching import will_edit
from xla_protos.hlo._base.holders import only_module, path_to_module
from xla_protos.hlo._base.ids import entry_id
from xla_protos.hlo._base.names import sanitized
from xla_protos.hlo._base.references import ALIASES_OPERANDS
from xla_protos.hlo._base.types import (
    Computation,
    ComputationPb,
    Instruction,
    InstructionPb,
    ModulePb,
)
from xla_protos.hlo._editing import launch_settings, order
from xla_protos.hlo._editing.allocators import IdAllocator, NameAllocator
from xla_protos.hlo._editing.operand_positions import OperandPositions, fit_layout_constraints
from xla_protos.hlo._editing.signature import Signature, SignatureState, update_callee
from xla_protos.hlo._editing.slice_offsets import drop_stale_offsets
from xla_protos.hlo._editing.snapshot import ComputationChange, Snapshot
from xla_protos.hlo._editing.stack_frames import StackFrameCopier
from xla_protos.hlo._editing.trip_counts import drop_false_counts
from xla_protos.hlo._index.edit_log import Key
from xla_protos.hlo._index.module_index import ModuleIndex, current_index, discard_index
from xla_protos.hlo._queries.call_graph import CallGraph
from xla_protos.pb2.xla.service.hlo_pb2 import HloProto

_OPEN: WeakValueDictionary[Key, "Transaction"] = WeakValueDictionary()  # By module.


class Savepoint(NamedTuple):
    """What an exception in one block goes back to."""

    transaction: "Transaction"
    snapshot: Snapshot
    signature: SignatureState
    written_aliases: dict[Key, InstructionPb]


def savepoint_for(holder: Proto) -> Savepoint:
    """Returns a savepoint in the open transaction on `holder`'s module, or else in a new one."""
    module = only_module(holder)
    if transaction := _OPEN.get(id(module)):
        transaction.refresh_baselines()
    snapshot = Snapshot(module)
    transaction = transaction or Transaction(holder, snapshot)
    written_aliases = transaction.operand_positions.written.copy()
    return Savepoint(transaction, snapshot, transaction.signature.state(), written_aliases)


def has_unfinished_edits(module: ModulePb) -> bool:
    """Says whether a block that is still open has changed the module."""
    transaction = _OPEN.get(id(module))
    return transaction is not None and not equal(module, transaction.snapshot.saved)


class Transaction:
    """What the steps of all nested blocks share."""

    def __init__(self, holder: Proto, snapshot: Snapshot) -> None:
        self._holder = holder
        self._holders: list[Proto] = []  # Of each `Module` that a block was opened through.
        self.snapshot, self._module = snapshot, snapshot.module
        self._index = index = current_index(holder)
        self.names, self.stack_frames = NameAllocator(), StackFrameCopier(self._module)
        self._ids: IdAllocator | None = None
        self.signature = Signature(index, snapshot.saved)
        self.operand_positions = OperandPositions()
        self.set_baselines(item.proto for item in index.instructions())
        self._sources = {id(self._module): snapshot.saved}  # Modules whose configs were true.
        self._dropped_assignments: list[tuple[HloProto, Proto]] = []

    def join(self, holder: Proto) -> None:
        """Starts a block, which was opened through the `Module` of this holder."""
        self._holders.append(holder)
        _OPEN[id(self._module)] = self

    def index(self) -> ModuleIndex:
        if self._index.pending and not self._index.catch_up():
            if only_module(self._holder) is not self._module:
                raise ContentError("the module was replaced in its holder, so this edit is over")
            self._index = current_index(self._holder)
        return self._index

    def ids(self) -> IdAllocator:
        self._ids = self._ids or IdAllocator(self._module, self.snapshot.saved)
        return self._ids

    def set_baselines(self, instructions: Iterable[InstructionPb]) -> None:
        """Records what names operands by position, to tell later edits by."""
        for item in instructions:
            if item.opcode in ALIASES_OPERANDS:
                self.operand_positions.set_baseline(item)

    def refresh_baselines(self) -> None:
        """Runs as an inner block starts or commits, since a pass may outdate what another set."""
        self.operand_positions.update_all()
        self.set_baselines(instructions_of(self._module))

    def note_source(self, source: ModulePb) -> None:
        """Records a module that is copied from, as it was before any block that is open on it."""
        transaction = _OPEN.get(id(source))
        self._sources.setdefault(id(source), transaction.snapshot.saved if transaction else source)

    def commit(self, savepoint: Savepoint) -> None:
        self.operand_positions.update_all()
        changes = savepoint.snapshot.changes()
        if savepoint.snapshot is not self.snapshot:
            self._refresh_index(changes)
            self.refresh_baselines()
            return
        if changes or not equal(self._module, self.snapshot.saved):
            self._update_all(changes)
        _OPEN.pop(id(self._module), None)

    def roll_back(self, savepoint: Savepoint) -> None:
        savepoint.snapshot.restore()
        for holder, assignment in self._dropped_assignments:
            holder.buffer_assignment.CopyFrom(assignment)
        if savepoint.snapshot is self.snapshot:
            _OPEN.pop(id(self._module), None)
        else:
            self.signature.restore(savepoint.signature)
            self.operand_positions.written = savepoint.written_aliases
            self.set_baselines(instructions_of(self._module))

    def _update_all(self, changes: list[ComputationChange]) -> None:
        """Updates or drops all that the changes made untrue."""
        module, saved = self._module, self.snapshot.saved
        rewired = {id(change.live): change for change in changes if change.changes_graph()}
        to_order = [
            each
            for each in module.computations
            if id(each) in rewired
            or module.schedule.sequences.get(each.id) != saved.schedule.sequences.get(each.id)
        ]
        listing_changed = self._listing_changed()
        self._refresh_index(changes)
        self._update_names(changes)

        index = self.index()
        self.signature.update(index)
        copies = {id(item): c.before.get(id(item)) for c in changes for item in c.touched()}
        for change in rewired.values():
            if change.live is not index.entry().proto:
                self._update_caller_aliases(change, update_callee(index, change), copies)
        self._update_layout_constraints(rewired.values())
        for proto in to_order:
            order.order_instructions(index, index.of(Computation.wrap(proto)))
        if listing_changed or any(change.changes_calls() for change in changes):
            order.order_computations(index)
            order.update_fusion_bodies(index)
        if to_order or listing_changed or module.input_output_alias != saved.input_output_alias:
            self._drop_buffer_assignments()
        # These go by parameter numbers and by the schedule, so they come last.
        self._drop_stale_configs(changes, copies)
        self._update_launch_settings(changes, to_order)

    def _update_layout_constraints(self, changes: Iterable[ComputationChange]) -> None:
        index = self.index()
        for change in changes:
            owner = index.of(Computation.wrap(change.live))
            for call in owner.views.values():
                if call.proto.constrain_layout:
                    shapes = [item.proto.shape for item in owner.operands(call)]
                    fit_layout_constraints(call.proto, shapes)

    def _drop_stale_configs(
        self, changes: list[ComputationChange], copies: dict[Key, InstructionPb | None]
    ) -> None:
        graph, saved = CallGraph(self._module), self.snapshot.saved
        has_new_entry = entry_id(self._module) != entry_id(saved)
        changes_values = has_new_entry or any(change.changes_values() for change in changes)
        drop_false_counts(graph, changes_values)
        if changes_values:
            drop_stale_offsets(graph, self._sources.values(), copies)

    def _update_launch_settings(
        self, changes: list[ComputationChange], reordered: list[ComputationPb]
    ) -> None:
        for change in changes:
            launch_settings.follow_shapes(self._module, change)
        for live in reordered:
            if live.id in self._module.schedule.sequences:
                saved = self.snapshot.saved_computation(live)
                launch_settings.drop_early_launches(self._module, live, self.snapshot.saved, saved)

    def _update_caller_aliases(
        self,
        body: ComputationChange,
        new_numbers: dict[int, int],
        copies: dict[Key, InstructionPb | None],
    ) -> None:
        """`copies` has the copy of each instruction that was edited, and None for each new one."""
        if any(old != new for old, new in new_numbers.items()):
            for caller in self.index().callers(Computation.wrap(body.live)):
                before = copies.get(id(caller.proto), caller.proto)
                if caller.opcode in ("call", "fusion") and before is not None:
                    self.operand_positions.follow_parameters(caller.proto, before, new_numbers)

    def _refresh_index(self, changes: list[ComputationChange]) -> None:
        """Tells the index of the changes, as it has not heard of those made through `.proto`."""
        index = self.index()
        if index.computations.is_current() and all(
            (change.live.id, change.live.name) == (change.saved.id, change.saved.name)
            and index.of(Computation.wrap(change.live)).is_current()
            for change in changes
        ):
            for change in changes:
                for item in change.touched():
                    will_edit(item, None)
        else:
            discard_index(self._module)

    def _update_names(self, changes: list[ComputationChange]) -> None:
        """Makes each new or changed name unique, and updates the metadata that repeats it."""

        def named(name: str) -> Collection[Instruction]:
            return self.index().find("name", sanitized(name))

        edited = (pair for change in changes for pair in change.edited)
        renamed = [(now, before.name) for now, before in edited if now.name != before.name]
        added = [(item, "") for change in changes for item in change.added]
        for item, _ in reversed(renamed + added):
            if item.name and len(named(item.name)) > 1:
                Instruction.wrap(item).name = self.names.allocate(item.name, named)
            if item.metadata.scheduling_name:
                item.metadata.scheduling_name = item.name
        new_names = {old_name: item.name for item, old_name in renamed if old_name}
        for item in instructions_of(self._module) if new_names else ():
            if item.metadata.deduplicated_name in new_names:
                item.metadata.deduplicated_name = new_names[item.metadata.deduplicated_name]

    def _listing_changed(self) -> bool:
        """Says whether the module has another entry, or lists or schedules other computations."""
        module, saved = self._module, self.snapshot.saved
        return (
            not self.snapshot.has_same_parts(module, module.computations)
            or entry_id(module) != entry_id(saved)
            or module.HasField("schedule") != saved.HasField("schedule")
            or set(module.schedule.sequences) != set(saved.schedule.sequences)
        )

    def _drop_buffer_assignments(self) -> None:
        """Clears `buffer_assignment` in each enclosing HloProto, as only XLA can make a new one."""
        for outermost in self._holders:
            for holder in path_to_module(outermost):
                is_ours = isinstance(holder, HloProto) and holder.hlo_module is self._module
                if is_ours and holder.HasField("buffer_assignment"):
                    self._dropped_assignments.append((holder, holder.buffer_assignment))
                    holder.ClearField("buffer_assignment")
