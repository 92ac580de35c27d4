"""Takes the module out of a function that JAX has lowered or compiled, without importing JAX."""

from xla_protos import xla
from xla_protos._core.schema.errors import ContentError
from xla_protos.hlo._module import Module


def from_jax(lowered_or_compiled: object) -> Module:
    """Returns a copy of the module in a `jax.stages.Lowered` or `jax.stages.Compiled`.

        lowered = jax.jit(f).lower(x)
        as_written, optimized = hlo.from_jax(lowered), hlo.from_jax(lowered.compile())

    Raises `TypeError` for anything else, and `ContentError` if JAX has no single module to give.
    """
    if hasattr(lowered_or_compiled, "runtime_executable"):
        executable = lowered_or_compiled.runtime_executable()
        modules = [] if executable is None else executable.hlo_modules()
    elif hasattr(lowered_or_compiled, "compiler_ir"):
        computation = lowered_or_compiled.compiler_ir("hlo")
        modules = [] if computation is None else [computation]
    else:
        raise TypeError(
            "expected a lowered or compiled JAX function, as from jax.jit(f).lower(*arguments) or"
            f" its compile(), got {type(lowered_or_compiled).__name__}"
        )
    if len(modules) != 1:
        raise ContentError(f"JAX gives {len(modules)} HLO modules for this function, not one")
    return Module(xla.HloModuleProto.decode(modules[0].as_serialized_hlo_module_proto()))
