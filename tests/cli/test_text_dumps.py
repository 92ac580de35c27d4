"""What the command does about the things that HLO text has, or lacks, beside its module."""

from pathlib import Path

import pytest
from support import CHECKOUT, containers, oracle, programs, samples

from xla_protos import hlo, save, xla
from xla_protos.xla import cpu

FILES = Path(__file__).parent / "data"
MODES = [[], ["--hlo"], ["--summary"]]
TEXT = "HloModule m{}\nENTRY e {{\n  x = f32[2] parameter(0)\n  ROOT y = f32[2] negate(x)\n}}\n"
SETTINGS = (
    "alias_passthrough_params=true",
    "allow_spmd_sharding_propagation_to_parameters={true}",
    "allow_spmd_sharding_propagation_to_output={true}",
    "replica_count=2",
    "num_partitions=8",
)


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    """Two dumps with default flags, of programs that differ in a constant of 16 elements."""
    folders = [tmp_path_factory.mktemp("dump") for _ in range(2)]
    for folder, start in zip(folders, (10, 20), strict=True):
        table = f"np.arange({start}, {start + 16}, dtype='float32')"
        oracle.dump(folder, "", f"jax.jit(lambda x: x @ {table})(np.ones(16, 'float32'))")
    return folders


@pytest.mark.parametrize("mode", MODES)
def test_elided_constants_are_equal_only_on_request(command, dumps, mode):
    files = [next(folder.glob("*before_optimizations.txt")) for folder in dumps]
    status, out, _ = command("diff", *mode, *files)
    (line,) = out.splitlines()
    assert status == 1
    assert line.startswith("not compared: 1 elided constant")
    assert all(words in line for words in ("--skip-elided", "large_constants", "hlo_as_proto"))
    assert command("diff", *mode, "--skip-elided", *files) == (0, "", "")


def test_dumps_with_elided_constants_are_not_called_equal(command, dumps):
    status, out, _ = command("diff", *dumps)
    assert (status, "equal" in out) == (1, False)
    assert out.startswith("not known, as they have elided constants:\n  jit__lambda")
    status, out, _ = command("diff", "--skip-elided", *dumps)
    assert (status, out.startswith("equal:\n")) == (0, True)


def test_a_summary_of_other_changes_still_says_what_was_elided(command):
    for name, opcode in ("a.txt", "negate"), ("b.txt", "abs"):
        Path(name).write_text(
            f"ENTRY e {{ c = f32[16] constant({{...}}) r = f32[16] {opcode}(c) }}"
        )
    out = command("diff", "--summary", "a.txt", "b.txt")[1]
    assert "'negate' -> 'abs'" in out
    assert "constants:" not in out
    assert out.splitlines()[-1].startswith("not compared: 1 elided constant")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("setting", SETTINGS)
def test_a_setting_in_the_header_is_compared(command, mode, setting):
    Path("a.txt").write_text(f"// Not {setting}.\n" + TEXT.format(""))
    Path("b.txt").write_text(TEXT.format(f", {setting}"))
    status, out, _ = command("diff", *mode, "a.txt", "b.txt")
    name, value = setting.split("=")
    assert status == 1
    assert any(f"{name}: " in line and line.endswith(f"-> {value}") for line in out.splitlines())


def test_a_default_that_is_written_out_is_no_change(command):
    Path("a.txt").write_text(TEXT.format(""))
    Path("b.txt").write_text(TEXT.format(",\n  num_partitions=1"))
    assert command("diff", "--hlo", "a.txt", "b.txt") == (0, "", "")


@pytest.mark.parametrize("form", ["--hlo", "--brief"])
def test_show_keeps_each_modules_settings(command, form):
    Path("a.txt").write_text(TEXT.format(f", {', '.join(SETTINGS)}") + TEXT.format(""))
    out = command("show", form, "a.txt")[1]
    first, second = (line for line in out.splitlines() if line.startswith("HloModule"))
    assert first == f"{second}, {', '.join(SETTINGS)}"
    Path("b.txt").write_text(out)
    assert command("diff", "a.txt", "b.txt")[0] == 0


def test_show_takes_the_settings_of_a_compiled_program_from_its_config(command):
    holder = containers.with_config()
    holder.hlo_module = hlo.from_text(TEXT.format("")).message
    holder.config.num_partitions = 4
    result = cpu.CompilationResultProto(hlo_module=holder, obj_files_kind=2)
    Path("a").write_bytes(containers.around(result.encode_to_vec()))
    assert command("show", "--hlo", "a")[1].splitlines()[0].endswith(", num_partitions=4")


def test_a_texts_counts_are_compared_with_a_protobufs_devices(command):
    Path("a.txt").write_text(TEXT.format(", num_partitions=8"))
    out = command("diff", "--summary", FILES / "same_dump.hlo.pb", "a.txt")[1]
    assert out.splitlines()[1] == "  the number of devices differs: 2 -> 8"


@oracle.needs(0, 8, 2)
def test_what_a_text_dump_lacks_is_no_change_and_is_said_to_be_unknown(command):
    files = FILES / "same_dump.hlo.pb", FILES / "same_dump.txt"
    status, out, err = command("diff", "--summary", *files)
    assert (status, out) == (0, "")
    assert "not compared: the order of the devices, and the shardings of 1 argument" in err
    Path("b.txt").write_text(files[1].read_text().replace(" negate(", " abs("))
    out = command("diff", "--summary", files[0], "b.txt")[1]
    assert out.splitlines()[1].startswith("  not compared: the order of the devices")
    assert ("no change" in out, "other fields" in out) == (False, False)


@oracle.needs(0, 12, 2)
def test_the_unused_tuple_elements_that_a_dump_drops_are_no_change(command):
    files = FILES / "tf_dyn.hlo.pb.xz", FILES / "tf_dyn.txt.xz"
    assert command("diff", "--hlo", *files)[1].count("removed get-tuple-element") == 7
    assert command("diff", "--summary", *files) == (0, "", "")


def test_a_tuple_element_counts_where_the_text_lists_them(command):
    text = "ENTRY e {{ t = (f32[], f32[]) parameter(0)\n g = f32[] get-tuple-element(t), index=0\n"
    text += "{} ROOT n = f32[] negate(g) }}"
    Path("a.txt").write_text(text.format(""))
    unused = "h = f32[] get-tuple-element(t), index=1\n"
    save(hlo.from_text(text.format(unused)).message, "b.hlo_module.pb")
    assert (
        "get-tuple-element: 1 -> 2" in command("diff", "--summary", "a.txt", "b.hlo_module.pb")[1]
    )


@oracle.needs(0, 12, 2)
def test_a_gpu_module_and_xlas_text_of_it_differ_in_no_instruction(command):
    path = CHECKOUT / "tests/costs/data/gpu_scan.hlo.pb.xz"
    header, rest = oracle.text_of(hlo.load(path).message).split("\n", 1)
    Path("a.txt").write_text(f"{header}, num_partitions=8\n{rest}")
    assert "async-start" in command("diff", "--hlo", path, "a.txt")[1]
    assert command("diff", "--summary", "--skip-elided", path, "a.txt")[:2] == (0, "")


@pytest.mark.parametrize(("size", "is_elided"), [(10, False), (11, True), (1000, True)])
def test_brief_elides_what_a_dump_does_and_the_default_loses_nothing(
    command, monkeypatch, size, is_elided
):
    monkeypatch.setattr("xla_protos._cli.show_hlo._HUGE", 1000)
    module = programs.chain(0)
    root = module.root(module.entry)
    root.opcode, root.shape = "constant", samples.shape(size)
    root.literal = xla.LiteralProto(shape=root.shape, f32s=range(size))
    signature = xla.ProgramShapeProto(result=root.shape)
    module.message.name, module.message.host_program_shape = "m", signature
    module.entry.program_shape = signature.clone()
    save(module.message, "a.hlo_module.pb")
    for options in ["--brief"], ["--hlo", "--brief"]:
        status, out, err = command("show", *options, "a.hlo_module.pb")
        assert (status, "constant({...})" in out, err) == (0, is_elided, "")
    _, out, err = command("show", "--hlo", "a.hlo_module.pb")
    assert hlo.diff(hlo.from_text(out), module) == []
    assert ("--brief" in err) == (size == 1000)


@pytest.mark.parametrize(
    "sharding",
    ["devices=[2]0,1", pytest.param("mesh['x'=2], [{'x'}]", marks=oracle.needs(0, 12, 2))],
)
def test_a_text_that_states_no_count_of_devices_still_has_its_shardings_compared(command, sharding):
    Path("a.txt").write_text(TEXT.format(""))
    Path("b.txt").write_text(TEXT.format("").replace("(0)", f"(0), sharding={{{sharding}}}"))
    assert "unset -> split 2 on 0,1" in command("diff", "--summary", "a.txt", "b.txt")[1]
