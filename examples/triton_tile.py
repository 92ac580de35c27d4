"""Doubles the tiles of each Triton matrix product, along its columns and along its sum.

Usage: python examples/triton_tile.py examples/data/sharded.hlo.pb retiled.hlo_module.pb
"""

import sys

import xla_protos
from xla_protos import hlo
from xla_protos.xla import gpu, xtile


def retile(module: hlo.Module) -> None:
    for dot in module.instructions("dot"):  # The tile of the sum is on the dot, inside the fusion.
        if isinstance(tile := module.config(dot), xtile.Tile):
            tile.sizes[0] *= 2
            module.set_config(dot, tile)
    for fusion in module.instructions("fusion"):
        config = module.config(fusion)
        if not isinstance(config, gpu.GpuBackendConfig) or not config.fusion_backend_config:
            continue
        blocks = config.fusion_backend_config.block_level_fusion_config
        if blocks and config.fusion_backend_config.kind == "__triton_nested_gemm_fusion":
            blocks.output_tiles[0].sizes[-1] *= 2
            module.set_config(fusion, config)


if __name__ == "__main__":
    compiled = hlo.load(sys.argv[1])
    retile(compiled)
    xla_protos.save(compiled.message, sys.argv[2])
