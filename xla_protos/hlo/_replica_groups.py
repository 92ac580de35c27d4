"""Expands a collective's replica groups from any of their encodings."""

import math

from xla_protos import xla
from xla_protos._schema.errors import ContentError, excerpt
from xla_protos._schema.pool import Proto
from xla_protos._wrappers.message import proto_of
from xla_protos.hlo._devices import Mesh, device_count, iota


def replica_groups(instruction: xla.HloInstructionProto) -> list[list[int]]:
    """Returns the ids in each group. As in HLO text, no groups means one group of everyone."""
    proto = proto_of(instruction, xla.HloInstructionProto)
    listed = proto.collective_device_list
    try:
        if proto.HasField("mesh_axes_replica_group_list"):
            mesh = Mesh(proto.mesh_axes_replica_group_list.mesh)
            axes = mesh.select(proto.mesh_axes_replica_group_list.axes)
            return _split(mesh.order(axes), math.prod(axis.size for axis in axes))
        if proto.HasField("iota_collective_device_list"):
            return _from_iota(proto.iota_collective_device_list)
        if listed.HasField("iota_replica_group_list"):
            return _from_iota(listed.iota_replica_group_list)
    except ContentError as error:
        raise ContentError(f"{excerpt(proto.name)}: {error}") from None
    return [group.replica_ids[:] for group in listed.replica_groups or proto.replica_groups]


def _from_iota(groups: Proto) -> list[list[int]]:
    sizes = [groups.num_replica_groups, groups.num_devices_per_group]
    count = device_count(sizes, "num_replica_groups times num_devices_per_group")
    dims, permutation = groups.iota_reshape_dims[:], groups.iota_transpose_perm[:]
    return _split(iota(dims, permutation, count, "iota_reshape_dims"), sizes[1])


def _split(devices: list[int], size: int) -> list[list[int]]:
    return [devices[start : start + size] for start in range(0, len(devices), size)]
