"""Lists the instructions whose results take the most bytes, with the user's source lines.

Usage: python examples/largest_instructions.py module_0001.jit_f.cpu_after_optimizations.hlo.pb
"""

import heapq
import sys

from xla_protos import hlo

module = hlo.load(sys.argv[1])
largest = heapq.nlargest(10, module.instructions(), key=lambda i: hlo.byte_size(module.shape(i)))
for instruction in largest:
    if frame := module.user_source(instruction):
        origin = f"{frame.file}:{frame.line}"
    else:  # An argument has no line, and its op_name is its path in the pytree.
        origin = instruction.metadata.op_name if instruction.metadata else ""
    shape = module.shape(instruction)
    text = hlo.format_shape(shape, layout=False)
    print(f"{hlo.byte_size(shape):>15,}  {instruction.name!r}  {text}  {origin!r}")
