"""Says where time, memory and communication go, by layer and by line, in rows that add up.

Each table is a dict of lists, which `pandas.DataFrame` takes as it is. All three have the columns
`instruction`, `opcode`, `shape`, `layer`, `phase`, `operation` and `source`, such as "train.py:12".
The last four are from `Module.origin`. Each is a string, which is empty where nothing is known.
"""

from typing import TYPE_CHECKING

from xla_protos._core.wrappers.packages import lazy as _lazy

__all__ = ["collective_table", "memory_table", "time_table"]

if TYPE_CHECKING:
    from xla_protos.costs._collectives import collective_table
    from xla_protos.costs._memory import memory_table
    from xla_protos.costs._time import time_table
else:
    __getattr__, __dir__ = _lazy(
        globals(),
        {"collective_table": "_collectives", "memory_table": "_memory", "time_table": "_time"},
    )
