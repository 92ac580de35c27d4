"""Finds the lines of source code that made an instruction, and tells the user's from libraries'."""

import re
import sys
from typing import NamedTuple

from xla_protos._core.schema.public import public_in
from xla_protos.hlo._base.references import stack_locations
from xla_protos.hlo._base.types import InstructionPb, ModulePb

# A module may come from another machine, so these go by the path alone.
_PACKAGE_FOLDER = re.compile(r"/(site|dist)-packages/")
_STANDARD_LIBRARY = re.compile(r"^/<frozen |/lib(64)?/python\d[\w.]*/")
_UNDER_WINDOWS_LIB = re.compile(r"/lib/(\w+)", re.IGNORECASE)


@public_in("xla_protos.hlo")
class Frame(NamedTuple):
    """One place in the source. `function` is empty if the producer didn't record it."""

    file: str
    function: str
    line: int


def call_stack(module: ModulePb, instruction: InstructionPb) -> list[Frame]:
    """Returns the frames, innermost first. Older producers record only a file and a line."""
    files, functions = module.stack_frame_index.file_names, module.stack_frame_index.function_names
    frames = []
    for at in stack_locations(module, instruction):  # The ids count from 1.
        function = functions[at.function_name_id - 1] if at.function_name_id else ""
        frames.append(Frame(files[at.file_name_id - 1], function, at.line))
    metadata = instruction.metadata
    if frames or not metadata.source_file:
        return frames
    return [Frame(metadata.source_file, "", metadata.source_line)]


def user_frame(frames: list[Frame]) -> Frame | None:
    """Returns the first frame that is outside installed packages and the standard library."""
    return next((frame for frame in frames if not _is_library(frame)), None)


def _is_library(frame: Frame) -> bool:
    path = "/" + frame.file.replace("\\", "/")
    if _PACKAGE_FOLDER.search(path) or _STANDARD_LIBRARY.search(path):
        return True
    if frame.function.startswith("__create_fn__."):  # A method that `dataclasses` generated.
        return True
    # Windows keeps the standard library in a folder `Lib`, a name that a project may use too.
    is_windows = "\\" in frame.file or frame.file[1:2] == ":"
    return is_windows and not sys.stdlib_module_names.isdisjoint(_UNDER_WINDOWS_LIB.findall(path))
