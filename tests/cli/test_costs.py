"""The commands `time`, `memory` and `collectives`."""

import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CHECKOUT, DATA
from support.made_profiles import Profile, module

from xla_protos import hlo, load, save, xla
from xla_protos.costs import _grouping as grouping
from xla_protos.costs._steps import Runs, steps_of
from xla_protos.costs._subjects import Subject
from xla_protos.costs._time import TimeRow

pytest.importorskip("numpy")
COSTS = CHECKOUT / "tests/costs/data"
GPU_SCAN = COSTS / "gpu_scan.hlo.pb.xz"
MS = 10**9
SCOPES = {"attn": "jvp(Net)/b0/attn", "mlp": "jvp(Net)/b0/mlp", "grad": "transpose(jvp(Net))/b1"}


def record(path, steps, scopes=SCOPES, cut=(), **milliseconds):
    """Each step runs these instructions and a copy. A module that starts the run comes once."""
    profile = Profile({1: module(**scopes), 2: module("jit_init", zeros="init")})
    profile.on_gpu("zeros", 0, MS, program=2, module="jit_init")
    for step in range(steps):
        profile.event("/device:GPU:0", (8, "Stream #8"), "MemcpyH2D", step, MS)
        for op, duration in milliseconds.items():
            if step or op not in cut:
                profile.on_gpu(op, step, duration * MS)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(profile.encode())
    return path


def lines(command, *arguments):
    status, output, errors = command(*arguments)
    assert (status, errors) == (0, "")
    return [re.sub(r"  +", " | ", line.strip()) for line in output.splitlines()]


def error_of(command, *arguments):
    status, output, errors = command(*arguments)
    assert (status, output) == (2, "")
    return errors


def test_time_gives_the_total_and_then_the_largest_layers(command):
    assert lines(command, "time", record("a.xplane.pb", 2, attn=5, mlp=2, grad=1), "--top=3") == [
        "a.xplane.pb: 1 device, 2 runs of jit_step, 1 other module",
        "19.0 ms in all, summed over devices and threads",
        "forward 15.0 ms, other 2.0 ms, backward 2.0 ms",
        "time | share | layer | largest",
        "10.0 ms | 53% | ███████████ | Net/b0/attn | f32[4] attn neg, model.py:1",
        "4.0 ms | 21% | ████ | Net/b0/mlp | f32[4] mlp neg, model.py:2",
        "2.0 ms | 11% | ██ | (no instruction) | MemcpyH2D",
        "3.0 ms | 16% | ███ | 2 more",
    ]


@pytest.mark.parametrize(
    ("options", "first"),
    [
        (["--depth=1"], "16.0 ms | Net"),
        (["--depth=2"], "14.0 ms | Net/b0"),
        (["--by=source"], "11.0 ms | model.py:1"),
        (["--by=phase"], "15.0 ms | forward"),
        (["--by=operation"], "17.0 ms | neg"),
        (["--by=opcode"], "17.0 ms | negate"),
        (["--by=instruction"], "10.0 ms | attn"),
        (["--module=jit_init"], "1.0 ms | init"),
        (["--module=1"], "1.0 ms | init"),
    ],
)
def test_options_choose_the_groups_and_the_module(command, options, first):
    page = lines(command, "time", record("a.xplane.pb", 2, attn=5, mlp=2, grad=1), *options)
    cells = next(line for line in page if "█" in line).split(" | ")
    assert f"{cells[0]} | {cells[3]}" == first


def test_a_depth_is_refused_where_it_would_do_nothing(command):
    errors = error_of(command, "memory", GPU_SCAN, "--by=source", "--depth=2")
    assert "can't go with --by source" in errors


@pytest.mark.parametrize("cut", [(), ["attn"], ["attn", "mlp"]])
def test_more_steps_are_no_slowdown_even_where_one_is_cut_short(command, cut):
    before = record("a.xplane.pb", 3, cut=cut, attn=5, mlp=2, grad=1)
    page = lines(command, "time", before, record("b.xplane.pb", 40, attn=5, mlp=2, grad=4))
    assert page[1:3] == [
        "B: b.xplane.pb: 1 device, 40 runs of jit_step, 1 other module",
        "9.0 ms -> 12.0 ms (+33.3%) for one run, summed over devices and threads",
    ]
    assert page[5].startswith("1.0 ms | 4.0 ms | +3.0 ms | ++++++++++ | Net/b1")
    assert [line.split(" | ")[2] for line in page[6:-1]] == ["0"] * 3
    assert page[-1] == "Left out, as no part of each step: jit_init; in all 1.0 ms -> 1.0 ms."


@given(st.integers(2, 20), st.integers(2, 20), st.integers(0, 2), st.sampled_from([1, 2]))
def test_no_number_of_steps_or_of_evaluations_changes_a_step(first, second, evaluations, parts):
    def runs(**counts):
        durations = {"jit_grad": 10, "jit_apply": 4, "jit_eval": 10}
        rows = [
            TimeRow(Subject("op"), "gpu", name, 1, 1, [(count, count * durations[name])], 1)
            for name, count in counts.items()
            if count
        ]
        return Runs(rows)

    profiles = [
        runs(jit_grad=first * parts, jit_apply=first, jit_eval=1),
        runs(jit_grad=second * parts, jit_apply=second, jit_eval=evaluations),
    ]
    mains, left_out = steps_of(*profiles)
    assert mains == ["jit_grad"] * 2
    steps = [{r.module: t for r, t in p.per_step(p.count["jit_grad"], left_out)} for p in profiles]
    assert [each["jit_grad"] for each in steps] == [10, 10]
    assert steps[0]["jit_apply"] == steps[1]["jit_apply"] == 4 // parts


def test_one_long_evaluation_is_not_taken_for_the_step(command):
    for steps in (2, 30):
        profile = Profile({1: module(op="Net"), 2: module("jit_eval", op="Net")})
        profile.on_gpu("op", 0, 16 * MS, program=2, module="jit_eval")
        for step in range(steps):
            profile.on_gpu("op", step, 3 * MS)
        Path(f"{steps}.xplane.pb").write_bytes(profile.encode())
    for pair in [("2.xplane.pb", "30.xplane.pb"), ("30.xplane.pb", "2.xplane.pb")]:
        assert lines(command, "time", *pair)[2].startswith("3.0 ms -> 3.0 ms (+0.0%)")


def test_steps_are_counted_inside_command_buffers_too(command):
    paths = [record(f"{steps}.xplane.pb", steps, command_buffer_1=7) for steps in (2, 9)]
    page = lines(command, "time", *paths)
    assert page[2].startswith("8.0 ms -> 8.0 ms (+0.0%)")
    assert "--xla_gpu_enable_command_buffer=" in page[-2]


def test_events_with_no_device_are_shared_among_the_modules_devices(command):
    program = module(op="Net")
    program.device_assignment = xla.DeviceAssignmentProto(replica_count=1, computation_count=4)
    profile = Profile({1: program})
    for start in range(12):
        profile.event("/host:CPU", (1, "thread"), "op", start * MS, MS, hlo_op="op", program_id=1)
    Path("a.xplane.pb").write_bytes(profile.encode())
    page = lines(command, "time", "a.xplane.pb", "a.xplane.pb")
    assert page[0].endswith("4 devices, 3 runs of jit_step")
    assert page[2].startswith("4.0 ms -> 4.0 ms")


def test_tensorflows_backward_pass_joins_its_layer(command):
    page = lines(command, "memory", COSTS / "tf_step.after.hlo.pb")
    assert page[0].startswith("a_inference_step_51...: ")
    assert any(
        line.endswith("| matmul_1 | f32[32,16] MatMul, gradient_tape/matmul_1") for line in page
    )


def test_a_folder_says_which_recording_and_how_many_hosts(command):
    for name in ("2026_01_02_00_00_00/a", "2026_01_02_00_00_00/b", "2026_01_01_00_00_00/a"):
        record(f"log/{name}.xplane.pb", 2, attn=5)
    assert lines(command, "time", "log")[:2] == [
        f"{Path('log/2026_01_02_00_00_00')}, from 2 hosts, the newest of 2 recordings: 2 devices,"
        " 2 runs of jit_step, 1 other module",
        "26.0 ms in all, summed over devices and threads",
    ]


def test_a_deep_model_fits_one_screen_at_the_depth_of_its_blocks(command):
    parts = {f"p{n}_{m}": f"LM/h/{n}/part{m}" for n in range(48) for m in range(4)}
    page = lines(command, "time", record("a.xplane.pb", 1, parts, **dict.fromkeys(parts, 1)))
    assert len(page) <= 24
    assert " | LM/h/0 | " in page[3]
    assert page[-2].endswith("35 more")
    assert page[-1] == "This is --depth 3, of 4."


def test_long_names_lose_their_root_and_a_layer_with_parts_says_so(command):
    root = "FlaxBertForMaskedLMModule/bert"
    scopes = {"a": f"{root}/encoder/attention", "b": f"{root}/encoder", "c": f"{root}/pooler"}
    profile = Profile({1: module(**scopes, **{"all-reduce.1": "jvp()"})})
    for duration, op in enumerate(["all-reduce.1", "c", "b", "a"], 1):
        profile.on_gpu(op, 0, duration * MS)
    Path("a.xplane.pb").write_bytes(profile.encode())
    *rows, note = lines(command, "time", "a.xplane.pb")[3:]
    names = ["encoder/attention", "encoder (itself)", "pooler", "(collectives)"]
    assert [row.split(" | ")[3] for row in rows] == names
    assert note == f"Each layer is in {root}."


@pytest.mark.parametrize("first", ["small/neg", "small/sum"])
def test_a_combined_collective_is_not_charged_to_the_line_of_its_first_part(command, first):
    step = module(dot="big", **{"all-reduce.1": ""})
    step.computations[0].instructions[-1].metadata.op_name = f"jit(step)/({first}:big/neg)"
    profile = Profile({1: step})
    profile.on_gpu("all-reduce.1", 0, 9 * MS)
    profile.on_gpu("dot", 0, MS)
    Path("a.xplane.pb").write_bytes(profile.encode())
    for options, name in [([], "big"), (["--by=source"], "model.py:1")]:
        rows = lines(command, "time", "a.xplane.pb", *options)[3:]
        assert [row.split(" | ")[3] for row in rows] == ["(collectives)", name]


def test_names_from_a_file_stay_text(command):
    path = record("a.xplane.pb", 1, {"op": "\x1b[2J\nred"}, op=5, **{"\x07bell": 9})
    for by in ("layer", "instruction"):
        _, output, _ = command("time", path, f"--by={by}")
        assert all(line.isprintable() for line in output.split("\n"))
        assert r"\x07bell" in output


@pytest.fixture
def dump(command):
    Path("dump").mkdir()
    files = {"jit_step": GPU_SCAN, "jit_small": COSTS / "tf_step.after.hlo.pb"}
    for number, (name, source) in enumerate(files.items()):
        compiled = load(source, xla.HloProto)
        compiled.hlo_module.name = name
        save(compiled, f"dump/module_{number}.{name}.gpu_after_optimizations.hlo.pb")
        compiled.buffer_assignment = None
        save(compiled, f"dump/module_{number}.{name}.before_optimizations.hlo.pb")
    return "dump"


def test_memory_takes_the_largest_module_of_a_dump_and_says_so(command, dump):
    assert lines(command, "memory", dump, "--top=1") == [
        "jit_step, the largest of 2 modules: 46.8 MiB at the peak, on one device",
        "temporary 44.1 MiB, output 1.8 MiB, argument 960.0 KiB, constant 4 B",
        "size | share | layer | largest",
        "39.4 MiB | 84% | █████████████████ | expand | f32[7,1024,256] mul, from_jax_gpu.py:26",
        "7.4 MiB | 16% | ███ | 3 more",
    ]
    assert lines(command, "memory", dump, "--module=jit_small")[0].startswith("jit_small: 7.4 KiB")


def test_a_module_from_the_cache_is_refused_and_not_passed_over(command, dump):
    [large] = Path(dump).glob("*step*after*")
    save(xla.HloProto(hlo_module=hlo.load(large).message), large)
    assert re.search(r"jit_step.*no compilation cache", error_of(command, "memory", dump))


def test_a_folder_that_was_used_twice_points_to_the_newer_module(command, dump):
    [small] = Path(dump).glob("*small*after*")
    small.rename("dump/module_9.jit_step.gpu_after_optimizations.hlo.pb").touch()
    assert "(--module 3 is a newer one of its name)" in lines(command, "memory", dump)[0]


def test_the_second_dump_gives_the_module_of_the_same_name(command, dump):
    [small] = Path(dump).glob("*small*after*")
    page = lines(command, "memory", small, dump)
    assert page[:2] == ["A: jit_small", "B: jit_small"]
    assert page[2].startswith("7.4 KiB -> 7.4 KiB (+0.0%)")


def test_a_model_with_no_layers_goes_by_line_and_one_with_no_origins_is_told_why(command):
    compiled = load(COSTS / "torch_debug.after.hlo.pb", xla.HloProto)
    assert "share | source" in lines(command, "memory", COSTS / "torch_debug.after.hlo.pb")[2]
    for item in hlo.Module(compiled).instructions():
        item.metadata = None
    save(compiled, "bare.hlo.pb")
    assert "XLA_HLO_DEBUG=1" in lines(command, "memory", "bare.hlo.pb")[-1]


def test_collectives_count_each_run_and_name_the_axes(command, dump):
    assert lines(command, "collectives", dump)[:2] == [
        "jit_step, the largest of 2 modules: 12.2 MiB of results on one device, in one run",
        "all-reduce over model 7.0 MiB, all-gather over data 3.5 MiB, all-reduce over data 1.8 MiB",
    ]
    assert lines(command, "collectives", dump, "--module=jit_small") == [
        "jit_small: no collectives"
    ]


def test_collectives_with_no_count_are_kept_out_of_the_total(command):
    module = hlo.load(GPU_SCAN)
    module.instructions("while")[0].opcode = "conditional"
    save(module.message, "branch.hlo_module.pb")
    totals = [
        line for line in lines(command, "collectives", "branch.hlo_module.pb") if "results" in line
    ]
    assert totals == [
        "jit_step: 7.0 MiB of results on one device, in one run",
        "And 768.0 KiB of results on one device, each time, for an unknown count",
    ]


def test_a_file_that_cannot_answer_names_the_one_that_can(command, dump):
    [before] = Path(dump).glob("*step.before*")
    assert "*after_optimizations.hlo.pb" in error_of(command, "memory", before)
    for wrong in (before, dump, DATA / "layer.config.pbtxt"):
        assert "*.xplane.pb" in error_of(command, "time", wrong)
    Path("idle.xplane.pb").write_bytes(Profile({1: module(op="Net")}).encode())
    assert "no event of XLA's work" in error_of(command, "time", "idle.xplane.pb")
    profile = record("a.xplane.pb", 2, attn=5)
    assert "these ran: 0: jit_step, 1: jit_init" in error_of(command, "time", profile, "--module=x")
    assert "from 1" in error_of(command, "time", profile, "--top=0")
    shutil.copy(DATA / "layer.config.pbtxt", "c.pbtxt")
    assert "*after_optimizations.hlo.pb" in error_of(command, "memory", "c.pbtxt")


names = st.lists(st.sampled_from("abc"), max_size=4).map("/".join)
subjects = st.builds(Subject, names, names, names, names, st.sampled_from(["", "argument"]), names)
some_costs = st.lists(st.builds(grouping.Cost, subjects, st.integers(0, 99), st.just("")))


@given(st.lists(some_costs, min_size=1, max_size=2), st.integers(1, 5))
def test_the_rows_add_up_to_each_total(inputs, top):
    key = grouping.key_for(grouping.best_column(inputs), grouping.best_depth(inputs, top))
    shown = grouping.with_rest(grouping.group(inputs, key), top)
    for side, costs in enumerate(inputs):
        assert sum(row.amounts[side] for row in shown) == sum(cost.amount for cost in costs)


def test_a_line_is_the_same_in_two_checkouts_and_namesakes_stay_apart():
    sources = [["/a/x/m.py:1", "/a/y/m.py:2", "/a/t.py:3"], ["C:\\b\\t.py:3", ""]]
    inputs = [[grouping.Cost(Subject("", source=s), 1, "") for s in side] for side in sources]
    short = [[c.subject.source for c in side] for side in grouping.with_short_sources(inputs)]
    assert short == [["x/m.py:1", "y/m.py:2", "t.py:3"], ["t.py:3", ""]]
