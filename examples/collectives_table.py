"""Shows a module's collectives as a pandas DataFrame.

Usage: python examples/collectives_table.py examples/data/sharded.hlo.pb
"""

import sys

import pandas as pd

from xla_protos import hlo

module = hlo.load(sys.argv[1])
table = pd.DataFrame(
    [
        (
            module.parent(c.instruction).name,
            c.instruction.name,
            c.operation.opcode,
            c.groups,
            c.size,
        )
        for c in module.collectives()
    ],
    columns=["computation", "started_by", "opcode", "groups", "bytes"],
)
print(table.sort_values("bytes", ascending=False).to_string(index=False))
