"""The installed jaxlib, behind calls that are the same on JAX 0.4.35 and later."""

import contextlib
import os
import re

import numpy as np
import pytest

from support import python
from xla_protos import hlo, xla

jax = pytest.importorskip("jax")
from jax._src.lib import xla_client

try:
    from jaxlib import _hlo as jaxlib_hlo
except ImportError:
    jaxlib_hlo = xla_client._xla

VERSION = tuple(map(int, re.findall(r"\d+", jax.__version__)[:3]))
# A library's fusions hide the dots, and take only some opcodes.
NO_LIBRARY_FUSIONS = {"xla_cpu_experimental_ynn_fusion_type": ""}


def needs(*version):
    return pytest.mark.skipif(version > VERSION, reason=f"needs JAX {version}")


def network(weights, inputs):
    hidden = jax.numpy.tanh(inputs @ weights)
    total, steps = jax.lax.scan(lambda sum, row: (sum + row.sum(), sum), 0.0, hidden)
    return jax.numpy.sort(hidden * 2.5), total, steps


NETWORK_ARGUMENTS = (np.ones((8, 8), np.float32), np.ones((4, 8), np.float32))


def lowered(function=network, arguments=NETWORK_ARGUMENTS):
    computation = jax.jit(function).lower(*arguments).compiler_ir("hlo")
    return xla.HloModuleProto.decode(computation.as_serialized_hlo_module_proto())


def compiled(function=network, arguments=NETWORK_ARGUMENTS):
    executable = jax.jit(function).lower(*arguments).compile().runtime_executable()
    return xla.HloModuleProto.decode(executable.hlo_modules()[0].as_serialized_hlo_module_proto())


def parse(text):
    """XLA's reading of HLO text."""
    data = jaxlib_hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()
    return hlo.Module(xla.HloModuleProto.decode(data))


def text_of(module):
    """XLA's printing of a module."""
    return jaxlib_hlo.HloModule.from_serialized_hlo_module_proto(module.encode_to_vec()).to_string()


def execute(module, *arguments, replicas=1):
    """Compiles a module and runs it. Returns each result, as each replica's array."""
    data = module if isinstance(module, bytes) else module.encode_to_vec()
    program = xla_client._xla.mlir.xla_computation_to_mlir_module(xla_client.XlaComputation(data))
    devices = jax.devices()[:replicas]
    options = xla_client.CompileOptions()
    options.num_replicas = replicas
    options.device_assignment = xla_client.DeviceAssignment.create(np.arange(replicas)[:, None])
    client = devices[0].client
    if hasattr(client, "compile_and_load"):
        executable = client.compile_and_load(
            program, xla_client.DeviceList(tuple(devices)), options
        )
    else:
        executable = client.compile(program, options)
    results = executable.execute_sharded(list(map(jax.device_put, arguments)))
    return [list(map(np.asarray, r)) for r in results.disassemble_into_single_device_arrays()]


@contextlib.contextmanager
def transforming(edit):
    """Lets `edit` change each hlo.Module that XLA compiles meanwhile."""
    from jax.extend import xla as hooks

    def callback(data):
        module = hlo.Module(xla.HloModuleProto.decode(data))
        edit(module)
        return module.message.encode_to_vec()

    where = {"name": "test", "stage": hooks.PipelineStage.PRE_SCHEDULER}
    hooks.register_hlo_module_transformation(callback, **where)
    try:
        yield
    finally:
        hooks.clear_hlo_module_transformation(**where)


def dump(folder, flags, program):
    """Runs a JAX program in a new process, with XLA dumping into `folder`."""
    environment = os.environ | {"XLA_FLAGS": f"--xla_dump_to={folder} {flags}"}
    python("-c", f"import jax, numpy as np, ml_dtypes\n{program}", env=environment)
