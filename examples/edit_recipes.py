"""Edits to a module. Apply one to a lowered module, or pass it to `hlo.hooked`."""

from xla_protos import hlo, xla

Instruction = xla.HloInstructionProto


def negate_dots(module: hlo.Module) -> None:
    """Inserts an instruction: a negate after every dot, in any computation."""
    with module.edit() as edit:
        for dot in module.instructions("dot"):
            parent, new = module.parent(dot), Instruction(opcode="negate", shape=dot.shape)
            is_fused = any(caller.opcode == "fusion" for caller in module.callers(parent))
            if module.message.schedule is not None and not is_fused:
                new = fused(edit, new)
            edit.replace_uses(dot, edit.add(parent, new, [dot]))


def fused(edit: hlo.Edit, unary: Instruction) -> Instruction:
    """Wraps an instruction in a fusion. After the scheduler, the CPU needs that for arithmetic."""
    body = edit.add_computation(xla.HloComputationProto(name=f"fused_{unary.opcode}"))
    parameter = edit.add(body, Instruction(opcode="parameter", shape=unary.shape))
    edit.set_root(edit.add(body, unary, [parameter]))
    return Instruction(
        opcode="fusion", fusion_kind="kLoop", shape=unary.shape, called_computation_ids=[body.id]
    )


def expand_tangents(module: hlo.Module) -> None:
    """Replaces an instruction with a subgraph: tan(x) becomes sin(x) / cos(x)."""
    with module.edit() as edit:
        for tan in module.instructions("tan"):
            parent, operands = module.parent(tan), module.operands(tan)
            parts = [
                edit.add(parent, Instruction(opcode=opcode, shape=tan.shape), operands)
                for opcode in ("sine", "cosine")
            ]
            divide = Instruction(opcode="divide", shape=tan.shape)
            edit.replace_uses(tan, edit.add(parent, divide, parts))
            edit.remove(tan)


def remove_sines(module: hlo.Module) -> None:
    """Removes an instruction: sin(x) becomes x."""
    with module.edit() as edit:
        for sine in module.instructions("sine"):
            edit.replace_uses(sine, module.operands(sine)[0])
            edit.remove(sine)


def add_output(module: hlo.Module, extra: Instruction) -> None:
    """Makes one more of the entry's values an output. The hook doesn't allow this."""
    with module.edit() as edit:
        root = module.root(module.entry)
        outputs = [*(module.operands(root) if root.opcode == "tuple" else [root]), extra]
        shapes = [module.shape(output) for output in outputs]
        shape = xla.ShapeProto(element_type=xla.PrimitiveType.TUPLE, tuple_shapes=shapes)
        new = Instruction(opcode="tuple", shape=shape)
        edit.set_root(edit.add(module.entry, new, outputs))
