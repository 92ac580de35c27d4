"""Finds the lines of source code from which an instruction was made."""

from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from xla_protos._schema.errors import ContentError, excerpt
from xla_protos._schema.pool import Proto
from xla_protos._schema.public import public_in
from xla_protos.hlo._types import InstructionPb, ModulePb

_PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages"})


@public_in("xla_protos.hlo")
class Frame(NamedTuple):
    """One place in the source. `function` is empty if the producer didn't record it."""

    file: str
    function: str
    line: int


def call_stack(module: ModulePb, instruction: InstructionPb) -> list[Frame]:
    """Returns the frames, innermost first."""
    metadata = instruction.metadata
    frames = _stack(module.stack_frame_index, metadata.stack_frame_id, instruction)
    if frames or not metadata.source_file:
        return frames
    return [Frame(metadata.source_file, "", metadata.source_line)]


def user_frame(frames: list[Frame]) -> Frame | None:
    """Returns the first frame that is outside installed packages."""
    for frame in frames:
        if _PACKAGE_FOLDERS.isdisjoint(PureWindowsPath(frame.file).parts):
            return frame
    return None


def _stack(index: Proto, number: int, instruction: InstructionPb) -> list[Frame]:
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
