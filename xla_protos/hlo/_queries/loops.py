"""Works out how often a `while` runs from the loop itself, whatever count its config states.

It evaluates scalar integers symbolically, each as a constant plus at most one part of the loop's
state. That recognizes a counter that starts at a constant, and moves by a constant until a
comparison with a constant fails. The constants may be carried in the state, or passed by a caller.
"""

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

from xla_protos._core.schema.errors import ContentError
from xla_protos._elements import ELEMENTS, Element
from xla_protos.hlo._base.ids import LOCAL_MASK, entry_id
from xla_protos.hlo._base.shape_trees import ShapeIndex
from xla_protos.hlo._base.types import ComputationPb, InstructionPb
from xla_protos.hlo._queries.call_graph import CallGraph, Finder, Site
from xla_protos.hlo._queries.config_keys import value_at
from xla_protos.hlo._queries.configs import config_bytes, plain_json

_MAX_EVALUATIONS = 1000  # For one loop, so that reading all loops is linear. It also ends a cycle.
_MAX_SIMULATED_TRIPS = 2**16  # Takes a 16-bit counter all the way round.
_KEEPS_VALUE = {"add-dependency", "bitcast", "broadcast", "copy", "opt-barrier", "reshape"}
_HOLDS = {name: getattr(operator, name.lower()) for name in ("LT", "LE", "GT", "GE", "EQ", "NE")}
_MIRRORED = {"LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE", "EQ": "EQ", "NE": "NE"}


class Counter(NamedTuple):
    """The part of a loop's state that ends the loop. `position` is None if the test is constant.

    `trips` is None if the loop has no fixed count: its start or its bound is an argument of the
    program, or its counter stands still or wraps around and doesn't end it within 65,536 trips.
    """

    position: ShapeIndex | None
    start: int | None
    step: int
    trips: int | None


class _Sum(NamedTuple):
    """A constant, plus the part of the loop's state at `variable`, or plus a program's argument."""

    constant: int
    variable: ShapeIndex | Literal["argument"] | None = None


class _Comparison(NamedTuple):
    direction: str
    left: _Sum
    right: _Sum
    element: Element


# A predicate is the list of the comparisons that must all hold.
_Value: TypeAlias = _Sum | list[_Comparison]
_Parameters: TypeAlias = Callable[[int, ShapeIndex], _Value]  # Gives a part of the nth parameter.


class _UnknownFormError(Exception):
    pass


# A malformed loop has a dangling id, too few operands or callees, or a cycle.
_UNREADABLE = _UnknownFormError, ContentError, LookupError, RecursionError


class LoopReader:
    """Reads the loops of a module."""

    def __init__(self, graph: CallGraph) -> None:
        self._graph, self._evaluations = graph, 0
        self._next_values: dict[tuple[int, ShapeIndex], _Value | None] = {}

    def trip_count(self, loop: Site) -> int | None:
        """Returns the counter's trips. For a loop of another form, returns the stated count."""
        if counter := self.counter(loop):
            return counter.trips
        return stated_trip_count(config_bytes(self._graph.module, loop.item))

    def counter(self, loop: Site) -> Counter | None:
        """Returns None for a loop of any other form, and for a malformed one."""
        self._evaluations = 0
        with suppress(*_UNREADABLE):
            if isinstance(test := self._result(loop.item, 1, (), partial(self._state, loop)), list):
                counters = [self._counter_of(loop, comparison) for comparison in test]
                if len(counters) == 1:
                    return counters[0]
                if all(each.trips is not None for each in counters):
                    return min(counters, key=lambda each: each.trips or 0)
        return None

    def progression(self, loop: Site, position: ShapeIndex) -> tuple[int, int] | None:
        """Returns the start and step of any part of the state that moves by a constant."""
        self._evaluations = 0
        with suppress(*_UNREADABLE):
            return self._progression(loop, position)
        return None

    def _progression(self, loop: Site, position: ShapeIndex) -> tuple[int, int]:
        start = _as_sum(self._passed_by(loop, 0, position))
        advanced = self._advanced(loop, position)
        step, variable = advanced
        if start.variable is None:
            if variable == position:
                return start.constant, step
            if advanced == start:
                return start.constant, 0
            if isinstance(variable, tuple):  # In a pipelined loop, it trails another counter.
                other_start, other_step = self._progression(loop, variable)
                if other_start + step == start.constant + other_step:
                    return start.constant, other_step
        raise _UnknownFormError

    def _counter_of(self, loop: Site, comparison: _Comparison) -> Counter:
        direction, tested, bound, element = comparison
        if isinstance(bound.variable, tuple):
            direction, tested, bound = _MIRRORED[direction], bound, tested
        position = tested.variable if isinstance(tested.variable, tuple) else None
        start, step = _Sum(0, tested.variable), 0
        if position is not None:
            start = _as_sum(self._passed_by(loop, 0, position))
            step, variable = self._advanced(loop, position)
            if variable != position or isinstance(bound.variable, tuple):
                raise _UnknownFormError
        # Adding the largest unsigned number subtracts 1.
        step = _wrap(step, element._replace(name="s"))
        if start.variable and bound.variable:  # They may differ by a constant.
            raise _UnknownFormError
        if start.variable or bound.variable:
            return Counter(position, None if start.variable else start.constant, step, None)
        first = _wrap(start.constant + tested.constant, element)
        trips = _trips(first, step, direction, bound.constant, element)
        return Counter(position, start.constant, step, trips)

    def _next_value(self, loop: InstructionPb, position: ShapeIndex) -> _Value | None:
        """Evaluates a part of the body's result, with every part of the state as a variable."""
        key = loop.called_computation_ids[0], position
        if key not in self._next_values:
            try:
                self._next_values[key] = self._result(loop, 0, position, lambda _, at: _Sum(0, at))
            except _UnknownFormError:
                return None
        return self._next_values[key]

    def _advanced(self, loop: Site, position: ShapeIndex) -> _Sum:
        """Evaluates a part of the body's result, with the state's constant parts filled in."""
        value = self._next_value(loop.item, position)
        if isinstance(value, _Sum) and value.variable == position:
            return value
        return _as_sum(self._result(loop.item, 0, position, partial(self._state, loop)))

    def _state(self, loop: Site, _: int, position: ShapeIndex) -> _Value:
        """Gives the parameter of a loop's body or condition, with its constant parts filled in."""
        if self._is_invariant(loop.item, position):
            return self._passed_by(loop, 0, position)
        return _Sum(0, position)

    def _is_invariant(self, loop: InstructionPb, position: ShapeIndex) -> bool:
        return self._next_value(loop, position) == _Sum(0, position)

    def _passed_by(self, caller: Site, number: int, index: ShapeIndex) -> _Value:
        """Evaluates a part of an operand, as far out as the module's own arguments."""
        find = self._graph.finder(caller.within)
        parameters = partial(self._passed_to, caller.within)
        return self._operand(find, parameters, caller.item, number, index)

    def _passed_to(self, callee: ComputationPb, number: int, index: ShapeIndex) -> _Value:
        """Gives a part of a parameter, if every call passes the same value."""
        if callee.id == entry_id(self._graph.module):
            return _Sum(0, "argument")
        values = []
        for caller in self._graph.callers(callee):
            if caller.item.opcode == "call":
                values.append(self._passed_by(caller, number, index))
            elif caller.item.opcode == "while" and self._is_invariant(caller.item, index):
                values.append(self._passed_by(caller, 0, index))
            elif caller.item.opcode == "conditional":
                branches = enumerate(caller.item.called_computation_ids, 1)
                values += [self._passed_by(caller, n, index) for n, i in branches if i == callee.id]
            else:
                raise _UnknownFormError
        if not values or any(value != values[0] for value in values):
            raise _UnknownFormError
        return values[0]

    def _result(
        self, caller: InstructionPb, number: int, index: ShapeIndex, parameters: _Parameters
    ) -> _Value:
        """Evaluates a part of the result of an instruction's nth callee."""
        callee = self._graph.callee(caller, number)
        find = self._graph.finder(callee)
        return self._evaluate(find, parameters, find(callee.root_id & LOCAL_MASK), index)

    def _operand(
        self,
        find: Finder,
        parameters: _Parameters,
        item: InstructionPb,
        number: int,
        index: ShapeIndex = (),
    ) -> _Value:
        return self._evaluate(find, parameters, find(item.operand_ids[number] & LOCAL_MASK), index)

    def _evaluate(
        self, find: Finder, parameters: _Parameters, item: InstructionPb, index: ShapeIndex
    ) -> _Value:
        self._evaluations += 1
        operand = partial(self._operand, find, parameters, item)
        match item.opcode if self._evaluations <= _MAX_EVALUATIONS else None:
            case "parameter":
                return parameters(item.parameter_number, index)
            case "get-tuple-element":
                return operand(0, (item.tuple_index, *index))
            case "tuple" if index:
                return operand(index[0], index[1:])
            case "constant" if not index:
                return _Sum(_constant(item))
            case "call" | "fusion":
                return self._result(item, 0, index, operand)
            case opcode if opcode in _KEEPS_VALUE:
                # A bitcast may change the type.
                source = find(item.operand_ids[0] & LOCAL_MASK)
                if opcode != "bitcast" or source.shape.element_type == item.shape.element_type:
                    return self._evaluate(find, parameters, source, index)
            case "compare" if item.comparison_direction in _HOLDS:
                element = _integer_type(find(item.operand_ids[0] & LOCAL_MASK))
                left, right = _as_sum(operand(0)), _as_sum(operand(1))
                return [_Comparison(item.comparison_direction, left, right, element)]
            case "and" if isinstance(a := operand(0), list) and isinstance(b := operand(1), list):
                return a + b
            case "add" | "subtract" | "multiply" | "negate" | "convert":
                terms = [_as_sum(operand(number)) for number in range(len(item.operand_ids))]
                constant, variable = _arithmetic(item.opcode, terms)
                return _Sum(_wrap(constant, _integer_type(item)), variable)
        raise _UnknownFormError


def stated_trip_count(config: bytes) -> int | None:
    """Reads plain JSON, as `Module.config` would stop at the keys of a TPU or a newer XLA."""
    known = value_at(plain_json(config) if config else {}, "known_trip_count")
    try:
        count = str(known.get("n", 0))
        return int(count) if count.isdecimal() else None
    except (ValueError, AttributeError, RecursionError):
        return None


def _as_sum(value: _Value) -> _Sum:
    if not isinstance(value, _Sum):
        raise _UnknownFormError
    return value


def _integer_type(instruction: InstructionPb) -> Element:
    """Returns the element type of an instruction whose result is one integer."""
    shape = instruction.shape
    element = ELEMENTS.get(shape.element_type)
    if not (element and element.name[0] in "su" and math.prod(shape.dimensions[:]) == 1):
        raise _UnknownFormError
    return element


def _constant(instruction: InstructionPb) -> int:
    element = _integer_type(instruction)
    data = getattr(instruction.literal, element.field)
    if not data:
        raise _UnknownFormError
    return _wrap(int.from_bytes(data, "little") if isinstance(data, bytes) else data[0], element)


def _arithmetic(opcode: str, terms: list[_Sum]) -> _Sum:
    match opcode, *terms:
        case ("add", _Sum(a, variable), _Sum(b, None)) | ("add", _Sum(a, None), _Sum(b, variable)):
            return _Sum(a + b, variable)
        case "subtract", _Sum(a, variable), _Sum(b, None):
            return _Sum(a - b, variable)
        case "multiply", _Sum(a, None), _Sum(b, None):
            return _Sum(a * b)
        case "negate", _Sum(a, None):
            return _Sum(-a)
        case "convert", _Sum(a, None):
            return _Sum(a)
    raise _UnknownFormError


def _wrap(value: int, element: Element) -> int:
    lowest = -(1 << element.bits - 1) if element.name[0] == "s" else 0
    return (value - lowest) % (1 << element.bits) + lowest


def _trips(first: int, step: int, direction: str, bound: int, element: Element) -> int | None:
    """Counts the values `first`, `first + step`, ... that pass the test before one fails."""
    holds = _HOLDS[direction]
    if not step:
        return None if holds(first, bound) else 0
    # Unless the counter wraps around, the test first fails at the start or next to the bound.
    at_bound = max((bound - first) // step, 0)
    for trips in 0, at_bound, at_bound + 1:
        last = first + trips * step
        if not holds(last, bound) and last == _wrap(last, element):
            return trips
    values = (_wrap(first + trips * step, element) for trips in range(_MAX_SIMULATED_TRIPS))
    return next((trips for trips, value in enumerate(values) if not holds(value, bound)), None)
