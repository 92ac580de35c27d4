"""One module with a bit of everything, which needs no JAX, in each style of id."""

from support.samples import shape
from xla_protos import hlo, xla

Instruction, Computation, Type = xla.HloInstructionProto, xla.HloComputationProto, xla.PrimitiveType
STYLES = {
    "small": lambda computation, local: computation * 10 + local,
    "wide": lambda computation, local: computation << 32 | local,
    "local": lambda computation, local: local,
}


def names(items):
    return [item.name for item in items]


def op(opcode, name="", **fields):
    return Instruction(**{"opcode": opcode, "name": name, "shape": shape(2)} | fields)


def tuple_of(items):
    shapes = [item.shape for item in items]
    return op("tuple", shape=xla.ShapeProto(element_type=Type.TUPLE, tuple_shapes=shapes))


def alias(output, parameter):
    return xla.HloInputOutputAliasProto.AliasEntryProto(
        output_shape_index=output, parameter_number=parameter, kind=xla.Kind.MAY_ALIAS
    )


def _computation(number, name, style, rows):
    """Each row is an instruction and the names of its operands. The last is the root."""
    ids = {item.name: STYLES[style](number, n) for n, (item, *_) in enumerate(rows)}
    for item, *operands in rows:
        item.id, item.operand_ids = ids[item.name], [ids[operand] for operand in operands]
    items = [item for item, *_ in rows]
    parameters = [item for item in items if item.opcode == "parameter"]
    signature = xla.ProgramShapeProto(
        parameters=[item.shape for item in parameters],
        parameter_names=names(parameters),
        result=items[-1].shape,
    )
    return Computation(
        name=name, id=number, instructions=items, root_id=items[-1].id, program_shape=signature
    )


def program(style="wide", scheduled=True):
    """Returns (x + y) * [2, 3] and -abs(y). The second output takes over y's buffer."""
    out = tuple_of([op("add")] * 2)
    out.name = "out"
    fused = [(op("parameter", "f"),), (op("abs", "abs"), "f")]
    called = [(op("parameter", "p"),), (op("negate", "neg"), "p")]
    main = [
        (op("parameter", "x"),),
        (op("parameter", "y", parameter_number=1),),
        (op("constant", "c", literal=xla.LiteralProto(shape=shape(2), f32s=[2, 3])),),
        (op("add", "sum"), "x", "y"),
        (op("fusion", "fusion", fusion_kind="kLoop", called_computation_ids=[1]), "y"),
        (op("multiply", "product"), "sum", "c"),
        (op("call", "call", called_computation_ids=[2]), "fusion"),
        (out, "product", "call"),
    ]
    computations = [
        _computation(number, name, style, rows)
        for number, name, rows in [(1, "fused", fused), (2, "called", called), (3, "main", main)]
    ]
    computations[0].is_fusion_computation = True
    entry = computations[2].instructions
    entry[6].control_predecessor_ids = [entry[3].id]
    sequences = {
        each.id: xla.HloScheduleProto.InstructionSequence(
            instruction_ids=[item.id for item in each.instructions]
        )
        for each in computations[1:]
    }
    return hlo.Module(
        xla.HloModuleProto(
            name="sample",
            computations=computations,
            entry_computation_id=3,
            entry_computation_name="main",
            host_program_shape=computations[2].program_shape,
            input_output_alias=xla.HloInputOutputAliasProto(entries=[alias([1], 1)]),
            schedule=xla.HloScheduleProto(sequences=sequences) if scheduled else None,
        )
    )


def chain(length):
    """Returns a scheduled module of a parameter, then `length` sums that each add it again."""
    rows = [(op("parameter", "n0"),)]
    rows += [(op("add", f"n{n + 1}"), f"n{n}", "n0") for n in range(length)]
    main = _computation(1, "main", "wide", rows)
    order = xla.HloScheduleProto.InstructionSequence(
        instruction_ids=[i.id for i in main.instructions]
    )
    return hlo.Module(
        xla.HloModuleProto(
            computations=[main],
            entry_computation_id=1,
            host_program_shape=main.program_shape,
            schedule=xla.HloScheduleProto(sequences={1: order}),
        )
    )


def answers(module):
    """Everything that a Module says of its graph, by position, with each error's type."""
    instructions, computations = module.instructions(), module.computations()
    places = {id(item.proto): n for n, item in enumerate([*instructions, *computations])}

    def ask(method, *arguments):
        try:
            found = method(*arguments)
        except (ValueError, KeyError) as error:
            return type(error)
        return [places[id(item.proto)] for item in (found if isinstance(found, list) else [found])]

    said = [names(instructions), names(computations), ask(lambda: module.entry)]
    for each in computations:
        said += [ask(method, each) for method in (module.root, module.parameters, module.schedule)]
        said += [ask(module.computation, key) for key in (each.name, each.id)]
    for item in instructions:
        methods = (module.operands, module.users, module.control_predecessors, module.parent)
        said += [ask(method, item) for method in (*methods, module.called_computations)]
        for key in (item.name, item.id):
            said += [ask(module.instruction, key, within) for within in (None, module.parent(item))]
    return said


def insert(opcode, name):
    def change(module, edit):
        old = module.instruction(name)
        edit.replace_uses(old, edit.add(module.parent(old), op(opcode, shape=old.shape), [old]))

    return change


def set_constant(name, value, count=None):
    def change(module, edit):
        literal = module.instruction(name).literal
        (literal.s32s or literal.f32s)[0] = value
        if count is not None:
            module.set_config(module.instruction("loop"), b'{"known_trip_count":{"n":%d}}' % count)

    return change
