"""Works out which part of an array each device holds."""

import operator
from collections.abc import Iterable, Sequence
from itertools import product

from xla_protos import xla
from xla_protos._schema.errors import ContentError
from xla_protos._schema.pool import Proto
from xla_protos._wrappers.message import proto_of
from xla_protos.hlo._devices.lists import Mesh, device_count, iota

_Type = xla.OpSharding.Type
_NO_SLICES = {
    _Type.TUPLE: "it is a tuple; pass each of its tuple_shardings",
    _Type.MANUAL: "it is manual, so each device has an array of its own",
    _Type.UNKNOWN: "it is unknown, as the compiler has yet to choose it",
    _Type.UNREDUCED: "it is unreduced, so devices hold partial results",
}


def device_slices(
    sharding: xla.OpSharding, dimensions: Iterable[int], num_devices: int
) -> dict[int, tuple[slice, ...]]:
    """Maps each device that holds part of the array to one `slice(start, stop)` per dimension.

    `dimensions` are those of the whole array. In an uneven split the last slices are short or
    empty. Devices are numbered as partitions are, from 0 to `num_devices - 1`. Raises
    `ContentError` for a sharding that has no slices, or that doesn't fit the other arguments.
    """
    proto = proto_of(sharding, xla.OpSharding)
    sizes = list(map(operator.index, dimensions))
    if min(sizes, default=0) < 0:
        raise ContentError(f"dimensions {sizes} are negative or unbounded")
    device_count([num_devices], "num_devices")
    if proto.HasField("named_sharding"):
        tiles, holders = _named(proto.named_sharding, num_devices)
    else:
        tiles, holders = _tiled(proto, num_devices)
    if tiles is None:
        tiles = [1] * len(sizes)
    elif len(holders) != num_devices:
        raise ContentError(
            f"the sharding spans {len(holders)} devices, not num_devices {num_devices}"
        )
    if len(tiles) != len(sizes):
        raise ContentError(f"the sharding has {len(tiles)} dimensions, and the array {len(sizes)}")
    if len(set(holders)) < len(holders) or not 0 <= min(holders) <= max(holders) < num_devices:
        raise ContentError(
            f"the sharding's devices are not distinct ids below num_devices {num_devices}"
        )
    pieces = list(product(*map(_cuts, sizes, tiles)))
    copies = len(holders) // len(pieces)
    by_device = sorted(range(len(holders)), key=holders.__getitem__)
    return {holders[index]: pieces[index // copies] for index in by_device}


def _cuts(size: int, tiles: int) -> list[slice]:
    step = -(-size // tiles)
    return [slice(min(i * step, size), min((i + 1) * step, size)) for i in range(tiles)]


# Both forms give the number of tiles along each dimension, or None for the whole array, and the
# devices tile by tile in row-major order, with those that share a tile next to each other.


def _tiled(sharding: Proto, num_devices: int) -> tuple[list[int] | None, Sequence[int]]:
    if sharding.type == _Type.REPLICATED:
        return None, range(num_devices)
    holders = sharding.tile_assignment_devices[:]
    if sharding.type == _Type.MAXIMAL:
        if len(holders) != 1:
            raise ContentError("tile_assignment_devices of a maximal sharding must have one entry")
        return None, holders
    if sharding.type != _Type.OTHER:
        raise _no_slices(sharding.type, "type")
    if len(holders) == 1 or set(sharding.iota_reshape_dims) == {1}:
        return None, range(num_devices)  # To XLA, a tiling over one device is replicated.
    for kind in sharding.last_tile_dims:
        if kind != _Type.REPLICATED:
            raise _no_slices(kind, "last_tile_dims")
    tiles = sharding.tile_assignment_dimensions[:]
    count = device_count(tiles, "tile_assignment_dimensions")
    if dims := sharding.iota_reshape_dims[:]:
        holders = iota(dims, sharding.iota_transpose_perm[:], count, "iota_reshape_dims")
    if len(holders) != count:
        raise ContentError(f"tile_assignment_devices has {len(holders)} entries for {count} tiles")
    replicated = len(sharding.last_tile_dims) or sharding.replicate_on_last_tile_dim
    return tiles[: max(len(tiles) - replicated, 0)], holders


def _named(sharding: Proto, num_devices: int) -> tuple[list[int] | None, Sequence[int]]:
    for field, kind in [
        ("tuple_shardings", _Type.TUPLE),
        ("manual_axes", _Type.MANUAL),
        ("unreduced_axes", _Type.UNREDUCED),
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
    why = _NO_SLICES.get(_Type(kind), f"kind {kind} is not one that has any")
    return ContentError(f"this sharding has no slices, going by its {field}: {why}")
