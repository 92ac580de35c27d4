"""Lists the instructions whose results take the most bytes, with their source lines.

Usage: python examples/largest_instructions.py module_0001.jit_f.cpu_after_optimizations.hlo.pb
"""

import sys

from xla_protos import hlo

module = hlo.load(sys.argv[1])
for instruction in sorted(module.instructions(), key=lambda i: -hlo.byte_size(module.shape(i)))[
    :10
]:
    shape = module.shape(instruction)
    where = [f"{frame.file}:{frame.line}" for frame in module.source(instruction)[:1]]
    text = hlo.format_shape(shape, layout=False)
    print(f"{hlo.byte_size(shape):>15,}  {instruction.name!r}  {text}", *map(repr, where))
