"""Works out which devices a sharding or a list of replica groups means, in any encoding.

XLA lists devices one by one, as a transposed iota, or by the axes of a named mesh. The last two
are strided views of a row-major list, and `_positions` expands both. "Device" here is a replica or
partition number, as in XLA's fields. The module's `device_assignment` maps those to device ids.
"""

import math
import operator
from collections.abc import Iterable, Sequence
from itertools import pairwise, product
from typing import NamedTuple, TypeAlias

from xla_protos import xla
from xla_protos._core.schema.errors import ContentError, excerpt
from xla_protos._core.wrappers.message import proto_of
from xla_protos.hlo._base.types import InstructionPb, ShardingPb
from xla_protos.pb2.xla import xla_data_pb2

MAX_DEVICES = 1 << 22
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
_WHY_NO_SLICES: dict[int, str] = {
    ShardingPb.TUPLE: "it is a tuple; pass each of its tuple_shardings",
    ShardingPb.MANUAL: "it is manual, so each device has an array of its own",
    ShardingPb.UNKNOWN: "it is unknown, as the compiler has yet to choose it",
    ShardingPb.UNREDUCED: "it is unreduced, so devices hold partial results",
}
# The number of tiles along each dimension, or None if the array is not split. Then the devices,
# tile by tile in row-major order, with the devices that share a tile next to each other.
_Tiling: TypeAlias = tuple[list[int] | None, Sequence[int]]


def replica_groups(instruction: xla.HloInstructionProto) -> list[list[int]]:
    """Returns the members of each group. As in HLO text, no groups means one group of everyone.

    The members are replica or partition numbers. `Module.device_groups` maps them to device ids.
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


def groups_of(instruction: InstructionPb) -> list[list[int]]:
    """Reads the encoding that XLA would, whatever the opcode. Empty if there is none."""
    listed = instruction.collective_device_list
    try:
        if instruction.HasField("mesh_axes_replica_group_list"):
            mesh = Mesh(instruction.mesh_axes_replica_group_list.mesh)
            axes = mesh.select(instruction.mesh_axes_replica_group_list.axes)
            return _chunks(mesh.order(axes), math.prod(axis.size for axis in axes))
        if instruction.HasField("iota_collective_device_list"):
            return _iota_groups(instruction.iota_collective_device_list)
        if listed.HasField("iota_replica_group_list") and not instruction.replica_groups:
            return _iota_groups(listed.iota_replica_group_list)
    except ContentError as error:
        raise ContentError(f"{excerpt(instruction.name)}: {error.cause}") from None
    return [group.replica_ids[:] for group in instruction.replica_groups or listed.replica_groups]


def _iota_groups(groups: xla_data_pb2.IotaReplicaGroupListProto) -> list[list[int]]:
    sizes = [groups.num_replica_groups, groups.num_devices_per_group]
    count = device_count(sizes, "num_replica_groups times num_devices_per_group")
    dims, permutation = groups.iota_reshape_dims[:], groups.iota_transpose_perm[:]
    return _chunks(iota(dims, permutation, count, "iota_reshape_dims"), sizes[1])


def _chunks(devices: list[int], size: int) -> list[list[int]]:
    return [devices[start : start + size] for start in range(0, len(devices), size)]


def device_slices(
    sharding: xla.OpSharding, dimensions: Iterable[int], num_devices: int
) -> dict[int, tuple[slice, ...]]:
    """Maps each partition that holds part of the array to one `slice(start, stop)` per dimension.

    The keys are partition numbers, from 0 to `num_devices - 1`, and not device ids. In JAX,
    partition `n` is the device `mesh.devices.flat[n]`.

    `dimensions` are those of the whole array. In an uneven split the last slices are short or
    empty. Raises `ContentError` for a sharding that has no slices, or that doesn't fit the other
    arguments.
    """
    proto = proto_of(sharding, xla.OpSharding)
    sizes = list(map(operator.index, dimensions))
    if min(sizes, default=0) < 0:
        raise ContentError(f"dimensions {sizes} are negative or unbounded")
    device_count([num_devices], "num_devices")
    if proto.HasField("named_sharding"):
        tiles, devices = _named_tiling(proto.named_sharding, num_devices)
    else:
        tiles, devices = _plain_tiling(proto, num_devices)
    if tiles is None:
        tiles = [1] * len(sizes)
    elif len(devices) != num_devices:
        raise ContentError(
            f"the sharding spans {len(devices)} devices, not num_devices {num_devices}"
        )
    if len(tiles) != len(sizes):
        raise ContentError(f"the sharding has {len(tiles)} dimensions, and the array {len(sizes)}")
    if len(set(devices)) < len(devices) or not 0 <= min(devices) <= max(devices) < num_devices:
        raise ContentError(
            f"the sharding's devices are not distinct ids below num_devices {num_devices}"
        )
    pieces = list(product(*map(_tile_slices, sizes, tiles)))
    copies = len(devices) // len(pieces)
    by_device = sorted(range(len(devices)), key=devices.__getitem__)
    return {devices[index]: pieces[index // copies] for index in by_device}


def _tile_slices(size: int, tiles: int) -> list[slice]:
    step = -(-size // tiles)
    return [slice(min(i * step, size), min((i + 1) * step, size)) for i in range(tiles)]


def _plain_tiling(sharding: ShardingPb, num_devices: int) -> _Tiling:
    if sharding.type == ShardingPb.REPLICATED:
        return None, range(num_devices)
    devices = sharding.tile_assignment_devices[:]
    if sharding.type == ShardingPb.MAXIMAL:
        if len(devices) != 1:
            raise ContentError("tile_assignment_devices of a maximal sharding must have one entry")
        return None, devices
    if sharding.type != ShardingPb.OTHER:
        raise _no_slices(sharding.type, "type")
    if len(devices) == 1 or set(sharding.iota_reshape_dims) == {1}:
        return None, range(num_devices)  # To XLA, a tiling over one device is replicated.
    for kind in sharding.last_tile_dims:
        if kind != ShardingPb.REPLICATED:
            raise _no_slices(kind, "last_tile_dims")
    tiles = sharding.tile_assignment_dimensions[:]
    count = device_count(tiles, "tile_assignment_dimensions")
    if dims := sharding.iota_reshape_dims[:]:
        devices = iota(dims, sharding.iota_transpose_perm[:], count, "iota_reshape_dims")
    if len(devices) != count:
        raise ContentError(f"tile_assignment_devices has {len(devices)} entries for {count} tiles")
    replicated_dims = len(sharding.last_tile_dims) or int(sharding.replicate_on_last_tile_dim)
    return tiles[: max(len(tiles) - replicated_dims, 0)], devices


def _named_tiling(sharding: xla_data_pb2.NamedShardingProto, num_devices: int) -> _Tiling:
    for field, kind in [
        ("tuple_shardings", ShardingPb.TUPLE),
        ("manual_axes", ShardingPb.MANUAL),
        ("unreduced_axes", ShardingPb.UNREDUCED),
    ]:
        if getattr(sharding, field):
            raise _no_slices(kind, f"named_sharding.{field}")
    if not sharding.mesh.axes and not any(dimension.axes for dimension in sharding.dim_shardings):
        return None, sharding.mesh.device_ids[:] or range(num_devices)  # One device, or all.
    mesh = Mesh(sharding.mesh)
    axes = [mesh.select(dimension.axes) for dimension in sharding.dim_shardings]
    if len(mesh.devices) == 1:
        return None, range(num_devices)
    tiles, by_tile = mesh.tiled(axes)
    if not tiles and len(by_tile) != num_devices:
        raise ContentError(f"the mesh has {len(by_tile)} devices, not num_devices {num_devices}")
    return tiles or None, by_tile


def _no_slices(kind: int, field: str) -> ContentError:
    why = _WHY_NO_SLICES.get(kind, f"kind {kind} is not one that has any")
    return ContentError(f"this sharding has no slices, going by its {field}: {why}")


class Axis(NamedTuple):
    """One axis of a strided view: its number of positions, and the distance between them."""

    size: int
    stride: int


def device_count(sizes: Iterable[int], field: str) -> int:
    """Multiplies the sizes, and refuses any that no machine has."""
    count = 1
    for size in sizes:
        count *= size
        if not 0 < count <= MAX_DEVICES:
            raise ContentError(f"{field} must describe from 1 to {MAX_DEVICES:,} devices")
    return count


def _row_major_axes(sizes: Sequence[int]) -> list[Axis]:
    axes, stride = [], 1
    for size in reversed(sizes):
        axes.append(Axis(size, stride))
        stride *= size
    return axes[::-1]


def _positions(axes: Iterable[Axis]) -> list[int]:
    """Lists every position that the axes reach, the last axis moving fastest."""
    found = [0]
    for size, stride in axes:
        if size > 1:
            steps = range(0, size * stride, stride)
            found = [start + step for start in found for step in steps]
    return found


def iota(dims: Sequence[int], permutation: Sequence[int], count: int, field: str) -> list[int]:
    """Returns `arange(count).reshape(dims).transpose(permutation)`, flattened."""
    if device_count(dims, field) != count:
        raise ContentError(f"{field} {excerpt(dims[:9])} does not multiply to {count} devices")
    if sorted(permutation) != list(range(len(dims))):
        raise ContentError(f"the transpose_perm beside {field} is not a permutation of its axes")
    axes = _row_major_axes(dims)
    return _positions(axes[index] for index in permutation)


class Mesh:
    """A MeshProto: named axes, and the device at each position."""

    def __init__(self, mesh: xla_data_pb2.MeshProto) -> None:
        sizes = [axis.size for axis in mesh.axes[:]]
        count = device_count(sizes, "mesh.axes")
        self._axes = _row_major_axes(sizes)
        self.devices: Sequence[int] = mesh.device_ids[:] or range(count)
        if mesh.iota_transform.reshape_dims:
            transform, field = mesh.iota_transform, "mesh.iota_transform.reshape_dims"
            self.devices = iota(
                transform.reshape_dims[:], transform.transpose_perm[:], count, field
            )
        if len(self.devices) != count:
            raise ContentError(
                f"mesh.device_ids has {len(self.devices)} entries for {count} places"
            )

    def select(self, references: Iterable[xla_data_pb2.AxisRefProto]) -> list[Axis]:
        """Resolves AxisRefProtos, each of which is a whole axis or a factor of one."""
        selected = []
        for reference in references:
            if not 0 <= reference.mesh_axis_index < len(self._axes):
                raise ContentError(
                    f"mesh_axis_index {reference.mesh_axis_index} is not in the mesh"
                )
            size, stride = self._axes[reference.mesh_axis_index]
            if reference.HasField("sub_axis_info"):
                before, part = reference.sub_axis_info.pre_size, reference.sub_axis_info.size
                if before < 1 or part < 1 or size % (before * part):
                    raise ContentError(
                        f"sub_axis_info ({before}){part} does not divide size {size}"
                    )
                size, stride = part, stride * size // (before * part)
            selected.append(Axis(size, stride))
        return selected

    def order(self, selected: Iterable[Axis]) -> list[int]:
        """Lists the devices, transposed so that `selected` are the last, fastest-moving axes."""
        selected = [axis for axis in selected if axis.size > 1]
        bounds = [
            Axis(1, len(self.devices)),
            *sorted(selected, key=lambda a: -a.stride),
            Axis(1, 1),
        ]
        others = []  # The gaps between the selected strides are the remaining axes.
        for outer, inner in pairwise(bounds):
            gap, overlap = divmod(outer.stride, inner.size * inner.stride)
            if overlap:
                raise ContentError("the axes taken from the mesh overlap")
            others.append(Axis(gap, inner.size * inner.stride))
        return [self.devices[position] for position in _positions([*others, *selected])]

    def coordinates(self) -> dict[int, tuple[int, ...]]:
        """Returns each device's position along every axis."""
        places = product(*(range(axis.size) for axis in self._axes))
        return dict(zip(self.devices, places, strict=True))

    def tiled(self, splits: list[list[Axis]]) -> tuple[list[int], list[int]]:
        """Given the axes that split each dimension, returns its tiles and the devices by tile."""
        devices = self.order(axis for axes in splits for axis in axes)
        tiles = [math.prod(axis.size for axis in axes) for axes in splits]
        count = math.prod(tiles)
        return tiles, [device for tile in range(count) for device in devices[tile::count]]
