"""`memory_table`: the buffers at a module's peak, each with its kind and its origin."""

from typing import NamedTuple

from xla_protos import xla
from xla_protos._core.schema.errors import ContentError
from xla_protos._files.errors import errors_in_file
from xla_protos._files.layers import DEFAULT_MAX_BYTES
from xla_protos._files.path_or_bytes import PathOrBytes, open_path_or_bytes
from xla_protos.costs._subjects import Subject, Table, as_table, subject_of
from xla_protos.executables import _hlo_proto_in
from xla_protos.hlo._base.shape_trees import subshape
from xla_protos.hlo._queries.origins import Origins
from xla_protos.memory._assignment import USE_A_DUMP, Assignment
from xla_protos.memory._peak import Kind, kind_of, peak_of


class MemoryRow(NamedTuple):
    subject: Subject
    kind: Kind
    size: int


def memory_table(
    source: PathOrBytes,
    memory_space: int = 0,
    *,
    skip_unknown: bool = False,
    max_bytes: int = DEFAULT_MAX_BYTES,
    verify: bool = True,
) -> Table:
    """Returns a row for each buffer at the peak, largest first. The sizes sum to `memory.peak`'s.

        costs.memory_table("dump/module_0001.jit_f.cpu_after_optimizations.hlo.pb")

    Beside the shared columns, it has `size`, in bytes on one device, and `kind`: "argument",
    "output", "constant" or "temporary". The options are those of `xla_protos.load`. Raises
    `ContentError` as `memory.peak` does, and for a file with no buffer assignment.
    """
    file = open_path_or_bytes(source, None, max_bytes, verify)
    with errors_in_file(file.path):
        hlo_proto = _hlo_proto_in(file, file.decode(None, skip_unknown))
        return as_table(memory_rows(assignment_of(hlo_proto), memory_space), ["kind", "size"])


def assignment_of(hlo_proto: xla.HloProto | None) -> Assignment:
    if hlo_proto is None:
        raise ContentError("it has no buffer assignment, which says where memory goes", USE_A_DUMP)
    return Assignment(hlo_proto)


def memory_rows(assignment: Assignment, memory_space: int) -> list[MemoryRow]:
    origins, rows = Origins(assignment.module), []
    kinds = {each.index: kind_of(each) for each in assignment.proto.buffer_allocations[:]}
    for buffer in peak_of(assignment, memory_space).buffers:
        item, index = buffer.instruction, buffer.shape_index
        shape = xla.ShapeProto.wrap(subshape(item.proto.shape, index) or item.proto.shape)
        subject = subject_of(item.name, item.opcode, shape, origins.of(item, index))
        rows.append(MemoryRow(subject, kinds[buffer.allocation], buffer.size))
    return rows


def other_peaks(assignment: Assignment) -> dict[int, int]:
    """Returns the peak of each memory space but the first, such as the host's.

    A GPU may put the first space's temporaries in another's allocation, and they count once.
    """
    colors = {each.index: each.color for each in assignment.proto.buffer_allocations[:]}
    counted = {colors[each.allocation] for each in assignment.buffers.values() if not each.color}
    spaces = sorted(set(colors.values()) - counted - {0})
    return {space: peak_of(assignment, space).size for space in spaces}
