"""Makes gpu_scan.hlo.pb.xz again: the gradient of a scan, compiled for eight H100s.

It needs `pip install "jax[cuda13]"`, and no GPU. The committed file is from JAX 0.12.2.
"""

import contextlib
import os
import tempfile
from pathlib import Path

from keeping import TESTS, keep

os.environ.update(
    XLA_FLAGS="--xla_dump_to=dump --xla_dump_hlo_as_proto --xla_gpu_autotune_level=0",
    JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1",
    JAX_HLO_SOURCE_FILE_CANONICALIZATION_REGEX=".*/",
)
import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def layer(x, w):
    with jax.named_scope("expand"):
        hidden = jax.nn.gelu(x @ w[0])
    with jax.named_scope("shrink"):
        return x + hidden @ w[1], None


def step(w, x):
    return jax.grad(lambda w: (jax.lax.scan(layer, x, w)[0] ** 2).mean())(w)


def main():
    target = (TESTS.parent / "examples/data/h100.gpu_target_config.pbtxt").read_text()
    topology = topologies.get_topology_desc("t", "cuda", target_config=target, topology="1x1x8")
    mesh = Mesh(np.reshape(topology.devices, (4, 2)), ("data", "model"))

    def array(shape, *axes):
        sharding = NamedSharding(mesh, PartitionSpec(*axes))
        return jax.ShapeDtypeStruct(shape, "float32", sharding=sharding)

    w = array((7, 128, 512), None, "data", "model"), array((7, 512, 128), None, "model", "data")
    jax.jit(step).lower(w, array((4096, 128), "data")).compile()
    compiled = max(Path("dump").glob("*jit_step*after_optimizations.hlo.pb"))
    keep(compiled, "costs/data/gpu_scan.hlo.pb.xz")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main()
