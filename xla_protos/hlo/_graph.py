"""An index over one module, which follows the ids that link its parts."""

from functools import cached_property

from xla_protos import xla
from xla_protos._schema.errors import ContentError, NotFoundError, excerpt
from xla_protos._schema.pool import Proto
from xla_protos._wrappers.message import proto_of
from xla_protos.hlo._scope import (
    Computation,
    Index,
    Instruction,
    Scope,
    looked_up,
    referred,
)


class Graph:
    """The computations and instructions of a module, and the edges between them."""

    def __init__(self, module: Proto) -> None:
        self._proto = module

    @property
    def message(self) -> xla.HloModuleProto:
        """The module itself. Edits go through to the message that this was made from."""
        return xla.HloModuleProto.wrap(self._proto)

    @property
    def entry(self) -> Computation:
        """The computation that runs first."""
        module = self._proto
        found = self._scope_ids.find(module.entry_computation_id)
        if not module.entry_computation_id and len(found) != 1:
            found = self._scope_names.find(module.entry_computation_name)
        where = f"module {excerpt(module.name)}: entry_computation_id"
        return referred(found, where, module.entry_computation_id).computation

    def computations(self) -> list[Computation]:
        return [scope.computation for scope in self._scopes]

    def computation(self, name_or_id: str | int) -> Computation:
        """Looks a computation up. Raises `NotFoundError`, a KeyError, if there is none."""
        return self._scope(name_or_id).computation

    def instructions(self) -> list[Instruction]:
        """Returns those of every computation, in stored order, which is not schedule order."""
        return [instruction for scope in self._scopes for instruction in scope.instructions]

    def instruction(
        self, name_or_id: str | int, computation: Computation | str | int | None = None
    ) -> Instruction:
        """Looks an instruction up. A local id, or a name that recurs, needs `computation`."""
        if computation is None:
            index = self._names if isinstance(name_or_id, str) else self._ids
            return looked_up(index.find(name_or_id), "instruction", name_or_id)
        scope = self._scope(computation)
        found = (
            scope.names.find(name_or_id) if isinstance(name_or_id, str) else scope.find(name_or_id)
        )
        return looked_up(found, "instruction", name_or_id)

    def root(self, computation: Computation | str | int) -> Instruction:
        """Returns the instruction whose value is the computation's result."""
        scope = self._scope(computation)
        return scope.resolve([scope.computation.root_id], scope.computation, "root_id")[0]

    def parameters(self, computation: Computation | str | int) -> list[Instruction]:
        """Returns a computation's parameters, by number."""
        found = (
            item for item in self._scope(computation).instructions if item.opcode == "parameter"
        )
        return sorted(found, key=lambda item: item.parameter_number)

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
        """Returns the inputs in order. One that is used twice appears twice."""
        scope = self._owner(instruction)
        return scope.resolve(instruction.proto.operand_ids[:], instruction, "operand_ids")

    def users(self, instruction: Instruction) -> list[Instruction]:
        """Returns the instructions that have this one as an operand, each once."""
        return self._owner(instruction).users.get(id(instruction.proto), [])[:]

    def control_predecessors(self, instruction: Instruction) -> list[Instruction]:
        """Returns the instructions that must run before it, though it doesn't read them."""
        field = "control_predecessor_ids"
        scope = self._owner(instruction)
        return scope.resolve(getattr(instruction.proto, field)[:], instruction, field)

    def called_computations(self, instruction: Instruction) -> list[Computation]:
        """Returns the computations that it runs. For `while`: the body, then the condition."""
        return [
            referred(
                self._scope_ids.find(number),
                f"{excerpt(instruction.name)}: called_computation_ids",
                number,
            ).computation
            for number in proto_of(instruction, Instruction).called_computation_ids[:]
        ]

    def schedule(self, computation: Computation | str | int) -> list[Instruction]:
        """Returns a computation's instructions in the order in which they run."""
        scope = self._scope(computation)
        sequences, number = self._proto.schedule.sequences, scope.computation.id
        if number not in sequences:
            why = "a fusion's body has none" if sequences else "the module is not compiled yet"
            raise ContentError(
                f"computation {excerpt(scope.computation.name)} has no schedule: {why}"
            )
        return scope.resolve(
            sequences[number].instruction_ids[:], scope.computation, "the schedule"
        )

    @cached_property
    def _scopes(self) -> list[Scope]:
        return list(map(Scope, self.message.computations))

    @cached_property
    def _scope_names(self) -> Index[Scope]:
        return Index(self._scopes, lambda scope: scope.computation.name)

    @cached_property
    def _scope_ids(self) -> Index[Scope]:
        return Index(self._scopes, lambda scope: scope.computation.id)

    @cached_property
    def _names(self) -> Index[Instruction]:
        return Index(self.instructions(), lambda instruction: instruction.name)

    @cached_property
    def _ids(self) -> Index[Instruction]:
        return Index(self.instructions(), lambda instruction: instruction.id)

    @cached_property
    def _owners(self) -> dict[int, Scope]:
        # protobuf hands out the same object for a message for as long as one is held.
        return {id(item.proto): scope for scope in self._scopes for item in scope.instructions}

    def _owner(self, instruction: Instruction) -> Scope:
        try:
            return self._owners[id(proto_of(instruction, Instruction))]
        except KeyError:
            raise NotFoundError(
                f"instruction {excerpt(instruction.name)} is not one of this Module's: it is a"
                " copy, or from another module, or was added since and needs a new Module"
            ) from None

    def _scope(self, computation: Computation | str | int) -> Scope:
        if not isinstance(computation, Computation):
            index = self._scope_names if isinstance(computation, str) else self._scope_ids
            return looked_up(index.find(computation), "computation", computation)
        found = self._scope_ids.find(computation.id)
        same = [scope for scope in found if scope.computation.name == computation.name]
        return looked_up(same, "computation", computation.name)
