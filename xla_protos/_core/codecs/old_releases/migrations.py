"""Where each member went, when XLA gave its number or its name a new meaning.

An entry is named by a type and by the last release that had the old meaning. The history knows the
old names, numbers and types, so an entry says only what doesn't follow from them. By default, an
old member goes to today's member of the same name, inside any message that has since been put
around it. A mapping names other places, and a function converts the changed fields itself.

The sync command and the build run this file alone, so it imports nothing from the package.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

# Either a function that fills today's message from the old message's changed fields, or a mapping
# from the names of old members to their places today.
Migration: TypeAlias = Callable[[Any, Any], None] | Mapping[str, str]

NOWHERE = ""
_BY_NAME: Migration = {}


def _kept(*names: str) -> Migration:
    """For members with no successor. The sync command keeps them, under spare numbers."""
    return {name: name for name in names}


def _origin(old: Any, new: Any) -> None:
    """Turns each old leaf into an element with a nested `original_array`, and drops the shape."""
    for leaf in old.leaves:
        array = new.elements.add(shape_index=leaf.leaf_shape_index).original_array
        array.instruction_name = leaf.instruction_name
        array.shape_index.extend(leaf.shape_index)


def _launch_dimensions(old: Any, new: Any) -> None:
    """Turns each count `n` into the grid `(n, 1, 1)`."""
    for grid, count in (
        (new.block_counts.coordinates, old.num_blocks),
        (new.thread_counts_per_block.coordinates, old.num_threads_per_block),
    ):
        grid.x, grid.y, grid.z = min(count, 2**63 - 1), 1, 1


def _program_format(old: Any, new: Any) -> None:
    """Stores the old number as a decimal string, since each plugin numbered its own formats."""
    new.program_format = str(old.program_format)


# These layouts are detected from the bytes, which don't fit today's types.
LAYOUTS: dict[tuple[str, str], Migration] = {
    # The element that holds an array now says which leaf it is.
    ("xla.OriginalArrayProto", "0.6.0"): {"leaf_shape_index": NOWHERE},
    ("xla.OriginalValueProto", "0.6.0"): _origin,
    ("xla.OriginalValueProto", "0.6.2"): _origin,
    ("xla.OriginalValueProto", "0.7.1"): {"leaves": "elements", "shape": NOWHERE},
    ("xla.PjRtPartialProgramProto", "0.7.1"): _program_format,
    ("xla.ScheduleProto", "0.5.3"): {
        name: f"computation_schedules.{name}"
        for name in ("computation_id", "instructions", "cycles_per_microsecond")
    },
    ("xla.ScheduleProto.SchedulerStatisticsProto", "0.8.0"): _BY_NAME,
    ("xla.StreamExecutorGpuCrossHostRecvDescriptor", "0.11.1"): _kept("flag_handle", "flag_offset"),
    ("xla.cpu.CompilationResultProto", "0.4.24"): _BY_NAME,
    ("xla.cpu.KernelThunkProto", "0.9.0.1"): _BY_NAME,
    ("xla.cpu.OneDnnMatMulConfig", "0.4.30"): {"fused_ops": "fusions.ops"},
    ("xla.gpu.CollectiveBufferProto", "0.9.0.1"): _BY_NAME,
    ("xla.gpu.CompilationCacheEntryProto", "0.12.1"): _BY_NAME,
    ("xla.gpu.CompilationCacheEntryProto.LaunchDimensionsProto", "0.12.1"): _launch_dimensions,
    ("xla.gpu.CompilationResultProto", "0.4.23"): {"hlo_module": "hlo_module_with_config"},
    ("xla.gpu.ConditionalThunkProto", "0.8.1"): _BY_NAME,
    ("xla.gpu.ConvolutionReorderBiasBuffers", "0.8.3"): _BY_NAME,
    ("xla.gpu.ConvolutionReorderThunkProto", "0.8.3"): _kept("filter_dimensions"),
    ("xla.gpu.ConvolutionThunkProto", "0.8.1"): _BY_NAME,
    ("xla.gpu.CopyThunkProto", "0.8.1"): _BY_NAME,
    ("xla.gpu.CuDnnFusionConfig", "0.4.25"): _kept("serialized_graph"),
    ("xla.gpu.CuDnnFusionConfig", "0.9.2"): _kept("kind"),
    ("xla.gpu.CubSortThunkProto", "0.9.0.1"): _kept("type", "value_type"),
    ("xla.gpu.CublasLtMatmulThunkProto", "0.9.0.1"): _BY_NAME,
    ("xla.gpu.CudnnThunkProto", "0.9.0.1"): _BY_NAME,
    ("xla.gpu.CustomKernelThunkProto", "0.9.0.1"): _BY_NAME,
    ("xla.gpu.DynamicMemcpyThunkProto", "0.9.0.1"): _BY_NAME,
    ("xla.gpu.DynamicSliceThunkProto", "0.8.1"): _kept("offset_byte_sizes"),
    ("xla.gpu.GpuNormDescriptorProto", "0.8.3"): _kept("scratch_size"),
    ("xla.gpu.KernelThunkProto", "0.6.1"): {
        "launch_block_counts": "launch_dimensions.block_counts",
        "launch_thread_counts_per_block": "launch_dimensions.thread_counts_per_block",
    },
    ("xla.gpu.LaunchDimensionsProto", "0.6.1"): _launch_dimensions,
    ("xla.gpu.MemzeroThunkProto", "0.8.1"): _BY_NAME,
    ("xla.gpu.OffsetAsFunctionOfIndvarModulesMetadataProto", "0.7.2"): _BY_NAME,
    ("xla.gpu.ThunkProto", "0.9.0.1"): _BY_NAME,
    ("xla.gpu.TriangularSolveThunkProto", "0.8.3"): _BY_NAME,
}

# These changes fit today's types, so only the other fields of a DebugOptions can date them.
OPTION_CHANGES: dict[tuple[str, str], Migration] = {
    ("xla.DebugOptions", "0.5.0"): {
        "xla_gpu_enable_experimental_pipeline_parallelism_opt": (
            "xla_gpu_experimental_pipeline_parallelism_opt_level"
        )
    },
    ("xla.DebugOptions.CommandBufferCmdType", "0.4.23"): _BY_NAME,
    ("xla.DebugOptions.CommandBufferCmdType", "0.4.35"): {"DYNAMIC_SLICE": "DYNAMIC_SLICE_FUSION"},
    ("xla.DebugOptions.CommandBufferUpdateMode", "0.10.2"): _kept("CAPTURE_CMD_NEVER_UPDATE"),
}

MIGRATIONS = LAYOUTS | OPTION_CHANGES

# The enums whose accessors translate numbers. Only DebugOptions has fields of these types.
RENUMBERED_ENUMS = frozenset(owner for owner, _ in OPTION_CHANGES if owner != "xla.DebugOptions")
