"""The rules for a whole module: its call graph, entry, signature, schedule, aliases and loops."""

from contextlib import suppress
from itertools import chain

from xla_protos._core.schema.errors import ContentError, excerpt
from xla_protos.hlo._base.references import OWNS_CALLEE, thread_of
from xla_protos.hlo._base.shape_trees import array_at, compatible, same_size, without_layout
from xla_protos.hlo._check.scans import Findings, ModuleScan, encode_shape
from xla_protos.hlo._queries.call_graph import CallGraph
from xla_protos.hlo._queries.configs import config_bytes
from xla_protos.hlo._queries.loops import LoopReader, stated_trip_count


def _check_owned_callees(program: ModuleScan) -> Findings:
    for number, callers in program.callers.items():
        if len(callers) > 1 and number in program.computations:
            opcodes = {caller.opcode for caller in callers}
            # Every step of an async operation may name the callee, and two starts may share it.
            if opcodes & OWNS_CALLEE and not all(each.startswith("async-") for each in opcodes):
                owner, other, *_ = sorted(callers, key=lambda each: each.opcode not in OWNS_CALLEE)
                names = f"{excerpt(owner.name)}, but {excerpt(other.name)}"
                yield program.computations[number], f"belongs to {names} calls it too"


def _check_entry(program: ModuleScan) -> Findings:
    module, name = program.proto, program.proto.entry_computation_name
    if (entry := program.computations.get(module.entry_computation_id)) is None:
        yield module, f"has the dangling entry_computation_id {module.entry_computation_id}"
    elif name != entry.name and any(other.name == name for other in module.computations):
        yield module, f"has the entry_computation_name {excerpt(name)}, but XLA goes by the id"
    if program.is_compiled and program.root is not None and without_layout(program.root.shape):
        yield program.root, "is the root of a compiled module, but has no layout"


def _check_signature(program: ModuleScan) -> Findings:
    module, signature = program.proto, program.proto.host_program_shape
    if not module.HasField("host_program_shape"):
        yield module, "has no host_program_shape"
    elif program.root is not None:
        count, shapes = len(program.parameters), dict(enumerate(signature.parameters))
        for field in "parameters", "parameter_names":
            if (listed := len(getattr(signature, field))) != count:
                yield module, f"has {listed} host_program_shape.{field}, for {count} parameters"
        encoded = map(encode_shape, [*shapes.values(), signature.result])
        faults = map(program.shape_faults, encoded)
        for fault in dict.fromkeys(chain.from_iterable(faults)):
            yield module, f"host_program_shape {fault}"
        pairs = [
            (each, shapes.get(each.parameter_number, each.shape)) for each in program.parameters
        ]
        for instruction, shape in [*pairs, (program.root, signature.result)]:
            if instruction.shape != shape and not compatible(instruction.shape, shape):
                yield instruction, "has another shape than host_program_shape gives it"


def _check_schedule(program: ModuleScan) -> Findings:
    if not program.proto.HasField("schedule"):
        return
    computations, scheduled = program.computations, set(program.proto.schedule.sequences)
    threads = {thread_of(computations[number]) for number in scheduled & computations.keys()}
    for number, computation in computations.items():
        callers = {caller.opcode for caller in program.callers.get(number, ())}
        runs = callers and "fusion" not in callers and thread_of(computation) in threads
        if number not in scheduled and (runs or number == program.proto.entry_computation_id):
            yield computation, "has no sequence in the schedule"


def _check_donated_parameters(program: ModuleScan) -> Findings:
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


def _check_aliased_outputs(program: ModuleScan) -> Findings:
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


def _check_trip_counts(program: ModuleScan) -> Findings:
    reader = LoopReader(CallGraph(program.proto))
    for loop in program.loops:
        with suppress(ContentError):  # The rule for payloads reports a dangling id.
            stated = stated_trip_count(config_bytes(program.proto, loop.item))
            if stated is not None and (counter := reader.counter(loop)) and counter.trips != stated:
                truth = "no fixed count" if counter.trips is None else counter.trips
                states = f"has the known_trip_count {stated}"
                yield loop.item, f"{states}, but its condition gives {truth}"


MODULE_RULES = (
    _check_owned_callees,
    _check_entry,
    _check_signature,
    _check_schedule,
    _check_donated_parameters,
    _check_aliased_outputs,
    _check_trip_counts,
)
