"""Edits to a module, and ways to run the result. Needs JAX 0.10.2 or later.

`docs/editing.md` says what to mind inside JAX's hook.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
import jax.extend.mlir
import jax.extend.xla
from jaxlib import xla_client

from xla_protos import hlo, xla

Instruction = xla.HloInstructionProto


def negate_dots(module: hlo.Module) -> None:
    """Inserts after every dot, wherever it is."""
    with module.edit() as edit:
        for dot in [i for i in module.instructions() if i.opcode == "dot"]:
            parent, new = module.parent(dot), Instruction(opcode="negate", shape=dot.shape)
            if module.message.schedule is not None and not parent.is_fusion_computation:
                new = fused(edit, new)
            edit.replace_uses(dot, edit.add(parent, new, [dot]))


def fused(edit: hlo.Edit, unary: Instruction) -> Instruction:
    """Returns a fusion to add instead. After the scheduler, the CPU runs arithmetic only in one."""
    body = edit.add_computation(xla.HloComputationProto(name=f"fused_{unary.opcode}"))
    parameter = edit.add(body, Instruction(opcode="parameter", shape=unary.shape))
    edit.set_root(edit.add(body, unary, [parameter]))
    return Instruction(
        opcode="fusion", fusion_kind="kLoop", shape=unary.shape, called_computation_ids=[body.id]
    )


def expand_tangents(module: hlo.Module) -> None:
    """Replaces an instruction with a subgraph: tan(x) becomes sin(x) / cos(x)."""
    with module.edit() as edit:
        for tan in [i for i in module.instructions() if i.opcode == "tan"]:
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
        for sine in [i for i in module.instructions() if i.opcode == "sine"]:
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


def callback(change: Callable[[hlo.Module], None], data: bytes) -> bytes:
    """Raises for a broken module, on which XLA might abort."""
    module = hlo.Module(xla.HloModuleProto.decode(data))
    change(module)
    if problems := hlo.check(module):
        raise ValueError(problems)
    return module.message.encode_to_vec()


@contextmanager
def hooked(change: Callable[[hlo.Module], None], stage: Any) -> Iterator[None]:
    """Applies `change` to all that XLA compiles meanwhile."""
    hook = partial(callback, change)
    jax.extend.xla.register_hlo_module_transformation(hook, name="edit", stage=stage)
    try:
        yield
    finally:
        jax.extend.xla.clear_hlo_module_transformation(name="edit", stage=stage)


def run_lowered(module: hlo.Module, *arguments: Any) -> Any:
    """Compiles and runs a module from before optimization. Returns a list of its outputs."""
    if problems := hlo.check(module):
        raise ValueError(problems)
    if any(i.opcode in ("fusion", "bitcast") for i in module.instructions()):
        raise ValueError("hlo_to_stablehlo can abort on a compiled module; use run_compiled")
    device = jax.devices()[0]
    program = jax.extend.mlir.hlo_to_stablehlo(module.message.encode_to_vec())
    executable = device.client.compile_and_load(program, [device], xla_client.CompileOptions())
    return executable.execute([jax.device_put(argument) for argument in arguments])


def run_compiled(module: hlo.Module, like: Any, *arguments: Any) -> Any:
    """Runs a compiled module, or a part of one, in place of a stub that returns `like`."""

    def swap(stub: hlo.Module) -> None:
        stub.message.clone_from(module.message)

    stub = jax.jit(lambda *_: like, keep_unused=True).lower(*arguments)
    with hooked(swap, jax.extend.xla.PipelineStage.PRE_SCHEDULER):
        executable = stub.compile()
    return executable(*arguments)
