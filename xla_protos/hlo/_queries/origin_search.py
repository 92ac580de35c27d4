"""Finds the instruction whose metadata speaks for a value, where XLA left the value with none.

There are two depth-first searches. One goes backward to the value's *producer*, through whatever
only moves data. The other goes forward to its *consumer*: when a pass expands an instruction into
several, only the last keeps the metadata. Each step's answer is remembered, so searching from every
instruction takes linear time.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import TypeAlias

from xla_protos._core.codecs.wire import MAX_DEPTH
from xla_protos.hlo._base.opcodes import COMBINABLE, CONTROL_FLOW, INLINE_CALLERS, RESULT_IS_SECOND
from xla_protos.hlo._base.shape_trees import ShapeIndex
from xla_protos.hlo._base.types import Instruction
from xla_protos.hlo._index.module_index import ModuleIndex
from xla_protos.hlo._queries import op_names
from xla_protos.hlo._queries.flat_all_reduces import pieces_of, sliced_piece
from xla_protos.hlo._queries.labels import Label, Labels, Quality, is_argument, is_named

_VIEWS = {"add-dependency", "bitcast", "get-tuple-element", "opt-barrier", "parameter", "tuple"}
_MOVES_DATA = {
    *("all-to-all", "broadcast", "concatenate", "convert", "copy", "dynamic-slice", "pad"),
    *("reshape", "slice", "transpose", *COMBINABLE),
}
_MAX_BLANK_DEPTH = 4


_Value: TypeAlias = tuple[Instruction, ShapeIndex]
# A search yields the steps whose answers it needs, so that a long chain needs no deep recursion.
_Step: TypeAlias = "tuple[Callable[[Instruction, ShapeIndex], _Search], Instruction, ShapeIndex]"
_Search: TypeAlias = Generator[_Step, Label | None, Label | None]


class OriginSearch:
    """It holds until the module's next edit, so keep it in the index's `memo`."""

    def __init__(self, index: ModuleIndex) -> None:
        self._index, self._entry_id = index, index.entry().id
        self._answers: dict[tuple[str, int, ShapeIndex], Label | None] = {}
        self.labels = Labels(index)
        self._readers: dict[int, dict[int | None, list[tuple[Instruction, int]]]] = {}

    def find(self, item: Instruction, index: ShapeIndex) -> Label | None:
        if item.opcode in CONTROL_FLOW and not index and (own := self.labels.of(item)):
            return own
        found = self._solve((self._producer, item, index))
        if is_named(found) or (is_argument(found) and item.opcode in _VIEWS):
            return found
        consumer = self._solve((self._consumer, item, index))
        return consumer if is_named(consumer) else _best([found, consumer])

    def _solve(self, step: _Step) -> Label | None:
        stack: list[tuple[tuple[str, int, ShapeIndex], _Search]] = []
        in_progress = set()  # Only a function that is called twice, or a cycle, leads back to one.
        while True:
            search, item, index = step
            key = search.__name__, id(item.proto), index
            answer = self._answers.get(key)
            if key not in self._answers and key not in in_progress and len(index) <= MAX_DEPTH:
                in_progress.add(key)
                stack.append((key, search(item, index)))
            while stack:
                try:
                    step = stack[-1][1].send(answer)
                    break
                except StopIteration as stop:
                    answer = self._answers[stack.pop()[0]] = stop.value
            else:
                return answer

    def _producer(self, item: Instruction, index: ShapeIndex) -> _Search:
        return self._search_backward(item, index, stays_in_loop=False)

    def _producer_in_loop(self, item: Instruction, index: ShapeIndex) -> _Search:
        """Finds what one iteration of a loop writes. It gives up at the loop's incoming state."""
        return self._search_backward(item, index, stays_in_loop=True)

    def _search_backward(
        self, item: Instruction, index: ShapeIndex, stays_in_loop: bool
    ) -> _Search:
        search = self._producer_in_loop if stays_in_loop else self._producer
        if item.opcode == "parameter":
            if self._index.owner(item).computation.id == self._entry_id:
                return Label(item, index, Quality.ARGUMENT)
            return (yield from _first_named(self._passed_values(item, index, stays_in_loop)))
        if self._is_blank(item):
            loops = ((self._producer_in_loop, *state) for state in self._loop_states(item, index))
            if is_named(written := (yield from _first_named(loops))):
                return written
        own = self.labels.of(item, _within_result(item, index))
        if is_named(own) and not self._only_carries(item, index):
            return own
        found = yield from _first_named((search, *value) for value in self._sources(item, index))
        if item.opcode == "slice" and found:
            piece = sliced_piece(pieces_of(self._index, found.instruction), item)
            found = _best([(yield search, piece, ()), found]) if piece else found
        if item.opcode == "fusion" and not is_named(found):
            return _best([own, *map(self.labels.last_in, self._index.callees(item.proto)), found])
        return found if is_argument(found) and item.opcode in _VIEWS else _best([found, own])

    def _passed_values(
        self, parameter: Instruction, index: ShapeIndex, stays_in_loop: bool
    ) -> Iterator[_Step]:
        search = self._producer_in_loop if stays_in_loop else self._producer
        callee = self._index.owner(parameter).computation
        for caller in self._index.callers(callee):
            number = parameter.parameter_number
            if caller.opcode == "while":
                if stays_in_loop:
                    continue
                yield self._producer_in_loop, caller, index
            elif caller.opcode == "conditional":
                number = caller.proto.called_computation_ids[:].index(callee.id) + 1
            if caller.opcode in INLINE_CALLERS:
                yield from ((search, operand, index) for operand in self._operand(caller, number))

    def _sources(self, item: Instruction, index: ShapeIndex) -> list[_Value]:
        """Returns the values that an instruction passes on. Empty if it computes its result."""
        opcode: str = item.opcode
        if opcode == "get-tuple-element":
            return [(operand, (item.tuple_index, *index)) for operand in self._operand(item, 0)]
        if opcode.endswith(("-done", "-update")):
            starts = self._operand(item, 0)
            is_second = opcode.endswith("-done") and any(
                start.opcode in (*RESULT_IS_SECOND, "async-update") for start in starts
            )
            return [(start, (1, *index) if is_second else index) for start in starts]
        if opcode in RESULT_IS_SECOND and index[:1] == (0,):
            return [(each, index[2:]) for each in self._operand(item, (*index, 0)[1])]
        index = _within_result(item, index)
        if opcode in INLINE_CALLERS:
            callees = self._index.callees(item.proto)[: None if opcode == "conditional" else 1]
            return [(self._index.of(callee).root(), index) for callee in callees]
        if opcode == "dynamic-update-slice":
            return [(update, ()) for update in self._operand(item, 1)]
        if opcode == "tuple" or is_combined(item):
            numbers = index[:1] or range(len(item.proto.operand_ids))
            return [(each, index[1:]) for number in numbers for each in self._operand(item, number)]
        if opcode in _VIEWS or opcode.removesuffix("-start") in _MOVES_DATA:
            return [
                (each, () if opcode == "copy-start" else index) for each in self._operand(item, 0)
            ]
        return []

    def _only_carries(self, item: Instruction, index: ShapeIndex) -> bool:
        """Says whether an instruction's sources know more of this value than its own metadata."""
        opcode: str = item.opcode
        if opcode in (*_VIEWS, *CONTROL_FLOW) or opcode.endswith(("-done", "-update")):
            return True
        if is_combined(item) and _within_result(item, index):
            return not self._names_its_parts(item)
        return opcode in INLINE_CALLERS and bool(index)

    def _names_its_parts(self, combined: Instruction) -> bool:
        names = op_names.combined_names(self.labels.op_name(combined))
        return len(names) == len(combined.proto.operand_ids)

    def _is_blank(self, item: Instruction, depth: int = 0) -> bool:
        """Says whether a value is made of constants alone, as the arrays that a scan fills are."""
        proto = item.proto
        if proto.opcode == "custom-call":
            return proto.custom_call_target == "AllocateBuffer"
        makers = "bitcast", "broadcast", "constant", "copy", "fusion", "get-tuple-element"
        if proto.opcode not in makers or depth > _MAX_BLANK_DEPTH or len(proto.operand_ids) > 2:
            return False
        operands = self._index.owner(item).operands(item)
        return all(self._is_blank(operand, depth + 1) for operand in operands)

    def _loop_states(self, item: Instruction, index: ShapeIndex) -> Iterator[_Value]:
        """Yields each part of a loop's state that starts as this value, and then as its copies."""
        values, seen = [(item, index)], {id(item.proto)}
        for value in values:
            for reader, position, part in self._uses(*value):
                if reader.opcode == "while":
                    yield reader, part
                elif reader.opcode == "call":
                    values += self._parameters(reader, position, part)
                elif reader.opcode in (*_VIEWS, "copy") and id(reader.proto) not in seen:
                    seen.add(id(reader.proto))
                    values.append((reader, part))

    def _consumer(self, item: Instruction, index: ShapeIndex) -> _Search:
        found = yield from _first_named(self._consumer_steps(item, index))
        # An optimizer's update is no later step in the expansion of the gradient that it reads.
        if is_named(found) and not self.labels.is_backward(found) and self._is_product(item):
            for operand in self._index.owner(item).operands(item):
                if self.labels.is_backward((yield self._producer, operand, ())):
                    return None
        return found

    def _is_product(self, item: Instruction) -> bool:
        bodies = self._index.callees(item.proto) if item.opcode == "fusion" else []
        fused = (each for body in bodies for each in body.proto.instructions)
        return any(each.opcode in ("convolution", "dot") for each in (item.proto, *fused))

    def _consumer_steps(self, item: Instruction, index: ShapeIndex) -> Iterator[_Step]:
        for reader, position, part in self._uses(item, index):
            if reader.opcode in _VIEWS:
                yield self._consumer, reader, part
            elif reader.opcode in CONTROL_FLOW:
                yield from ((self._consumer, *v) for v in self._parameters(reader, position, part))
            elif is_combined(reader) and self._names_its_parts(reader):
                result = (1,) if reader.opcode in RESULT_IS_SECOND else ()
                yield self._reader, reader, (*result, position)
            else:
                yield self._reader, reader, ()
        within = self._index.owner(item)
        if within.is_root(item):
            yield from (
                (self._reader, each, ()) for each in self._index.callers(within.computation)
            )

    def _reader(self, item: Instruction, index: ShapeIndex) -> _Search:
        """Gives an instruction's own origin, or else its consumer's. A loop stands for its body."""
        if item.opcode in CONTROL_FLOW:
            found = self.labels.of(item)
        else:
            found = yield self._producer, item, index
        if is_named(found) or (found and item.opcode == "while"):
            return found
        consumer = yield self._consumer, item, index
        return _best([consumer, None if is_argument(found) else found])

    def _uses(
        self, item: Instruction, index: ShapeIndex
    ) -> Iterator[tuple[Instruction, int, ShapeIndex]]:
        """Yields each reader of a value, the operand's position, and the value's index there."""
        if (readers := self._readers.get(id(item.proto))) is None:
            within, readers = self._index.owner(item), defaultdict(list)
            for rank, position in sorted(within.edges().uses.get(within.rank(item), ())):
                reader = within.views[rank]
                if position < len(reader.proto.operand_ids):
                    element = reader.tuple_index if reader.opcode == "get-tuple-element" else None
                    readers[element].append((reader, position))
            self._readers[id(item.proto)] = readers
        for element in (index[0], None) if index else list(readers):
            for reader, position in readers.get(element, ()):
                part = index if element is None else index[1:]
                yield reader, position, (position, *part) if reader.opcode == "tuple" else part

    def _parameters(self, caller: Instruction, position: int, index: ShapeIndex) -> list[_Value]:
        """Returns the parameter to which control flow passes an operand, if it passes it on."""
        which, number = (position - 1, 0) if caller.opcode == "conditional" else (0, position)
        return [
            (parameter, index)
            for callee in self._index.callees(caller.proto)[which : which + 1]
            for parameter in self._index.of(callee).parameters()[number : number + 1]
        ]

    def _operand(self, item: Instruction, number: int) -> list[Instruction]:
        """Returns one operand, or none if the instruction lacks it."""
        ids = item.proto.operand_ids[number : number + 1]
        return self._index.owner(item).resolve(ids, item, "operand_ids")


def _first_named(steps: Iterable[_Step]) -> _Search:
    answers = []
    for step in steps:
        answers.append((yield step))
        if is_named(answers[-1]):
            break
    return _best(answers)


def _best(answers: Iterable[Label | None]) -> Label | None:
    return max(filter(None, answers), key=lambda found: found.quality, default=None)


def is_combined(item: Instruction) -> bool:
    return item.opcode.removesuffix("-start") in COMBINABLE and len(item.proto.operand_ids) > 1


def _within_result(item: Instruction, index: ShapeIndex) -> ShapeIndex:
    return index[1:] if item.opcode in RESULT_IS_SECOND else index
