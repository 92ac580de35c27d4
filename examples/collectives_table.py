"""Shows a module's collectives as a pandas DataFrame.

`groups` has the ids of partitions or replicas, and `devices` the same groups as device ids. `runs`
is how often a collective runs in one run of the module. A value that isn't known is left empty.

Usage: python examples/collectives_table.py examples/data/sharded.hlo.pb
"""

import sys

import pandas as pd

from xla_protos import hlo

module = hlo.load(sys.argv[1])
rows = [
    (
        collective.instruction.name,
        collective.operation.opcode,
        collective.groups,
        module.device_groups(collective) if module.message.device_assignment else None,
        collective.size,
        module.run_count(collective.instruction),
    )
    for collective in module.collectives()
]
table = pd.DataFrame(rows, columns=["started_by", "opcode", "groups", "devices", "bytes", "runs"])
print(table.sort_values("bytes", ascending=False).to_string(index=False))
