"""The public face of one module: its graph, and the questions that build on it."""

from typing import TYPE_CHECKING, Any, NamedTuple

from xla_protos import profiles
from xla_protos._schema.errors import ContentError, excerpt
from xla_protos._schema.pool import Proto
from xla_protos._wrappers.message import Message, proto_of
from xla_protos.hlo._configs import config_bytes
from xla_protos.hlo._graph import Graph
from xla_protos.hlo._holders import modules_in, only
from xla_protos.hlo._scope import Instruction

if TYPE_CHECKING:
    from xla_protos.hlo._editing import Edit


class Frame(NamedTuple):
    """One place in the source. `function` is empty if the producer didn't record it."""

    file: str
    function: str
    line: int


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
        else:
            modules = list(modules_in(proto))
        super().__init__(only(modules, proto.DESCRIPTOR))

    def edit(self) -> "Edit":
        """Returns an `Edit`, to use in a `with` block."""
        from xla_protos.hlo._editing import Edit  # Most programs only read.

        return Edit(self)

    def source(self, instruction: Instruction) -> list[Frame]:
        """Returns the call stack that made it, innermost first. Empty if none was recorded."""
        metadata = proto_of(instruction, Instruction).metadata
        frames = _stack(self._proto.stack_frame_index, metadata.stack_frame_id, instruction)
        if frames or not metadata.source_file:
            return frames
        return [Frame(metadata.source_file, "", metadata.source_line)]

    def backend_config(self, instruction: Instruction) -> bytes:
        """Returns the backend's settings, mostly JSON, wherever they are stored."""
        return config_bytes(self._proto, proto_of(instruction, Instruction))

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.message,)  # The index goes by identity, so a copy makes its own.

    def __repr__(self) -> str:
        return f"<hlo.Module {excerpt(self._proto.name)}>"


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
