"""The examples that read a profile."""

import json

import pytest
from support import CHECKOUT, python
from support.made_profiles import Profile, module

from xla_protos import save
from xla_protos.tensorflow.profiler import XSpace


def test_time_in_pandas_has_a_row_for_each_layer_and_the_total(tmp_path):
    pytest.importorskip("pandas")
    profile = Profile({1: module(a="jvp(Net)", b="transpose(jvp(Net))")})
    profile.on_gpu("a", 0, 10**9)
    profile.on_gpu("b", 10**9, 3 * 10**9)
    (tmp_path / "p.xplane.pb").write_bytes(profile.encode())
    printed = python(CHECKOUT / "examples" / "time_in_pandas.py", tmp_path).stdout
    heading, _, *rows = map(str.split, printed.splitlines())
    assert heading == ["phase", "backward", "forward", "All"]
    assert rows == [["'Net'", "3.0", "1.0", "4.0"], ["All", "3.0", "1.0", "4.0"]]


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
