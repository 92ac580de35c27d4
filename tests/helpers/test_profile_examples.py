"""The examples that read a profile."""

import json

import pytest
from support import CHECKOUT, oracle, python

from xla_protos import save
from xla_protos.tensorflow.profiler import XSpace

PROGRAM = """
import jax, sys
def step(_, x):
    return jax.numpy.sort(x * 2)
run = jax.jit(lambda x: jax.lax.fori_loop(0, 7, step, x))
with jax.profiler.trace(sys.argv[1]):
    run(jax.numpy.ones(9999)).block_until_ready()
"""


@oracle.needs(0, 10, 2)
def test_time_by_line(tmp_path):
    pytest.importorskip("pandas")
    python("-c", PROGRAM, tmp_path)
    (profile,) = tmp_path.rglob("*.xplane.pb")
    printed = python(CHECKOUT / "examples" / "time_by_line.py", profile).stdout
    by_instruction, by_line = (
        [row.split() for row in table.splitlines()[1:]] for table in printed.strip().split("\n\n")
    )
    (sort,) = (row for row in by_instruction if row[1].startswith("sort"))
    assert sort[2:4] == ["'<string>:4'", "7"]
    assert not any(row[1].startswith("while") for row in by_instruction)
    assert float(dict(by_line)["'<string>:4'"]) >= float(sort[4])


def test_chrome_trace_keeps_times_exact_and_every_track_nested(tmp_path):
    space = XSpace.from_text("""planes {
      name: "gpu"
      stat_metadata { key: 1 value { name: "raw" } }
      event_metadata [{ key: 1 value { name: "outer" } }, { key: 2 value { name: "inner" } },
                      { key: 3 value { name: "overlapping" } }, { key: 4 value { name: "later" } }]
      lines {
        name: "stream" timestamp_ns: 1800000000123456789
        events { metadata_id: 2 duration_ps: 1000 stats { metadata_id: 1 double_value: nan } }
        events { metadata_id: 1 duration_ps: 5000 }
        events { metadata_id: 3 offset_ps: 3000 duration_ps: 4000 }
        events { metadata_id: 4 offset_ps: 5000 duration_ps: 4000 }
        events { metadata_id: 1 num_occurrences: 9 }
      }
    }""")
    save(space, tmp_path / "p.xplane.pb")
    python(CHECKOUT / "examples" / "chrome_trace.py", "p.xplane.pb", "t.json", cwd=tmp_path)
    trace = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert [(e["name"], e["tid"], e["ts"], e["dur"], e["args"]) for e in trace[:4]] == [
        ("outer", 2, 0, 0.005, {}),
        ("inner", 2, 0, 0.001, {"raw": "nan"}),
        ("overlapping", 3, 0.003, 0.004, {}),
        ("later", 2, 0.005, 0.004, {}),
    ]
    assert [e["args"]["name"] for e in trace[4:]] == ["gpu", "stream", "stream"]
