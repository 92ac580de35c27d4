"""Real files from many releases, against the facts that jaxlib gave when it wrote them."""

import json
import os
import shutil
from collections import Counter
from pathlib import Path

import pytest

from xla_protos import executables, hlo, load, profiles, xla

SAMPLES = Path(os.environ.get("XLA_PROTOS_CORPUS", "/nowhere/corpus")).parent / "samples"
MANIFEST = SAMPLES / "containers" / "manifest.json"
if not MANIFEST.exists():
    pytest.skip("needs XLA_PROTOS_CORPUS, with samples beside it", allow_module_level=True)
ENTRIES = json.loads(MANIFEST.read_text())


@pytest.fixture(params=["named", "nameless"])
def place(request, tmp_path):
    return lambda path: path if request.param == "named" else shutil.copy(path, tmp_path / "data")


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry["path"][:32])
def test_a_sample_gives_its_facts(entry, place):
    path, facts = place(MANIFEST.parent / entry["path"]), entry["facts"]
    message = load(path)
    assert message.proto.DESCRIPTOR.full_name == entry["outermost_type"]
    assert load(path, type(message), verify=False) == message
    if "event_histogram" in facts:
        assert Counter(event.name for event in profiles.events(message)) == facts["event_histogram"]
        return
    module = hlo.load(path)
    assert module.message.name == facts["module_name"]
    assert Counter(i.opcode for i in module.instructions()) == facts["opcode_histogram"]
    assert Counter(hlo.instruction_table(path, ["opcode"])["opcode"]) == facts["opcode_histogram"]
    if facts["entry_schedule"]:
        assert [i.name for i in module.schedule(module.entry)] == facts["entry_schedule"]
    if "same_module_as" in entry:
        assert module.message == load(MANIFEST.parent / entry["same_module_as"]).hlo_module
    if "inner_type" in entry:
        executable = executables.load(path)
        assert executable.module.message == module.message
        assert executable.backend == entry["backend"]
        assert executable.compiled.proto.DESCRIPTOR.file.package == f"xla.{entry['backend']}"
        assert executable.compile_seconds == entry.get("compile_time_seconds")
        assert executable.compile_options.executable_build_options.num_replicas == 1
        assert (executable.config is None) == (entry["release"] == "0.4.24")
        assert (executable.buffer_assignment is None) == (entry["release"] == "0.9.1")


def test_a_real_tpu_entry_gives_its_module_and_options(place):
    path = place(next((SAMPLES / "public-tpu").glob("*-cache")))
    executable = executables.load(path)
    assert load(path) == xla.HloModuleProtoWithConfig(
        hlo_module=executable.module.message, config=executable.config
    )
    assert hlo.load(path).message.name == "jit_conv_general_dilated"
    assert "convolution" in hlo.instruction_table(path, ["opcode"])["opcode"]
    assert (executable.backend, executable.compile_seconds) == ("tpu", 1)
    assert executable.compile_options.executable_build_options.num_replicas == 1
    assert executable.compiled is executable.buffer_assignment is None
    assert hlo.check(executable.module) == []


def test_a_table_from_the_bytes_of_a_module_whose_name_looks_like_a_message():
    data = (SAMPLES / "faults" / "long_name.hlo.pb").read_bytes()
    assert len(hlo.instruction_table(data, ["name"])["name"]) == 4


def test_a_table_of_a_field_that_had_another_layout():
    path = SAMPLES / "faults" / "origin-0.6.0.hlo_module.pb"
    column = "original_value.is_synthetic_call"
    assert set(hlo.instruction_table(path, [column])[column]) == {False}


@pytest.mark.parametrize("path", ["gpu_train_step.hlo.pb.xz", "public-tpu/*-cache"])
def test_a_compiled_module_comes_back_from_hlo_text(path):
    if pytest.importorskip("support.oracle").VERSION < (0, 12, 2):
        pytest.skip("an older XLA lacks what these modules use")
    module = hlo.load(next(SAMPLES.glob(path)))
    back = hlo.from_text(hlo.to_text(module))
    assert {i.name for i in back.instructions()} == {i.name for i in module.instructions()}
    assert back.message.device_assignment == module.message.device_assignment
