"""Turns every sine into a cosine while XLA compiles. Needs JAX 0.10.2 or later."""

import jax
from jax.extend.xla import PipelineStage

from xla_protos import hlo


def sine_to_cosine(module: hlo.Module) -> None:
    for instruction in module.instructions("sine"):
        instruction.opcode = "cosine"


with hlo.hooked(sine_to_cosine, PipelineStage.PRE_SCHEDULER):
    print("sin(0) is now", jax.numpy.sin(0.0))
