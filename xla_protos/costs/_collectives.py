"""`collective_table`: each array that devices exchange, with how often and along which axes."""

from collections.abc import Iterator
from typing import NamedTuple

from xla_protos import xla
from xla_protos._core.schema.errors import ContentError
from xla_protos._files.errors import errors_in_file
from xla_protos._files.layers import DEFAULT_MAX_BYTES
from xla_protos._files.path_or_bytes import PathOrBytes, open_path_or_bytes
from xla_protos.costs._mesh_axes import MeshAxes
from xla_protos.costs._subjects import Subject, Table, as_table, subject_of
from xla_protos.hlo._base.opcodes import COMBINABLE, RESULT_IS_SECOND
from xla_protos.hlo._base.shape_trees import leaves
from xla_protos.hlo._base.shapes import array_shape, byte_size
from xla_protos.hlo._base.types import Instruction, ShardingPb
from xla_protos.hlo._load import module_in
from xla_protos.hlo._module import Module
from xla_protos.hlo._queries.origins import Origin, Origins
from xla_protos.hlo._queries.run_counts import run_counts
from xla_protos.memory._assignment import USE_A_DUMP


class CollectiveRow(NamedTuple):
    subject: Subject
    runs: int | None
    size: int
    axes: tuple[str, ...]


def collective_table(
    source: PathOrBytes,
    *,
    skip_unknown: bool = False,
    max_bytes: int = DEFAULT_MAX_BYTES,
    verify: bool = True,
) -> Table:
    """Returns a row for each collective, and for each array of one that XLA has combined.

        costs.collective_table("dump/module_0001.jit_f.cpu_after_optimizations.hlo.pb")

    Beside the shared columns, `size` is the array's size in bytes on one device, after the
    exchange. `runs` is how often it runs in one run of the module, and `axes` has the axes of the
    user's mesh along which its groups run. They are None and `()` where the module doesn't say.

    The options are those of `xla_protos.load`. Raises `ContentError` for a sharded module that
    has no collectives only because XLA has yet to partition it.
    """
    file = open_path_or_bytes(source, None, max_bytes, verify)
    with errors_in_file(file.path):
        rows = collective_rows(module_in(file, file.decode(None, skip_unknown)))
    return as_table(rows, ["runs", "size", "axes"])


def collective_rows(module: Module) -> list[CollectiveRow]:
    collectives = module.collectives()
    if not collectives and awaits_partitioning(module):
        raise ContentError("XLA has yet to partition this module, which adds them", USE_A_DUMP)
    counts = run_counts(module, (each.instruction for each in collectives))
    origins, mesh, rows = Origins(module), MeshAxes(module.message.proto, collectives), []
    for collective, runs in zip(collectives, counts, strict=True):
        opcode, axes = collective.operation.opcode.removesuffix("-start"), mesh.of(collective)
        for shape, origin in _arrays(module, origins, collective.operation):
            subject = subject_of(collective.instruction.name, opcode, shape, origin)
            rows.append(CollectiveRow(subject, runs, byte_size(shape), axes))
    return rows


def awaits_partitioning(module: Module) -> bool:
    """Says whether a module is sharded over several devices, and not yet compiled for them."""
    proto = module.message.proto
    if proto.schedule.sequences or proto.HasField("spmd_output_sharding"):
        return False
    shardings = (item.proto.sharding for item in module.instructions())
    return any(s.type == ShardingPb.OTHER or s.named_sharding.mesh.axes for s in shardings)


def _arrays(
    module: Module, origins: Origins, operation: Instruction
) -> Iterator[tuple[xla.ShapeProto, Origin | None]]:
    shape = module.shape(operation)
    if pieces := origins.pieces(operation):
        for piece in pieces:
            dimensions = piece.proto.shape.dimensions
            yield array_shape(shape.element_type(), dimensions), origins.of(piece)
        return
    at = (1,) if operation.opcode in RESULT_IS_SECOND else ()
    result = shape.tuple_shapes[1] if at and len(shape.tuple_shapes) > 1 else shape
    if operation.opcode.removesuffix("-start") not in COMBINABLE:  # Such as an all-to-all's tuple.
        yield result, origins.of(operation)
        return
    for index, array in leaves(result.proto, at):
        yield xla.ShapeProto.wrap(array), origins.of(operation, index)
