"""Lists the largest buffers at a compiled module's peak of memory, and where each comes from.

Usage: python examples/peak_memory.py examples/data/sharded.hlo.pb
"""

import sys

import xla_protos
from xla_protos import hlo, memory, xla

compiled = xla_protos.load(sys.argv[1], xla.HloProto)
module, peak = hlo.Module(compiled), memory.peak(compiled)
# XLA combines collectives from several lines into one, whose result is a tuple.
combined = {c.instruction.name for c in module.collectives() if len(c.operation.operand_ids) > 1}


def producer(buffer: memory.Buffer) -> xla.HloInstructionProto:
    """Returns the instruction that computed the buffer's own element of a tuple."""
    instruction, index = buffer.instruction, buffer.shape_index
    if index and instruction.opcode == "fusion":
        instruction = module.root(module.called_computations(instruction)[0])
    if instruction.opcode in ("async-start", "all-gather-start"):
        index = index[1:]  # The shape is (operands, results, ...).
    if index and (instruction.opcode == "tuple" or instruction.name in combined):
        return module.operands(instruction)[index[0]]
    return instruction


def origin(instruction: xla.HloInstructionProto) -> str:
    """Returns an argument's path in the pytree, or the user's line."""
    while not (frame := module.user_source(instruction)):
        if not instruction.operand_ids:
            return instruction.metadata.op_name if instruction.metadata else ""
        instruction = module.operands(instruction)[0]  # What XLA adds, such as a copy, has no line.
    return f"{frame.file}:{frame.line}"


print(f"{peak.size:>15,}  in all")
for buffer in peak.buffers[:10]:
    name = f"{buffer.instruction.name!r}{list(buffer.shape_index) or ''}"
    print(f"{buffer.size:>15,}  {name}  {origin(producer(buffer))!r}")
