"""The rules for what a module says of its entry computation's parameters and result."""

from collections.abc import Iterator

from xla_protos._schema.errors import excerpt
from xla_protos._schema.pool import Proto
from xla_protos.hlo import _check_parts as parts
from xla_protos.hlo._ids import LOCAL_MASK
from xla_protos.hlo._shape_trees import array_at, compatible, same_size, without_layout


def entry_problems(
    module: Proto, entry: Proto, parameters: list[Proto], has_fusions: bool
) -> Iterator[tuple[Proto, str]]:
    """Yields each problem after the instruction, computation or module that has it."""
    name = module.entry_computation_name
    if name != entry.name and any(other.name == name for other in module.computations):
        yield module, f"has the entry_computation_name {excerpt(name)}, but XLA goes by the id"
    wanted = entry.root_id & LOCAL_MASK
    root = next((i for i in reversed(entry.instructions) if i.id & LOCAL_MASK == wanted), None)
    if root is None:
        return
    if (has_fusions or module.HasField("schedule")) and without_layout(root.shape):
        yield root, "is the root of a compiled module, but has no layout"
    by_number = {parameter.parameter_number: parameter for parameter in parameters}
    yield from _program_shape(module, root, parameters)
    yield from _aliases(module, root, by_number)


def _program_shape(
    module: Proto, root: Proto, parameters: list[Proto]
) -> Iterator[tuple[Proto, str]]:
    if not module.HasField("host_program_shape"):
        yield module, "has no host_program_shape"
        return
    host = module.host_program_shape
    shapes = host.parameters[:]
    for field in ("parameters", "parameter_names"):
        if (count := len(getattr(host, field))) != len(parameters):
            yield (
                module,
                f"has {count} host_program_shape.{field}, for {len(parameters)} parameters",
            )
    for shape in {s.SerializeToString(): s for s in [*shapes, host.result]}.values():
        yield from ((module, f"host_program_shape {message}") for message in parts.shape(shape))
    pairs = [(p, shapes[n]) for p in parameters if 0 <= (n := p.parameter_number) < len(shapes)]
    for item, shape in [*pairs, (root, host.result)]:
        if item.shape != shape and not compatible(item.shape, shape):
            yield item, "has another shape than host_program_shape gives it"


def _aliases(
    module: Proto, root: Proto, parameters: dict[int, Proto]
) -> Iterator[tuple[Proto, str]]:
    outputs, inputs = set(), set()
    for field in ("input_output_alias", "buffer_donor"):
        for entry in getattr(module, field).entries:
            number, index = entry.parameter_number, tuple(entry.parameter_shape_index)
            if number not in parameters:
                yield module, f"has no parameter {number}, which {field} names"
                continue
            parameter = parameters[number]
            given = array_at(parameter.shape, index)
            if given is None:
                yield parameter, f"has no array at {excerpt(list(index))}, which {field} names"
            if (number, index) in inputs:
                yield parameter, f"is given away twice, the second time by {field}"
            if field == "buffer_donor":
                continue
            inputs.add((number, index))
            output = tuple(entry.output_shape_index)
            result, at = array_at(root.shape, output), excerpt(list(output))
            if result is None:
                yield root, f"has no array at {at}, which {field} names"
            elif given is not None and not same_size(given, result):
                yield root, f"has an alias at {at} to {excerpt(parameter.name)}, of another size"
            if output in outputs:
                yield root, f"has two aliases at {at}"
            outputs.add(output)
