"""Gives a module's entry the signature that JAX calls: arrays in and arrays out, none donated."""

from collections.abc import Iterator

from xla_protos import xla
from xla_protos._core.schema.errors import ContentError
from xla_protos._elements import ELEMENTS, TOKEN
from xla_protos.hlo._base.references import Role, clear_fields
from xla_protos.hlo._base.shape_trees import leaves
from xla_protos.hlo._base.shapes import array_shape, format_shape
from xla_protos.hlo._base.types import Computation, Instruction
from xla_protos.hlo._editing.edit import Edit
from xla_protos.hlo._jax.tuples import add_copy, elements, tuple_of
from xla_protos.hlo._module import Module


def signature_of(module: Module) -> xla.ProgramShapeProto:
    """Returns the shapes of the entry's parameters and root."""
    parameters = [module.shape(each) for each in module.parameters(module.entry)]
    return xla.ProgramShapeProto(parameters=parameters, result=module.root(module.entry).shape)


def flat_signature(module: Module) -> xla.ProgramShapeProto:
    """Returns the arrays in the entry's parameters and result, row-major, and without tokens."""
    parameters = [a for p in module.parameters(module.entry) for a in _arrays(module.shape(p))]
    results = list(_arrays(module.shape(module.root(module.entry))))
    result = xla.ShapeProto(element_type=xla.PrimitiveType.TUPLE, tuple_shapes=results)
    return xla.ProgramShapeProto(parameters=parameters, result=result)


def _arrays(shape: xla.ShapeProto) -> Iterator[xla.ShapeProto]:
    for _, leaf in leaves(shape.proto):
        if leaf.element_type in ELEMENTS and not any(leaf.is_dynamic_dimension):
            yield array_shape(xla.PrimitiveType(leaf.element_type), leaf.dimensions)
        elif leaf.element_type != TOKEN:
            text = format_shape(xla.ShapeProto.wrap(leaf))
            raise ContentError(f"JAX has no array for {text}, which the module takes or returns")


def stub_module(name: str, signature: xla.ProgramShapeProto) -> Module:
    """Returns a module with this signature, which is only there to be replaced."""
    stub = Module(xla.HloModuleProto(name=name))
    with stub.edit() as edit:
        entry = edit.add_computation(Computation(name="main"))
        stub.message.entry_computation_id = entry.id
        for shape in signature.parameters:
            edit.add(entry, Instruction(opcode="parameter", shape=shape))
        result = Instruction(opcode="custom-call", custom_call_target=name, shape=signature.result)
        edit.set_root(edit.add(entry, result))
    return stub


def set_signature(module: Module, signature: xla.ProgramShapeProto) -> None:
    """Makes a module take and return the same arrays in the form of a flat signature."""
    clear_fields(module.message.proto, Role.SIGNATURE)
    module.message.device_assignment = None
    entry, shapes = module.entry, iter(signature.parameters)
    with module.edit() as edit:
        for old in module.parameters(entry):
            edit.replace_uses(old, _from_new_parameters(module, edit, module.shape(old), shapes))
            edit.remove(old)
        result = signature.result or xla.ShapeProto()
        is_tuple = result.element_type == xla.PrimitiveType.TUPLE
        arrays = _taken_apart(module, edit, module.root(entry))
        pairs = zip(list(arrays), result.tuple_shapes if is_tuple else [result], strict=True)
        outputs = [_laid_out(module, edit, array, shape) for array, shape in pairs]
        edit.set_root(tuple_of(edit, entry, outputs) if is_tuple else outputs[0])
    module.message.host_program_shape = entry.program_shape


def _from_new_parameters(
    module: Module, edit: Edit, shape: xla.ShapeProto, flat: Iterator[xla.ShapeProto]
) -> Instruction:
    if shape.element_type == xla.PrimitiveType.TOKEN:
        return edit.add(module.entry, Instruction(opcode="after-all", shape=shape))
    if shape.element_type == xla.PrimitiveType.TUPLE:
        parts = [_from_new_parameters(module, edit, part, flat) for part in shape.tuple_shapes]
        return tuple_of(edit, module.entry, parts)
    parameter = edit.add(module.entry, Instruction(opcode="parameter", shape=next(flat)))
    return _laid_out(module, edit, parameter, shape)


def _taken_apart(module: Module, edit: Edit, value: Instruction) -> Iterator[Instruction]:
    if (kind := module.shape(value).element_type) == xla.PrimitiveType.TUPLE:
        for element in elements(module, edit, value):
            yield from _taken_apart(module, edit, element)
    elif kind != xla.PrimitiveType.TOKEN:
        yield value


def _laid_out(module: Module, edit: Edit, array: Instruction, shape: xla.ShapeProto) -> Instruction:
    is_same = format_shape(module.shape(array)) == format_shape(shape)
    return array if is_same else add_copy(module, edit, array, shape)
