"""Turns every sine into a cosine while XLA compiles. Needs JAX 0.10.2 or later."""

import jax
import jax.extend.xla

from xla_protos import hlo, xla


def sine_to_cosine(data: bytes) -> bytes | None:
    module = hlo.Module(xla.HloModuleProto.decode(data))
    sines = module.instructions("sine")
    for instruction in sines:
        instruction.opcode = "cosine"
    return module.message.encode_to_vec() if sines else None


stage = jax.extend.xla.PipelineStage.PRE_SCHEDULER
jax.extend.xla.register_hlo_module_transformation(sine_to_cosine, name="cosine", stage=stage)
print("sin(0) is now", jax.jit(jax.numpy.sin)(0.0))
