import pytest

from xla_protos import ContentError, hlo, load, profiles
from xla_protos.tensorflow.profiler import XSpace

PLANE = """planes {
  name: "cpu"
  stat_metadata: [{ key: 1 value { name: "op" } }, { key: 2 value { name: "size" } },
                  { key: 3 value { name: "interned text" } }]
  event_metadata { key: 7 value { name: "run" stats { metadata_id: 2 int64_value: 1 } } }
  lines { name: "thread" timestamp_ns: 5 %s }
}"""


def test_names_references_and_shared_stats_are_resolved():
    space = XSpace.from_text(
        PLANE
        % """events { metadata_id: 7 offset_ps: 500 duration_ps: 2500
                 stats { metadata_id: 1 ref_value: 3 } }
        events { metadata_id: 7 num_occurrences: 4 stats { metadata_id: 2 uint64_value: 0 } }"""
    )
    first, second = profiles.events(space)
    assert first == ("cpu", "thread", "run", 5500, 2500, 1, {"size": 1, "op": "interned text"})
    assert (first.start_ns, first.duration_ns) == (5.5, 2.5)
    assert (second.occurrences, second.stats) == (4, {"size": 0})
    assert profiles.hlo_protos(space) == []


@pytest.mark.parametrize(
    ("event", "table"),
    [
        ("metadata_id: 9", "event_metadata"),
        ("metadata_id: 7 stats { metadata_id: 9 }", "stat_metadata"),
        ("metadata_id: 7 stats { metadata_id: 1 ref_value: 9 }", "stat_metadata"),
    ],
)
def test_a_dangling_id_is_an_error_and_changes_nothing(event, table):
    space = XSpace.from_text(PLANE % f"events {{ {event} }}")
    before = space.clone()
    with pytest.raises(ContentError, match=f"'cpu': {table} lacks the id 9"):
        profiles.events(space)
    assert space == before


def test_a_real_profile(tmp_path):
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
