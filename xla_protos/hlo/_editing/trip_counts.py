"""Drops a loop's trip count once anything that decides it has changed.

XLA runs a `while` as often as its config says, without testing the condition. What decides that
number is the backward slice of the condition: all that the condition reads, followed through the
loop's state into its body and its initial value. A slice is recorded as a list of facts that holds
no names or ids, so slices compare equal across an edit, and across modules.
"""

import json
import re
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import TypeAlias

from xla_protos import xla
from xla_protos._core.codecs import wire
from xla_protos._core.codecs.binary import serialize
from xla_protos._core.schema.errors import ContentError, Error
from xla_protos._core.schema.pool import copy_of
from xla_protos.hlo._base.references import Role, clear_fields, fields_with
from xla_protos.hlo._base.shape_trees import ShapeIndex
from xla_protos.hlo._base.types import Computation, Instruction, InstructionPb, ModulePb
from xla_protos.hlo._index.edit_log import Key
from xla_protos.hlo._index.module_index import ModuleIndex
from xla_protos.hlo._queries import configs

Value: TypeAlias = tuple[Instruction, ShapeIndex]  # A part of an instruction's result.
Facts: TypeAlias = tuple[Hashable, ...]

_CONFIG = xla.WhileLoopBackendConfig._pb2.DESCRIPTOR
_DERIVED_KEYS = {
    key
    for name in fields_with(_CONFIG.full_name, Role.DERIVED)
    for key in (name, _CONFIG.fields_by_name[name].json_name)
}
_STATE_POSITION = re.compile(r"tuple_ind\w+: (\d+)")
_NOT_CONTENT = [role for role in Role if role is not Role.CONTENT]


class TripCounts:
    """Remembers each count that was known to be true, with the slice that it was true for."""

    def __init__(self) -> None:
        self._trusted: set[tuple[str, Facts]] = set()
        self._baselines: dict[Key, tuple[InstructionPb, str]] = {}  # A loop, and its count.

    def set_baseline(self, module: ModulePb, loop: InstructionPb) -> None:
        """Records a loop's count. A different count found later was set by the user."""
        self._baselines[id(loop)] = loop, _derived_config(module, loop)

    def trust(self, index: ModuleIndex, loop: InstructionPb) -> None:
        """Takes the count of a loop, in this module or another, as true for its present slice."""
        if claim := _count_and_slice(index, loop):
            self._trusted.add(claim)

    def trust_edited_counts(self, index: ModuleIndex) -> None:
        for loop, baseline in self._baselines.values():
            if baseline != _derived_config(index.module, loop) and index.has(loop):
                self.trust(index, loop)

    def drop_untrusted(self, index: ModuleIndex, touched: list[InstructionPb]) -> None:
        """Checks each loop that had a count, and any among the new or edited instructions."""
        self.trust_edited_counts(index)
        loops = [loop for loop, baseline in self._baselines.values() if baseline]
        for loop in loops + [item for item in touched if item.opcode == "while"]:
            has_count = _derived_config(index.module, loop) and index.has(loop)
            if has_count and _count_and_slice(index, loop) not in self._trusted:
                config = configs.plain_json(configs.config_bytes(index.module, loop))
                kept = {key: value for key, value in config.items() if key not in _DERIVED_KEYS}
                text = json.dumps(kept, separators=(",", ":")) if kept else ""
                configs.write(loop, text.encode())


def _count_and_slice(index: ModuleIndex, loop: InstructionPb) -> tuple[str, Facts] | None:
    with suppress(ContentError):  # A loop with a dangling id has no true count.
        if loop.opcode == "while" and (count := _derived_config(index.module, loop)):
            return count, _Slice(index, Instruction.wrap(loop)).facts()
    return None


def _derived_config(module: ModulePb, loop: InstructionPb) -> str:
    """Returns the count and all else that XLA derived about a loop, as canonical text."""
    try:
        return _derived_part(configs.config_bytes(module, loop))
    except ContentError:  # Its payload's id dangles.
        return ""


@lru_cache(maxsize=256)  # A block reads each loop's config several times.
def _derived_part(config: bytes) -> str:
    members = configs.plain_json(config).items()
    derived = {key: value for key, value in members if key in _DERIVED_KEYS}
    if not derived:
        return ""
    try:
        return xla.WhileLoopBackendConfig.from_json(json.dumps(derived)).to_text()
    except Error:  # It has keys from a newer XLA.
        return repr(derived)


class _Slice:
    """Walks backward from a loop's condition, breadth first."""

    def __init__(self, index: ModuleIndex, loop: Instruction) -> None:
        self._index, self._loop = index, loop
        self._entered: set[int] = set()  # Ids of the computations whose arguments are all visited.

    def facts(self) -> Facts:
        """Returns, for each value in the slice, what it computes and which values it reads."""
        queue: list[Value] = []
        numbers: dict[tuple[Key, ShapeIndex], int] = {}

        def number_of(value: Value) -> int:
            item, shape_index = self._index.owner(value[0]).origin(*value)
            if (id(item.proto), shape_index) not in numbers:
                if len(shape_index) > wire.MAX_DEPTH:
                    raise ContentError("the shapes of a loop's state don't agree")
                numbers[id(item.proto), shape_index] = len(queue)
                queue.append((item, shape_index))
            return numbers[id(item.proto), shape_index]

        facts: list[Hashable] = [tuple(map(number_of, self._starting_values()))]
        for item, shape_index in queue:
            inputs = tuple(map(number_of, self._inputs(item, shape_index)))
            facts.append((self._operation(item.proto), shape_index, inputs))
        return tuple(facts)

    def _starting_values(self) -> Iterator[Value]:
        """Yields the condition, and each part of the state whose steps the config describes."""
        for condition in self._index.callees(self._loop.proto)[1:]:
            yield self._root(condition), ()
        config = _derived_config(self._index.module, self._loop.proto)
        for position in _STATE_POSITION.findall(config):
            yield self._loop, (int(position),)

    def _inputs(self, item: Instruction, shape_index: ShapeIndex) -> Iterator[Value]:
        index, owner = self._index, self._index.owner(item)
        if item.opcode == "parameter":
            if owner.computation.id not in self._entered:
                for caller in sorted(index.callers(owner.computation), key=index.stored_order):
                    yield from self._argument(caller, item.parameter_number, shape_index)
        elif item.opcode == "while":
            yield from self._argument(item, 0, shape_index)
            yield from ((self._root(condition), ()) for condition in index.callees(item.proto)[1:])
        else:
            operand_index = shape_index if item.opcode in ("copy", "opt-barrier") else ()
            yield from ((operand, operand_index) for operand in owner.operands(item))
            for callee in index.callees(item.proto):
                self._entered.add(callee.id)
                yield self._root(callee), ()

    def _argument(
        self, caller: Instruction, number: int, shape_index: ShapeIndex
    ) -> Iterator[Value]:
        """Yields the values that a caller passes for a part of one parameter."""
        operands = self._index.owner(caller).operands(caller)
        if caller.opcode == "while":
            bodies = self._index.callees(caller.proto)[:1]
            yield from ((each, shape_index) for each in [*operands, *map(self._root, bodies)])
        elif caller.opcode == "call":
            yield from ((operand, shape_index) for operand in operands[number : number + 1])
        else:
            yield from ((operand, ()) for operand in operands)

    def _operation(self, item: InstructionPb) -> Hashable:
        """Leaves out the shape of a loop's whole state, as other parts of it don't matter."""
        if item.opcode in ("parameter", "while"):
            return item.opcode, item.parameter_number
        content = copy_of(item)
        content.backend_config = configs.config_bytes(self._index.module, item)
        clear_fields(content, *_NOT_CONTENT)
        return serialize(content)

    def _root(self, computation: Computation) -> Instruction:
        return self._index.of(computation).root()
