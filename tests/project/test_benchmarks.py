"""Checks that every benchmark still runs. Nothing here looks at a time."""

import sys

import pytest
from support import DATA, samples

from xla_protos import save

pytest.importorskip("numpy")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks need Linux")

from benchmarks import access, formats, growth
from benchmarks.measure import NotInstalledError
from xla_protos.tensorflow.profiler import XSpace


def test_our_side_of_every_row_and_each_installed_peer(tmp_path):
    module, profile = tmp_path / "m.hlo.pb", tmp_path / "p.xplane.pb"
    proto = samples.hlo_proto()
    proto.hlo_module.computations[1].instructions[2].shape = samples.shape(2)
    save(proto, module)
    save(XSpace.from_text("planes { event_metadata { key: 0 } lines { events {} } }"), profile)
    rows = [
        *formats.start_up("false", module, tmp_path),
        *formats.binary(module, tmp_path),
        *formats.textual(module),
        *access.walks(module),
        *access.edits(),
        *access.arrays(1),
        *access.events(profile),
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
    assert {"TensorFlow"} <= missing <= {"TensorFlow", "protoc", "protobuf-py"}
