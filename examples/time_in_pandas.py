"""Takes a profile's time into pandas, and shows each layer's milliseconds in each phase.

Usage: python examples/time_in_pandas.py PROFILE
"""

import sys

import pandas as pd

from xla_protos import costs

table = pd.DataFrame(costs.time_table(sys.argv[1]))
table["ms"] = table["duration_ps"] / 1e9
table["layer"] = table["layer"].map(repr)  # Escapes the names, which come from the file.
print(table.pivot_table("ms", "layer", "phase", aggfunc="sum", fill_value=0, margins=True))
