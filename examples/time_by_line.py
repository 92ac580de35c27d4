"""Sums a CPU or GPU profile's time by instruction and by the user's source line, in pandas.

Usage: python examples/time_by_line.py host.xplane.pb
"""

import sys

import pandas as pd

from xla_protos import hlo, profiles

events = pd.DataFrame(profiles.event_table(sys.argv[1], stats=["program_id", "hlo_op"]))
on_device = events["plane"].str.startswith("/device:")
if on_device.any():  # A GPU's host has an event for each launch too.
    events = events[on_device]
events["ms"] = events["duration_ps"] / 1e9
times = events.groupby(["program_id", "hlo_op"])["ms"].agg(events="count", ms="sum")

rows = []
for module in hlo.load_all(sys.argv[1]):
    for instruction in module.instructions():
        key = module.message.id, instruction.name
        # The time of control flow includes that of the instructions inside it.
        if key in times.index and instruction.opcode not in ("while", "conditional", "call"):
            frame = module.user_source(instruction)
            source = f"{frame.file}:{frame.line}" if frame else "unknown"
            rows.append((module.message.name, instruction.name, source, *times.loc[key]))
if not rows:
    sys.exit("No event of this profile belongs to an instruction of its modules.")

table = pd.DataFrame(rows, columns=["module", "instruction", "source", "events", "ms"])
for shown in (table.astype({"events": int}), table.groupby("source", as_index=False)["ms"].sum()):
    print(shown.nlargest(10, "ms").to_string(index=False, formatters={"source": repr}), end="\n\n")
