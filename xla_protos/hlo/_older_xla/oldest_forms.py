"""Rewrites, in place, each value that XLA has several encodings for into the oldest of them.

A value stays as it is if the oldest form can't hold all of it.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from xla_protos import xla
from xla_protos._core.schema.history import is_newer
from xla_protos._core.schema.pool import Proto
from xla_protos.hlo._base.devices import Mesh, device_count, groups_of, iota
from xla_protos.hlo._base.types import InstructionPb, ModulePb, ShardingPb
from xla_protos.hlo._older_xla import field_search
from xla_protos.hlo._queries.configs import config_bytes
from xla_protos.pb2.xla.xla_data_pb2 import NamedShardingProto, OpMetadata

# The newest release whose fields this file reads. A value with a later field is not rewritten.
_WRITTEN_FOR = "0.12.2"
_Kind: TypeAlias = "ShardingPb.Type.ValueType"
_REDUCTION = "sdy::reduction_op"  # The `op_type` of the metadata that holds a tiling's reduction.

# The value that XLA uses when the field is unset.
_DEFAULTS = {
    "async_execution_thread": "main",
    "batch_group_count": 1,
    "execution_thread": "main",
    "feature_group_count": 1,
    "tail_padding_alignment_in_elements": 1,
}
# XLA writes these fields even when they are empty, and reads these encodings as if unset.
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


def means_unset(name: str, value: Any) -> bool:
    """Says whether XLA reads a field with this name and value as it would an unset field."""
    if name in _DEFAULTS:
        return bool(value == _DEFAULTS[name])
    return name in _BLANKS and value.SerializeToString() in _BLANKS[name]


def _has_only_known_fields(proto: Proto) -> bool:
    return not any(field_search.find(proto, lambda name: is_newer(name, _WRITTEN_FOR)))


def restate_config(module: ModulePb, instruction: InstructionPb) -> None:
    """Moves an interned config to `backend_config`."""
    if instruction.HasField("backend_config_payload"):
        instruction.backend_config = config_bytes(module, instruction)
        instruction.backend_config_payload.ClearField("payload_source")
        if not instruction.backend_config_payload.ByteSize():
            instruction.ClearField("backend_config_payload")


def restate_groups(instruction: InstructionPb) -> None:
    """Lists the groups in `replica_groups`. Raises ContentError if they make no sense."""
    form = instruction.WhichOneof("replica_group_list")
    if form and _has_only_known_fields(getattr(instruction, form)):
        if is_newer(f"{instruction.DESCRIPTOR.full_name}.{form}", _WRITTEN_FOR):
            return
        groups = groups_of(instruction)
        instruction.ClearField(form)
        if groups != [group.replica_ids[:] for group in instruction.replica_groups]:
            instruction.ClearField("replica_groups")
            for group in groups:
                instruction.replica_groups.add(replica_ids=group)


def restate_comparison(compare: InstructionPb, operand_type: int) -> None:
    """Says in `comparison_type` how a `compare` orders its operands."""
    name = xla.PrimitiveType(operand_type).name
    if name.startswith(("F", "BF", "C")):
        types = {"": "FLOAT", "PARTIAL": "FLOAT", "TOTAL": "TOTALORDER"}
    else:
        types = dict.fromkeys(["", "TOTAL"], "SIGNED" if name.startswith("S") else "UNSIGNED")
    order = compare.comparison_order
    if order in types and (order or not compare.comparison_type):
        compare.comparison_type, compare.comparison_order = types[order], ""


def restate_sharding(sharding: ShardingPb) -> None:
    """Lists the devices tile by tile. Raises ContentError if the sharding makes no sense."""
    for element in sharding.tuple_shardings:
        restate_sharding(element)
    if not _has_only_known_fields(sharding):
        return
    if sharding.HasField("named_sharding"):
        named = sharding.named_sharding
        if named.tuple_shardings or named.replicated_axes:
            return
        if all(dimension.is_closed for dimension in named.dim_shardings):
            _tiles_from_named(sharding, named)
    elif sharding.type == ShardingPb.OTHER:
        tiles, devices = sharding.tile_assignment_dimensions[:], sharding.tile_assignment_devices[:]
        count = device_count(tiles, "tile_assignment_dimensions")
        if (dims := sharding.iota_reshape_dims[:]) and not devices:
            devices = iota(dims, sharding.iota_transpose_perm[:], count, "iota_reshape_dims")
        elif dims:
            return
        kinds = sharding.last_tile_dims[:]
        if sharding.replicate_on_last_tile_dim:
            kinds.append(ShardingPb.REPLICATED)
        if len(devices) == count and len(kinds) <= len(tiles):
            _set_tiles(sharding, tiles, kinds, devices)


def changes_reduction(entry: OpMetadata) -> bool:
    """Says whether an entry of a sharding's metadata asks for a reduction other than the sum."""
    return entry.op_type == _REDUCTION and entry.op_name != "SUM"


def drop_sharding_metadata(sharding: ShardingPb | NamedShardingProto) -> None:
    for element in sharding.tuple_shardings:
        drop_sharding_metadata(element)
    for index in reversed(range(len(sharding.metadata))):
        if not changes_reduction(sharding.metadata[index]):
            del sharding.metadata[index]
    if isinstance(sharding, ShardingPb) and sharding.HasField("named_sharding"):
        drop_sharding_metadata(sharding.named_sharding)


def _tiles_from_named(sharding: ShardingPb, named: NamedShardingProto) -> None:
    kinds: list[_Kind] = []
    tiles: list[int] = []
    devices = named.mesh.device_ids[:]
    references = [dimension.axes for dimension in named.dim_shardings]
    is_one_device = not named.mesh.axes and len(devices) == 1 and not any(references)
    if not is_one_device:
        mesh = Mesh(named.mesh)
        axes = list(map(mesh.select, [*references, named.manual_axes, named.unreduced_axes]))
        tiles, devices = mesh.tiled(axes)
        tiles.append(len(devices) // math.prod(tiles))
        kinds = [ShardingPb.MANUAL, ShardingPb.UNREDUCED, ShardingPb.REPLICATED]
    metadata, reduction = named.metadata[:], named.reduction_op
    sharding.Clear()  # XLA reads nothing that stands beside a named sharding.
    sharding.metadata.extend(metadata)
    if reduction:
        name = xla.NamedShardingProto.ReductionOpProto(reduction).name
        sharding.metadata.add(op_type=_REDUCTION, op_name=name)
    if is_one_device:
        sharding.type = ShardingPb.MAXIMAL
        sharding.tile_assignment_dimensions.append(1)
        sharding.tile_assignment_devices.extend(devices)
    else:
        _set_tiles(sharding, tiles, kinds, devices)


def _set_tiles(
    sharding: ShardingPb, tiles: list[int], kinds: list[_Kind], devices: Sequence[int]
) -> None:
    """Stores a tiling, simplified as XLA does. `kinds` describe the last dimensions of `tiles`."""
    rank = len(tiles) - len(kinds)
    kinds = [kind for kind, size in zip(kinds, tiles[rank:], strict=True) if size > 1]
    tiles = tiles[:rank] + [size for size in tiles[rank:] if size > 1]
    del sharding.tile_assignment_dimensions[:], sharding.tile_assignment_devices[:]
    del sharding.iota_reshape_dims[:], sharding.iota_transpose_perm[:], sharding.last_tile_dims[:]
    sharding.replicate_on_last_tile_dim = False
    if math.prod(tiles[:rank]) == 1 and len(kinds) <= 1:
        sharding.type = kinds[0] if kinds else ShardingPb.REPLICATED
        return
    sharding.type = ShardingPb.OTHER
    if kinds == [ShardingPb.REPLICATED]:
        sharding.replicate_on_last_tile_dim, size = True, tiles[-1]
        starts = range(0, len(devices), size)
        devices = [device for start in starts for device in sorted(devices[start : start + size])]
    else:
        sharding.last_tile_dims.extend(kinds)
    sharding.tile_assignment_dimensions.extend(tiles)
    sharding.tile_assignment_devices.extend(devices)
