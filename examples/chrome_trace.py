"""Writes a profile as a Chrome trace, which https://ui.perfetto.dev opens.

Usage: python examples/chrome_trace.py host.xplane.pb trace.json
"""

import json
import sys
from collections import defaultdict
from itertools import count
from pathlib import Path

import xla_protos
from xla_protos import profiles
from xla_protos.tensorflow.profiler import XSpace

# An event that sums up several occurrences has no place on a timeline.
events = [e for e in profiles.events(xla_protos.load(sys.argv[1], XSpace)) if e.occurrences == 1]
events.sort(key=lambda event: (event.start_ps // 1000, -event.start_ps - event.duration_ps))

Track = tuple[str, int, str, int]  # The plane, the line's id and name, and a number in the line.
open_ends: dict[Track, list[int]] = defaultdict(list)


def track_for(event: profiles.Event, start: int, end: int) -> Track:
    """Perfetto drops an event that overlaps another without nesting, so that gets another track."""
    for number in count():
        track = event.plane, event.line_id, event.line, number
        ends = open_ends[track]
        while ends and ends[-1] <= start:
            ends.pop()
        if not ends or end <= ends[-1]:
            ends.append(end)
            break
    return track


trace: list[dict[str, object]] = []
pids: dict[str, int] = {}
tids: dict[Track, int] = {}
for event in events:
    # In nanoseconds from the first event: a float can't hold the time since 1970 exactly.
    origin = events[0].start_ps // 1000
    start = event.start_ps // 1000 - origin
    end = (event.start_ps + event.duration_ps) // 1000 - origin
    pid = pids.setdefault(event.plane, len(pids) + len(tids) + 1)
    tid = tids.setdefault(track_for(event, start, end), len(pids) + len(tids) + 1)
    where = {"pid": pid, "tid": tid, "ts": start / 1000, "dur": (end - start) / 1000}
    stats = {name: str(value) for name, value in event.stats.items()}
    trace.append({"ph": "X", "name": event.name, "args": stats, **where})
for plane, pid in pids.items():
    trace.append({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": plane}})
for (plane, _, line, _), tid in tids.items():
    where = {"pid": pids[plane], "tid": tid}
    trace.append({"ph": "M", "name": "thread_name", "args": {"name": line}, **where})
Path(sys.argv[2]).write_text(json.dumps({"displayTimeUnit": "ns", "traceEvents": trace}))
