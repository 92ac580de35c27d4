"""`run`: compiles a module for one device, and calls it.

JAX compiles only StableHLO. A lowered module is converted to that. A compiled module can't be, so
JAX compiles a stub of the same shapes, and a hook puts the module in the stub's place. Neither way
goes through JAX's caches.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from xla_protos import xla
from xla_protos._core.codecs.traversal import instructions_of
from xla_protos._core.schema.errors import ContentError, excerpt, printable
from xla_protos._elements import ELEMENTS
from xla_protos._wording import counted
from xla_protos.hlo._base.shapes import format_shape
from xla_protos.hlo._editing.trip_counts import drop_false_counts
from xla_protos.hlo._jax.copy_insertion import insert_copies
from xla_protos.hlo._jax.hook import HOOK_PREFIX, STUBS, registered, require_outside_change
from xla_protos.hlo._jax.installed import import_jax
from xla_protos.hlo._jax.runnable import require_runnable
from xla_protos.hlo._jax.signatures import flat_signature, set_signature, signature_of, stub_module
from xla_protos.hlo._jax.vetting import require_no_problems, to_stablehlo, vetted_bytes
from xla_protos.hlo._module import Module, proto_of_module
from xla_protos.hlo._queries.call_graph import CallGraph

_stub_numbers = itertools.count()


def run(module: Module, *arguments: Any) -> list[Any]:
    """Runs a lowered or a compiled module on JAX's default device, and returns its arrays.

        (result,) = hlo.run(hlo.from_jax(jax.jit(f).lower(x, y)), x, y)

    Tuples and pytrees are flattened, in the arguments and in the result. Neither the module nor
    an argument is changed. Raises `TypeError` for arguments that don't fit the parameters, and
    `ContentError` for a module that is broken, needs several devices or calls back into Python.
    """
    proto = proto_of_module(module)
    jax = import_jax("hlo.run")
    require_outside_change()
    opcodes = {each.opcode for each in instructions_of(proto)}
    is_compiled = proto.HasField("schedule") or not opcodes.isdisjoint(("bitcast", "fusion"))
    device = jax.extend.backend.get_default_device()
    require_no_problems(module)
    require_runnable(proto, is_compiled, device.platform)
    signature = flat_signature(module)
    arrays = _host_arrays(jax, arguments, signature)
    if any(each.custom_call_target.startswith("lapack_") for each in instructions_of(proto)):
        _load_lapack(jax)
    # An edit outside a block, or to the text, may have made a count false that we can't work out.
    module = Module(module.message.clone())
    drop_false_counts(CallGraph(module.message.proto), changes_values=True)
    if is_compiled:
        executable = _compile_in_place_of_stub(jax, module, signature, device)
    else:
        set_signature(module, signature)
        executable = _compile(jax, to_stablehlo(module), device, proto.name)
    # JAX would narrow the arguments without x64. XLA builds a library's kernels at the first call.
    with jax.enable_x64(True), _failure_as_error(jax, "run", proto.name):
        on_device = [jax.device_put(array, device) for array in arrays]
        return list(jax.block_until_ready(executable.execute(on_device)))


def _host_arrays(jax: Any, arguments: object, signature: xla.ProgramShapeProto) -> list[Any]:
    """Returns the arguments as NumPy arrays of the parameters' types."""
    import numpy as np

    given, shapes = jax.tree.leaves(arguments), signature.parameters
    if len(given) != len(shapes):
        raise TypeError(
            f"the module takes {counted(len(shapes), 'array')}, but got {len(given)}; JAX leaves"
            " out the arguments that a function doesn't use, unless jit has keep_unused=True"
        )
    arrays = []
    for number, (value, shape) in enumerate(zip(given, shapes, strict=True)):
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        array, dtype = np.asarray(value), np.dtype(ELEMENTS[shape.proto.element_type].dtype)
        # As in JAX, a Python number takes the parameter's type, and 64 bits may narrow to 32.
        fits = array.dtype == dtype or jax.dtypes.canonicalize_dtype(array.dtype) == dtype
        if type(value) in (int, float, complex):
            with jax.enable_x64(True):
                fits = jax.dtypes.result_type(value, dtype) == dtype
        if not fits or list(array.shape) != shape.dimensions:
            found = f"{array.dtype}{list(array.shape)}"
            expected = format_shape(shape, layout=False)
            raise TypeError(f"argument {number} is {found}, but the module takes {expected}")
        arrays.append(np.asarray(value, dtype))
    return arrays


def _load_lapack(jax: Any) -> None:
    """JAX finds LAPACK's routines when it first lowers a call to one. Until then they are null."""
    matrix = jax.ShapeDtypeStruct((1, 1), "float32")
    jax.jit(jax.lax.linalg.cholesky).trace(matrix).lower(lowering_platforms=("cpu",))


def _compile_in_place_of_stub(
    jax: Any, module: Module, signature: xla.ProgramShapeProto, device: Any
) -> Any:
    # On CPU, this stage comes after all optimization, and XLA still wraps a loose instruction in a
    # fusion. On GPU, it comes before layouts are assigned.
    stages, is_cpu = jax.extend.xla.PipelineStage, device.platform == "cpu"
    stage = stages.PRE_SCHEDULER if is_cpu else stages.POST_SCHEDULER
    if not is_cpu and module.message.schedule is None:
        raise ContentError(f"a compiled module needs a schedule to run on {device.platform}")
    backends = jax.extend.backend.backends()
    platform = next(name for name, client in backends.items() if client is device.client)
    name = f"xla_protos_stub_{next(_stub_numbers)}"
    stub = to_stablehlo(stub_module(name, signature))
    STUBS[name] = stage, partial(_replacement, module, platform, stage)
    try:
        with registered(jax, lambda _: None, stage, platform):
            executable = _compile(jax, stub, device, module.message.name)
    finally:
        was_skipped = STUBS.pop(name, None)
    if was_skipped:
        raise ContentError(f"XLA on {platform} didn't call the hook that runs a compiled module")
    return executable


def _replacement(module: Module, platform: str, stage: Any, stub: Module) -> bytes:
    """The stub's signature has the layouts that the device wants."""
    set_signature(module, signature_of(stub))
    if stub.message.schedule is None:
        module.message.schedule = None
    insert_copies(module)
    return vetted_bytes(module, platform, stage)


def _compile(jax: Any, stablehlo: bytes, device: Any, name: str) -> Any:
    options = jax.extend.backend.get_compile_options(1, 1, device_assignment=[[device.id]])
    with _failure_as_error(jax, "compile", name):
        return device.client.compile_and_load(stablehlo, [device], options)


@contextmanager
def _failure_as_error(jax: Any, verb: str, name: str) -> Iterator[None]:
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if HOOK_PREFIX in str(error):
            raise
        reason = printable(str(error).partition("\n")[0])
        raise ContentError(f"XLA can't {verb} {excerpt(name)}: {reason}") from error
