"""What names or counts a part of the module from inside a frontend attribute or a backend config.

This continues the table in `references`. An edit leaves every other attribute and config field
alone. Those describe an instruction's own operation and result, choose among kernels that are all
right, or are labels that instructions share, such as a stream or a scheduling group.
"""

import re
from typing import TypeAlias

ConfigPath: TypeAlias = tuple[str, ...]

# Attributes of an instruction. These two list positions among its operands, and follow them.
NOT_INVARIANT_OPERANDS = "xla.no_invariant_operands"  # As in "0,2".
OPERAND_MEMORY_SPACES = "operands_memory_spaces"  # As in "{0:1,2:1}".
# These have an item for each operand, in MLIR's syntax. Another number of operands is refused.
OPERAND_LISTS = ("xla.sdy.in_shardings", "xla.sdy.sharding_rule")
# It holds for one successor in the schedule, and is dropped when that changes.
EARLY_LAUNCH = "xla.pdl_launch"

# Attributes of a module. Shardy's attributes of instructions name these meshes, so a copy brings
# them along.
MESHES = "xla.sdy.meshes"
MESH_AXIS_OVER_ONE = re.compile(r'"=(?!1\b)\d')  # As in "data"=4, in any attribute of Shardy's.
# These have an item for each parameter or output. An edit that moves one is refused.
PARAMETER_LISTS = ("arg_layout_modes", "arg_memory_spaces", "xla.sdy.tuple_args_shardings")
OUTPUT_LISTS = ("out_layout_modes", "out_memory_spaces", "xla.sdy.tuple_results_shardings")

# Fields of `GpuBackendConfig` and `cpu.BackendConfig`. These are dropped once they may be stale.
SLICE_OFFSETS: ConfigPath = ("dynamic_slice_config",)
MEMCPY_OFFSETS: ConfigPath = ("fusion_backend_config", "dynamic_memcpy_config")
PARTITIONS: ConfigPath = ("outer_dimension_partitions",)
# These have a size for each dimension of each result. Their kernels can't do without them, so an
# edit that changes a rank is refused.
TILES: tuple[ConfigPath, ...] = (
    ("fusion_backend_config", "block_level_fusion_config", "output_tiles"),
    ("fusion_backend_config", "block_level_fusion_config", "output_tile_sizes"),
    ("fusion_backend_config", "tensor_ir_fusion_config", "tile_size"),
    ("fusion_config", "block_level_fusion_config", "output_tiles"),
    ("fusion_config", "block_level_fusion_config", "output_tile_sizes"),
)
