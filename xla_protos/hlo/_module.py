"""The public face of one module: its graph, and the questions that build on it."""

from typing import TYPE_CHECKING, Any, NamedTuple

from xla_protos import profiles
from xla_protos._schema.errors import ContentError, excerpt
from xla_protos._wrappers.message import Message, proto_of
from xla_protos.hlo._graph import Graph
from xla_protos.hlo._holders import modules_in, only
from xla_protos.hlo._scope import (
    Instruction,
    dangling,
)

if TYPE_CHECKING:
    from xla_protos.hlo._editing import Edit


class Frame(NamedTuple):
    """One place in the source. `function` is empty if the producer didn't record it."""

    file: str
    function: str
    line: int


class Module(Graph):
    """The one HLO module in a message, such as an HloModuleProto, HloProto or snapshot.

    Everything it returns is a live view. After adding, removing or renaming an instruction or a
    computation, or changing an id, `operand_ids` or `stack_frame_index`, make a new `Module`.
    """

    def __init__(self, message: Message) -> None:
        proto = proto_of(message)
        if proto.DESCRIPTOR.full_name == "tensorflow.profiler.XSpace":
            modules = [hlo.proto.hlo_module for hlo in profiles.hlo_protos(message)]  # type: ignore[arg-type]
        else:
            modules = list(modules_in(proto))
        super().__init__(only(modules, proto.DESCRIPTOR))
        self._stacks: dict[int, tuple[Frame, ...]] = {}

    def edit(self) -> "Edit":
        """Returns an `Edit`, to use in a `with` block."""
        from xla_protos.hlo._editing import Edit  # Most programs only read.

        return Edit(self)

    def source(self, instruction: Instruction) -> list[Frame]:
        """Returns the call stack that made it, innermost first. Empty if none was recorded."""
        metadata = proto_of(instruction, Instruction).metadata
        number = metadata.stack_frame_id
        if number and (self._proto.stack_frame_index.stack_frames or not metadata.source_file):
            if number not in self._stacks:
                self._stacks[number] = self._stack(number, instruction)
            return list(self._stacks[number])
        return (
            [Frame(metadata.source_file, "", metadata.source_line)] if metadata.source_file else []
        )

    def backend_config(self, instruction: Instruction) -> bytes:
        """Returns the backend's settings, mostly JSON, wherever they are stored."""
        proto = proto_of(instruction, Instruction)
        payload, payloads = proto.backend_config_payload, self._proto.payloads
        if not payload.HasField("id"):
            return bytes(payload.value if payload.HasField("value") else proto.backend_config)
        if not 0 <= payload.id < len(payloads):
            raise dangling(f"{excerpt(proto.name)}: backend_config_payload.id", payload.id)
        config: bytes = payloads[payload.id]
        return config

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.message,)  # The index goes by identity, so a copy makes its own.

    def __repr__(self) -> str:
        return f"<hlo.Module {excerpt(self._proto.name)}>"

    def _stack(self, number: int, instruction: Instruction) -> tuple[Frame, ...]:
        index, where = self._proto.stack_frame_index, f"{excerpt(instruction.name)}: stack_frame_id"

        def row(table: str, row_id: int) -> Any:
            rows = getattr(index, table)
            if not 1 <= row_id <= len(rows):
                raise dangling(f"{where}, through stack_frame_index.{table},", row_id)
            return rows[row_id - 1]

        frames: dict[int, Frame] = {}
        while number and number not in self._stacks:
            if number in frames:
                raise ContentError(f"{where} leads to a cycle of stack frames, at frame {number}")
            frame = row("stack_frames", number)
            at = row("file_locations", frame.file_location_id)
            function = row("function_names", at.function_name_id) if at.function_name_id else ""
            frames[number] = Frame(row("file_names", at.file_name_id), function, at.line)
            number = frame.parent_frame_id
        return (*frames.values(), *self._stacks.get(number, ()))
