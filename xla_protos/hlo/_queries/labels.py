"""Reads what an instruction's own metadata says, and how much that is worth."""

from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from xla_protos import xla
from xla_protos._core.codecs.traversal import instructions_of
from xla_protos.hlo._base.opcodes import INLINE_CALLERS
from xla_protos.hlo._base.shape_trees import ShapeIndex
from xla_protos.hlo._base.types import Computation, Instruction
from xla_protos.hlo._index.module_index import ModuleIndex
from xla_protos.hlo._queries import op_names

# XLA makes these to bring an argument into shape, and may give them the argument's path.
_REARRANGING = {
    *("all-gather", "all-to-all", "async", "bitcast", "collective-permute", "convert", "copy"),
    *("dynamic-slice", "fusion", "get-tuple-element", "reshape", "slice", "transpose"),
}


class Quality(IntEnum):
    ARGUMENT = 0
    VAGUE = 1
    NAMED = 2


class Label(NamedTuple):
    """An instruction with metadata, or an argument. `shape_index` is the part that is meant."""

    instruction: Instruction
    shape_index: ShapeIndex
    quality: Quality


class Labels:
    """The labels of one module's instructions, until its next edit."""

    def __init__(self, index: ModuleIndex) -> None:
        self._index = index
        self._prefixes: dict[int, str] = {}
        self._op_names: dict[int, str] = {}  # By the instruction's `id()`.
        self._last_named: dict[int, Label | None] = {}

    def of(self, item: Instruction, shape_index: ShapeIndex = ()) -> Label | None:
        metadata = item.proto.metadata
        if name := self.op_name(item):
            # XLA merges equal constants, and the one that stays has any of their names.
            is_vague = item.opcode == "constant" or op_names.parse(name, metadata.op_type).is_vague
            return Label(item, shape_index, Quality.VAGUE if is_vague else Quality.NAMED)
        if not metadata.op_name and (metadata.stack_frame_id or metadata.source_file):
            return Label(item, shape_index, Quality.NAMED)
        return None

    def last_in(self, body: Computation) -> Label | None:
        """Returns the last named instruction of a computation."""
        if body.id not in self._last_named:
            items = reversed(self._index.of(body).views.values())
            labels = (self.of(item) for item in items if item.opcode != "parameter")
            self._last_named[body.id] = next(filter(is_named, labels), None)
        return self._last_named[body.id]

    def op_name(self, item: Instruction) -> str:
        """Returns an instruction's whole name, or "" for a placeholder."""
        if (key := id(item.proto)) not in self._op_names:
            self._op_names[key] = self._read_op_name(item)
        return self._op_names[key]

    def _read_op_name(self, item: Instruction) -> str:
        metadata = self._metadata(item).proto
        name = metadata.op_name
        if op_names.is_placeholder(name):
            return ""
        if not op_names.is_relative(name, metadata.op_type):
            return name
        opcode = item.opcode.removesuffix("-start").removesuffix("-done")
        could_be_operation = name.isidentifier() and opcode not in _REARRANGING
        if not could_be_operation and op_names.combined_names(name)[0] in self._argument_names:
            return ""
        return self._prefix(self._index.owner(item).computation) + name

    def is_backward(self, label: Label | None) -> bool:
        if label is None:
            return False
        item = label.instruction
        return op_names.parse(self.op_name(item), item.proto.metadata.op_type).phase == "backward"

    @cached_property
    def has_backward_pass(self) -> bool:
        items = instructions_of(self._index.module)
        return any("transpose(" in item.metadata.op_name for item in items)

    def _prefix(self, computation: Computation) -> str:
        """Returns the scopes that all calls of a function share, each with a slash after it."""
        if computation.id not in self._prefixes:
            self._prefixes[computation.id] = ""  # Ends a recursion.
            paths = [self._path_of_callee(each) for each in self._index.callers(computation)]
            shared = op_names.shared_scopes([path.split("/")[:-1] for path in paths])
            self._prefixes[computation.id] = "".join(f"{scope}/" for scope in shared)
        return self._prefixes[computation.id]

    def _path_of_callee(self, caller: Instruction) -> str:
        """Returns a name whose scopes are those of the callee's instructions."""
        if caller.opcode == "call" and (name := self.op_name(caller)):
            return f"{name}/"
        if caller.opcode in INLINE_CALLERS:
            return self._prefix(self._index.owner(caller).computation)
        return self.op_name(caller)  # Such as a reduce.

    @cached_property
    def _argument_names(self) -> set[str]:
        parameters = self._index.of(self._index.entry()).parameters()
        return {self._metadata(parameter).op_name for parameter in parameters}

    def _metadata(self, item: Instruction) -> xla.OpMetadata:
        """Has the index hear of edits to the metadata too."""
        [metadata] = self._index.log.watch([item.proto.metadata], xla.OpMetadata).values()
        return metadata


def is_named(label: Label | None) -> bool:
    return label is not None and label.quality is Quality.NAMED


def is_argument(label: Label | None) -> bool:
    return label is not None and label.quality is Quality.ARGUMENT
