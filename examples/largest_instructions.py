"""Lists the instructions whose results take the most bytes, with the user's source lines.

Usage: python examples/largest_instructions.py module_0001.jit_f.cpu_after_optimizations.hlo.pb
"""

import heapq
import sys

from xla_protos import hlo

module = hlo.load(sys.argv[1])
largest = heapq.nlargest(10, module.instructions(), key=lambda i: hlo.byte_size(module.shape(i)))
for instruction in largest:
    shape, origin = module.shape(instruction), module.origin(instruction)
    where = origin.layer if origin else ""  # For an argument, its path in the pytree.
    if origin and origin.frame:
        where = f"{origin.frame.file}:{origin.frame.line}"
    text = hlo.format_shape(shape, layout=False)
    print(f"{hlo.byte_size(shape):>15,}  {instruction.name!r}  {text}  {where!r}")
