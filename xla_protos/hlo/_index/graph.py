"""Follows the ids that link the parts of one module."""

from functools import cached_property

from xla_protos import xla
from xla_protos._schema.errors import ContentError, excerpt
from xla_protos._schema.pool import Proto
from xla_protos._wrappers.message import proto_of
from xla_protos.hlo._holders import modules_in, only
from xla_protos.hlo._index.module_index import ModuleIndex, callees
from xla_protos.hlo._index.scope import Scope, looked_up
from xla_protos.hlo._types import Computation, Instruction


class Graph:
    """The computations and instructions of a module, and the edges between them."""

    def __init__(self, holder: Proto) -> None:
        self._holder = holder  # The module itself, or a message around it.
        self._find()  # Refuses a holder with no module, or several.

    @property
    def message(self) -> xla.HloModuleProto:
        """The module itself. Edits go through to the message that this was made from."""
        return xla.HloModuleProto.wrap(self._proto)

    @property
    def entry(self) -> Computation:
        """The computation that runs first."""
        return self._current().entry()

    def computations(self) -> list[Computation]:
        """Returns them in stored order."""
        return self._current().listing.items[:]

    def computation(self, name_or_id: str | int) -> Computation:
        """Looks a computation up. Raises `NotFoundError`, a KeyError, if there is none."""
        return self._current().scope_of(name_or_id).computation

    def instructions(self, *opcodes: str) -> list[Instruction]:
        """Returns those of every computation, in stored order, which is not schedule order."""
        found = self._current().instructions()
        return [item for item in found if item.opcode in opcodes] if opcodes else found

    def instruction(
        self, name_or_id: str | int, computation: Computation | str | int | None = None
    ) -> Instruction:
        """Looks an instruction up. A local id, or a name that recurs, needs `computation`.

        Returns it, or raises `NotFoundError` if there is none and `ContentError` if there are
        several.
        """
        index = self._current()
        if computation is None:
            field = "name" if isinstance(name_or_id, str) else "id"
            found = index.instructions_by(field).find(name_or_id)
        elif isinstance(name_or_id, str):
            found = index.scope_of(computation).names.find(name_or_id)
        else:
            found = index.scope_of(computation).ids.named_by(name_or_id)
        return looked_up(found, "instruction", name_or_id)

    def root(self, computation: Computation | str | int) -> Instruction:
        """Returns the instruction whose value is the computation's result.

        Raises `NotFoundError` for an unknown computation, and `ContentError` for a dangling id.
        """
        return self._current().scope_of(computation).root()

    def parameters(self, computation: Computation | str | int) -> list[Instruction]:
        """Returns a computation's parameters, by number.

        Raises `NotFoundError` for an unknown computation.
        """
        return self._current().scope_of(computation).parameters()

    def parent(self, instruction: Instruction) -> Computation:
        """Returns the computation that holds it. Raises `NotFoundError` if none here does."""
        return self._owner(instruction).computation

    def shape(self, instruction: Instruction) -> xla.ShapeProto:
        """Returns its shape, live. Raises `ContentError` if it has none."""
        proto = proto_of(instruction, Instruction)
        if not proto.HasField("shape"):
            raise ContentError(f"instruction {excerpt(proto.name)} has no shape")
        return xla.ShapeProto.wrap(proto.shape)

    def operands(self, instruction: Instruction) -> list[Instruction]:
        """Returns the inputs in order. One that is used twice appears twice.

        Raises `NotFoundError` for an instruction that is not this module's, and `ContentError` for
        a dangling id.
        """
        scope, proto = self._owner(instruction), instruction.proto
        if (known := scope.operands.known.get(id(proto))) and not scope.ids.others:
            return known.copy()
        return scope.ids.resolve(proto.operand_ids[:], instruction, "operand_ids")

    def users(self, instruction: Instruction) -> list[Instruction]:
        """Returns the instructions that have this one as an operand, each once, in stored order.

        Raises `NotFoundError` for an instruction that is not this module's, and `ContentError` for
        a dangling id.
        """
        scope = self._owner(instruction)
        if scope.ids.others:
            scope.ids.refuse_twins()
        users = scope.operands.holders().get(id(instruction.proto))
        if not users:
            return []
        return (
            [*users.values()] if scope.pristine else sorted(users.values(), key=scope.listing.rank)
        )

    def control_predecessors(self, instruction: Instruction) -> list[Instruction]:
        """Returns the instructions that must run before it, though it doesn't read them.

        Raises `NotFoundError` for an instruction that is not this module's, and `ContentError` for
        a dangling id.
        """
        ids, field = self._owner(instruction).ids, "control_predecessor_ids"
        return ids.resolve(getattr(instruction.proto, field)[:], instruction, field)

    def called_computations(self, instruction: Instruction) -> list[Computation]:
        """Returns the computations that it runs. For `while`: the body, then the condition.

        Raises `ContentError` for a dangling id.
        """
        ids = proto_of(instruction, Instruction).called_computation_ids[:]
        return callees(self._current().computation_ids, ids, instruction)

    def schedule(self, computation: Computation | str | int) -> list[Instruction]:
        """Returns a computation's instructions in the order in which they run.

        Raises `ContentError`, with the reason, if the module doesn't say.
        """
        index = self._current()
        scope = index.scope_of(computation)
        sequences, found = self._proto.schedule.sequences, scope.computation
        if found.id in sequences:
            return scope.ids.resolve(sequences[found.id].instruction_ids[:], found, "the schedule")
        if not sequences:
            why = "the module has none, as it is from before XLA's scheduler ran"
        elif any(caller.opcode == "fusion" for caller in index.callers(found)):
            why = "a fusion's body has none"
        else:
            why = "the module's schedule leaves it out"
        raise ContentError(f"computation {excerpt(found.name)} has no schedule: {why}")

    @property
    def _proto(self) -> Proto:
        index = self.__dict__.get("_index")  # If there is one, it logs edits to the holder.
        return index.module if index and not index.log else self._find()

    def _find(self) -> Proto:
        return only(modules_in(self._holder), self._holder.DESCRIPTOR)

    @cached_property
    def _index(self) -> ModuleIndex:
        return ModuleIndex(self._proto, self._holder)

    def _owner(self, instruction: Instruction) -> Scope:
        index = self._index
        if not index.log and type(instruction) is Instruction:  # The usual case, without a call.
            return index.owners.get(id(instruction.proto)) or index.owner(instruction)
        return self._current().owner(instruction)

    def _current(self) -> ModuleIndex:
        if self._index.log:
            if self._index.module is self._proto:
                self._index.catch_up()
            else:  # The holder has another module now.
                del self._index
        return self._index
