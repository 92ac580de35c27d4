"""What docs/frameworks.md promises, on files from TensorFlow 2.22.1 and PyTorch/XLA 2.9.0."""

import lzma
import re
import shlex
from pathlib import Path

import pytest
from support import CHECKOUT

DATA = Path(__file__).parent / "data"


def unpack(name, target):
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    Path(target).write_bytes(lzma.decompress((DATA / name).read_bytes()))


def test_the_pages_recompile_prints_what_the_page_shows(command):
    pytest.importorskip("jaxlib")
    unpack("torch_graphs.hlo.0.xz", "graphs.hlo.0")
    page = (CHECKOUT / "docs/frameworks.md").read_text(encoding="utf-8")
    line, shown = re.search(r"\$ xla-protos (.*?)\n(.*?)  \.\.\.\n", page, re.S).groups()
    status, out, _ = command(*shlex.split(line))
    assert (status, out[: len(shown)]) == (1, shown)


def test_torchs_cache_is_listed_though_its_entries_are_named_by_a_number(command):
    unpack("torch_cache_entry.xz", "cache/5624433735701258192588452531077419643")
    assert "module SyncTensorsGraph.176, cpu" in command("info", "cache")[1]
    status, out, _ = command("memory", "cache")
    assert status == 0
    assert "8.7 KiB at the peak" in out


def test_torchs_profile_without_origins_names_the_variable_that_records_them(command):
    pytest.importorskip("numpy")
    status, out, _ = command("time", DATA / "torch_trace.xplane.pb.xz")
    assert status == 0
    assert "3 runs of SyncTensorsGraph.209" in out
    assert "XLA_HLO_DEBUG=1" in out


def test_tensorflows_profile_has_its_name_scopes_as_layers(command):
    pytest.importorskip("numpy")
    unpack("tf_trace.xplane.pb.xz", "trace/plugins/profile/run/host.xplane.pb")
    status, out, _ = command("time", "trace")
    assert status == 0
    assert "5 runs of a_inference_step" in out
    assert re.search(r" hidden \(itself\) +f32\[128,512\] MatMul\n", out)
