"""The compact ways in which XLA lists devices: iota lists and named meshes."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from xla_protos._schema.errors import ContentError, excerpt
from xla_protos._schema.pool import Proto

MAX_DEVICES = 1 << 22


class Axis(NamedTuple):
    """A run of positions in a row-major list: how many, and how far apart."""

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


def row_major(sizes: Sequence[int]) -> list[Axis]:
    axes, stride = [], 1
    for size in reversed(sizes):
        axes.append(Axis(size, stride))
        stride *= size
    return axes[::-1]


def positions(axes: Iterable[Axis]) -> list[int]:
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
    axes = row_major(dims)
    return positions(axes[index] for index in permutation)


class Mesh:
    """A MeshProto: named axes, and the device at each position."""

    def __init__(self, mesh: Proto) -> None:
        sizes = [axis.size for axis in mesh.axes[:]]
        count = device_count(sizes, "mesh.axes")
        self._axes = row_major(sizes)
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

    def select(self, references: Iterable[Proto]) -> list[Axis]:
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
        """Lists the devices with `selected` as the fastest axes, after all that they leave."""
        selected = [axis for axis in selected if axis.size > 1]
        bounds = [
            Axis(1, len(self.devices)),
            *sorted(selected, key=lambda a: -a.stride),
            Axis(1, 1),
        ]
        others = []
        for outer, inner in pairwise(bounds):
            gap, overlap = divmod(outer.stride, inner.size * inner.stride)
            if overlap:
                raise ContentError("the axes taken from the mesh overlap")
            others.append(Axis(gap, inner.size * inner.stride))
        return [self.devices[position] for position in positions([*others, *selected])]

    def tiled(self, splits: list[list[Axis]]) -> tuple[list[int], list[int]]:
        """Given the axes that split each dimension, returns its tiles and the devices by tile."""
        holders = self.order(axis for axes in splits for axis in axes)
        tiles = [math.prod(axis.size for axis in axes) for axes in splits]
        count = math.prod(tiles)
        return tiles, [device for tile in range(count) for device in holders[tile::count]]
