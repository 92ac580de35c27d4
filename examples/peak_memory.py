"""Lists the largest buffers at a compiled module's peak of memory, with their source lines.

Usage: python examples/peak_memory.py examples/data/sharded.hlo.pb
"""

import sys

import xla_protos
from xla_protos import hlo, memory, xla

compiled = xla_protos.load(sys.argv[1], xla.HloProto)
module, peak = hlo.Module(compiled), memory.peak(compiled)
print(f"{peak.size:>15,}  in all")
for buffer in peak.buffers[:10]:
    name = f"{buffer.instruction.name!r}{list(buffer.shape_index) or ''}"
    where = [f"{frame.file}:{frame.line}" for frame in module.source(buffer.instruction)[:1]]
    print(f"{buffer.size:>15,}  {name}", *map(repr, where))
