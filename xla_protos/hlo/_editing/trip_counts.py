"""Drops a loop's trip count once anything that decides it has changed.

XLA runs a `while` as often as its config says, without testing the condition. What decides that
number is the backward slice of the condition: all that the condition reads, followed through the
loop's state into its body and its initial value. A slice is recorded as a list of facts that holds
no names or ids, so slices compare equal across an edit, and across modules.
"""

import json
import re
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeAlias

from xla_protos import xla
from xla_protos._codecs import wire
from xla_protos._codecs.binary import serialize
from xla_protos._schema.errors import ContentError, Error
from xla_protos._schema.pool import copy_of
from xla_protos.hlo import _configs
from xla_protos.hlo._index.edit_log import Key
from xla_protos.hlo._index.module_index import ModuleIndex
from xla_protos.hlo._references import Role, clear_fields, fields_with
from xla_protos.hlo._shape_trees import ShapeIndex
from xla_protos.hlo._types import Computation, Instruction, InstructionPb, ModulePb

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
    """Remembers each count that was in a module, with the slice that it was true for."""

    def __init__(self, index: ModuleIndex, instructions: list[InstructionPb]) -> None:
        self._true: set[tuple[str, Facts]] = set()
        self._last_counts: dict[Key, tuple[Instruction, str]] = {}
        for loop in _loops(instructions):
            self.trust(index, loop)
            self.note(index, loop)

    def trust_edited_counts(self, index: ModuleIndex) -> None:
        """Trusts each count that an edit has set, for the loop as it is now."""
        for loop, last_count in list(self._last_counts.values()):
            if last_count != _count(index.module, loop.proto) and index.has(loop.proto):
                self.trust(index, loop)
                self.note(index, loop)

    def trust(self, index: ModuleIndex, loop: Instruction) -> None:
        """Takes the count of a loop, in this module or another, as true."""
        with suppress(ContentError):  # A loop with a dangling id has no true count.
            if loop.opcode == "while" and (count := _count(index.module, loop.proto)):
                self._true.add((count, _Slice(index, loop).facts()))

    def note(self, index: ModuleIndex, loop: Instruction) -> None:
        """Records a loop's count, so that a later one is known to be the editor's own."""
        self._last_counts[id(loop.proto)] = loop, _count(index.module, loop.proto)

    def drop_untrue(self, index: ModuleIndex, touched: list[InstructionPb]) -> None:
        """Goes through the loops that had a count, and any among the new or edited instructions."""
        counted = [loop for loop, count in self._last_counts.values() if count]
        loops = {id(loop.proto): loop for loop in [*counted, *_loops(touched)]}
        for loop in loops.values():
            count = _count(index.module, loop.proto)
            _, last_count = self._last_counts.get(id(loop.proto), (loop, count))
            is_inherited = count and count == last_count and index.has(loop.proto)
            if is_inherited and not self._is_true(index, loop, count):
                config = _config(index.module, loop.proto)
                kept = {key: value for key, value in config.items() if key not in _DERIVED_KEYS}
                text = json.dumps(kept, separators=(",", ":")) if kept else ""
                _configs.write(loop.proto, text.encode())

    def _is_true(self, index: ModuleIndex, loop: Instruction, count: str) -> bool:
        try:
            return (count, _Slice(index, loop).facts()) in self._true
        except ContentError:
            return False


def _loops(items: Iterable[InstructionPb]) -> list[Instruction]:
    return [Instruction.wrap(item) for item in items if item.opcode == "while"]


def _config(module: ModulePb, loop: InstructionPb) -> dict[str, Any]:
    try:
        return _configs.plain_json(_configs.config_bytes(module, loop))
    except ContentError:  # Its payload's id dangles.
        return {}


def _count(module: ModulePb, loop: InstructionPb) -> str:
    """Returns all that XLA derived about a loop, in one spelling. Empty if there is nothing."""
    derived = {key: value for key, value in _config(module, loop).items() if key in _DERIVED_KEYS}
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
            item, part = self._index.owner(value[0]).origin(*value)
            if (id(item.proto), part) not in numbers:
                if len(part) > wire.MAX_DEPTH:
                    raise ContentError("the shapes of a loop's state don't agree")
                numbers[id(item.proto), part] = len(queue)
                queue.append((item, part))
            return numbers[id(item.proto), part]

        facts: list[Hashable] = [tuple(map(number_of, self._starting_values()))]
        for item, part in queue:
            inputs = tuple(map(number_of, self._inputs(item, part)))
            facts.append((self._operation(item.proto), part, inputs))
        return tuple(facts)

    def _starting_values(self) -> Iterator[Value]:
        """Yields the condition, and each part of the state whose steps the config describes."""
        for condition in self._index.callees(self._loop.proto)[1:]:
            yield self._root(condition), ()
        for position in _STATE_POSITION.findall(_count(self._index.module, self._loop.proto)):
            yield self._loop, (int(position),)

    def _inputs(self, item: Instruction, part: ShapeIndex) -> Iterator[Value]:
        index, owner = self._index, self._index.owner(item)
        if item.opcode == "parameter":
            if owner.computation.id not in self._entered:
                for caller in sorted(index.callers(owner.computation), key=index.stored_order):
                    yield from self._argument(caller, item.parameter_number, part)
        elif item.opcode == "while":
            yield from self._argument(item, 0, part)
            yield from ((self._root(condition), ()) for condition in index.callees(item.proto)[1:])
        else:
            operand_part = part if item.opcode in ("copy", "opt-barrier") else ()
            yield from ((operand, operand_part) for operand in owner.operands(item))
            for callee in index.callees(item.proto):
                self._entered.add(callee.id)
                yield self._root(callee), ()

    def _argument(self, caller: Instruction, number: int, part: ShapeIndex) -> Iterator[Value]:
        """Yields the values that a caller passes for a part of one parameter."""
        operands = self._index.owner(caller).operands(caller)
        if caller.opcode == "while":
            bodies = self._index.callees(caller.proto)[:1]
            yield from ((each, part) for each in [*operands, *map(self._root, bodies)])
        elif caller.opcode == "call":
            yield from ((operand, part) for operand in operands[number : number + 1])
        else:
            yield from ((operand, ()) for operand in operands)

    def _operation(self, item: InstructionPb) -> Hashable:
        """Leaves out the shape of a loop's whole state, as other parts of it don't matter."""
        if item.opcode in ("parameter", "while"):
            return item.opcode, item.parameter_number
        content = copy_of(item)
        content.backend_config = _configs.config_bytes(self._index.module, item)
        clear_fields(content, *_NOT_CONTENT)
        return serialize(content)

    def _root(self, computation: Computation) -> Instruction:
        return self._index.of(computation).root()
