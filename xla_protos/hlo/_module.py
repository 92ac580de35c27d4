"""The public face of one module: its graph, and the questions that build on it."""

from typing import TYPE_CHECKING, Any, TypeVar, overload

from xla_protos import profiles
from xla_protos._schema.errors import Error, excerpt
from xla_protos._schema.public import public_in
from xla_protos._wrappers.message import Message, proto_of
from xla_protos._wrappers.packages import wrapper_class
from xla_protos.hlo import _configs
from xla_protos.hlo._holders import only
from xla_protos.hlo._index.graph import Graph
from xla_protos.hlo._sources import Frame, call_stack, user_frame
from xla_protos.hlo._types import Computation, Instruction, ModulePb

if TYPE_CHECKING:
    from xla_protos._codecs.transcoding import Reading
    from xla_protos.hlo._collectives import Collective
    from xla_protos.hlo._editing.edit import Edit

M = TypeVar("M", bound=Message)


@public_in("xla_protos.hlo")
class Module(Graph):
    """The one HLO module in a message, such as an HloModuleProto, HloProto or snapshot.

    Everything it returns is a live view, and edits made through the wrappers show at once. After
    an edit through `.proto`, make a new `Module`. A profile holds its module as bytes, so
    `Module(xspace)` works on a copy, and edits don't reach the profile.
    """

    def __init__(self, message: Message) -> None:
        proto = proto_of(message)
        if proto.DESCRIPTOR.full_name == "tensorflow.profiler.XSpace":
            modules = [hlo.proto.hlo_module for hlo in profiles.hlo_protos(message)]  # type: ignore[arg-type]
            proto = only(modules, proto.DESCRIPTOR)
        super().__init__(proto)
        self._readings: dict[tuple[bytes, Any], Reading | None] = {}  # Configs repeat.

    def edit(self) -> "Edit":
        """Returns an `Edit`, to use in a `with` block."""
        from xla_protos.hlo._editing.edit import Edit  # Most programs only read.

        return Edit(self)

    def source(self, instruction: Instruction) -> list[Frame]:
        """Returns the call stack that made it, innermost first. Empty if none was recorded.

        Raises `ContentError` if the frames form a cycle.
        """
        return call_stack(self._proto, proto_of(instruction, Instruction))

    def user_source(self, instruction: Instruction) -> Frame | None:
        """Returns the innermost frame that is outside installed packages, or None."""
        return user_frame(self.source(instruction))

    def callers(self, computation: Computation | str | int) -> list[Instruction]:
        """Returns the instructions that call a computation, each once, in stored order."""
        index = self._current()
        return index.callers(index.scope_of(computation).computation)

    def backend_config(self, instruction: Instruction) -> bytes:
        """Returns the backend's settings, mostly JSON, wherever they are stored.

        Raises `ContentError` for a dangling payload id.
        """
        return _configs.config_bytes(self._proto, proto_of(instruction, Instruction))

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
        Keys from a newer XLA raise `UnknownFieldError`, or are skipped with a warning.
        """
        if type is not None and not issubclass(type, Message):
            raise TypeError(f"expected a message class, such as gpu.GpuBackendConfig, got {type}")
        proto = proto_of(instruction, Instruction)
        data = _configs.config_bytes(self._proto, proto)
        if not data:
            return None
        key = data, _configs.types_for(proto) if type is None else type._pb2.DESCRIPTOR
        try:
            if key not in self._readings:
                self._readings[key] = _configs.read(*key)
            if (reading := self._readings[key]) is None:
                return None
            config: Message = wrapper_class(reading.descriptor).wrap(reading.finish(skip_unknown))
        except Error as error:
            cause = f"the config of {excerpt(proto.name)}: {error.cause}"
            raise error.__class__(cause, error.remedy) from None
        return config

    def set_config(self, instruction: Instruction, config: Message | bytes) -> None:
        """Replaces its backend config, and no other instruction's. Empty bytes remove it.

        Raises `ContentError` for a message of a type that XLA would not read there, and
        `UnknownFieldError` for one with unknown fields, which JSON can't hold.
        """
        _configs.write(proto_of(instruction, Instruction), config)

    def collectives(self) -> list["Collective"]:
        """Returns each collective once, computation by computation and in schedule order.

        One in a loop's body is listed once, however often it runs. Raises `ContentError` for
        groups or a shape that make no sense.
        """
        from xla_protos.hlo._collectives import collectives  # Most programs don't ask.

        return collectives(self)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.message,)  # The index goes by identity, so a copy makes its own.

    def __repr__(self) -> str:
        return f"<hlo.Module {excerpt(self._proto.name)}>"


def proto_of_module(module: Module) -> ModulePb:
    if not isinstance(module, Module):
        raise TypeError(f"expected an hlo.Module, got {type(module).__name__}")
    return module.message.proto
