"""Runs each module in a folder on jaxlib 0.4.35, with its array, which has a row per device."""

import sys
from pathlib import Path

import jax
import numpy as np
from jaxlib import xla_client
from jaxlib.cpu import _lapack

assert jax.__version__ == "0.4.35"
_lapack.initialize()  # JAX does this when it lowers a LAPACK call. Without it, the call crashes.
for path in Path(sys.argv[1]).glob("*.pb"):
    rows = list(np.load(path.with_suffix(".npy")))
    devices = jax.devices()[: len(rows)]
    options = xla_client.CompileOptions()
    options.num_replicas = len(rows)
    options.device_assignment = xla_client.DeviceAssignment.create(np.arange(len(rows))[:, None])
    computation = xla_client.XlaComputation(path.read_bytes())
    program = xla_client._xla.mlir.xla_computation_to_mlir_module(computation)
    executable = devices[0].client.compile(program, options)
    results = executable.execute_sharded([jax.device_put_sharded(rows, devices)])
    np.savez(path.with_suffix(".npz"), *results.disassemble_into_single_device_arrays())
