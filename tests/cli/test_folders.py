"""`info` on folders, and on the reports that they hold."""

import gzip
import lzma
import zlib
from pathlib import Path

import pytest
from support import CHECKOUT, DATA, containers, samples

from xla_protos import save, xla

FAULTS = CHECKOUT / "tests/files/faults"


def fill(folder, files):
    for name, data in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(data)


def test_a_dump_is_grouped_by_module_with_its_passes_folded(command):
    module, text = samples.hlo_proto().encode_to_vec(), b"HloModule f\n"
    per_pass = "17.module_0001.f.{:04}.simplify.after_cse.before_dce.{}"
    fill(
        "dump",
        {
            "17.module_0001.f.before_optimizations.hlo.pb": module,
            **{per_pass.format(n, s): module for n in range(90) for s in ("hlo.pb", "txt")},
            "module_0001.f/compile_options.pb": containers.OPTIONS.encode_to_vec(),
            "module_0001.f.ir-with-opt.ll": b"; ModuleID = 'f'\n",
            "module_0001.metadata.textproto": (DATA / "layer.metadata.textproto").read_bytes(),
            "module_0002.g.before_optimizations.txt.gz": gzip.compress(text),
            "notes.json": b'{"planes": [], "author": "me"}',
            "mine.pb": module,
        },
    )
    status, out, err = command("info", "dump")
    assert (status, err) == (0, "")
    assert out.replace("\\", "/").splitlines() == [
        "dump/mine.pb: xla.HloProto, binary",
        "dump/module_0001.f:",
        "  17.module_0001.f.before_optimizations.hlo.pb: xla.HloProto, binary",
        "  module_0001.f/compile_options.pb: xla.CompileOptionsProto, binary",
        "  module_0001.metadata.textproto: xla.HloModuleMetadataProto, text",
        "  180 per-pass files, numbered 0000 to 0089",
        "dump/module_0002.g:",
        "  module_0002.g.before_optimizations.txt.gz: HLO text",
    ]


@pytest.mark.parametrize("compress", [gzip.compress, lzma.compress, zlib.compress])
def test_compressed_hlo_text_is_listed_without_being_parsed(command, compress):
    fill("d", {"m.txt": compress(b"HloModule f\nnot yet a program")})
    assert command("info", "d") == (0, f"{Path('d/m.txt')}: HLO text\n", "")


def test_every_per_pass_file_is_folded_under_its_own_number(command):
    module = samples.hlo_proto().encode_to_vec()
    steps = ["0003.a.after_cse.before_dce", "0004.copy-insertion.after_adding_copies"]
    fill("d", {f"module_0001.f.1234.{step}.hlo.pb": module for step in [*steps, "after_codegen"]})
    assert command("info", "d")[1].splitlines()[1:] == [
        "  module_0001.f.1234.after_codegen.hlo.pb: xla.HloProto, binary",
        "  2 per-pass files, numbered 0003 to 0004",
    ]
    assert command("info", "--type", "HloProto", "d") == command("info", "d")
    assert command("info", "--type", "DebugOptions", "d") == (0, "d: no protobuf files\n", "")


@pytest.mark.parametrize("name", ["jit_f-" + "0a" * 32, "module_0001.f.thunk_metadata.txt"])
def test_a_cut_file_of_xlas_is_not_passed_over(command, name):
    entry = containers.cache_entry(containers.cpu_executable())
    fill("d", {name: b"thunk_metadata {" if name.endswith(".txt") else entry[:-9]})
    status, _, err = command("info", "d")
    assert (status, name in err, "cut short" in err) == (2, True, True)


def test_a_cache_gives_each_entrys_module_backend_size_and_time(command):
    cpu = containers.cache_entry(containers.cpu_executable(), seconds=0)
    gpu = containers.cache_entry(containers.gpu_executable(), seconds=75)
    fill("cache", {"a-cache": cpu, "a-atime": bytes(8), ".lockfile": b"", "b-cache": gpu})
    listing = (
        f"{Path('cache/a-cache')}: module sample, cpu, {len(cpu):,} bytes, compiled in under 1 s\n"
        f"{Path('cache/b-cache')}: module sample, gpu, {len(gpu):,} bytes, compiled in 75 s\n"
    )
    assert command("info", "cache") == (0, listing, "")
    assert "  backend: gpu\n  compiled in 75 s\n" in command("info", "cache/b-cache")[1]
    fill("cache", {"c-cache": cpu[:-9]})
    status, out, err = command("info", "cache")
    assert (status, out, "c-cache: " in err) == (2, listing, True)


def test_tensorflows_cache_is_listed_as_jaxs_is(command):
    entry = containers.tensorflow_entry(containers.cpu_executable())
    path = Path("cache/xla_compile_cache__1__2__XLA_CPU_JIT.pb")
    fill("cache", {path.name: entry})
    listing = f"{path}: module sample, cpu, {len(entry):,} bytes\n"
    assert command("info", "cache") == (0, listing, "")
    assert "TensorFlow cache entry\n  backend: cpu\n" in command("info", path)[1]


def test_a_listing_leaves_checksums_to_the_commands_that_read_a_files_data(command):
    fill("d", {"a.executable": containers.gpu_executable().replace(b"cubin", b"cabin")})
    status, out, _ = command("info", "d")
    assert (status, "module sample, gpu" in out) == (0, True)
    status, _, err = command("info", "d/a.executable")
    assert (status, "checksum" in err) == (2, True)


def test_xprofs_own_files_are_no_error(command):
    files = {path.name: path.read_bytes() for path in (FAULTS / "opened_in_xprof").iterdir()}
    chrome = gzip.compress(b'{"traceEvents": [{"name": "step"}]}')
    fill("run", files | {"NO_MODULE.hlo_proto.pb": b"", "vm.trace.json.gz": chrome})
    listing = f"{Path('run/threads.xplane.pb')}: tensorflow.profiler.XSpace, binary\n"
    assert command("info", "run") == (0, listing, "")


def test_a_memory_report_gives_its_total_and_not_just_its_listed_allocations(command):
    report = xla.MemoryUsageReportProto.from_text(
        """memory_space_allocation_entries { total_bytes: 3145728
        allocation_entries { size: 9 cumulative_size: 9 cumulative_percentage: 0.1 } }"""
    )
    save(report, "r.pb")
    assert "memory space 0: 3,145,728 bytes (3.0 MiB) in all" in command("info", "r.pb")[1]


def test_a_memory_profile_gives_its_bytes_by_kind(command):
    buffers = sum(range(4, 4 * 150, 4))  # The profile is of arrays of 1 to 149 floats.
    out = command("info", FAULTS / "device_memory.pb")[1]
    assert f"  buffer: {buffers:,} bytes\n  executable: 0 bytes\n" in out


def test_pytorchs_file_is_listed_only_if_it_holds_hlo(command):
    out = command("info", CHECKOUT / "tests/hlo/data/text")[1]
    assert "save_tensors.hlo.0: HLO text" in out
    assert "save_tensors_ir.txt" not in out
