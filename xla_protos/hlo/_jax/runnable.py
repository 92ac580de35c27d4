"""Refuses a module that one device, with no Python behind it, can't run truly."""

import math
from collections.abc import Iterator

from xla_protos._core.codecs.traversal import instructions_of
from xla_protos._core.schema.errors import ContentError, excerpt
from xla_protos.hlo._base.embedded_references import MESH_AXIS_OVER_ONE
from xla_protos.hlo._base.references import is_python_callback
from xla_protos.hlo._base.types import Instruction, InstructionPb, ModulePb, ShardingPb
from xla_protos.hlo._queries.collectives import OPCODES as COLLECTIVES
from xla_protos.hlo._queries.collectives import groups_or_pairs

_REMEDY = "call the JAX function inside hlo.hooked, or extract a part without that"
_TALKS_TO_OTHERS = frozenset({"infeed", "outfeed", "recv", "send"})


def require_runnable(module: ModulePb, is_compiled: bool, platform: str) -> None:
    if platform != "tpu" and any(item.shape.layout.tiles for item in instructions_of(module)):
        raise ContentError(
            f"can't run {excerpt(module.name)} on {platform}: its layouts have a TPU's tiles",
            "run the module from before optimization",
        )
    for reason in _obstacles(module, is_compiled):
        raise ContentError(f"can't run {excerpt(module.name)}: {reason}", _REMEDY)


def _obstacles(module: ModulePb, is_compiled: bool) -> Iterator[str]:
    devices = module.device_assignment.replica_count * module.device_assignment.computation_count
    # A part that was extracted keeps the assignment, but has no shardings of its own.
    if devices > 1 and (
        module.spmd_parameters_shardings or module.HasField("spmd_output_sharding")
    ):
        yield f"it is for {devices} devices"
    if not is_compiled and _names_a_mesh(module):
        yield "it is sharded over several devices"
    for item in instructions_of(module):
        if is_python_callback(item):
            yield f"{excerpt(item.name)} calls back into Python, to a function outside the module"
        elif item.opcode in _TALKS_TO_OTHERS:
            yield f"{excerpt(item.name)} exchanges data with the host or another device"
        elif devices != 1 and _needs_other_devices(item):
            yield f"{excerpt(item.name)} needs several devices"
        elif not is_compiled and (_names_a_mesh(item) or _is_split(item.sharding)):
            yield f"{excerpt(item.name)} is sharded over several devices"
        elif item.opcode in COLLECTIVES and any(map(any, groups_or_pairs(Instruction.wrap(item)))):
            yield f"{excerpt(item.name)} needs several devices"


def _needs_other_devices(item: InstructionPb) -> bool:
    """No groups means all devices, however many there are."""
    is_for_all = item.opcode in COLLECTIVES and not groups_or_pairs(Instruction.wrap(item))
    return is_for_all or item.opcode in ("partition-id", "replica-id")


def _names_a_mesh(holder: ModulePb | InstructionPb) -> bool:
    attributes = holder.frontend_attributes.map
    return any("sdy" in key and MESH_AXIS_OVER_ONE.search(attributes[key]) for key in attributes)


def _is_split(sharding: ShardingPb) -> bool:
    sizes = [*sharding.tile_assignment_dimensions]
    sizes += [axis.size for axis in sharding.named_sharding.mesh.axes]
    return math.prod(sizes) > 1 or any(map(_is_split, sharding.tuple_shardings))
