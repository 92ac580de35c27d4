"""The public face of one module: its graph, and the questions that build on it."""

from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, overload

from xla_protos import profiles
from xla_protos._schema.errors import ContentError, Error, excerpt
from xla_protos._schema.pool import Proto
from xla_protos._schema.public import public_in
from xla_protos._wrappers.message import Message, proto_of
from xla_protos._wrappers.packages import wrapper_class
from xla_protos.hlo import _configs
from xla_protos.hlo._holders import only
from xla_protos.hlo._index.graph import Graph
from xla_protos.hlo._index.scope import Instruction

if TYPE_CHECKING:
    from xla_protos._codecs.transcoding import Reading
    from xla_protos.hlo._collectives import Collective
    from xla_protos.hlo._editing.edit import Edit

M = TypeVar("M", bound=Message)


@public_in("xla_protos.hlo")
class Frame(NamedTuple):
    """One place in the source. `function` is empty if the producer didn't record it."""

    file: str
    function: str
    line: int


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
        metadata = proto_of(instruction, Instruction).metadata
        frames = _stack(self._proto.stack_frame_index, metadata.stack_frame_id, instruction)
        if frames or not metadata.source_file:
            return frames
        return [Frame(metadata.source_file, "", metadata.source_line)]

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


def proto_of_module(module: Module) -> Proto:
    if not isinstance(module, Module):
        raise TypeError(f"expected an hlo.Module, got {type(module).__name__}")
    return module.message.proto


def _stack(index: Proto, number: int, instruction: Instruction) -> list[Frame]:
    """Follows a frame's parents. Like XLA, it drops a stack with an id that leads nowhere."""
    stack_frames, locations = index.stack_frames, index.file_locations
    files, functions = index.file_names, index.function_names
    frames: dict[int, Frame] = {}
    try:
        while number:
            if number in frames:
                raise ContentError(
                    f"{excerpt(instruction.name)}: stack_frame_id leads to a cycle of stack frames,"
                    f" at frame {number}"
                )
            frame = _row(stack_frames, number)
            at = _row(locations, frame.file_location_id)
            function = _row(functions, at.function_name_id) if at.function_name_id else ""
            frames[number] = Frame(_row(files, at.file_name_id), function, at.line)
            number = frame.parent_frame_id
    except IndexError:
        return []
    return list(frames.values())


def _row(table: Proto, number: int) -> Any:
    if number < 1:
        raise IndexError(number)
    return table[number - 1]
