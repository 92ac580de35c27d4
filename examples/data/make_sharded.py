"""Makes sharded.hlo.pb again: a layer compiled for two H100s. It needs what make.py does."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
FLAGS = "--xla_dump_to=. --xla_dump_hlo_as_proto --xla_gpu_autotune_level=0"


def main() -> None:
    os.environ["XLA_FLAGS"] = f"{FLAGS} --xla_gpu_cuda_data_dir=cuda"
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    os.environ["JAX_HLO_SOURCE_FILE_CANONICALIZATION_REGEX"] = ".*/"
    import jax
    from jax.experimental import topologies
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    def layer(inputs: jax.Array, weights: jax.Array) -> jax.Array:
        hidden = inputs @ weights
        return jax.nn.softmax(hidden)

    target = (HERE / "h100.gpu_target_config.pbtxt").read_text()
    topology = topologies.get_topology_desc("t", "cuda", target_config=target, topology="1x1x2")
    mesh = Mesh(topology.devices, ("x",))
    matrices = [
        jax.ShapeDtypeStruct((256, 256), "bfloat16", sharding=NamedSharding(mesh, spec))
        for spec in (PartitionSpec(None, "x"), PartitionSpec("x", None))
    ]
    with tempfile.TemporaryDirectory() as dump, contextlib.chdir(dump):
        jax.jit(layer).lower(*matrices).compile()
        compiled = max(Path(dump).glob("*jit_layer*after_optimizations.hlo.pb"))
        shutil.copyfile(compiled, HERE / "sharded.hlo.pb")


if __name__ == "__main__":
    main()
