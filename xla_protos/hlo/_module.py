"""`Module`: the questions that can be asked of one HLO module."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar, overload

from xla_protos import profiles, xla
from xla_protos._core.schema.errors import ContentError, Error, excerpt
from xla_protos._core.schema.pool import Proto
from xla_protos._core.schema.public import public_in
from xla_protos._core.wrappers.message import Message, proto_of
from xla_protos._core.wrappers.packages import wrapper_class
from xla_protos.hlo._base.holders import only_module, require_one_module
from xla_protos.hlo._base.opcodes import Opcode, refuse_unknown
from xla_protos.hlo._base.shape_trees import subshape
from xla_protos.hlo._base.types import Computation, Instruction, ModulePb
from xla_protos.hlo._index.module_index import ModuleIndex, current_index, discard_index, look_up
from xla_protos.hlo._queries import configs
from xla_protos.hlo._queries.sources import Frame, call_stack, user_frame

# Most programs only read a module's graph, so the methods that need these import them.
if TYPE_CHECKING:
    from xla_protos._core.codecs.transcoding import ParsedInput
    from xla_protos.hlo._editing.edit import Edit
    from xla_protos.hlo._queries.collectives import Collective
    from xla_protos.hlo._queries.origins import Origin

M = TypeVar("M", bound=Message)


@public_in("xla_protos.hlo")
class Module:
    """The one HLO module in a message, such as an HloModuleProto, HloProto or snapshot.

    Everything it returns is a live view, and edits made through the wrappers show at once. After
    an edit through `.proto`, make a new `Module`. Any number of threads may read a module while
    none edits it. A profile holds its module as bytes, so `Module(xspace)` works on a copy.

    A method that takes an instruction of this module raises `NotFoundError` for any other, and one
    that follows an id raises `ContentError` if the id dangles.
    """

    def __init__(self, message: Message) -> None:
        holder: Proto = proto_of(message)
        if holder.DESCRIPTOR.full_name == "tensorflow.profiler.XSpace":
            held = profiles.hlo_protos(message)  # type: ignore[arg-type]
            holder = require_one_module([each.proto.hlo_module for each in held], holder.DESCRIPTOR)
        discard_index(only_module(holder))
        self._holder = holder  # The module itself, or a message around it.
        self._last_index: ModuleIndex | None = None
        self._parsed_configs: dict[tuple[Any, ...], ParsedInput | None] = {}  # Configs repeat.

    @property
    def message(self) -> xla.HloModuleProto:
        """The module itself. Edits go through to the message that this was made from."""
        return xla.HloModuleProto.wrap(self._proto())

    @property
    def entry(self) -> Computation:
        """The computation that runs first."""
        index = self._index()
        return index.of(index.entry()).computation

    def computations(self) -> list[Computation]:
        """Returns the computations in stored order."""
        return list(self._index().computations.views.values())

    def computation(self, name_or_id: str | int) -> Computation:
        """Looks a computation up. Raises `NotFoundError`, a KeyError, if there is none."""
        return self._index().of(name_or_id).computation

    def instructions(self, *opcodes: Opcode | str) -> list[Instruction]:
        """Returns the instructions of every computation, or only those with one of these opcodes.

        They are in stored order, which is not schedule order. Raises `ContentError` for an opcode
        that neither the schema nor the module has, and suggests the nearest.
        """
        found = self._index().instructions()
        for opcode in opcodes:
            refuse_unknown(opcode, (item.opcode for item in found))
        return [item for item in found if item.proto.opcode in opcodes] if opcodes else found

    def instruction(
        self, name_or_id: str | int, computation: Computation | str | int | None = None
    ) -> Instruction:
        """Looks an instruction up. A local id, or a name that recurs, needs `computation`.

        Raises `NotFoundError` if there is none, and `ContentError` if there are several.
        """
        if computation is None:
            return look_up("instruction", self._index().find, name_or_id)
        within = self._index().of(computation)
        if isinstance(name_or_id, str) or within.ids().find(name_or_id) is None:
            return look_up("instruction", within.find, name_or_id)
        return within.resolve([name_or_id], within.computation, "the id")[0]

    def root(self, computation: Computation | str | int) -> Instruction:
        """Returns the instruction whose value is a computation's result."""
        return self._index().of(computation).root()

    def parameters(self, computation: Computation | str | int) -> list[Instruction]:
        """Returns a computation's parameters, by number."""
        return self._index().of(computation).parameters()

    def parent(self, instruction: Instruction) -> Computation:
        """Returns the computation that holds an instruction."""
        return self._index().owner(instruction).computation

    def shape(self, instruction: Instruction) -> xla.ShapeProto:
        """Returns an instruction's shape, live. Raises `ContentError` if it has none."""
        proto = proto_of(instruction, Instruction)
        if not proto.HasField("shape"):
            raise ContentError(f"instruction {excerpt(proto.name)} has no shape")
        return xla.ShapeProto.wrap(proto.shape)

    def operands(self, instruction: Instruction) -> list[Instruction]:
        """Returns an instruction's operands in order. One that is used twice appears twice."""
        return self._index().owner(instruction).operands(instruction)

    def users(self, instruction: Instruction) -> list[Instruction]:
        """Returns the instructions that have this one as an operand, each once, in stored order."""
        return self._index().owner(instruction).users(instruction)

    def control_predecessors(self, instruction: Instruction) -> list[Instruction]:
        """Returns the instructions that must run before this one, though it doesn't read them."""
        return self._index().owner(instruction).control_predecessors(instruction)

    def called_computations(self, instruction: Instruction) -> list[Computation]:
        """Returns the computations that it runs. For `while`: the body, then the condition."""
        return self._index().callees(proto_of(instruction, Instruction))

    def callers(self, computation: Computation | str | int) -> list[Instruction]:
        """Returns the instructions that call a computation, each once, in stored order."""
        index = self._index()
        return sorted(index.callers(index.of(computation).computation), key=index.stored_order)

    def schedule(self, computation: Computation | str | int) -> list[Instruction]:
        """Returns a computation's instructions in the order in which they run.

        Raises `ContentError`, with the reason, if the module doesn't say.
        """
        index = self._index()
        within, sequences = index.of(computation), index.module.schedule.sequences
        found = within.computation
        if found.id in sequences:
            return within.resolve(sequences[found.id].instruction_ids[:], found, "the schedule")
        if not sequences:
            why = "the module has none, as it is from before XLA's scheduler ran"
        elif any(caller.opcode == "fusion" for caller in index.callers(found)):
            why = "a fusion's body has none"
        else:
            why = "the module's schedule leaves it out"
        raise ContentError(f"computation {excerpt(found.name)} has no schedule: {why}")

    def source(self, instruction: Instruction) -> list[Frame]:
        """Returns the call stack that made it, innermost first. Empty if none was recorded.

        Raises `ContentError` if the frames form a cycle.
        """
        return call_stack(self._proto(), proto_of(instruction, Instruction))

    def user_source(self, instruction: Instruction) -> Frame | None:
        """Returns the innermost frame outside installed packages and Python's library, or None."""
        return user_frame(self.source(instruction))

    def origin(self, instruction: Instruction, shape_index: Iterable[int] = ()) -> "Origin | None":
        """Says which part of the user's program an instruction, or a part of its tuple, is from.

        It sees through what XLA adds with no metadata, such as copies, tuples and fusions. It is
        None if nothing was recorded. Raises `ContentError` for an index that the shape lacks.
        """
        from xla_protos.hlo._queries.origins import Origins

        proto, index = proto_of(instruction, Instruction), tuple(shape_index)
        if subshape(proto.shape, index) is None:
            raise ContentError(f"the shape of {excerpt(proto.name)} has no index {list(index)}")
        return Origins(self).of(instruction, index)

    def backend_config(self, instruction: Instruction) -> bytes:
        """Returns the backend's settings, mostly JSON, wherever they are stored."""
        return configs.config_bytes(self._proto(), proto_of(instruction, Instruction))

    @overload
    def config(self, instruction: Instruction, *, skip_unknown: bool = False) -> Message | None: ...
    @overload
    def config(
        self, instruction: Instruction, type: type[M], *, skip_unknown: bool = False
    ) -> M | None: ...
    def config(
        self,
        instruction: Instruction,
        type: type[Message] | None = None,
        *,
        skip_unknown: bool = False,
    ) -> Message | None:
        """Returns a copy of its backend config as a message, or None if it has none.

        Without `type`, one that is no message of ours, such as an MLIR dictionary or a TPU's, is
        None too. With `type`, one that doesn't fit raises `DecodeError` or `UnknownFieldError`.
        Keys that the schema lacks stay in the message, for `set_config` to write back. An enum
        value that it lacks raises `UnknownFieldError`. `skip_unknown` drops both, with a warning.
        """
        if type is not None and not issubclass(type, Message):
            raise TypeError(f"expected a message class, such as gpu.GpuBackendConfig, got {type}")
        proto = proto_of(instruction, Instruction)
        data = configs.config_bytes(self._proto(), proto)
        if not data:
            return None
        key = data, configs.types_for(proto) if type is None else type._pb2.DESCRIPTOR, skip_unknown
        try:
            if key not in self._parsed_configs:
                self._parsed_configs[key] = configs.read(*key)
            if (parsed := self._parsed_configs[key]) is None:
                return None
            config: Message = wrapper_class(parsed.descriptor).wrap(parsed.to_message(skip_unknown))
        except Error as error:
            cause = f"the config of {excerpt(proto.name)}: {error.cause}"
            raise error.__class__(cause, error.remedy) from None
        return config

    def set_config(self, instruction: Instruction, config: Message | bytes) -> None:
        """Replaces its backend config, and no other instruction's. Empty bytes remove it.

        Raises `ContentError` for a message of a type that XLA would not read there, and
        `UnknownFieldError` for one with unknown fields from binary, which have no names.
        """
        configs.write(proto_of(instruction, Instruction), config)

    def collectives(self) -> list["Collective"]:
        """Returns each collective once, computation by computation and in schedule order.

        One in a loop's body is listed once, however often it runs. Raises `ContentError` for
        groups or a shape that make no sense.
        """
        from xla_protos.hlo._queries.collectives import collectives

        return collectives(self)

    def device_groups(self, collective: "Collective | Instruction") -> list[list[int]]:
        """Returns a collective's groups, or a collective-permute's pairs, as device ids.

        Raises `ContentError` if the module has no `device_assignment`, as before it is compiled.
        """
        from xla_protos.hlo._queries.collectives import device_groups

        return device_groups(self, collective)

    def run_count(self, instruction: Instruction) -> int | None:
        """Returns how often an instruction runs in one run of the module.

        A loop's count is worked out from its counter, or else is the one that its config states.
        It is None under a conditional, in a reducer, in a loop's condition, and in a loop with no
        fixed count.
        """
        from xla_protos.hlo._queries.run_counts import run_count

        return run_count(self, instruction)

    def edit(self) -> "Edit":
        """Returns an `Edit`, to use in a `with` block."""
        from xla_protos.hlo._editing.edit import Edit

        return Edit(self)

    def _index(self) -> ModuleIndex:
        index = self._last_index
        if index is None or (index.pending and not index.catch_up()):
            index = self._last_index = current_index(self._holder)
        return index

    def _proto(self) -> ModulePb:
        index = self._last_index
        return only_module(self._holder) if index is None or index.pending else index.module

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.message,)  # The index goes by identity, so a copy makes its own.

    def __repr__(self) -> str:
        return f"<hlo.Module {excerpt(self._proto().name)}>"


def proto_of_module(module: Module) -> ModulePb:
    if not isinstance(module, Module):
        raise TypeError(f"expected an hlo.Module, got {type(module).__name__}")
    return module._proto()
