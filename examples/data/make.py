"""Makes the dumps in this folder again. CPU builds of XLA write neither file.

It compiles for an H100 with no GPU present, and needs `pip install jax jax-cuda13-plugin` and
CUDA's ptxas.
The committed files are from JAX 0.12.2.
"""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
FLAGS = "--xla_dump_to=. --xla_dump_module_metadata --xla_dump_full_hlo_config"
KEPT = {
    "*.jit_layer.config.pbtxt": "layer.config.pbtxt",
    "*.metadata.textproto": "layer.metadata.textproto",
    "*.gpu_target_config.pbtxt": "h100.gpu_target_config.pbtxt",
}


def main() -> None:
    os.environ["XLA_FLAGS"] = f"{FLAGS} --xla_gpu_autotune_level=0 --xla_gpu_cuda_data_dir=cuda"
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"  # Nothing runs, so cuDNN is not needed.
    import jax
    from jax.experimental import topologies

    def layer(weights: jax.Array, inputs: jax.Array) -> jax.Array:
        return jax.nn.softmax(inputs @ weights)

    target = (HERE / "h100.gpu_target_config.pbtxt").read_text()
    topology = topologies.get_topology_desc("t", "cuda", target_config=target, topology="1x1x1")
    device = jax.sharding.make_single_device_sharding(topology.devices[0])
    matrix = jax.ShapeDtypeStruct((64, 64), "float32", sharding=device)
    with tempfile.TemporaryDirectory() as dump, contextlib.chdir(dump):
        jax.jit(layer).lower(matrix, matrix).compile()
        for pattern, name in KEPT.items():
            shutil.copyfile(max(Path(dump).glob(pattern)), HERE / name)


if __name__ == "__main__":
    main()
