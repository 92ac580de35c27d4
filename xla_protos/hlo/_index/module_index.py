"""The index of a whole module. All `Module` objects of one message share it.

An edit is only logged, and the next question applies the log. Appends and edits to one instruction
update the tables in place. Any other edit to a computation's list has that computation read again.
Anything else discards the index, and the next question builds a new one.

An index changes only under its log's lock, and counts as discarded until the change is complete. So
other threads wait for a change, and an interrupt leaves no half-changed index in use.
"""

import weakref
from collections.abc import Callable, Collection, Hashable
from typing import Any, TypeVar

from xla_protos._core.schema.errors import ContentError, NotFoundError, excerpt
from xla_protos._core.schema.pool import Proto
from xla_protos._core.wrappers.message import proto_of
from xla_protos.hlo._base.holders import only_module, path_to_module
from xla_protos.hlo._base.ids import IdTable, entry_id
from xla_protos.hlo._base.names import sanitized
from xla_protos.hlo._base.types import Computation, Instruction, InstructionPb, ModulePb
from xla_protos.hlo._index.computation_index import ComputationIndex
from xla_protos.hlo._index.edit_log import EditLog, Edits, Key, existing_log, log_of
from xla_protos.hlo._index.listing import Listing, Lookups, Rank

T = TypeVar("T", Computation, Instruction)

_DISCARDED: Edits = {(0, None): False}  # Stands for edits that can't be applied.


def current_index(holder: Proto) -> "ModuleIndex":
    """Returns an up-to-date index of the module that is in `holder` now."""
    module = only_module(holder)
    log = log_of(module)
    with log.lock:
        index: ModuleIndex | None = log.index()
        if index is None or not index.catch_up():
            index = ModuleIndex(module, log)
            log.index = weakref.ref(index)
        log.watch_holders(path_to_module(holder))
    return index


def discard_index(module: ModulePb) -> None:
    """Has the next question read the module anew, as is needed after an edit through `.proto`."""
    if log := existing_log(module):
        with log.lock:
            if index := log.index():
                index.pending = _DISCARDED


class ModuleIndex:
    """The tables are true only while no edit is `pending`. A computation is read on first use."""

    def __init__(self, module: ModulePb, log: EditLog) -> None:
        log.edits.clear()
        self.module, self.log, self.pending = module, log, log.edits
        self.computations = Listing(module.computations, Computation, log)
        views = self.computations.views.values()
        self.computation_ids = IdTable(module, [each.id for each in views], views)
        self._indexes: dict[Key, ComputationIndex] = {}  # By computation.
        self._owners: dict[Key, ComputationIndex] = {}  # By instruction.
        self._lookups: Lookups[Instruction] = Lookups()
        self.memo: dict[type, Any] = {}  # What a query has worked out. Any edit empties it.

    def of(self, computation: Computation | str | int) -> ComputationIndex:
        """Returns the index of a computation, given itself, a copy of it, its name or its id."""
        if not isinstance(computation, Computation):
            computation = look_up("computation", self.computations.find, computation)
        elif id(computation.proto) not in self.computations.ranks:
            name = computation.name
            same = [
                each for each in self.computations.find("id", computation.id) if each.name == name
            ]
            computation = _only("computation", same, name)
        if id(computation.proto) not in self._indexes:
            self.change_tables(lambda: self._read(id(computation.proto)))
        return self._indexes[id(computation.proto)]

    def owner(self, instruction: Instruction) -> ComputationIndex:
        """Returns the index of the computation that holds an instruction."""
        key = id(proto_of(instruction, Instruction))
        if key not in self._owners and not self.has(instruction.proto):
            raise NotFoundError(
                f"instruction {excerpt(instruction.name)} is not in this module: it is a copy,"
                " or from another module, or was removed"
            )
        return self._owners[key]

    def has(self, instruction: InstructionPb) -> bool:
        self._read_all()
        return id(instruction) in self._owners

    def stored_order(self, instruction: Instruction) -> tuple[Rank, Rank]:
        """Returns a key that sorts instructions of any computations in stored order."""
        owner = self.owner(instruction)
        return self.computations.ranks[id(owner.computation.proto)], owner.rank(instruction)

    def entry(self) -> Computation:
        ids = [entry_id(self.module)]
        return self.computation_ids.resolve(ids, self.module, "entry_computation_id")[0]

    def instructions(self) -> list[Instruction]:
        self._read_all()
        found: list[Instruction] = []
        for computation in self.computations.views.values():
            found += self._indexes[id(computation.proto)].views.values()
        return found

    def find(self, field: str, value: Hashable) -> Collection[Instruction]:
        """Returns the instructions, of any computation, that have this value in a field."""
        return self._lookups.find(field, value, self.instructions)

    def callers(self, computation: Computation) -> Collection[Instruction]:
        return self.find("called_computation_ids", computation.id)

    def callees(self, instruction: InstructionPb) -> list[Computation]:
        ids = instruction.called_computation_ids[:]
        return self.computation_ids.resolve(ids, instruction, "called_computation_ids")

    def change_tables(self, action: Callable[[], object]) -> None:
        """Runs an action that changes the tables. If it doesn't finish, the index is discarded."""
        with self.log.lock:
            pending, self.pending = self.pending, _DISCARDED
            self.memo.clear()
            action()
            self.pending = pending

    def remove_instruction(self, item: Instruction) -> None:
        """Takes an unused instruction out of the module. Call it through `change_tables`."""
        self._owners.pop(id(item.proto)).remove(item)
        self._lookups.discard([item])

    def remove_computation(self, computation: Computation) -> None:
        """Takes a computation out of the module. Call it through `change_tables`."""
        self._forget(id(computation.proto))
        self.computation_ids.remove(computation.id)
        self.computations.remove(computation)

    def catch_up(self) -> bool:
        """Applies the pending edits. Returns False if a new index is needed instead."""
        with self.log.lock:
            edits, self.pending = self.pending, _DISCARDED
            if edits is _DISCARDED or not all(self._apply(*at, edits[at]) for at in edits):
                return False
            if edits:
                self.memo.clear()
            edits.clear()
            self.pending = edits
        return True

    def _apply(self, key: Key, field: str | None, only_appends: bool) -> bool:
        if (owner := self._owners.get(key)) is not None:
            item = owner.views[owner.ranks[key]]
            owner.update(item, field)
            self._lookups.update(item, field)
        elif key in self.computations.ranks:
            if field in (None, "id"):
                return False
            self._computation_edited(key, field, only_appends)
        elif key == id(self.module):
            if field in (None, "computations") and not only_appends:
                return False
            for computation in self.computations.read_appended() if field == "computations" else ():
                self.computation_ids.add(computation.id, computation)
                self._read(id(computation.proto))
        elif key in self.log.holders:
            return False
        return True

    def _computation_edited(self, key: Key, field: str | None, only_appends: bool) -> None:
        computations = self.computations
        computations.lookups.update(computations.views[computations.ranks[key]], field)
        if field == "instructions" and key in self._indexes:
            if only_appends:
                self._register(self._indexes[key], self._indexes[key].read_appended())
            else:
                self._forget(key)
                self._read(key)

    def _read_all(self) -> None:
        if len(self._indexes) < len(self.computations.ranks):
            self.change_tables(lambda: list(map(self._read, self.computations.ranks)))

    def _read(self, key: Key) -> None:
        if key not in self._indexes:  # Another thread may have come first.
            computation = self.computations.views[self.computations.ranks[key]]
            index = ComputationIndex(computation, self.log)
            self._register(index, index.views.values())
            self._indexes[key] = index

    def _register(self, owner: ComputationIndex, items: Collection[Instruction]) -> None:
        for item in items:
            self._owners[id(item.proto)] = owner
        self._lookups.add(items)

    def _forget(self, key: Key) -> None:
        if (index := self._indexes.pop(key, None)) is not None:
            self._lookups.discard(index.views.values())
            for instruction_key in index.ranks:
                del self._owners[instruction_key]


def look_up(what: str, find: Callable[[str, Hashable], Collection[T]], name_or_id: str | int) -> T:
    """Returns the one computation or instruction with a name or id, given a way to find it."""
    if not isinstance(name_or_id, str):
        return _only(what, find("id", name_or_id), name_or_id)
    alike = find("name", sanitized(name_or_id))
    return _only(what, [item for item in alike if item.name == name_or_id], name_or_id)


def _only(what: str, found: Collection[T], name_or_id: str | int) -> T:
    if not found:
        raise NotFoundError(f"there is no {what} {excerpt(name_or_id)}")
    if len(found) > 1:
        advice = "pass its computation too" if what == "instruction" else "pass the one you mean"
        raise ContentError(f"{len(found)} {what}s answer to {excerpt(name_or_id)}; {advice}")
    return next(iter(found))
