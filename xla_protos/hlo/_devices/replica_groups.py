"""Expands a collective's replica groups from any of their encodings."""

import math

from xla_protos import xla
from xla_protos._schema.errors import ContentError, excerpt
from xla_protos._schema.pool import Proto
from xla_protos._wrappers.message import proto_of
from xla_protos.hlo._devices.lists import Mesh, device_count, iota

# The operations among groups of devices. Some have a `-start` form too.
GROUPED = frozenset(
    {
        "all-gather",
        "all-reduce",
        "all-to-all",
        "collective-broadcast",
        "collective-reduce",
        "ragged-all-to-all",
        "reduce-scatter",
    }
)


def replica_groups(instruction: xla.HloInstructionProto) -> list[list[int]]:
    """Returns the ids in each group. As in HLO text, no groups means one group of everyone.

    Raises `ContentError` for an instruction that has none, such as an `add` or an `async-start`.
    """
    proto = proto_of(instruction, xla.HloInstructionProto)
    groups = groups_of(proto)
    if not groups and proto.opcode.removesuffix("-start") not in GROUPED:
        raise ContentError(
            f"{excerpt(proto.name)} has no replica groups, as its opcode is"
            f" {excerpt(proto.opcode)}",
            "Module.collectives lists each collective with its groups",
        )
    return groups


def groups_of(instruction: Proto) -> list[list[int]]:
    """Reads the encoding that XLA would, whatever the opcode. Empty if there is none."""
    listed = instruction.collective_device_list
    try:
        if instruction.HasField("mesh_axes_replica_group_list"):
            mesh = Mesh(instruction.mesh_axes_replica_group_list.mesh)
            axes = mesh.select(instruction.mesh_axes_replica_group_list.axes)
            return _split(mesh.order(axes), math.prod(axis.size for axis in axes))
        if instruction.HasField("iota_collective_device_list"):
            return _from_iota(instruction.iota_collective_device_list)
        if listed.HasField("iota_replica_group_list") and not instruction.replica_groups:
            return _from_iota(listed.iota_replica_group_list)
    except ContentError as error:
        raise ContentError(f"{excerpt(instruction.name)}: {error.cause}") from None
    return [group.replica_ids[:] for group in instruction.replica_groups or listed.replica_groups]


def _from_iota(groups: Proto) -> list[list[int]]:
    sizes = [groups.num_replica_groups, groups.num_devices_per_group]
    count = device_count(sizes, "num_replica_groups times num_devices_per_group")
    dims, permutation = groups.iota_reshape_dims[:], groups.iota_transpose_perm[:]
    return _split(iota(dims, permutation, count, "iota_reshape_dims"), sizes[1])


def _split(devices: list[int], size: int) -> list[list[int]]:
    return [devices[start : start + size] for start in range(0, len(devices), size)]
