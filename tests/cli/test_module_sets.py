"""Files and folders with several modules: how they are listed, picked from and compared."""

from argparse import Namespace
from pathlib import Path

import pytest
from support import CHECKOUT, DATA, containers, programs, samples

from xla_protos import ContentError, DecodeError, hlo, load, save, xla
from xla_protos._cli.module_sets import AFTER, BEFORE, list_modules, pick_module

GRAPHS = Path(__file__).parent / "data/torch_graphs.hlo.0.xz"
OPTIONS = Namespace(type=None, skip_unknown=False, max_bytes=2**31, no_verify=False)


def write_files(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(b"not read")


@pytest.mark.parametrize(
    ("file", "name", "stage"),
    [
        ("module_0001.jit_f.before_optimizations.txt", "jit_f", BEFORE),
        ("module_0001.jit_f.cpu_after_optimizations.hlo.pb.gz", "jit_f", AFTER),
        ("17.module_0001.jit_f.sm_9.0a_gpu_after_optimizations.riegeli", "jit_f", AFTER),
        ("module_0001.jit_F.cl_747.after_optimizations.TXT", "jit_F", AFTER),
        (
            "module_0001.SyncTensorsGraph.8.gfx942_gpu_after_optimizations.txt",
            "SyncTensorsGraph.8",
            AFTER,
        ),
        ("module_0001.sm_8.0_gpu_after_optimizations.txt", "", AFTER),
        (f"jit_f-{'a' * 64}-cache", "jit_f", AFTER),
    ],
)
def test_a_dump_and_a_cache_are_listed_by_their_names(tmp_path, file, name, stage):
    write_files(
        tmp_path,
        file,
        "notes.txt",
        "module_0001.jit_f/compile_options.pb",
        "module_0001.jit_f.cpu_after_optimizations-buffer-assignment.txt",
        "module_0001.jit_f.0003.fusion.after_dce.before_cse.hlo.pb",
    )
    (module,) = list_modules(tmp_path, OPTIONS)
    assert module[:4] == (0, name, stage, tmp_path / file)


def test_a_name_picks_the_optimized_protobuf_and_a_position_any_module(tmp_path):
    write_files(
        tmp_path,
        "module_10000.g.before_optimizations.txt",
        "module_9999.g.before_optimizations.txt",
        "module_0001.f.before_optimizations.txt",
        "module_0001.f.cpu_after_optimizations.txt",
    )
    save(load(DATA / "sharded.hlo.pb"), tmp_path / "module_0001.f.cpu_after_optimizations.hlo.pb")
    modules = list_modules(tmp_path, OPTIONS)
    assert pick_module(modules, "f").open().hlo_proto == load(DATA / "sharded.hlo.pb")
    assert pick_module(modules, "3").path.name.startswith("module_10000.")
    with pytest.raises(ContentError, match=r"2 modules named 'g'.* 2: g \(before opt.*, 3: g"):
        pick_module(modules, "g")
    with pytest.raises(ContentError, match=r"no module has .* '4'.* 0: f .*--module"):
        pick_module(modules, "4")


def test_other_files_in_a_folder_are_opened_and_a_damaged_one_is_an_error(tmp_path):
    with pytest.raises(ContentError, match="holds no HLO module"):
        list_modules(tmp_path, OPTIONS)
    save(samples.module(), tmp_path / "a.pb")
    save(xla.DebugOptions(), tmp_path / "a.debug_options")
    Path(tmp_path / "b").write_bytes(containers.cpu_executable())
    listing = [(each.name, each.stage) for each in list_modules(tmp_path, OPTIONS)]
    assert listing == [("sample", ""), ("sample", AFTER)]
    (tmp_path / "cut.hlo.pb").write_bytes(samples.hlo_proto().encode_to_vec()[:-3])
    with pytest.raises(DecodeError, match=r"cut\.hlo\.pb"):
        list_modules(tmp_path, OPTIONS)


def write_dump(folder, **opcodes):
    """Each name gets both stages of a module, whose optimized form has that opcode."""
    Path(folder).mkdir()
    for number, (name, opcode) in enumerate(opcodes.items()):
        module = programs.program()
        module.message.name = name
        save(module.message, f"{folder}/module_{number:04}.{name}.before_optimizations.hlo.pb")
        module.instruction("sum").opcode = opcode
        save(module.message, f"{folder}/module_{number:04}.{name}.cpu_after_optimizations.hlo.pb")


@pytest.fixture
def dumps(command):
    write_dump("a", old="add", f="add", g="add")
    write_dump("b", g="add", f="subtract", new="add")


@pytest.mark.parametrize("mode", [[], ["--hlo"]])
def test_two_dumps_are_paired_by_name_and_stage(command, dumps, mode):
    status, out, err = command("diff", *mode, "a", "b")
    assert (status, "--summary says more" in err) == (1, True)
    assert out.splitlines() == [
        "differ:",
        "  f (after optimizations), at 3 -> 3: add: 1 -> 0 (-1)",
        "only in the first:",
        "  old (before optimizations), at 0",
        "  old (after optimizations), at 1",
        "only in the second:",
        "  new (before optimizations), at 4",
        "  new (after optimizations), at 5",
        "equal:",
        "  f (before optimizations), at 2 -> 2",
        "  g (before optimizations), at 4 -> 0",
        "  g (after optimizations), at 5 -> 1",
    ]
    assert command("diff", *mode, "a", "a")[0] == 0


@pytest.mark.parametrize("stages", [["cpu_after"], ["before", "cpu_after"]])
def test_the_summary_of_two_dumps_ends_with_that_of_the_one_module_that_differs(command, stages):
    write_dump("a", f="add", **{f"old{number}": "add" for number in range(30)})
    write_dump("b", f="add")
    for stage in stages:
        save(programs.chain(40).message, f"b/module_0000.f.{stage}_optimizations.hlo.pb")
    status, out, err = command("diff", "--summary", "a", "b")
    listing, summary = out.split("\nsummary of f (after optimizations), at 1 -> 1\n")
    assert (status, err, listing.startswith("differ:\n  f (")) == (1, "", True)
    assert summary == command("diff", "--summary", "--module", "f", "a", "b")[1]
    assert len(out.splitlines()) <= 45


@pytest.mark.parametrize("mode", [[], ["--summary"]])
def test_where_several_modules_differ_the_hint_asks_only_for_what_is_missing(command, mode):
    write_dump("a", f="add", g="add")
    write_dump("b", f="subtract", g="subtract")
    _, out, err = command("diff", *mode, "a", "b")
    assert err.endswith("--module 1 --module 1\n")
    assert ("summary of" in out, "--summary" in err) == (False, not mode)


def test_two_dumps_differ_in_a_flag_unless_it_only_says_how_to_dump(command):
    flags = {"a": "", "b": "xla_dump_large_constants: true\n", "c": "xla_from_next_year: 3\n"}
    for folder, flag in flags.items():
        write_dump(folder, f="add")
        Path(folder, "module_0000.f.debug_options").write_text(f'xla_dump_to: "{folder}"\n{flag}')
    write_dump("unrecorded", f="add")
    assert command("diff", "a", "b")[0] == command("diff", "c", "unrecorded")[0] == 0
    assert command("diff", "a", "c")[1].splitlines() == [
        "differ:",
        "  f (after optimizations), at 1 -> 1: xla_from_next_year: the default -> 3",
        "equal:",
        "  f (before optimizations), at 0 -> 0",
    ]


def test_a_flag_comes_before_the_instructions_that_it_changed(command):
    for folder, opcode, flag in ("a", "add", ""), ("b", "subtract", "xla_cpu_use_onednn: true\n"):
        write_dump(folder, f=opcode)
        Path(folder, "module_0000.f.debug_options").write_text(flag)
    lines = command("diff", "--module", "f", "--summary", "a", "b")[1].splitlines()
    assert lines[2:4] == ["compile settings:", "  xla_cpu_use_onednn: the default -> true"]


def test_the_attributes_in_tensorflows_names_leave_room_for_the_cause(command):
    attributes = "_XlaMustCompile_true_config_proto_13561319589895757934_executor_type_111603181_.5"
    write_dump("a", **{f"a_inference_step_57_{attributes}": "add"})
    write_dump("b", **{f"a_inference_step_176_{attributes}": "subtract"})
    line = command("diff", "a", "b")[1].splitlines()[1]
    assert line.startswith("  a_inference_step_57... -> a_inference_step_176... (after opt")


def test_only_the_summary_of_many_modules_is_cut_to_a_page(command):
    write_dump("a", **{f"f{number}": "add" for number in range(30)})
    assert len(command("diff", "a", "a")[1].splitlines()) == 61
    assert len(command("diff", "--summary", "a", "a")[1].splitlines()) == 45


def test_module_picks_one_in_every_command(command, dumps):
    assert "'add' -> 'subtract'" in command("diff", "--module", "f", "a", "b")[1]
    assert command("diff", "--module", "2", "--module", "f", "a", "b") == (0, "", "")
    assert command("info", "--module", "3", "b")[1].count("module f: ") == 1
    assert 'opcode: "subtract"' in command("show", "--module", "f", "b")[1]
    assert command("convert", "--module", "g", "b", "g.hlo_module.pb") == (0, "", "")
    assert load("g.hlo_module.pb").name == "g"
    save(samples.module(), "b/module_0009.broken.before_optimizations.hlo.pb")
    assert command("check", "--module", "f", "b") == (0, "", "")
    status, out, _ = command("check", "b")
    assert (status, "module 6 (broken): " in out) == (1, True)
    status, _, err = command("show", "--hlo", "b")
    assert (status, "3: f (after optimizations)" in err, "--module" in err) == (2, True, True)


def test_a_recompile_shows_in_a_file_of_pytorchs(command):
    pytest.importorskip("jaxlib")
    lines = command("info", GRAPHS)[1].splitlines()
    assert lines[1] == "  5 modules, 4 distinct by PyTorch/XLA's graph hash"
    repeats = [line.partition("; ")[2] for line in lines if line.startswith("  module ")]
    assert repeats == ["once, at 0", "2 times, at 1, 2", "once, at 3", "once, at 4"]
    out = command("diff", "--summary", "--module", "2", "--module", "4", GRAPHS, GRAPHS)[1]
    assert out.splitlines()[1] == "  1 argument is gone: parameter 8: f32[]"
    assert command("show", "--hlo", "--module", "3", GRAPHS)[1].count("HloModule") == 1


@pytest.mark.parametrize(
    ("hashes", "expected"),
    [
        (["a", "a", "b"], ["2 times, at 0, 1", "once, at 2"]),
        (["", "", ""], ["once, at 0", "2 times, at 1, 2"]),
    ],
)
def test_pytorchs_hash_and_not_the_text_tells_its_compiles_apart(command, hashes, expected):
    pytest.importorskip("jaxlib")
    graphs = (
        f"TensorsGraphInfo:\n## BEGIN_GRAPH\nHloModule m\nENTRY e {{\n ROOT c = f32[] constant({n})"
        f"\n}}\n{key and f'Graph Hash: {key}'}\n## END_GRAPH\n"
        for n, key in zip([1, 2, 2], hashes, strict=True)
    )
    Path("graphs.hlo.0").write_text("".join(graphs))
    lines = command("info", "graphs.hlo.0")[1].splitlines()
    assert [line.partition("; ")[2] for line in lines if line.startswith("  module ")] == expected


def test_pytorchs_graphs_are_paired_though_their_names_have_counts(command):
    pytest.importorskip("jaxlib")
    graphs = [each.message for each in hlo.load_all(GRAPHS)]
    for name, positions in ("a.pb", [0, 1, 2]), ("b.pb", [0, 4]):
        save(xla.HloModuleGroupProto(hlo_modules=[graphs[at] for at in positions]), name)
    assert command("diff", "--type=HloModuleGroupProto", "a.pb", "b.pb")[1].splitlines() == [
        "differ:",
        "  IrToHlo.206 -> IrToHlo.209, at 1, 2 -> 1: 1 argument is gone: parameter 8: f32[]",
        "equal:",
        "  IrToHlo.176, at 0 -> 0",
    ]


def test_diff_of_two_profiles_points_to_time(command):
    path = CHECKOUT / "tests/helpers/data/threads.xplane.pb"
    space = load(path)
    space.hostnames.append("other")
    save(space, "a b.xplane.pb")
    status, out, err = command("diff", "a b.xplane.pb", path)
    assert (status, out) == (1, "the profiles differ\n")
    assert f"xla-protos time 'a b.xplane.pb' {path}" in err
    assert command("diff", path, path) == (0, "", "")


def test_two_dumps_differ_in_a_compile_option_that_both_record(command):
    for folder, level in ("a", "O2"), ("b", "O0"), ("same", "O2"), ("unrecorded", None):
        write_dump(folder, f="add")
        Path(folder, "module_0000.f.debug_options").write_text("")
        if level:
            text = f'optimization_level: EFFORT_{level} debug_options {{xla_dump_to: "{folder}"}}'
            options = xla.CompileOptionsProto.from_text(f"executable_build_options {{{text}}}")
            Path(folder, "module_0000.f").mkdir()
            save(options, Path(folder, "module_0000.f", "compile_options.pb"))
    assert command("diff", "a", "same")[0] == command("diff", "a", "unrecorded")[0] == 0
    line = command("diff", "a", "b")[1].splitlines()[1]
    assert line.endswith("at 1 -> 1: optimization_level: EFFORT_O2 -> EFFORT_O0")


def test_namesakes_are_paired_by_their_arguments_whatever_their_order(command):
    for folder, opcode, lengths in ("a", "sine", [2, 3]), ("b", "cosine", [3, 2]):
        Path(folder).mkdir()
        for number, length in enumerate(lengths):
            module = programs.chain(1)
            for item in module.instructions():
                item.shape = samples.shape(length)
            module.message.host_program_shape = xla.ProgramShapeProto(
                parameters=[samples.shape(length)], result=samples.shape(length)
            )
            root = module.root(module.entry)
            root.opcode, root.operand_ids = opcode, root.operand_ids[:1]
            save(module.message, f"{folder}/module_{number}.f.cpu_after_optimizations.hlo.pb")
    out = command("diff", "a", "b")[1]
    assert "at 0 -> 1" in out
    assert "at 1 -> 0" in out
