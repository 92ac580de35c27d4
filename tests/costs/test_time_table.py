"""`costs.time_table`, on profiles made by hand and, where it is installed, against XProf."""

import json
import lzma
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CHECKOUT, made_profiles, tables
from support.made_profiles import Profile, module

from xla_protos import ContentError, DecodeError, costs, xla

pytest.importorskip("numpy")
DATA = CHECKOUT / "tests/costs/data"


def rows(source, *columns):
    table = costs.time_table(source.encode() if isinstance(source, Profile) else source)
    return tables.rows(table, *columns)


def test_a_gpu_counts_each_kernel_once_and_keeps_what_has_no_instruction():
    profile = Profile({1: module(conv="Net/conv", act="Net/act")})
    profile.on_gpu("conv", 0, 50, kernel="im2col")
    profile.on_gpu("conv", 50, 30, kernel="gemm")
    profile.on_gpu("while.1::act", 80, 20)
    profile.on_gpu("act", 0, 10, device=1)
    profile.on_gpu("fusion.3", 100, 5, program=2, module="jit_other")
    profile.event("/device:GPU:0", (8, "Stream #8"), "MemcpyD2D", 0, 40)
    for derived in (0xDEADBEEF + 5, 0xDEADBEEF + 5 - 2**32):
        profile.event("/device:GPU:0", (derived, "XLA Ops"), "conv", 0, 80, hlo_op="conv")
    assert rows(profile, "device", "module", "instruction", "layer", "events", "duration_ps") == [
        ("/device:GPU:0", "jit_step", "conv", "Net/conv", 2, 80),
        ("/device:GPU:0", "", "MemcpyD2D", "", 1, 40),
        ("/device:GPU:0", "jit_step", "act", "Net/act", 1, 20),
        ("/device:GPU:1", "jit_step", "act", "Net/act", 1, 10),
        ("/device:GPU:0", "jit_other", "fusion.3", "", 1, 5),
    ]


def test_a_row_has_every_shared_column():
    assert costs.time_table(DATA / "fusion_without_source.xplane.pb") == {
        "instruction": ["kernel"],
        "opcode": ["fusion"],
        "shape": ["bf16[4]"],
        "layer": [""],
        "phase": ["forward"],
        "operation": ["exp"],
        "source": ["/home/me/model.py:7"],
        "device": ["/device:GPU:0"],
        "module": ["half"],
        "events": [1],
        "duration_ps": [3 * 10**9],
    }


def test_a_command_buffer_keeps_its_time_and_is_put_on_no_line():
    assert rows(DATA / "command_buffer.xplane.pb", "instruction", "source", "duration_ps") == [
        ("command_buffer_1", "", 9 * 10**9),
        ("quick", "/home/me/model.py:8", 10**9),
    ]


def test_a_tpu_counts_one_line_on_its_own_clock_without_nested_events():
    assert rows(made_profiles.nested_on_tpu(), "instruction", "layer", "events", "duration_ps") == [
        ("body", "Net/a", 2, 6000),
        ("loop", "Net", 1, 2000),
        ("inner", "Net/b", 1, 1000),
        ("after", "head", 1, 500),
    ]


def test_a_cpus_control_flow_counts_only_where_its_callee_has_no_event():
    program = module(waits="a", inlined="b")
    for number, item in enumerate(program.computations[0].instructions[1:], 100):
        item.opcode, item.called_computation_ids = "call", [number]
        inner = xla.HloInstructionProto(name=f"in_{item.name}", id=number, shape=item.shape)
        program.computations.append(
            xla.HloComputationProto(id=number, root_id=number, instructions=[inner])
        )
    profile = Profile({1: program})
    profile.on_cpu("waits", 0, 100)
    profile.on_cpu("in_waits", 10, 30)
    profile.on_cpu("in_waits", 10, 80, thread=2)
    profile.on_cpu("inlined", 100, 7, device=3)
    profile.event("/host:CPU", (1, "tf_XLAEigen"), "ThunkExecutor::Execute", 0, 200)
    profile.on_gpu("waits", 0, 1)
    assert rows(profile, "device", "instruction", "duration_ps") == [
        ("/device:CPU:0", "in_waits", 110),
        ("/device:CPU:3", "inlined", 7),
        ("/device:GPU:0", "waits", 1),
    ]


@st.composite
def nested_events(draw, start=0, end=64, depth=0):
    """Returns events that are inside or beside each other, outermost first."""
    events = []
    cuts = sorted(draw(st.sets(st.integers(start, end), max_size=6 if depth < 3 else 0)))
    for begin, stop in zip(cuts[::2], cuts[1::2], strict=False):
        events.append((draw(st.sampled_from("abc")), begin, stop - begin))
        events += draw(nested_events(begin, stop, depth + 1))
    return events


@given(nested_events())
def test_each_moment_goes_to_the_innermost_event(events):
    profile, owners = Profile({1: module()}), {}
    for op, start, duration in events:
        profile.on_tpu(op, start, duration)
        owners |= dict.fromkeys(range(start, start + duration), op)
    assert +Counter(dict(rows(profile, "instruction", "duration_ps"))) == Counter(owners.values())


def test_a_folder_gives_every_host_of_its_newest_recording(tmp_path):
    for recording, host, duration in [
        ("2026_01_02_00_00_00", "b.example", 2),
        ("2026_01_02_00_00_00", "a", 3),
        ("2026_01_01_00_00_00", "a", 9),
    ]:
        profile = Profile({1: module(op="Net")})
        profile.on_gpu("op", 0, duration)
        folder = tmp_path / "plugins/profile" / recording
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{host}.xplane.pb").write_bytes(profile.encode())
        (folder / f"{host}.XPLANE.PB.XZ").write_bytes(lzma.compress(profile.encode()))
    expected = [("a /device:GPU:0", 3), ("b.example /device:GPU:0", 2)]
    assert rows(tmp_path, "device", "duration_ps") == expected


def test_what_is_no_profile_is_refused(tmp_path):
    with pytest.raises(ContentError, match="holds no profile"):
        costs.time_table(tmp_path)
    with pytest.raises(DecodeError, match="not a tensorflow.profiler.XSpace"):
        costs.time_table(DATA / "tf_step.after.hlo.pb")


def test_public_profiles_give_their_totals(samples):
    folder = samples / "public-profiles"
    entries = json.loads((folder / "manifest.json").read_text())
    totals = [sum(costs.time_table(folder / entry["path"])["duration_ps"]) for entry in entries]
    assert totals == [entry["device_ps"] for entry in entries] != []


def check_against_xprof(data, folder):
    convert = pytest.importorskip("xprof.convert.raw_to_tool_data")
    (folder / "host.xplane.pb").write_bytes(data)
    paths, options = [str(folder / "host.xplane.pb")], {"use_saved_result": False}
    stats = json.loads(convert.xspace_to_tool_data(paths, "hlo_stats", options)[0])
    theirs, ours = Counter(), Counter()
    for row in stats["rows"]:
        cells = {c["id"]: cell["v"] for c, cell in zip(stats["cols"], row["c"], strict=True)}
        theirs[cells["hlo_op_name"]] += round(cells["total_self_time"] * 10**6)
    del theirs["IDLE"]
    for name, opcode, duration in rows(data, "instruction", "opcode", "duration_ps"):
        ours[name] += duration if opcode or name in theirs else 0
    assert +ours == +theirs != {}


@pytest.mark.parametrize("name", ["tpu", "amd_attention", "amd_copies"])
def test_each_instruction_of_a_public_profile_takes_what_xprof_says(name, samples, tmp_path):
    data = lzma.decompress((samples / f"public-profiles/{name}.xplane.pb.xz").read_bytes())
    check_against_xprof(data, tmp_path)


def test_nested_events_take_what_xprof_says(tmp_path):
    check_against_xprof(made_profiles.nested_on_tpu().encode(), tmp_path)
