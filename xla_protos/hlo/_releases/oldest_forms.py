"""Rewrites, in place, each value that XLA has several encodings for into the oldest of them.

A value that the oldest form can't hold whole stays as it is.
"""

import math
from collections.abc import Sequence

from xla_protos import xla
from xla_protos._schema.pool import Proto
from xla_protos.hlo._configs import config_bytes
from xla_protos.hlo._devices import Mesh, device_count, groups_of, iota
from xla_protos.hlo._releases import dated

# The code below reads the fields of this release. It would lose a later one, so it lets those be.
_WRITTEN_FOR = "0.12.2"
_Type = xla.OpSharding.Type
_REDUCTION = "sdy::reduction_op"  # The tiled form keeps that in its metadata.

# XLA writes these even when they ask for nothing, and reads them the same when they are unset.
_BLANKS = {
    "block_scaling_config": [b""],
    "buffer_donor": [b""],
    "frontend_attributes": [b""],
    "input_output_alias": [b""],
    "precision_config": [b""],
    "result_accuracy": [b"", b"\x08\x00"],  # The second is `mode: DEFAULT`.
    "sparsity_config": [b""],
    "statistics_viz": [b""],
    "window": [b""],
}


def is_blank(name: str, value: Proto) -> bool:
    """Says whether a field with this name and value might as well be unset."""
    return name in _BLANKS and value.SerializeToString() in _BLANKS[name]


def _understood(proto: Proto) -> bool:
    return not any(dated.find(proto, lambda name: dated.is_newer(name, _WRITTEN_FOR)))


def restate_config(module: Proto, instruction: Proto) -> None:
    """Moves an interned config to `backend_config`."""
    if instruction.HasField("backend_config_payload"):
        instruction.backend_config = config_bytes(module, instruction)
        instruction.backend_config_payload.ClearField("payload_source")
        if not instruction.backend_config_payload.ByteSize():
            instruction.ClearField("backend_config_payload")


def restate_groups(instruction: Proto) -> None:
    """Lists the groups in `replica_groups`. Raises ContentError if they make no sense."""
    form = instruction.WhichOneof("replica_group_list")
    if form and _understood(getattr(instruction, form)):
        if dated.is_newer(f"{instruction.DESCRIPTOR.full_name}.{form}", _WRITTEN_FOR):
            return
        groups = groups_of(instruction)
        instruction.ClearField(form)
        if groups != [group.replica_ids[:] for group in instruction.replica_groups]:
            instruction.ClearField("replica_groups")
            for group in groups:
                instruction.replica_groups.add(replica_ids=group)


def restate_comparison(compare: Proto, operand_type: int) -> None:
    """Says in `comparison_type` how a `compare` orders its operands."""
    name = xla.PrimitiveType(operand_type).name
    if name.startswith(("F", "BF", "C")):
        types = {"": "FLOAT", "PARTIAL": "FLOAT", "TOTAL": "TOTALORDER"}
    else:
        types = dict.fromkeys(["", "TOTAL"], "SIGNED" if name.startswith("S") else "UNSIGNED")
    order = compare.comparison_order
    if order in types and (order or not compare.comparison_type):
        compare.comparison_type, compare.comparison_order = types[order], ""


def restate_sharding(sharding: Proto) -> None:
    """Lists the devices tile by tile. Raises ContentError if the sharding makes no sense."""
    for element in sharding.tuple_shardings:
        restate_sharding(element)
    if not _understood(sharding):
        return
    if sharding.HasField("named_sharding"):
        named = sharding.named_sharding
        if named.tuple_shardings or named.replicated_axes:
            return
        if all(dimension.is_closed for dimension in named.dim_shardings):
            _from_named(sharding, named)
    elif sharding.type == _Type.OTHER:
        tiles, devices = sharding.tile_assignment_dimensions[:], sharding.tile_assignment_devices[:]
        count = device_count(tiles, "tile_assignment_dimensions")
        if (dims := sharding.iota_reshape_dims[:]) and not devices:
            devices = iota(dims, sharding.iota_transpose_perm[:], count, "iota_reshape_dims")
        elif dims:
            return
        kinds = (
            sharding.last_tile_dims[:] + [_Type.REPLICATED] * sharding.replicate_on_last_tile_dim
        )
        if len(devices) == count and len(kinds) <= len(tiles):
            _set_tiles(sharding, tiles, kinds, devices)


def drop_sharding_metadata(sharding: Proto) -> None:
    for element in sharding.tuple_shardings:
        drop_sharding_metadata(element)
    for index in reversed(range(len(sharding.metadata))):
        if sharding.metadata[index].op_type != _REDUCTION:
            del sharding.metadata[index]
    if hasattr(sharding, "named_sharding") and sharding.HasField("named_sharding"):
        drop_sharding_metadata(sharding.named_sharding)


def _from_named(sharding: Proto, named: Proto) -> None:
    kinds: list[int] = []
    tiles: list[int] = []
    devices = named.mesh.device_ids[:]
    references = [dimension.axes for dimension in named.dim_shardings]
    single = not named.mesh.axes and len(devices) == 1 and not any(references)
    if not single:
        mesh = Mesh(named.mesh)
        axes = list(map(mesh.select, [*references, named.manual_axes, named.unreduced_axes]))
        tiles, devices = mesh.tiled(axes)
        tiles.append(len(devices) // math.prod(tiles))
        kinds = [_Type.MANUAL, _Type.UNREDUCED, _Type.REPLICATED]
    metadata, reduction = named.metadata[:], named.reduction_op
    sharding.Clear()  # XLA reads nothing that stands beside a named sharding.
    sharding.metadata.extend(metadata)
    if reduction:
        name = xla.NamedShardingProto.ReductionOpProto(reduction).name
        sharding.metadata.add(op_type=_REDUCTION, op_name=name)
    if single:
        sharding.type = _Type.MAXIMAL
        sharding.tile_assignment_dimensions.append(1)
        sharding.tile_assignment_devices.extend(devices)
    else:
        _set_tiles(sharding, tiles, kinds, devices)


def _set_tiles(sharding: Proto, tiles: list[int], kinds: list[int], devices: Sequence[int]) -> None:
    """`kinds` are those of the last of `tiles`. Simplifies as XLA does when it reads them."""
    rank = len(tiles) - len(kinds)
    kinds = [kind for kind, size in zip(kinds, tiles[rank:], strict=True) if size > 1]
    tiles = tiles[:rank] + [size for size in tiles[rank:] if size > 1]
    for name in (
        "tile_assignment_dimensions",
        "tile_assignment_devices",
        "iota_reshape_dims",
        "iota_transpose_perm",
        "last_tile_dims",
        "replicate_on_last_tile_dim",
    ):
        sharding.ClearField(name)
    if math.prod(tiles[:rank]) == 1 and len(kinds) <= 1:
        sharding.type = kinds[0] if kinds else _Type.REPLICATED
        return
    sharding.type = _Type.OTHER
    if kinds == [_Type.REPLICATED]:
        sharding.replicate_on_last_tile_dim, size = True, tiles[-1]
        starts = range(0, len(devices), size)
        devices = [device for start in starts for device in sorted(devices[start : start + size])]
    else:
        sharding.last_tile_dims.extend(kinds)
    sharding.tile_assignment_dimensions.extend(tiles)
    sharding.tile_assignment_devices.extend(devices)
