"""The message types that XLA and its tools keep in files, and how to recognize each."""

import re
from functools import cache
from typing import NamedTuple

from xla_protos._files.suffixes import without_compression
from xla_protos._schema.pool import POOL, Descriptor


class Kind(NamedTuple):
    """`name` matches the end of its files' names, in lower case, if they have a usual one.

    `marks` lists fields that XLA always fills, and `|` parts lists of which one is enough. A type
    whose fields are too plain to tell from others has none.
    """

    type: str
    name: str | None
    marks: str = ""


MODULE_MARKS = "HloComputationProto.name HloInstructionProto.name HloInstructionProto.opcode"
_LITERAL = (
    "LiteralProto.shape ShapeProto.element_type ShapeProto.layout"
    " | LiteralProto.tuple_literals ShapeProto.element_type ShapeProto.tuple_shapes"
)
_OPTIONS = "ExecutableBuildOptionsProto.num_replicas ExecutableBuildOptionsProto.num_partitions"
_AUTOTUNED = "AutotuneTargetKey.device AutotuneTargetKey.hlo_fingerprint Config.backend"

# Where names or content match two kinds equally well, the first wins.
KINDS = [
    Kind("xla.HloProto", r"(\.hlo|hlo_proto)\.\w+", MODULE_MARKS),
    Kind("xla.HloModuleProto", r"(hlo_module|_hlo)\.\w+|\.hlo", MODULE_MARKS),
    Kind(
        "xla.HloUnoptimizedSnapshot",
        r"unoptimized_snapshot\.\w+",
        f"{MODULE_MARKS} HloUnoptimizedSnapshot.partitions",
    ),
    Kind("xla.HloSnapshot", r"snapshot(\.[\w-]+)?\.\w+", MODULE_MARKS),
    Kind(
        "xla.ScheduleProto",
        r"\.schedule\.\w+",
        f"{MODULE_MARKS} ComputationScheduleProto.instructions",
    ),
    Kind("xla.HloModuleProtoWithConfig", None, f"{MODULE_MARKS} HloModuleProtoWithConfig.config"),
    Kind(
        "xla.CompilationResult",
        None,
        f"{MODULE_MARKS} CompilerPerfStats.total_duration | {MODULE_MARKS} StatusProto.code",
    ),
    Kind(
        "xla.cpu.CompilationResultProto",
        None,
        f"{MODULE_MARKS} CompilationResultProto.obj_files_kind",
    ),
    Kind(
        "xla.gpu.GpuExecutableProto",
        None,
        f"{MODULE_MARKS} ProgramShapeProto.result GpuExecutableProto.module_name",
    ),
    Kind(
        "xla.ExecutableAndOptionsProto",
        None,
        f"ExecutableAndOptionsProto.serialized_executable {_OPTIONS}",
    ),
    Kind(
        "xla.MemoryUsageReportProto",
        r"memory-usage-report\.\w+",
        "AllocationEntry.cumulative_percentage AllocationEntry.cumulative_size",
    ),
    Kind(
        "xla.BufferAssignmentProto",
        r"buffer[-_]assignment(_proto)?\.\w+",
        "LogicalBufferProto.defined_at BufferAllocationProto.assigned"
        " | LogicalBufferProto.defined_at LogicalBufferProto.size Location.instruction_id",
    ),
    Kind(
        "xla.DebugOptions",
        r"debug_options(\.\w+)?",
        "DebugOptions.xla_backend_optimization_level DebugOptions.xla_cpu_multi_thread_eigen"
        " DebugOptions.xla_llvm_enable_alias_scope_metadata",
    ),
    Kind("xla.CompileOptionsProto", r"compile_options\.\w+", _OPTIONS),
    Kind(
        "xla.ExecutionOptions",
        r"execution_options\.\w+",
        "ExecutionOptions.debug_options ExecutionOptions.num_replicas"
        " ExecutionOptions.num_partitions DebugOptions.xla_backend_optimization_level",
    ),
    Kind(
        "xla.PjRtTopologyDescriptionProto",
        r"topology\.\w+",
        "PjRtTopologyDescriptionProto.platform_id PjRtTopologyDescriptionProto.platform_name"
        " PjRtTopologyDescriptionProto.platform_specific_topology",
    ),
    Kind(
        "xla.gpu.ThunkMetadataListProto",
        r"thunk_metadata\.\w+",
        "ThunkMetadataProto.thunk_kind ThunkInfoProto.profile_annotation ThunkInfoProto.thunk_id",
    ),
    Kind(
        "xla.HloModuleMetadataProto",
        r"\bmetadata\.\w+",
        "HloPassMetadata.pass_name HloPassMetadata.start_timestamp_usec",
    ),
    Kind(
        "stream_executor.GpuTargetConfigProto",
        r"target_config\.\w+",
        "GpuDeviceInfoProto.threads_per_warp GpuDeviceInfoProto.memory_bandwidth"
        " GpuTargetConfigProto.platform_name",
    ),
    Kind(
        "xla.HloModuleConfigProto",
        r"(\b|module_)config\.\w+",
        "HloModuleConfigProto.replica_count HloModuleConfigProto.debug_options",
    ),
    Kind(
        "xla.AutotuneResults",
        r"autotune_results\.\w+",
        "AutotuneResults.version Entry.device Entry.hlo",
    ),
    Kind("xla.autotuner.AutotuneCache", None, _AUTOTUNED),
    Kind("xla.autotuner.AutotuneEntry", None, _AUTOTUNED),
    Kind("xla.AutotuneResult", None),
    Kind(
        "xla.gpu.AlgorithmDenylist",
        r"denylist\.\w+",
        "AlgorithmDenylistEntry.hlo AlgorithmDenylistEntry.algos ComputeCapability.major",
    ),
    Kind(
        "xla.AutotuningLogs",
        None,
        "AutotuningLog.instr AutotuningLog.results AutotuneResult.run_time",
    ),
    Kind(
        "xla.TritonGemmConfigsProto",
        None,
        "TritonGemmKey.block_m TritonGemmKey.block_n TritonGemmKey.block_k"
        " TritonGemmKey.num_stages TritonGemmKey.num_warps TritonGemmKey.num_ctas",
    ),
    Kind(
        "xla.gpu.CompilationCacheProto",
        None,
        "CompilationCacheEntryProto.fingerprint CompilationCacheEntryProto.launch_dimensions"
        " LaunchDimensionsProto.block_counts",
    ),
    Kind(
        "xla.gpu.FusionProcessDumpProto",
        r"priority_fusion_dump\.\w+",
        "FusionProcessDumpProto.fusion_steps GpuDeviceInfoProto.threads_per_warp"
        " GpuDeviceInfoProto.memory_bandwidth",
    ),
    Kind("xla.gpu.BufferDebugLogProto", r"buffer_debug_log(\.\w+)?\.\w+"),
    Kind(
        "tensorflow.profiler.XSpace",
        r"xplane\.\w+",
        "XPlane.name XStatMetadata.name XStatMetadata.id"
        " | XPlane.name XLine.name XEvent.metadata_id XEvent.duration_ps",
    ),
    Kind(
        "tensorflow.tfprof.pprof.Profile",
        r"\.prof",
        "ValueType.type ValueType.unit Profile.string_table"
        " | ValueType.type ValueType.unit Sample.value Label.key",
    ),
    Kind(
        "tensorflow.profiler.ProfiledInstructionsProto",
        r"profiled_instructions\.\w+|\.fdo_profile",
        "InstructionCost.name InstructionCost.cost_us",
    ),
    Kind("xla.RunHloModuleLiterals", None, _LITERAL),
    Kind("xla.RunHloModuleIterationLiterals", None),  # A snapshot with no module looks the same.
    Kind("xla.LiteralProto", r"\bliteral_\d+\.\w+"),
    Kind("xla.DeviceAssignmentProto", r"device_assignment\.\w+"),
    Kind("xla.OpSharding", r"op_sharding\.\w+"),
]
_FROM_XPROF = (
    "no_module.hlo_proto.pb",  # An empty file that marks a profile with no modules.
    ".op_stats.pb",
    ".op_stats_v2.pb",
    ".dcn_collective_stats.pb",
    ".smart_suggestion.pb",
)


def named_type(name: str) -> Descriptor | None:
    """Returns the type that XLA would have written under this name."""
    name = without_compression(name)
    found = (kind for kind in KINDS if kind.name and re.search(rf"(?:{kind.name})\Z", name))
    return next((POOL.FindMessageTypeByName(kind.type) for kind in found), None)


def is_from_xprof(name: str) -> bool:
    """Says whether XProf adds a file of this name to the folder of a profile that it opens."""
    return without_compression(name).endswith(_FROM_XPROF)


@cache
def kinds() -> dict[Descriptor, list[set[str]]]:
    """Returns each type with its sets of marks."""
    return {
        POOL.FindMessageTypeByName(kind.type): [
            set(marks.split()) for marks in kind.marks.split("|") if marks
        ]
        for kind in KINDS
    }


def marks_of(descriptor: Descriptor | None) -> list[set[str]]:
    return kinds().get(descriptor, [])
