"""Files and folders with several modules: how they are listed, picked from and compared."""

from argparse import Namespace
from pathlib import Path

import pytest
from support import DATA, containers, samples

from xla_protos import ContentError, DecodeError, load, save, xla
from xla_protos._cli.module_sets import AFTER, BEFORE, list_modules, pick_module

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
