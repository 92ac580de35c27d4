"""The message types that XLA and its tools write to files, and how to recognize each."""

import re
from functools import cache
from typing import NamedTuple

from xla_protos._schema.pool import POOL, Descriptor

MODULE_MARKS = (
    "HloComputationProto.name",
    "HloInstructionProto.name",
    "HloInstructionProto.opcode",
)


class Kind(NamedTuple):
    """`names` matches its lower-case file names. `marks` are fields that XLA always fills."""

    type: str
    names: str
    marks: tuple[str, ...] = ()


# The first match of a name wins.
_KINDS = [
    Kind(
        "xla.HloUnoptimizedSnapshot",
        r"unoptimized_snapshot\.\w+",
        (*MODULE_MARKS, "HloUnoptimizedSnapshot.partitions"),
    ),
    Kind("xla.HloSnapshot", r"snapshot(\.[\w-]+)?\.\w+", MODULE_MARKS),
    Kind("xla.HloProto", r"(\.hlo|hlo_proto)\.\w+", MODULE_MARKS),
    Kind("xla.HloModuleProto", r"(hlo_module|_hlo)\.\w+|\.hlo", MODULE_MARKS),
    Kind(
        "xla.MemoryUsageReportProto",
        r"memory-usage-report\.\w+",
        ("AllocationEntry.cumulative_percentage", "AllocationEntry.cumulative_size"),
    ),
    Kind(
        "xla.BufferAssignmentProto",
        r"buffer[-_]assignment(_proto)?\.\w+",
        ("LogicalBufferProto.defined_at", "BufferAllocationProto.assigned"),
    ),
    Kind("xla.DebugOptions", r"debug_options(\.\w+)?"),
    Kind(
        "xla.CompileOptionsProto",
        r"compile_options\.\w+",
        ("ExecutableBuildOptionsProto.num_replicas", "ExecutableBuildOptionsProto.num_partitions"),
    ),
    Kind(
        "xla.PjRtTopologyDescriptionProto",
        r"topology\.\w+",
        ("PjRtTopologyDescriptionProto.platform_name", "Any.type_url"),
    ),
    Kind("xla.gpu.ThunkMetadataListProto", r"thunk_metadata\.\w+"),
    Kind(
        "xla.HloModuleMetadataProto",
        r"\bmetadata\.\w+",
        ("HloPassMetadata.pass_name", "HloPassMetadata.start_timestamp_usec"),
    ),
    Kind(
        "stream_executor.GpuTargetConfigProto",
        r"target_config\.\w+",
        (
            "GpuDeviceInfoProto.threads_per_warp",
            "GpuDeviceInfoProto.memory_bandwidth",
            "GpuTargetConfigProto.platform_name",
        ),
    ),
    Kind(
        "xla.HloModuleConfigProto",
        r"(\b|module_)config\.\w+",
        ("HloModuleConfigProto.replica_count", "HloModuleConfigProto.debug_options"),
    ),
    Kind(
        "xla.AutotuneResults",
        r"autotune_results\.\w+",
        ("AutotuneResults.version", "Entry.device", "Entry.hlo"),
    ),
    Kind(
        "xla.ScheduleProto",
        r"\.schedule\.\w+",
        (*MODULE_MARKS, "ComputationScheduleProto.instructions"),
    ),
    Kind(
        "tensorflow.profiler.XSpace",
        r"xplane\.\w+",
        ("XPlane.name", "XStatMetadata.name", "XStatMetadata.id"),
    ),
    Kind(
        "tensorflow.tfprof.pprof.Profile",
        r"\.prof",
        ("Profile.sample_type", "Profile.string_table", "ValueType.unit"),
    ),
    Kind(
        "tensorflow.profiler.ProfiledInstructionsProto",
        r"profiled_instructions\.\w+",
        ("InstructionCost.name", "InstructionCost.cost_us"),
    ),
    Kind("xla.DeviceAssignmentProto", r"device_assignment\.\w+"),
    Kind("xla.OpSharding", r"op_sharding\.\w+"),
]
_NAMES = re.compile("|".join(rf".*?(?P<k{i}>{kind.names})" for i, kind in enumerate(_KINDS)), re.S)


def named_type(name: str) -> Descriptor | None:
    """Returns the type that XLA would have written under this name."""
    match = _NAMES.fullmatch(name.lower().removesuffix(".gz").removesuffix(".xz")[-80:])
    return match and POOL.FindMessageTypeByName(_KINDS[int(match.lastgroup[1:])].type)  # type: ignore[index]


@cache
def file_types() -> dict[Descriptor, frozenset[str]]:
    """Returns each type with its marks."""
    return {POOL.FindMessageTypeByName(kind.type): frozenset(kind.marks) for kind in _KINDS}
