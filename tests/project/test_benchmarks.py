"""Checks that every benchmark still runs. Nothing here looks at a time."""

import sys

import pytest
from support import CHECKOUT, DATA, oracle, python

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks need Linux"),
    oracle.needs(0, 10, 2),
]

from benchmarks import access, constants, costs, editing, formats, growth, rivals, tables
from benchmarks.measure import NotInstalledError
from xla_protos import save
from xla_protos.tensorflow.profiler import XSpace


@pytest.mark.slow
def test_our_side_of_every_row_and_each_installed_peer(tmp_path):
    module, profile = tmp_path / "compiled.hlo.pb", tmp_path / "p.xplane.pb"
    python("-m", "benchmarks.programs", "transformer", "0.01", module, cwd=CHECKOUT)
    space = "planes { name: 'p' event_metadata { key: 0 } lines { events {} } }"
    save(XSpace.from_text(space), profile)
    rows = [
        *formats.start_up("false"),
        *formats.commands(module, tmp_path),
        *constants.commands(tmp_path, 0.01, 0.02),
        constants.brief(module, tmp_path),
        *formats.binary(module, tmp_path),
        *formats.textual(module, tmp_path),
        *access.walks(module),
        *access.edits(),
        *access.arrays(1),
        *editing.insertion(module),
        *editing.configs(module),
        *editing.hooked(layers=1),
        *rivals.modules(module, tmp_path),
        *rivals.compiled(module, tmp_path),
        *costs.module(module),
        *costs.profile(costs.gpu_profile(module, 0.01, tmp_path), tmp_path),
        *tables.module(module),
        *tables.profile(profile),
        *growth.modules(module, module),
    ]
    missing = set()
    for row in rows:
        row.ours()()
        try:
            row.theirs()()
        except NotInstalledError:
            missing.add(row.peer)
    for row in growth.others(DATA / "layer.metadata.textproto", profile):
        row.theirs()()  # The same work, on the smaller input.
    assert {"TensorFlow"} <= missing <= {"TensorFlow", "XProf", "protoc", "protobuf-py"}
