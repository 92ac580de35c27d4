"""Describes a program's arguments and results, array by array."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, repeat
from typing import NamedTuple

from xla_protos import xla
from xla_protos._core.schema.errors import ContentError
from xla_protos.hlo._base.shape_trees import ShapeIndex, compatible, leaves
from xla_protos.hlo._base.types import ShapePb, ShardingPb
from xla_protos.hlo._comparing.changes import sharding_text
from xla_protos.hlo._comparing.fingerprint import CanonicalComputation
from xla_protos.hlo._comparing.programs import Program
from xla_protos.hlo._older_xla.oldest_forms import restate_sharding
from xla_protos.hlo._queries.op_names import is_placeholder
from xla_protos.hlo._queries.origins import Origins, origin_label


class Array(NamedTuple):
    """One argument or result, or one array of a tuple.

    `shape` is as the module has it, and `tiles` says how many of those make up each dimension of
    the whole array. `sharding` is None if the file doesn't record it. `node` is the position of
    the entry's instruction that is this array. `own_name` is empty unless the user named it.
    """

    name: str
    shape: ShapePb
    tiles: list[int]
    sharding: str | None
    node: int | None = None
    own_name: str = ""
    is_donated: bool = False

    @property
    def dimensions(self) -> list[int]:
        return [size * count for size, count in zip(self.shape.dimensions, self.tiles, strict=True)]


def arguments_of(program: Program, entry: CanonicalComputation) -> list[Array]:
    message, origins = program.module.message, Origins(program.module)
    donated: defaultdict[int, set[ShapeIndex]] = defaultdict(set)
    for table in message.proto.input_output_alias, message.proto.buffer_donor:
        for each in table.entries:
            donated[each.parameter_number].add(tuple(each.parameter_shape_index))
    items = enumerate(entry.proto.instructions)
    nodes = sorted((item.parameter_number, at) for at, item in items if item.opcode == "parameter")
    # The SPMD partitioner moves the shardings from the instructions to the module.
    moved = dict(enumerate(message.spmd_parameters_shardings))
    is_partitioned = program.is_partitioned
    stated = dict(enumerate(message.proto.host_program_shape.parameters))
    parameters = program.module.parameters(program.module.entry)
    uses = Counter(parameter.proto.metadata.op_name for parameter in parameters)
    arrays = []
    for number, parameter in enumerate(parameters):
        shape = _as_callers_see(parameter.proto.shape, stated.get(number))
        name = parameter.proto.metadata.op_name
        is_named = uses[name] == 1 and not is_placeholder(name)
        for index, array in _leaves(shape, moved.get(number, parameter.sharding), is_partitioned):
            label = origin_label(origins.of(parameter, index))
            node, own_name = None if index else nodes[number][1], label if is_named else ""
            is_donated = index in donated[number]
            arrays.append(
                array._replace(name=label, node=node, own_name=own_name, is_donated=is_donated)
            )
    return arrays


def results_of(program: Program, entry: CanonicalComputation) -> list[Array]:
    message, root = program.module.message, program.module.root(program.module.entry)
    shape = _as_callers_see(root.proto.shape, message.proto.host_program_shape.result)
    sharding = message.spmd_output_sharding or root.sharding
    return [
        array._replace(name=f"result{list(index) or ''}", node=_producer(entry, index))
        for index, array in _leaves(shape, sharding, program.is_partitioned)
    ]


def _producer(entry: CanonicalComputation, index: ShapeIndex) -> int | None:
    """Returns the instruction that makes one result, behind any tuples that it passes through."""
    node, path = entry.root, list(index)
    for _ in entry.operands:  # Only a cycle takes more steps.
        item, operands = entry.proto.instructions[node], entry.operands[node]
        if item.opcode == "tuple" and path and 0 <= path[0] < len(operands):
            node = operands[path.pop(0)]
        elif item.opcode == "get-tuple-element" and _is_tuple(entry, operands):
            node, path = operands[0], [item.tuple_index, *path]
        elif item.opcode == "reshape" and operands:  # Some releases add one, for its sharding.
            node = operands[0]
        else:
            break
    return None if path else node


def _is_tuple(entry: CanonicalComputation, nodes: Sequence[int]) -> bool:
    return [entry.proto.instructions[node].opcode for node in nodes] == ["tuple"]


def _as_callers_see(own: ShapePb, stated: ShapePb | None) -> ShapePb:
    """Only the module's signature has the memory kinds, and the layouts that were asked for."""
    return stated if stated is not None and compatible(own, stated) else own


def _leaves(
    shape: ShapePb, sharding: xla.OpSharding | None, is_partitioned: bool
) -> list[tuple[ShapeIndex, Array]]:
    shardings = chain(sharding.tuple_shardings if sharding else (), repeat(sharding))
    found = []
    for (index, leaf), part in zip(leaves(shape), shardings, strict=False):
        text = None if is_partitioned and part is None else sharding_text(part)
        tiles = [*(_tiles(part) if is_partitioned and part else ()), *[1] * len(leaf.dimensions)]
        found.append((index, Array("", leaf, tiles[: len(leaf.dimensions)], text)))
    return found


def _tiles(stored: xla.OpSharding) -> list[int]:
    sharding = stored.clone().proto
    with suppress(ContentError):
        restate_sharding(sharding)
    return sharding.tile_assignment_dimensions[:] if sharding.type == ShardingPb.OTHER else []
