"""The indexes over a whole module, and how they catch up with edits to it."""

from functools import partial
from typing import Any

from xla_protos import xla
from xla_protos._schema.errors import NotFoundError, excerpt
from xla_protos._schema.pool import Proto
from xla_protos._wrappers.message import proto_of
from xla_protos._wrappers.watching import will_edit
from xla_protos.hlo._index.indexes import Edges, Index, Listing
from xla_protos.hlo._index.scope import Scope, looked_up, referred
from xla_protos.hlo._index.watch import watch
from xla_protos.hlo._references import INPUT_FIELDS
from xla_protos.hlo._types import Computation, Instruction

_CALLEES = "called_computation_ids"
# An edit to any other field of an instruction disturbs no order, program shape or buffer.
_STRUCTURE = {None, "id", "opcode", "shape", "parameter_number", *INPUT_FIELDS, _CALLEES}


class ModuleIndex:
    """An edit is only logged. `catch_up` applies the log, and comes before any question."""

    def __init__(self, module: Proto, holder: Proto) -> None:
        self.module, self.holder = module, holder
        self._watch = watch(module, holder)
        self.log = self._watch.new_log()
        self.listing: Listing[Computation] = Listing(
            xla.HloModuleProto.wrap(module), "computations"
        )
        computations = self.listing.items
        self.computation_ids = Index(computations, "id")
        self.computation_names = Index(computations, "name")
        self.computations = {id(each.proto): each for each in computations}
        self._watch.add(self.computations)
        self._unread = self.computations.copy()
        self._scopes: dict[int, Scope] = {}
        self.owners: dict[int, Scope] = {}
        self._followers: dict[str, Any] = {}
        # What the next `Edit` has to put in order.
        self.edited: dict[int, Computation] = {}
        self.calls_edited = False

    def scope(self, computation: Computation) -> Scope:
        """Takes one of this index's own views, and reads its instructions the first time."""
        key = id(computation.proto)
        if key not in self._scopes:
            scope = self._scopes[key] = Scope(computation)
            self._own(scope, scope.views)
            self._unread.pop(key, None)
        return self._scopes[key]

    def read_all(self) -> None:
        """Reads every computation, as only edits to what has been read are logged."""
        for computation in list(self._unread.values()):
            self.scope(computation)

    def scope_of(self, computation: Computation | str | int) -> Scope:
        """Takes a computation, a copy of one, or its name or id."""
        if not isinstance(computation, Computation):
            index = self.computation_names if isinstance(computation, str) else self.computation_ids
            return self.scope(looked_up(index.find(computation), "computation", computation))
        if own := self.computations.get(id(computation.proto)):
            return self.scope(own)
        same = [c for c in self.computation_ids.find(computation.id) if c.name == computation.name]
        return self.scope(looked_up(same, "computation", computation.name))

    def entry(self) -> Computation:
        module = self.module
        found = self.computation_ids.find(module.entry_computation_id)
        if not module.entry_computation_id and len(found) != 1:
            found = self.computation_names.find(module.entry_computation_name)
        where = f"module {excerpt(module.name)}: entry_computation_id"
        return referred(found, where, module.entry_computation_id)

    def owner(self, instruction: Instruction) -> Scope:
        key = id(proto_of(instruction, Instruction))
        if key not in self.owners:
            self.read_all()
            if key not in self.owners:
                raise NotFoundError(
                    f"instruction {excerpt(instruction.name)} is not in this module: it is a copy,"
                    " or from another module, or was removed"
                )
        return self.owners[key]

    def instructions(self) -> list[Instruction]:
        found: list[Instruction] = []
        for computation in self.listing.items:
            found += self.scope(computation).instructions
        return found

    def instructions_by(self, field: str) -> Index[Instruction]:
        if field not in self._followers:
            self._followers[field] = Index(self.instructions(), field)
        index: Index[Instruction] = self._followers[field]
        return index

    def calls(self) -> Edges[Instruction, Computation]:
        if _CALLEES not in self._followers:
            resolve = partial(callees, self.computation_ids)
            items = {id(item.proto): item for item in self.instructions()}
            self._followers[_CALLEES] = Edges(items, _CALLEES, resolve)
        edges: Edges[Instruction, Computation] = self._followers[_CALLEES]
        return edges

    def callers(self, computation: Computation) -> list[Instruction]:
        return list(self.calls().holders().get(id(computation.proto), {}).values())

    def catch_up(self) -> None:
        log = self.log.copy()
        self.log.clear()
        for (key, field), (_, head, tail) in log.items():
            if field and (key, None) in log:
                continue  # That entry covers this one, whose head and tail it may have touched.
            if scope := self.owners.get(key):
                self._instruction_edited(scope, scope.views[key], field)
            elif key in self.computations:
                self._computation_edited(self.computations[key], field, head, tail)
            elif key == id(self.module) and field in (None, "computations"):
                self._relist(*self.listing.catch_up(head, tail))

    def redirect(self, scope: Scope, user: Instruction, old: Instruction, new: Instruction) -> None:
        """Replaces an operand without reading the others again, as a tuple may have thousands."""
        proto: Proto = user.proto
        for place in scope.operands.redirect(user, old, scope.views[id(new.proto)]):
            proto.operand_ids[place] = new.id
        will_edit(proto, "operand_ids")
        self.log.pop((id(proto), "operand_ids"), None)  # That is news only to other indexes.
        self._note(scope)

    def _instruction_edited(self, scope: Scope, item: Instruction, field: str | None) -> None:
        for follower in (*scope.followers, *self._followers.values()):
            follower.edited(item, field)
        if field in (None, "id"):
            for links in scope.links.values():
                links.retarget(item)
        if field in (None, "opcode", _CALLEES):
            self._note_calls([item])
        if field in _STRUCTURE:
            self._note(scope)

    def _computation_edited(
        self, computation: Computation, field: str | None, head: int, tail: int
    ) -> None:
        self.computation_ids.edited(computation, field)
        self.computation_names.edited(computation, field)
        if field != "name":
            self.edited[id(computation.proto)] = computation
        if field in (None, "id") and _CALLEES in self._followers:
            self.calls().retarget(computation)
        scope = self._scopes.get(id(computation.proto))
        if scope and field in (None, "instructions"):
            left, came = scope.listing.catch_up(head, tail)
            self._disown(scope, left)
            self._own(scope, views := {id(item.proto): item for item in came})
            scope.views.update(views)
            self._note_calls(left + came)
            self._note(scope)
        if scope and field in (None, "id"):  # It is a part of the ids that refer to instructions.
            scope.ids.rebase(scope.instructions)
            for links in scope.links.values():
                for item in scope.instructions:
                    links.edited(item, None)

    def _relist(self, left: list[Computation], came: list[Computation]) -> None:
        self.calls_edited = True
        for computation in left:
            key = id(computation.proto)
            if scope := self._scopes.pop(key, None):
                self._disown(scope, scope.instructions)
            if _CALLEES in self._followers:
                self.calls().retarget(computation)
            self.computation_ids.discard(computation)
            self.computation_names.discard(computation)
            for table in (self.computations, self._unread, self.edited):
                table.pop(key, None)
            self._watch.discard(computation.proto)
        for computation in came:
            key = id(computation.proto)
            self.computations[key] = self.edited[key] = computation
            self.computation_ids.add(computation)
            self.computation_names.add(computation)
            self._watch.add({key: computation})
            self.scope(computation)

    def _own(self, scope: Scope, views: dict[int, Instruction]) -> None:
        self._watch.add(views)
        self.owners.update(dict.fromkeys(views, scope))
        for follower in (*scope.followers, *self._followers.values()):
            for item in views.values():
                follower.add(item)

    def _disown(self, scope: Scope, items: list[Instruction]) -> None:
        for item in items:
            for follower in (*scope.followers, *self._followers.values()):
                follower.discard(item)
            for links in scope.links.values():
                links.retarget(item)
            del self.owners[id(item.proto)], scope.views[id(item.proto)]
            self._watch.discard(item.proto)

    def _note(self, scope: Scope) -> None:
        scope.pristine = False
        self.edited[id(scope.computation.proto)] = scope.computation

    def _note_calls(self, items: list[Instruction]) -> None:
        self.calls_edited |= any(item.called_computation_ids for item in items)


def callees(
    by_id: Index[Computation], ids: list[int], caller: Instruction, field: str = _CALLEES
) -> list[Computation]:
    return [referred(by_id.find(n), f"{excerpt(caller.name)}: {field}", n) for n in ids]
