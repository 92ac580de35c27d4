"""Finds what would make XLA refuse a module, abort or hang on it, or ignore an edit to it.

Each row of the table in docs/checking.md is one function here. One pass applies the rules for
computations and instructions, and the rules for the whole module follow. They all read the pb2
messages, and so also see edits made through `.proto`, which the index misses.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

from xla_protos._core.schema.errors import excerpt, printable
from xla_protos._core.schema.public import public_in
from xla_protos.hlo._base import references
from xla_protos.hlo._base.devices import GROUPED
from xla_protos.hlo._base.ids import LOCAL_MASK, InstructionIdTable
from xla_protos.hlo._base.names import sanitized
from xla_protos.hlo._base.references import INPUT_FIELDS, OWNS_CALLEE, Role, fields_with, thread_of
from xla_protos.hlo._base.shape_trees import (
    array_at,
    compatible,
    same_size,
    subshape,
    without_layout,
)
from xla_protos.hlo._base.types import ComputationPb, InstructionPb, ModulePb, ShapePb
from xla_protos.hlo._check import well_formed
from xla_protos.hlo._module import Module, proto_of_module
from xla_protos.pb2.xla.xla_data_pb2 import OpMetadata

_Findings: TypeAlias = Iterator[tuple[ModulePb | ComputationPb | InstructionPb, str]]

# XLA makes a slot for every local id up to a computation's largest. This many take about 200 MB.
_MAX_UNUSED_IDS = 10_000_000
NO_LITERAL = "is a constant with no literal"  # The one problem that HLO text can print.
(_CONFIG_PAYLOAD,) = fields_with(references.INSTRUCTION, Role.PAYLOAD_ID)
(_METADATA_PAYLOAD,) = fields_with(references.METADATA, Role.PAYLOAD_ID)
# A method is slow to look up on a pb2 instance.
_instruction_has: Callable[[InstructionPb, Any], bool] = InstructionPb.HasField
_metadata_has: Callable[[OpMetadata, Any], bool] = OpMetadata.HasField
_encode_shape = ShapePb.SerializeToString


@public_in("xla_protos.hlo")
class Problem(NamedTuple):
    """A breach of one rule. `where` is the name of the instruction, computation or module."""

    where: str
    message: str

    def __str__(self) -> str:
        return printable(f"{self.where}: {self.message}")


def check(module: Module) -> list[Problem]:
    """Returns what is wrong with a module's structure. Bad content never makes it raise.

    It doesn't infer shapes, or judge an opcode or the values of its attributes: XLA does that.
    """
    program = _Program(proto_of_module(module))
    found: list[tuple[Any, str]] = []
    for computation in program.proto.computations:
        body = _Body(program, computation)
        for rule in _COMPUTATION_RULES:
            found += rule(body)
        for instruction, opcode in zip(body.instructions, body.opcodes, strict=True):
            if opcode in _OPCODE_RULES:
                for opcode_rule in _OPCODE_RULES[opcode]:
                    found += [(instruction, message) for message in opcode_rule(instruction, body)]
        program.add(body)
    for module_rule in _MODULE_RULES:
        found += module_rule(program)
    problems = [Problem(subject.name or f"id {subject.id}", message) for subject, message in found]
    return problems + list(_unique_names(program))


class _Program:
    """A module, and what the rules need from the computations that have been checked so far."""

    def __init__(self, proto: ModulePb) -> None:
        self.proto = proto
        self.computations = {computation.id: computation for computation in proto.computations}
        self.names: list[str] = []
        self.parameter_counts: dict[int, int] = {}  # The keys of both are computation ids.
        self.callers: dict[int, list[InstructionPb]] = defaultdict(list)
        self.root: InstructionPb | None = None  # Of the entry computation.
        self.parameters: list[InstructionPb] = []  # Of the entry computation.
        self.sound_scalars: set[Hashable] = set()
        self._shape_faults: dict[bytes, list[str]] = {}

    def shape_faults(self, shape: ShapePb) -> list[str]:
        if (encoded := _encode_shape(shape)) not in self._shape_faults:
            self._shape_faults[encoded] = list(well_formed.shape_faults(shape))
        return self._shape_faults[encoded]

    def add(self, body: "_Body") -> None:
        self.names += body.names
        self.parameter_counts[body.proto.id] = len(body.parameters)
        for position, callee_ids in body.callee_ids.items():
            for callee_id in callee_ids:
                self.callers[callee_id].append(body.instructions[position])
        if body.proto.id == self.proto.entry_computation_id:  # XLA never goes by the name.
            self.root, self.parameters = body.find(body.proto.root_id), body.parameters


class _Body:
    """One computation, with the fields that several rules need read once."""

    def __init__(self, program: _Program, proto: ComputationPb) -> None:
        self.program, self.proto = program, proto
        self.instructions = instructions = proto.instructions[:]
        self.ids = [each.id for each in instructions]
        self.names = [each.name for each in instructions]
        self.opcodes = [each.opcode for each in instructions]
        self.operand_ids = [each.operand_ids[:] for each in instructions]
        self.callee_ids = self._where_set("called_computation_ids")
        self.control_ids = self._where_set("control_predecessor_ids")
        self.positions = InstructionIdTable(proto, self.ids, range(len(self.ids)))
        self.parameters = [
            instructions[at] for at, op in enumerate(self.opcodes) if op == "parameter"
        ]

    def _where_set(self, field: str) -> dict[int, list[int]]:
        lists = map(attrgetter(field), self.instructions)
        return {position: ids[:] for position, ids in enumerate(lists) if ids}

    def find(self, reference: int) -> InstructionPb | None:
        position = self.positions.find(reference)
        return None if position is None else self.instructions[position]

    def late_inputs(self, order: Iterable[int]) -> Iterator[tuple[InstructionPb, str, int]]:
        """Yields (instruction, field, id) for each input that doesn't come earlier in `order`."""
        earlier: set[int] = set()
        for position in order:
            if not earlier.issuperset(self.operand_ids[position]) or position in self.control_ids:
                for field in INPUT_FIELDS:
                    for reference in getattr(self.instructions[position], field):
                        if (found := self.find(reference)) is None or found.id not in earlier:
                            yield self.instructions[position], field, reference
            earlier.add(self.ids[position])


def _inputs(body: _Body) -> _Findings:
    if body.positions.find(body.proto.root_id) is None:
        yield body.proto, f"has the dangling root_id {body.proto.root_id}"
    for reader, field, reference in body.late_inputs(range(len(body.ids))):
        if (late := body.find(reference)) is None:
            yield reader, f"has the dangling id {reference} in {field}: its computation lacks it"
        else:
            yield reader, f"is not stored after {excerpt(late.name)}, which is in its {field}"


def _callees(body: _Body) -> _Findings:
    for position, callee_ids in body.callee_ids.items():
        caller, given = body.instructions[position], len(body.operand_ids[position])
        for number in callee_ids:
            callee = body.program.computations.get(number)
            if callee is None:
                yield caller, f"has the dangling id {number} in called_computation_ids"
            elif (taken := body.program.parameter_counts.get(number)) is None:
                yield caller, f"is not stored after {excerpt(callee.name)}, which it calls"
            elif given != taken and caller.opcode in ("call", "fusion"):
                name = excerpt(callee.name)
                yield caller, f"passes {given} operands to {name}, which has {taken} parameters"


def _payloads(body: _Body) -> _Findings:
    for item in body.instructions:
        has_config = _instruction_has(item, _CONFIG_PAYLOAD)
        if has_config or _metadata_has(item.metadata, _METADATA_PAYLOAD):
            for path, payload in references.interned_payloads(item):
                if not 0 <= payload.id < len(body.program.proto.payloads):
                    yield item, f"has the dangling {path}.id {payload.id}"
        if has_config and item.backend_config:
            remedy = "use Module.set_config"
            yield item, f"has a backend_config that XLA ignores, beside its payload; {remedy}"


def _ids(body: _Body) -> _Findings:
    if not 0 <= (number := body.proto.id) < 2**31:
        yield body.proto, f"has the id {number}, outside 0 to 2**31"
    if number in body.program.parameter_counts:
        yield body.proto, f"shares the id {number} with another computation"
    limit = _MAX_UNUSED_IDS + len(body.program.names) + len(body.ids)
    for instruction, number in zip(body.instructions, body.ids, strict=True):
        if number < 0 or number & LOCAL_MASK >= limit:
            yield instruction, f"has the id {number}, but local ids must be dense, from 0"
        last = body.find(number & LOCAL_MASK) if body.positions.repeated else None
        if last is not None and last is not instruction:
            yield instruction, f"has the same local id as {excerpt(last.name)}"


def _required_fields(body: _Body) -> _Findings:
    if not body.proto.name:
        yield body.proto, "is a computation with no name"
    for at, instruction in enumerate(body.instructions):
        if not body.names[at]:
            yield instruction, f"has no name, in {excerpt(body.proto.name)}"
        callees = len(body.callee_ids[at]) if at in body.callee_ids else 0
        for fault in well_formed.arity_faults(body.opcodes[at], len(body.operand_ids[at]), callees):
            yield instruction, fault
        for fault in body.program.shape_faults(instruction.shape):
            yield instruction, fault


def _parameters(body: _Body) -> _Findings:
    unused = set(range(len(body.parameters)))
    for parameter in body.parameters:
        if (number := parameter.parameter_number) not in unused:
            rule = f"they must be 0 to {len(body.parameters) - 1}, each once"
            yield parameter, f"has the parameter_number {number}, but {rule}"
        unused.discard(number)


def _sequence(body: _Body) -> _Findings:
    sequence = body.program.proto.schedule.sequences.get(body.proto.id)
    if sequence is None or (ids := sequence.instruction_ids[:]) == body.ids:
        return  # The rule for inputs covers the stored order.
    order: dict[int, None] = {}
    for reference in ids:
        if (position := body.positions.find(reference)) is None:
            yield body.proto, f"has the dangling id {reference} in the schedule"
        elif position in order:
            yield body.instructions[position], "is in the schedule twice"
        else:
            order[position] = None
    for reader, _, reference in body.late_inputs(order):
        if (late := body.find(reference)) is not None:
            yield reader, f"is not scheduled after {excerpt(late.name)}"
    for position, instruction in enumerate(body.instructions):
        if position not in order:
            yield instruction, "is not in the schedule"


def _attributes(instruction: InstructionPb, body: _Body) -> Iterator[str]:
    return well_formed.attribute_faults(instruction)


def _constant(constant: InstructionPb, body: _Body) -> Iterator[str]:
    literal, shape = constant.literal, constant.shape
    is_scalar = not shape.dimensions and not shape.tuple_shapes  # Scalars repeat, and are small.
    key = (_encode_shape(shape), literal.SerializeToString()) if is_scalar else None
    if not _instruction_has(constant, "literal"):
        yield NO_LITERAL
    elif key not in body.program.sound_scalars:
        yield from (faults := list(well_formed.literal_faults(literal, shape)))
        if key and not faults:
            body.program.sound_scalars.add(key)


def _tuple_index(reader: InstructionPb, body: _Body) -> Iterator[str]:
    ids, index = reader.operand_ids, reader.tuple_index
    operand = body.find(ids[0]) if ids else None
    if operand is not None and not 0 <= index < len(operand.shape.tuple_shapes):
        yield f"has the tuple_index {index}, which {excerpt(operand.name)} lacks"


def _operand_aliases(instruction: InstructionPb, body: _Body) -> Iterator[str]:
    for alias in instruction.output_operand_aliasing:
        if subshape(instruction.shape, index := alias.output_shape_index[:]) is None:
            yield f"has no output at {excerpt(index)}, which output_operand_aliasing names"
        number, index = alias.operand_index, alias.operand_shape_index[:]
        if not 0 <= number < len(instruction.operand_ids):
            yield f"has no operand {number}, which output_operand_aliasing names"
            continue
        operand = body.find(instruction.operand_ids[number])
        if operand is not None and subshape(operand.shape, index) is None:
            yield f"aliases {excerpt(index)} of {excerpt(operand.name)}, which is out of range"


def _replica_groups(collective: InstructionPb, body: _Body) -> Iterator[str]:
    form = collective.WhichOneof("replica_group_list") if collective.replica_groups else None
    if form == "collective_device_list":
        yield f"has {form}, which XLA ignores beside replica_groups"
    elif form:
        yield f"has replica_groups, which XLA ignores beside {form}"


def _owned_callees(program: _Program) -> _Findings:
    for number, callers in program.callers.items():
        if len(callers) > 1 and number in program.computations:
            opcodes = {caller.opcode for caller in callers}
            # Every step of an async operation may name the callee, and two starts may share it.
            if opcodes & OWNS_CALLEE and not all(each.startswith("async-") for each in opcodes):
                owner, other, *_ = sorted(callers, key=lambda each: each.opcode not in OWNS_CALLEE)
                names = f"{excerpt(owner.name)}, but {excerpt(other.name)}"
                yield program.computations[number], f"belongs to {names} calls it too"


def _entry(program: _Program) -> _Findings:
    module, name = program.proto, program.proto.entry_computation_name
    if (entry := program.computations.get(module.entry_computation_id)) is None:
        yield module, f"has the dangling entry_computation_id {module.entry_computation_id}"
    elif name != entry.name and any(other.name == name for other in module.computations):
        yield module, f"has the entry_computation_name {excerpt(name)}, but XLA goes by the id"
    if program.root is not None and without_layout(program.root.shape):
        opcodes = {caller.opcode for callers in program.callers.values() for caller in callers}
        if "fusion" in opcodes or module.HasField("schedule"):
            yield program.root, "is the root of a compiled module, but has no layout"


def _signature(program: _Program) -> _Findings:
    module, signature = program.proto, program.proto.host_program_shape
    if not module.HasField("host_program_shape"):
        yield module, "has no host_program_shape"
    elif program.root is not None:
        count, shapes = len(program.parameters), dict(enumerate(signature.parameters))
        for field in "parameters", "parameter_names":
            if (listed := len(getattr(signature, field))) != count:
                yield module, f"has {listed} host_program_shape.{field}, for {count} parameters"
        faults = map(program.shape_faults, [*shapes.values(), signature.result])
        for fault in dict.fromkeys(chain.from_iterable(faults)):
            yield module, f"host_program_shape {fault}"
        pairs = [
            (each, shapes.get(each.parameter_number, each.shape)) for each in program.parameters
        ]
        for instruction, shape in [*pairs, (program.root, signature.result)]:
            if instruction.shape != shape and not compatible(instruction.shape, shape):
                yield instruction, "has another shape than host_program_shape gives it"


def _schedule(program: _Program) -> _Findings:
    if not program.proto.HasField("schedule"):
        return
    computations, scheduled = program.computations, set(program.proto.schedule.sequences)
    threads = {thread_of(computations[number]) for number in scheduled & computations.keys()}
    for number, computation in computations.items():
        callers = {caller.opcode for caller in program.callers.get(number, ())}
        runs = callers and "fusion" not in callers and thread_of(computation) in threads
        if number not in scheduled and (runs or number == program.proto.entry_computation_id):
            yield computation, "has no sequence in the schedule"


def _donated_parameters(program: _Program) -> _Findings:
    parameters = {each.parameter_number: each for each in program.parameters}
    aliased = set()
    for field in "input_output_alias", "buffer_donor":
        for entry in getattr(program.proto, field).entries if program.root else ():
            number, index = entry.parameter_number, entry.parameter_shape_index[:]
            if number not in parameters:
                yield program.proto, f"has no parameter {number}, which {field} names"
            elif array_at(parameters[number].shape, index) is None:
                yield parameters[number], f"has no array at {excerpt(index)}, which {field} names"
            elif (number, *index) in aliased:
                yield parameters[number], f"is given away twice, the second time by {field}"
            if field == "input_output_alias":  # XLA lets a donor repeat.
                aliased.add((number, *index))


def _aliased_outputs(program: _Program) -> _Findings:
    if (root := program.root) is None:
        return
    parameters = {each.parameter_number: each for each in program.parameters}
    aliased = set()
    for alias in program.proto.input_output_alias.entries:
        index, parameter = alias.output_shape_index[:], parameters.get(alias.parameter_number)
        given = parameter and array_at(parameter.shape, alias.parameter_shape_index)
        if (output := array_at(root.shape, index)) is None:
            yield root, f"has no array at {excerpt(index)}, which input_output_alias names"
        elif parameter and given and not same_size(given, output):
            name = excerpt(parameter.name)
            yield root, f"has an alias at {excerpt(index)} to {name}, of another size"
        if tuple(index) in aliased:
            yield root, f"has two aliases at {excerpt(index)}"
        aliased.add(tuple(index))


def _unique_names(program: _Program) -> Iterator[Problem]:
    computations = [computation.name for computation in program.proto.computations]
    for kind, names in ("instructions", program.names), ("computations", computations):
        as_read = list(map(sanitized, names))
        clashes = {name: count for name, count in Counter(as_read).items() if name and count > 1}
        for name, read in zip(names, as_read, strict=True):
            if read in clashes:
                note = "" if read == name else f" once XLA has changed it to {excerpt(read)}"
                yield Problem(name, f"is the name of {clashes.pop(read)} {kind}{note}")


_COMPUTATION_RULES = _inputs, _callees, _payloads, _ids, _required_fields, _parameters, _sequence
_MODULE_RULES = _owned_callees, _entry, _signature, _schedule, _donated_parameters, _aliased_outputs
_OPCODES_OF_RULES: dict[Callable[[InstructionPb, _Body], Iterator[str]], Iterable[str]] = {
    _attributes: well_formed.REQUIRED_ATTRIBUTES,
    _constant: ["constant"],
    _tuple_index: ["get-tuple-element"],
    # An async-start may alias an operand or an output that only a later step supplies.
    _operand_aliases: references.ALIASES_OPERANDS - {"async-start"},
    _replica_groups: [*GROUPED, *(f"{opcode}-start" for opcode in GROUPED)],
}
_OPCODE_RULES = {
    opcode: [rule for rule, opcodes in _OPCODES_OF_RULES.items() if opcode in opcodes]
    for opcode in chain.from_iterable(_OPCODES_OF_RULES.values())
}
