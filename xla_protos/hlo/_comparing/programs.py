"""A module together with what its file says about it, which is what the command compares."""

from typing import NamedTuple

from xla_protos import xla
from xla_protos._core.codecs.traversal import instructions_of
from xla_protos._hlo_text.details import DEFAULT_SETTINGS, TextDetails, settings_of
from xla_protos.hlo._base.embedded_references import MESH_AXIS_OVER_ONE, MESHES
from xla_protos.hlo._base.types import ShardingPb
from xla_protos.hlo._module import Module


class Program(NamedTuple):
    """Each part that the file doesn't have is None.

    `hlo_proto` holds the buffer assignment. `backend`, `compile_options` and `config` are those of
    a compiled program, `text` is set for HLO text, and `cache_key` for an entry of JAX's cache.
    `flags` has those that a dump lists as not being the default, with their values as written, and
    `dumped_options` the same for the compile options that JAX dumps.
    """

    module: Module
    hlo_proto: "xla.HloProto | None" = None
    backend: str | None = None
    compile_options: "xla.CompileOptionsProto | None" = None
    config: "xla.HloModuleConfigProto | None" = None
    text: TextDetails | None = None
    cache_key: str | None = None
    flags: dict[str, str] | None = None
    dumped_options: dict[str, str] | None = None

    @property
    def graph_hash(self) -> str:
        """PyTorch/XLA's key for the compiled graph. It is empty for any other module."""
        return self.text.graph_hash if self.text else ""

    @property
    def stated_settings(self) -> dict[str, str]:
        """The settings that the file states, of those that the header of HLO text can hold."""
        if self.text:
            return self.text.settings
        return settings_of(self.config.proto) if self.config else {}

    @property
    def header_settings(self) -> dict[str, str]:
        """Those, and each one that follows from the devices or from a default."""
        settings = dict(DEFAULT_SETTINGS) if self.text or self.config else {}
        if devices := self.module.message.device_assignment:
            settings["replica_count"] = str(devices.replica_count)
            settings["num_partitions"] = str(devices.computation_count)
        return settings | self.stated_settings

    @property
    def devices(self) -> list[int]:
        """The ids, partition by partition. The list is empty if the module has no assignment."""
        rows = self.module.message.proto.device_assignment.computation_devices
        return [device for row in rows for device in row.replica_device_ids]

    @property
    def device_count(self) -> int | None:
        """None for a module that was only lowered."""
        settings = self.header_settings
        return (
            int(settings["replica_count"]) * int(settings["num_partitions"]) if settings else None
        )

    @property
    def has_one_device(self) -> bool:
        """Where there is no count, the meshes or the shardings tell."""
        module = self.module.message.proto
        # Text that is printed with no config states no count, and so seems to have one device.
        if (count := self.device_count) and (count > 1 or self.devices or not self.text):
            return count == 1
        if meshes := module.frontend_attributes.map.get(MESHES):
            return not MESH_AXIS_OVER_ONE.search(meshes)
        sharded = (item.sharding for item in instructions_of(module) if item.HasField("sharding"))
        return not any(map(_names_devices, sharded) if self.text else sharded)

    @property
    def is_partitioned(self) -> bool:
        """Says whether the SPMD partitioner has run, after which each shape is one device's."""
        module = self.module.message.proto
        if module.spmd_parameters_shardings or module.HasField("spmd_output_sharding"):
            return True
        if "_spmd" in module.entry_computation_name:  # The partitioner names the entry so.
            return True
        return (
            module.HasField("schedule") and self.header_settings.get("num_partitions", "1") != "1"
        )


def _names_devices(sharding: ShardingPb) -> bool:
    is_split = sharding.tile_assignment_dimensions or sharding.named_sharding.mesh.axes
    return bool(is_split) or any(map(_names_devices, sharding.tuple_shardings))
