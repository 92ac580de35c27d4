"""Finds the user's mesh in a module, and the axes of it along which a collective runs."""

import re
from collections.abc import Iterator

from xla_protos._core.schema.errors import ContentError
from xla_protos.hlo._base.devices import Mesh
from xla_protos.hlo._base.embedded_references import MESHES
from xla_protos.hlo._base.types import ModulePb, ShardingPb
from xla_protos.hlo._queries.collectives import Collective, assigned_groups
from xla_protos.pb2.xla.xla_data_pb2 import MeshProto

_MADE_UP_NAME = re.compile(r"axis_\d+")
# A lowered module has its meshes in an attribute. This passes over one that lists its devices.
_SHARDY_MESH = re.compile(r"#sdy\.mesh<\[([^][]+)\]>")
_SHARDY_AXIS = re.compile(r'"([^"]*)"=(\d{1,9})')


class MeshAxes:
    """Answers for one module. If it has several meshes, the first counts."""

    def __init__(self, module: ModulePb, collectives: list[Collective]) -> None:
        mesh = next(filter(_is_users, _meshes(module, collectives)), None)
        self._names = [axis.name for axis in mesh.axes] if mesh else []
        self._coordinates = Mesh(mesh).coordinates() if mesh else {}
        self._by_partition = [[number] for number in range(len(self._coordinates))]

    def of(self, collective: Collective) -> tuple[str, ...]:
        """Returns the axes in which some group's members differ, or none if that isn't known."""
        if not self._names:
            return ()
        try:
            groups = assigned_groups(collective.operation, collective.groups, self._by_partition)
            places = [[self._coordinates[device] for device in group] for group in groups]
        except (ContentError, KeyError):  # The groups are of replicas, or of another mesh.
            return ()
        return tuple(
            name
            for axis, name in enumerate(self._names)
            if any(place[axis] != group[0][axis] for group in places for place in group)
        )


def _is_users(mesh: MeshProto) -> bool:
    return any(not _MADE_UP_NAME.fullmatch(axis.name) for axis in mesh.axes)


def _meshes(module: ModulePb, collectives: list[Collective]) -> Iterator[MeshProto]:
    shardings: list[ShardingPb] = [*module.spmd_parameters_shardings, module.spmd_output_sharding]
    for sharding in shardings:
        yield sharding.named_sharding.mesh
        shardings += sharding.tuple_shardings
    for collective in collectives:
        yield collective.operation.proto.mesh_axes_replica_group_list.mesh
    for axes in _SHARDY_MESH.findall(module.frontend_attributes.map.get(MESHES, "")):
        named = _SHARDY_AXIS.findall(axes)
        yield MeshProto(axes=[MeshProto.MeshAxis(name=name, size=int(n)) for name, n in named])
