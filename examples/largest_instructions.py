"""Lists the instructions whose results have the most elements, with their source lines.

Usage: python examples/largest_instructions.py module_0001.jit_f.cpu_after_optimizations.hlo.pb
"""

import math
import sys

from xla_protos import hlo, xla


def elements(shape: xla.ShapeProto | None) -> int:
    if shape is None:
        return 0
    if shape.element_type is xla.PrimitiveType.TUPLE:
        return sum(map(elements, shape.tuple_shapes))
    return math.prod(shape.dimensions)


module = hlo.load(sys.argv[1])
for instruction in sorted(module.instructions(), key=lambda i: -elements(i.shape))[:10]:
    shape = hlo.format_shape(instruction.shape, layout=False) if instruction.shape else ""
    where = [f"{frame.file}:{frame.line}" for frame in module.source(instruction)[:1]]
    print(f"{elements(instruction.shape):>12,}  {instruction.name!r}  {shape}", *map(repr, where))
