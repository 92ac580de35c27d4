"""The command on modules and compiled programs, in every container."""

import sys
from pathlib import Path

import pytest
from support import CHECKOUT, DATA, containers, delimited, programs, samples, stray

from xla_protos import hlo, load, memory, save, xla
from xla_protos._cli.terminal import progress
from xla_protos.tensorflow import profiler
from xla_protos.xla import cpu

WRITERS = {
    "cache entry": lambda: containers.cache_entry(containers.cpu_executable()),
    "gpu": containers.gpu_executable,
    "tpu": containers.tpu_executable,
    "pickle": lambda: containers.jax_pickle(containers.cpu_executable()),
    "riegeli": lambda: containers.dump(samples.module()),
}
TEXT = "HloModule m\nENTRY e {\n  x = f32[2] parameter(0)\n  ROOT y = f32[2] negate(x)\n}\n"


def write_cpu(name, seed=7, code=b"\x7fELF", opcode="add", replicas=1):
    holder, options = containers.with_config(), containers.OPTIONS.clone()
    holder.config.seed, options.executable_build_options.num_replicas = seed, replicas
    holder.hlo_module.computations[1].instructions[0].opcode = opcode
    result = cpu.CompilationResultProto(
        hlo_module=holder, obj_files_kind=2, object_files=[cpu.ObjFileProto(contents=code)]
    )
    executable = delimited(1, result.encode_to_vec()) + delimited(2, options.encode_to_vec())
    Path(name).write_bytes(containers.cache_entry(executable))


@pytest.mark.parametrize("kind", WRITERS)
def test_every_subcommand_opens_every_container(command, kind):
    Path("a").write_bytes(WRITERS[kind]())
    assert "module sample: 2 computations, 4 instructions" in command("info", "a")[1]
    assert command("show", "a")[1] == load("a").to_text()
    assert command("convert", "a", "b.pbtxt") == (0, "", "")
    assert load("b.pbtxt") == load("a")
    assert command("diff", "a", "a") == (0, "", "")
    assert command("diff", "--hlo", "a", "m.hlo.pb.gz") == (0, "", "")
    problems = "".join(f"a: {problem}\n" for problem in hlo.check(hlo.load("a")))
    assert command("check", "a") == (1, problems, "")


def test_every_subcommand_opens_hlo_text(command):
    pytest.importorskip("jaxlib")
    Path("a.txt").write_text(TEXT)
    assert command("info", "a.txt")[1].startswith("a.txt: xla.HloModuleProto, HLO text\n")
    assert 'opcode: "negate"' in command("show", "a.txt")[1]
    assert command("convert", "a.txt", "a.pb") == (0, "", "")
    Path("b.txt").write_text(command("show", "--hlo", "a.pb")[1])
    assert "negate(" in Path("b.txt").read_text()
    assert command("diff", "--hlo", "a.txt", "b.txt") == (0, "", "")
    assert command("check", "a.txt") == (0, "", "")


def test_show_hlo_drops_unknown_fields_only_when_told(command):
    pytest.importorskip("jaxlib")
    save(
        xla.HloModuleProto.decode(hlo.from_text(TEXT).message.encode_to_vec() + stray(900)), "a.pb"
    )
    status, _, err = command("show", "--hlo", "a.pb")
    assert (status, "--skip-unknown" in err) == (2, True)
    assert "negate(" in command("show", "--hlo", "--skip-unknown", "a.pb")[1]


def test_check_exits_with_the_worst_outcome(command):
    module = hlo.load(DATA / "sharded.hlo.pb")
    assert command("check", DATA / "sharded.hlo.pb") == (0, "", "")
    root = module.root(module.entry)
    root.operand_ids[0] = 999_999
    save(module.message, "broken.pb")
    status, out, _ = command("check", "broken.pb", DATA / "sharded.hlo.pb")
    assert (status, out.startswith("broken.pb: "), root.name in out) == (1, True, True)
    assert command("check", "none.pb", "broken.pb")[:2] == (2, out)


def test_info_and_check_cover_every_module_of_a_file(command):
    sound, broken = programs.program().message, programs.program().message
    broken.name, broken.computations[2].root_id = "broken", 99
    save(xla.HloModuleGroupProto(hlo_modules=[sound, broken, sound]), "group.pb")
    lines = command("info", "group.pb", "--type=HloModuleGroupProto")[1].splitlines()
    names = [line.split()[1] for line in lines if line.startswith("  module ")]
    assert names == ["sample:", "broken:"]
    assert lines[1] == "  3 modules, 2 distinct"
    status, out, _ = command("check", "group.pb", "--type=HloModuleGroupProto")
    assert status == 1
    assert all(line.startswith("group.pb: module 1 (broken): ") for line in out.splitlines())


def test_info_and_check_read_hlo_text_with_several_modules(command):
    pytest.importorskip("jaxlib")
    Path("a.txt").write_text(TEXT + TEXT.replace("HloModule m", "HloModule n"))
    out = command("info", "a.txt")[1]
    assert ("module m: " in out, "module n: " in out) == (True, True)
    assert command("check", "a.txt") == (0, "", "")
    status, out, _ = command("show", "--hlo", "a.txt")
    assert (status, "HloModule m," in out, "HloModule n," in out) == (0, True, True)
    assert command("diff", "a.txt", "a.txt") == (0, "equal:\n  m, at 0 -> 0\n  n, at 1 -> 1\n", "")


def test_info_on_a_profile_decodes_no_event_and_check_reads_its_modules(command, monkeypatch):
    path = CHECKOUT / "tests/helpers/data/threads.xplane.pb"
    space = load(path)
    stat = profiler.XStat(metadata_id=1, bytes_value=samples.hlo_proto().encode_to_vec())
    space.planes = [plane for plane in space.planes if plane.name != "/host:metadata"]
    space.planes.append(
        profiler.XPlane(
            name="/host:metadata",
            stat_metadata={1: profiler.XStatMetadata(id=1, name="Hlo Proto")},
            event_metadata={1: profiler.XEventMetadata(id=1, stats=[stat])},
        )
    )
    save(space, "a.xplane.pb")
    assert command("check", "a.xplane.pb")[0] == 1
    monkeypatch.delattr("xla_protos._files.load.OpenFile.decode")
    lines = command("info", "a.xplane.pb")[1].splitlines()
    for plane in space.planes:
        events = sum(len(line.events) for line in plane.lines)
        assert any(line.startswith(f"  plane {plane.name}: {events:,} event") for line in lines)
    assert lines[-1] == "  modules: sample"


def test_diff_of_modules_is_exact_and_mentions_hlo(command):
    save(xla.HloProto(hlo_module=samples.module(ids=(5, 6, 7, 8))), "renumbered.pb")
    status, out, err = command("diff", "m.hlo.pb.gz", "renumbered.pb")
    assert (status, ".id: 4 -> 8" in out, "--hlo" in err) == (1, True, True)
    assert command("diff", "--hlo", "m.hlo.pb.gz", "renumbered.pb") == (0, "", "")
    save(samples.module(), "bare.pb")
    status, _, err = command("diff", "m.hlo.pb.gz", "bare.pb")
    assert (status, "--hlo" in err, "--type" in err) == (2, True, False)


def test_diff_of_programs_shows_their_settings_and_never_their_bytes(command):
    write_cpu("a")
    write_cpu("b", seed=8, code=b"\x7fELF2", opcode="multiply", replicas=2)
    settings = [
        "compile_options.executable_build_options.num_replicas: 1 -> 2",
        "config.seed: 7 -> 8",
    ]
    status, out, _ = command("diff", "a", "b")
    assert status == 1
    assert out.splitlines() == [*settings, "module: differs", "compiled.object_files: differs"]
    change = "changed multiply add f32[2]{0}: opcode: 'add' -> 'multiply'"
    assert command("diff", "--hlo", "a", "b")[1].splitlines() == [*settings, change]


def test_diff_of_programs_misses_no_difference(command):
    Path("a").write_bytes(containers.cpu_executable())
    Path("b").write_bytes(containers.cpu_executable() + delimited(3, b"client"))
    Path("c").write_bytes(containers.tpu_executable())
    assert command("diff", "a", "b")[:2] == (1, "the serialized program differs\n")
    assert command("diff", "a", "c")[:2] == (1, "backend: 'cpu' -> 'tpu'\n")
    Path("d").write_bytes(containers.tpu_executable().replace(b"program", b"another"))
    assert command("diff", "c", "d")[:2] == (1, "the serialized program differs\n")
    assert "not a compiled program" in command("diff", "a", "m.hlo.pb.gz")[2]


def test_info_on_a_compiled_module(command):
    message = load(DATA / "sharded.hlo.pb")
    lines = command("info", DATA / "sharded.hlo.pb")[1].splitlines()
    assert any(line.startswith(f"  peak memory: {memory.peak(message).size:,} b") for line in lines)
    assert "    all-reduce: 1 run, 131,072 bytes" in lines
    message.buffer_assignment.heap_simulator_traces.clear()
    save(message, "untraced.pb")
    status, out, _ = command("info", "untraced.pb")
    assert status == 0
    assert "peak memory: not known, as the buffer assignment has no heap trace" in out


def test_info_counts_the_runs_of_collectives_or_says_that_it_cannot(command):
    jax = pytest.importorskip("jax")

    def halve(x):
        return x / x.sum()

    def program(x, steps):
        x = jax.lax.fori_loop(0, 5, lambda _, y: halve(y), x)
        return jax.lax.fori_loop(0, steps, lambda _, y: halve(y), x)

    mesh = jax.sharding.Mesh(jax.devices(), ("x",))
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))
    x = jax.ShapeDtypeStruct([16], "float32", sharding=sharding)
    save(hlo.from_jax(jax.jit(program).lower(x, 3).compile()).message, "a.hlo_module.pb")
    expected = (
        "all-reduce: 5 runs, 20 bytes, plus an unknown number of runs of 1 instruction of 4 b"
    )
    assert expected in command("info", "a.hlo_module.pb")[1]


@pytest.mark.parametrize("kind", ["tpu", "riegeli"])
def test_info_says_which_file_has_the_peak_that_this_one_lacks(command, kind):
    Path("a").write_bytes(WRITERS[kind]())
    assert "no buffer assignment; *after_optimizations.hlo.pb" in command("info", "a")[1]


def test_no_verify_skips_the_checksums_of_data(command):
    data = containers.dump(samples.module(), "\0")
    Path("a").write_bytes(data.replace(b"sample", b"simple"))
    status, _, err = command("info", "a")
    assert (status, "checksum" in err) == (2, True)
    assert "module simple" in command("info", "--no-verify", "a")[1]


@pytest.mark.parametrize(
    ("terminal", "total", "shown"),
    [(True, 4_000_000, True), (True, 3_999_999, False), (False, 10**9, False)],
)
def test_slow_verifying_shows_on_a_terminal(capsys, monkeypatch, terminal, total, shown):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    for done in (total // 2, total // 2 + 1, total):
        progress.verifying(done, total)
    line = "verifying checksums: 50% (--no-verify skips this)"
    assert capsys.readouterr().err == (f"{line}\r{' ' * len(line)}\r" if shown else "")


def test_a_riegeli_file_reports_its_progress(command, monkeypatch):
    Path("a").write_bytes(containers.dump(samples.module()))
    monkeypatch.setattr("xla_protos._cli.terminal._SLOW_BYTES", 1)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "verifying checksums" in command("info", "a")[2]
    assert command("info", "--no-verify", "a")[2] == ""
