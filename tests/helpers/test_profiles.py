import pickle
from pathlib import Path

import pytest

from xla_protos import ContentError, hlo, load, profiles, save, xla
from xla_protos._files.load import open_file
from xla_protos.profiles._outline import planes_and_modules
from xla_protos.tensorflow.profiler import XSpace

PLANE = """planes {
  name: "cpu"
  stat_metadata: [{ key: 1 value { name: "op" } }, { key: 2 value { name: "size" } },
                  { key: 3 value { name: "interned text" } }]
  event_metadata { key: 7 value { name: "run" stats { metadata_id: 2 int64_value: 1 } } }
  lines { id: 3 name: "thread" timestamp_ns: 5 %s }
}"""
PICKLED = (
    b"\x80\x02cxla_protos.profiles\nEvent\nq\x00(X\x03\x00\x00"
    b"\x00cpuq\x01X\x06\x00\x00\x00threadq\x02X\x03\x00\x00\x00runq\x03K\x01K\x02K\x03}"
    b"q\x04X\x01\x00\x00\x00aq\x05K\x04stq\x06\x81q\x07."
)


def test_names_references_and_shared_stats_are_resolved():
    space = XSpace.from_text(
        PLANE
        % """events { metadata_id: 7 offset_ps: 500 duration_ps: 2500
                 stats { metadata_id: 1 ref_value: 3 } }
        events { metadata_id: 7 num_occurrences: 4 stats { metadata_id: 2 uint64_value: 0 } }"""
    )
    first, second = profiles.events(space)
    assert first == ("cpu", "thread", "run", 5500, 2500, 1, {"size": 1, "op": "interned text"}, 3)
    assert (first.start_ns, first.duration_ns) == (5.5, 2.5)
    assert (second.occurrences, second.stats) == (4, {"size": 0})
    assert profiles.hlo_protos(space) == []


@pytest.mark.parametrize(
    "event",
    [
        "metadata_id: 7 stats { metadata_id: 9 }",
        "metadata_id: 7 stats { metadata_id: 1 ref_value: 9 }",
    ],
)
def test_a_dangling_id_is_an_error_and_changes_nothing(event):
    space = XSpace.from_text(PLANE % f"events {{ {event} }}")
    before = space.clone()
    with pytest.raises(ContentError, match="'cpu': stat_metadata lacks the id 9"):
        profiles.events(space)
    assert space == before


def test_an_event_with_no_metadata_has_no_name_and_the_first_of_two_stats_counts():
    space = XSpace.from_text(
        PLANE
        % """events { metadata_id: 9 stats { metadata_id: 1 str_value: "first" }
                 stats { metadata_id: 1 str_value: "second" } }"""
    )
    before = space.clone()
    (event,) = profiles.events(space)
    assert (event.name, event.stats) == ("", {"op": "first"})
    assert space == before


def test_threads_that_share_a_name_are_told_apart():
    events = profiles.events(load(Path(__file__).parent / "data" / "threads.xplane.pb"))
    loads = [event for event in events if event.name == "load"]
    assert len({event.line for event in loads}) == 1
    assert len({event.line_id for event in loads}) == 3


def test_an_event_pickled_by_0_1_0_loads():
    assert pickle.loads(PICKLED) == profiles.Event("cpu", "thread", "run", 1, 2, 3, {"a": 4}, 0)


def test_a_real_profile_gives_its_modules_and_events(tmp_path):
    from support.oracle import NETWORK_ARGUMENTS, jax, network

    with jax.profiler.trace(tmp_path):
        jax.block_until_ready(jax.jit(network)(*NETWORK_ARGUMENTS))
    (path,) = tmp_path.rglob("*.xplane.pb")
    space = load(path, XSpace)
    modules = {
        hlo.Module(proto).message.name: hlo.Module(proto) for proto in profiles.hlo_protos(space)
    }
    events = profiles.events(space)
    ran = {
        event.stats["hlo_op"] for event in events if event.stats.get("hlo_module") == "jit_network"
    }
    assert ran
    assert ran <= {instruction.name for instruction in modules["jit_network"].instructions()}
    if hasattr(jax.profiler, "ProfileData"):
        planes = jax.profiler.ProfileData.from_file(str(path)).planes
        theirs = [event for plane in planes for line in plane.lines for event in line.events]
        assert [(e.name, e.start_ps // 1000, e.duration_ps // 1000) for e in events] == [
            (e.name, int(e.start_ns), int(e.duration_ns)) for e in theirs
        ]


def test_a_summary_counts_events_and_names_modules_without_decoding_them(tmp_path):
    space = XSpace.from_text(PLANE % "events {} events { metadata_id: 7 }")
    holder = space.proto.planes.add(name="/host:metadata")
    holder.stat_metadata[1].name = "Hlo Proto"
    for number, name in [(2, "second"), (1, "first")]:
        data = xla.HloProto(hlo_module=xla.HloModuleProto(name=name)).encode_to_vec()
        holder.event_metadata[number].stats.add(metadata_id=1, bytes_value=data)
    for name in ("p.xplane.pb", "p.json.gz"):
        save(space, tmp_path / name)
        assert planes_and_modules(open_file(tmp_path / name, XSpace, 2**20), False) == (
            [("cpu", 2), ("/host:metadata", 0)],
            ["first", "second"],
        )
