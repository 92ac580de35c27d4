"""The message types that XLA and its tools keep in files, and how to recognize each.

A type is recognized by the name that XLA gives its files, or by its *required fields*: those that
XLA always fills, and that no other type has together.
"""

import re
from functools import cache

from xla_protos._core.schema.pool import FILES, POOL, Descriptor, find_message_type
from xla_protos._files.suffixes import without_compression

# Each pattern matches the end of a file's name, in lower case. The first match wins.
FILE_NAMES = {
    "xla.HloProto": r"(\.hlo|hlo_proto)\.\w+",
    "xla.HloModuleProto": r"(hlo_module|_hlo)\.\w+|\.hlo",
    "xla.HloUnoptimizedSnapshot": r"unoptimized_snapshot\.\w+",
    "xla.HloSnapshot": r"snapshot(\.[\w-]+)?\.\w+",
    "xla.ScheduleProto": r"\.schedule\.\w+",
    "xla.MemoryUsageReportProto": r"memory-usage-report\.\w+",
    "xla.BufferAssignmentProto": r"buffer[-_]assignment(_proto)?\.\w+",
    "xla.DebugOptions": r"debug_options(\.\w+)?",
    "xla.CompileOptionsProto": r"compile_options\.\w+",
    "xla.ExecutionOptions": r"execution_options\.\w+",
    "xla.PjRtTopologyDescriptionProto": r"topology\.\w+",
    "xla.gpu.ThunkMetadataListProto": r"thunk_metadata\.\w+",
    "xla.HloModuleMetadataProto": r"\bmetadata\.\w+",
    "stream_executor.GpuTargetConfigProto": r"target_config\.\w+",
    "xla.HloModuleConfigProto": r"(\b|module_)config\.\w+",
    "xla.AutotuneResults": r"autotune_results\.\w+",
    "xla.gpu.AlgorithmDenylist": r"denylist\.\w+",
    "xla.gpu.FusionProcessDumpProto": r"priority_fusion_dump\.\w+",
    "xla.gpu.BufferDebugLogProto": r"buffer_debug_log(\.\w+)?\.\w+",
    "tensorflow.profiler.XSpace": r"xplane\.\w+",
    "tensorflow.tfprof.pprof.Profile": r"\.prof",
    "tensorflow.profiler.ProfiledInstructionsProto": r"profiled_instructions\.\w+|\.fdo_profile",
    "xla.LiteralProto": r"\bliteral_\d+\.\w+",
    "xla.DeviceAssignmentProto": r"device_assignment\.\w+",
    "xla.OpSharding": r"op_sharding\.\w+",
}

MODULE_FIELDS = "HloComputationProto.name HloInstructionProto.name HloInstructionProto.opcode"
_BUILD = "ExecutableBuildOptionsProto.num_replicas ExecutableBuildOptionsProto.num_partitions"
_AUTOTUNED = "AutotuneTargetKey.device AutotuneTargetKey.hlo_fingerprint Config.backend"
_GPU = "GpuDeviceInfoProto.threads_per_warp GpuDeviceInfoProto.memory_bandwidth"

# `|` separates sets of fields, of which one is enough. Between equal fits, the first type wins.
REQUIRED_FIELDS = {
    "xla.HloProto": MODULE_FIELDS,
    "xla.HloModuleProto": MODULE_FIELDS,
    "xla.HloUnoptimizedSnapshot": f"{MODULE_FIELDS} HloUnoptimizedSnapshot.partitions",
    "xla.HloSnapshot": MODULE_FIELDS,
    "xla.ScheduleProto": f"{MODULE_FIELDS} ComputationScheduleProto.instructions",
    "xla.HloModuleProtoWithConfig": f"{MODULE_FIELDS} HloModuleProtoWithConfig.config",
    "xla.CompilationResult": f"""{MODULE_FIELDS} CompilerPerfStats.total_duration
        | {MODULE_FIELDS} StatusProto.code""",
    "xla.cpu.CompilationResultProto": f"{MODULE_FIELDS} CompilationResultProto.obj_files_kind",
    "xla.gpu.GpuExecutableProto": f"""{MODULE_FIELDS} ProgramShapeProto.result
        GpuExecutableProto.module_name""",
    "xla.ExecutableAndOptionsProto": f"{_BUILD} ExecutableAndOptionsProto.serialized_executable",
    "xla.MemoryUsageReportProto": """AllocationEntry.cumulative_percentage
        AllocationEntry.cumulative_size""",
    "xla.BufferAssignmentProto": """LogicalBufferProto.defined_at BufferAllocationProto.assigned
        | LogicalBufferProto.defined_at LogicalBufferProto.size Location.instruction_id""",
    "xla.DebugOptions": """DebugOptions.xla_backend_optimization_level
        DebugOptions.xla_cpu_multi_thread_eigen
        DebugOptions.xla_llvm_enable_alias_scope_metadata""",
    "xla.CompileOptionsProto": _BUILD,
    "xla.ExecutionOptions": """ExecutionOptions.num_replicas ExecutionOptions.num_partitions
        ExecutionOptions.debug_options DebugOptions.xla_backend_optimization_level""",
    "xla.PjRtTopologyDescriptionProto": """PjRtTopologyDescriptionProto.platform_id
        PjRtTopologyDescriptionProto.platform_name
        PjRtTopologyDescriptionProto.platform_specific_topology""",
    "xla.gpu.ThunkMetadataListProto": """ThunkMetadataProto.thunk_kind
        ThunkInfoProto.profile_annotation ThunkInfoProto.thunk_id""",
    "xla.HloModuleMetadataProto": "HloPassMetadata.pass_name HloPassMetadata.start_timestamp_usec",
    "stream_executor.GpuTargetConfigProto": f"{_GPU} GpuTargetConfigProto.platform_name",
    "xla.HloModuleConfigProto": """HloModuleConfigProto.replica_count
        HloModuleConfigProto.debug_options""",
    "xla.AutotuneResults": "AutotuneResults.version Entry.device Entry.hlo",
    "xla.autotuner.AutotuneCache": _AUTOTUNED,
    "xla.autotuner.AutotuneEntry": _AUTOTUNED,
    "xla.gpu.AlgorithmDenylist": """AlgorithmDenylistEntry.hlo AlgorithmDenylistEntry.algos
        ComputeCapability.major""",
    "xla.AutotuningLogs": "AutotuningLog.instr AutotuningLog.results AutotuneResult.run_time",
    "xla.TritonGemmConfigsProto": """TritonGemmKey.block_m TritonGemmKey.block_n
        TritonGemmKey.block_k TritonGemmKey.num_stages TritonGemmKey.num_warps
        TritonGemmKey.num_ctas""",
    "xla.gpu.CompilationCacheProto": """CompilationCacheEntryProto.fingerprint
        CompilationCacheEntryProto.launch_dimensions LaunchDimensionsProto.block_counts""",
    "xla.gpu.FusionProcessDumpProto": f"{_GPU} FusionProcessDumpProto.fusion_steps",
    "tensorflow.profiler.XSpace": """XPlane.name XStatMetadata.name XStatMetadata.id
        | XPlane.name XLine.name XEvent.metadata_id XEvent.duration_ps""",
    "tensorflow.tfprof.pprof.Profile": """ValueType.type ValueType.unit Profile.string_table
        | ValueType.type ValueType.unit Sample.value Label.key""",
    "tensorflow.profiler.ProfiledInstructionsProto": "InstructionCost.name InstructionCost.cost_us",
    "xla.RunHloModuleLiterals": """LiteralProto.shape ShapeProto.element_type ShapeProto.layout
        | LiteralProto.tuple_literals ShapeProto.element_type ShapeProto.tuple_shapes""",
}

# The last two have no usual name, and fields that are too plain to be recognized by.
KNOWN_TYPES = {
    *FILE_NAMES,
    *REQUIRED_FIELDS,
    "xla.AutotuneResult",
    "xla.RunHloModuleIterationLiterals",
}


def named_type(file_name: str) -> Descriptor | None:
    """Returns the type that XLA would have written under this name."""
    file_name = without_compression(file_name)
    for type_name, ending in FILE_NAMES.items():
        if re.search(rf"(?:{ending})\Z", file_name):
            return POOL.FindMessageTypeByName(type_name)
    return None


@cache
def required_fields_by_type() -> dict[Descriptor, list[set[str]]]:
    """Returns each type that is recognized by its fields, with the sets of which one is enough."""
    return {
        POOL.FindMessageTypeByName(name): [set(option.split()) for option in fields.split("|")]
        for name, fields in REQUIRED_FIELDS.items()
    }


def type_named(name: str) -> Descriptor | None:
    """Returns the message type with this full name, or with this name in the package `xla`."""
    return find_message_type(name) or find_message_type(f"xla.{name}")


@cache
def all_types() -> list[Descriptor]:
    """Returns every message type, nested ones too."""
    types = [descriptor for file in FILES for descriptor in file.message_types_by_name.values()]
    for descriptor in types:
        types += [nested for nested in descriptor.nested_types if not nested.GetOptions().map_entry]
    return types
