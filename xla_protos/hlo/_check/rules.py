"""Applies the rules that docs/editing.md lists.

One pass applies the rules for computations and opcodes, and the rules for the whole module follow.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from xla_protos._core.schema.errors import excerpt, printable
from xla_protos._core.schema.public import public_in
from xla_protos.hlo._base.names import sanitized
from xla_protos.hlo._check.computation_rules import COMPUTATION_RULES
from xla_protos.hlo._check.module_rules import MODULE_RULES
from xla_protos.hlo._check.opcode_rules import OPCODE_RULES
from xla_protos.hlo._check.scans import ComputationScan, ModuleScan
from xla_protos.hlo._module import Module, proto_of_module


@public_in("xla_protos.hlo")
class Problem(NamedTuple):
    """A breach of one rule. `where` is the name of the instruction, computation or module."""

    where: str
    message: str

    def __str__(self) -> str:
        return printable(f"{self.where}: {self.message}")


def check(module: Module) -> list[Problem]:
    """Returns what is wrong with a module's structure. Bad content never makes it raise.

    It doesn't infer shapes, or judge an opcode or the values of its attributes: XLA does that.
    """
    return find_problems(module, allow_elided=False)


def find_problems(module: Module, *, allow_elided: bool) -> list[Problem]:
    """With `allow_elided`, a constant may lack its literal, which HLO text prints as `{...}`."""
    program = ModuleScan(proto_of_module(module), allow_elided)
    found: list[tuple[Any, str]] = []
    for computation in program.proto.computations:
        body = ComputationScan(program, computation)
        for rule in COMPUTATION_RULES:
            found += rule(body)
        for instruction, opcode in zip(body.instructions, body.opcodes, strict=True):
            if opcode in OPCODE_RULES:
                for opcode_rule in OPCODE_RULES[opcode]:
                    found += [(instruction, message) for message in opcode_rule(instruction, body)]
        program.add(body)
    for module_rule in MODULE_RULES:
        found += module_rule(program)
    problems = [Problem(subject.name or f"id {subject.id}", message) for subject, message in found]
    return problems + list(_check_unique_names(program))


def _check_unique_names(program: ModuleScan) -> Iterator[Problem]:
    computations = [computation.name for computation in program.proto.computations]
    for kind, names in ("instructions", program.names), ("computations", computations):
        as_read = list(map(sanitized, names))
        if len(set(as_read)) == len(as_read):
            continue
        clashes = {name: count for name, count in Counter(as_read).items() if name and count > 1}
        for name, read in zip(names, as_read, strict=True):
            if read in clashes:
                note = "" if read == name else f" once XLA has changed it to {excerpt(read)}"
                yield Problem(name, f"is the name of {clashes.pop(read)} {kind}{note}")
