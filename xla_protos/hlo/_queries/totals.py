"""Adds up what a module allocates and communicates, for `info` and `diff --summary`."""

from collections import defaultdict
from typing import TYPE_CHECKING

from xla_protos import xla
from xla_protos._core.schema.errors import ContentError
from xla_protos._wording import counted, format_bytes
from xla_protos.hlo._queries.run_counts import computation_run_counts

if TYPE_CHECKING:
    from xla_protos.hlo._module import Module


def allocated_bytes(hlo_proto: xla.HloProto) -> int:
    """Returns XLA's total over all memory spaces, which includes the gaps between temporaries."""
    allocations = hlo_proto.proto.buffer_assignment.buffer_allocations
    return sum(each.size for each in allocations if not each.is_thread_local)  # Not the stack.


def collective_traffic(module: "Module") -> dict[str, str]:
    """Says, for each opcode, how often it runs in one run of the module, and for how many bytes."""
    try:
        collectives = module.collectives()
        parents = [module.parent(collective.instruction).id for collective in collectives]
        runs = computation_run_counts(module, parents)
    except ContentError as error:
        return {"collectives": f"not known, as {error.cause}"}
    by_opcode = defaultdict(list)
    for collective, parent in zip(collectives, parents, strict=True):
        opcode = collective.operation.opcode.removesuffix("-start")
        by_opcode[opcode].append((runs[parent], collective.size))
    return {opcode: _traffic(rows) for opcode, rows in sorted(by_opcode.items())}


def _traffic(rows: list[tuple[int | None, int]]) -> str:
    phrases = []
    if known := [(runs, size) for runs, size in rows if runs is not None]:
        total = format_bytes(sum(runs * size for runs, size in known))
        phrases.append(f"{counted(sum(runs for runs, _ in known), 'run')}, {total}")
    if unknown := [size for runs, size in rows if runs is None]:
        instructions, total = counted(len(unknown), "instruction"), format_bytes(sum(unknown))
        phrases.append(f"an unknown number of runs of {instructions} of {total}")
    return ", plus ".join(phrases)
