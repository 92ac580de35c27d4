"""Adds up what a module allocates and communicates, for `info` and `diff --summary`."""

from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

from xla_protos import xla
from xla_protos._wording import counted, format_bytes
from xla_protos.hlo._queries.run_counts import run_counts

if TYPE_CHECKING:
    from xla_protos.hlo._module import Module


def allocated_bytes(hlo_proto: xla.HloProto) -> int:
    """Returns XLA's total over all memory spaces, which includes the gaps between temporaries."""
    allocations = hlo_proto.proto.buffer_assignment.buffer_allocations
    return sum(each.size for each in allocations if not each.is_thread_local)  # Not the stack.


class Traffic(NamedTuple):
    """How often collectives run, and their bytes. Those with no known count are kept apart."""

    runs: int = 0
    size: int = 0
    uncounted: int = 0
    uncounted_size: int = 0

    def distance(self, other: "Traffic") -> int:
        """Returns the bytes by which two differ, if each uncounted collective runs once."""
        return abs(self.size - other.size) + abs(self.uncounted_size - other.uncounted_size)

    def __str__(self) -> str:
        phrases = []
        if self.runs or not self.uncounted:
            phrases.append(f"{counted(self.runs, 'run')}, {format_bytes(self.size)}")
        if self.uncounted:
            items, total = counted(self.uncounted, "instruction"), format_bytes(self.uncounted_size)
            phrases.append(f"an unknown number of runs of {items} of {total}")
        return ", plus ".join(phrases) if any(self) else "none"


def collective_traffic(module: "Module") -> dict[str, Traffic]:
    """Adds up each opcode over one run of the module. Raises `ContentError` for a broken module."""
    collectives = module.collectives()
    counts = run_counts(module, (each.instruction for each in collectives))
    by_opcode = defaultdict(list)
    for (_, operation, _, size), runs in zip(collectives, counts, strict=True):
        row = Traffic(0, 0, 1, size) if runs is None else Traffic(runs, runs * size)
        by_opcode[operation.opcode.removesuffix("-start")].append(row)
    return {
        opcode: Traffic(*map(sum, zip(*rows, strict=True)))
        for opcode, rows in sorted(by_opcode.items())
    }
