"""`profiles.event_table` is held to `profiles.events`, on sound profiles and on damaged ones."""

import gzip
import itertools
import math

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support import CHECKOUT, delimited, python, samples, stray

from xla_protos import (
    ContentError,
    DecodeError,
    Error,
    UnknownFieldError,
    UnknownFieldWarning,
    load,
    profiles,
    save,
)
from xla_protos.tensorflow.profiler import XSpace

np = pytest.importorskip("numpy")

THREADS = CHECKOUT / "tests" / "helpers" / "data" / "threads.xplane.pb"
NAMES = ["op", "size", "op", "name", "", "größe"]  # Two ids share a name.
STATS = ["op", "size", "name", "", "absent"]
FIELDS = [field for field in profiles.Event._fields if field != "stats"]
PLANE = 'planes { name: "cpu" stat_metadata { key: 1 value { name: "op" } } %s }'


def integer(rng):
    return rng.choice([0, 1, -1, 127, 128, 2**40, 2**63 - 1, -(2**63), rng.randrange(10**9)])


def add_stats(stats, rng, ids):
    values = {
        "int64_value": integer(rng),
        "uint64_value": integer(rng) % 2**64,
        "double_value": rng.choice([0.0, -0.0, 1.5, math.nan, math.inf]),
        "str_value": rng.choice(["", "é\0", "x" * 200]),
        "bytes_value": rng.choice([b"", b"\xff\0"]),
        "ref_value": rng.choice(ids),
    }
    for _ in range(rng.randrange(5)):
        members = rng.sample(sorted(values), rng.choice([0, 1, 1, 1]))
        stats.add(metadata_id=rng.choice(ids), **{key: values[key] for key in members})


def random_profile(rng):
    space = XSpace(hostnames=["host"])
    for number in range(rng.randint(1, 3)):
        plane = space.proto.planes.add(name=f"plane {number}")
        ids = rng.sample(range(rng.randrange(2), 8), len(NAMES))  # An id of 0 is not written.
        for key, name in zip(ids, NAMES, strict=True):
            plane.stat_metadata[key].name = name
        for key in rng.sample(range(4), 3):
            plane.event_metadata[key].name = f"kind {number} {key}"
            add_stats(plane.event_metadata[key].stats, rng, ids)
        for _ in range(rng.randrange(4)):
            origin = rng.choice([0, 5, -5, integer(rng)])
            line = plane.lines.add(id=integer(rng), name=rng.choice("ab"), timestamp_ns=origin)
            for _ in range(rng.randrange(6)):
                event = line.events.add(metadata_id=rng.randrange(4), duration_ps=integer(rng))
                setattr(event, rng.choice(["offset_ps", "num_occurrences"]), integer(rng))
                add_stats(event.stats, rng, ids)
    return space


def assert_equals_events(table, space, stats):
    """Compares reprs, which tell 1 from 1.0 and -0.0 from 0.0, and find a NaN equal to itself."""
    events = profiles.events(space)
    expected = {field: [getattr(event, field) for event in events] for field in FIELDS}
    for name in stats:
        column = "stats.name" if name == "name" else name
        expected[column] = [event.stats.get(name) for event in events]
    assert repr({name: column.tolist() for name, column in table.items()}) == repr(expected)


@given(st.randoms(use_true_random=True))
def test_every_value_equals_that_of_events(rng):
    space, stats = random_profile(rng), rng.sample(STATS, rng.randrange(len(STATS) + 1))
    assert_equals_events(profiles.event_table(space.encode_to_vec(), stats), space, stats)


def with_events(*events):
    line = b"".join(delimited(4, event) for event in events)
    plane = XSpace.from_text(PLANE % 'stat_metadata { key: 0 value { name: "zero" } }').planes[0]
    return delimited(1, plane.encode_to_vec() + delimited(3, line))


@given(st.randoms(use_true_random=True))
def test_damage_raises_or_changes_no_other_row(rng):
    before, after = b"\x10\x07\x22\x04\x08\x01\x20\x05", b"\x18\x09\x22\x04\x08\x01\x20\x06"
    for _ in range(10):
        event = bytearray(b"\x08\x01\x10\x02\x18\x03\x22\x05\x08\x01\x2a\x01x\x22\x02\x08\x01")
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(event))
            byte = rng.choice([rng.randrange(256), rng.randrange(48)])
            event[at : at + rng.choice([0, 1, 1, 99])] = bytes([byte])
        data = with_events(before, bytes(event), after)
        try:
            table = profiles.event_table(data, ["op"])
        except Error:
            continue
        for column, ends in {"start_ps": [7, 0], "duration_ps": [0, 9], "op": [5, 6]}.items():
            assert table[column][::2].tolist() == ends
        try:
            profiles.events(space := XSpace.decode(data))
        except Error:
            continue  # The damage is in the value of a stat that the table didn't need.
        assert_equals_events(table, space, ["op"])


@pytest.mark.parametrize(
    "event",
    [
        pytest.param(b"\x10\x05\x10\x06", id="a field twice"),
        pytest.param(b"\x10\x05\x28\x03", id="a count after an offset"),
        pytest.param(b"\x28\x03\x10\x05", id="an offset after a count"),
        pytest.param(b"\x1a\x02\x05\x06", id="a packed list for a number"),
        pytest.param(b"\x22\x06\x20\x04\x18\x05\x08\x01\x08\x07", id="two values, then ids"),
        pytest.param(b"\x7a\x02\x10\x05\x18\x01", id="a field from a newer release"),
    ],
)
def test_unusual_encodings_mean_what_they_mean_to_protobuf(event):
    data = with_events(b"\x18\x01", event, b"")
    assert_equals_events(profiles.event_table(data, ["op"]), XSpace.decode(data), ["op"])


def test_a_stat_without_an_id_and_another_with_two_shift_nothing():
    without_id, with_two = b"\x22\x02\x20\x01", b"\x22\x06\x08\x01\x08\x01\x20\x03"
    data = with_events(without_id, b"\x22\x04\x08\x01\x20\x02", with_two)
    assert profiles.event_table(data, ["op", "zero"])["op"].tolist() == [None, 2, 3]
    assert profiles.event_table(data, ["op", "zero"])["zero"].tolist() == [1, None, None]


@given(st.lists(st.lists(st.lists(st.sampled_from([0, 1]), max_size=3), max_size=4), max_size=3))
@example([[[], [1], [1, 1]]])
def test_a_stat_keeps_its_column_however_often_ids_are_written(ids_by_event):
    values = itertools.count(1)

    def stat(ids):
        return delimited(4, b"".join(stray(1, key) for key in ids) + stray(4, next(values)))

    data = with_events(*(b"".join(map(stat, event)) for event in ids_by_event))
    table = profiles.event_table(data, ["op", "zero"])
    assert_equals_events(table, XSpace.decode(data), ["op", "zero"])


# Of a stat's values the last counts. These are unsigned, signed, text, and a reference.
VALUES = [
    stray(3, 0),
    stray(3, 7),
    stray(3, 2**64 - 1),
    stray(4, 7),
    delimited(5, b"x"),
    stray(7, 1),
]


@given(st.lists(st.lists(st.sampled_from(VALUES), max_size=2), min_size=2, max_size=4))
@example([VALUES[:1], VALUES[1:2], VALUES[2:3]])
@example([VALUES[:1], VALUES[1:3], []])
@example([VALUES[:1], VALUES[2:4]])
def test_unsigned_numbers_mix_with_other_values(values_by_event):
    data = with_events(*(delimited(4, stray(1, 1) + b"".join(v)) for v in values_by_event))
    assert_equals_events(profiles.event_table(data, ["op"]), XSpace.decode(data), ["op"])


def test_many_events_stay_aligned():
    space = XSpace.from_text(PLANE % "lines { id: 1 } lines {} lines { id: 2 timestamp_ns: 1 }")
    for line in space.proto.planes[0].lines[::2]:
        for number in range(5000):
            event = line.events.add(offset_ps=number, duration_ps=number % 3)
            if number % 5:
                event.stats.add(metadata_id=1, int64_value=number)
    assert_equals_events(profiles.event_table(space.encode_to_vec(), ["op"]), space, ["op"])


@pytest.mark.parametrize(
    ("origin_ns", "dtype"), [(10**12, np.int64), (1_800_000_000_123_456_789, object)]
)
def test_start_times_are_exact_and_int64_where_they_fit(origin_ns, dtype):
    lines = f"lines {{ timestamp_ns: {origin_ns} events {{ offset_ps: 1 }} }}"
    unused = f"lines {{ timestamp_ns: {2**62} }}"
    table = profiles.event_table(XSpace.from_text(PLANE % (lines + unused)).encode_to_vec())
    assert table["start_ps"].dtype == dtype
    assert table["start_ps"].tolist() == [origin_ns * 1000 + 1]
    pd = pytest.importorskip("pandas")
    assert pd.DataFrame(table)["start_ps"].tolist() == [origin_ns * 1000 + 1]


def test_a_profile_with_no_events_has_every_column():
    table = profiles.event_table(XSpace.from_text(PLANE % "lines {}").encode_to_vec(), ["op"])
    assert {name: len(column) for name, column in table.items()} == dict.fromkeys(
        [*FIELDS, "op"], 0
    )
    assert table["start_ps"].dtype == np.int64


@pytest.mark.parametrize("name", ["p.xplane.pb.gz", "p.pbtxt", "p.json"])
def test_any_file_that_load_reads_gives_the_same_table(tmp_path, name):
    save(load(THREADS), tmp_path / name)
    for source in (tmp_path / name, bytearray((tmp_path / name).read_bytes())):
        assert_equals_events(profiles.event_table(source, iter(["op"])), load(THREADS), ["op"])


def test_the_options_of_load_apply():
    text = (PLANE % "lines { events { duration_ps: 3 colour: 1 } }").encode()
    with pytest.raises(UnknownFieldError, match="colour"):
        profiles.event_table(text)
    with pytest.warns(UnknownFieldWarning, match="colour"):
        assert profiles.event_table(text, skip_unknown=True)["duration_ps"].tolist() == [3]
    with pytest.raises(DecodeError, match="larger than the limit"):
        profiles.event_table(gzip.compress(THREADS.read_bytes()), max_bytes=400)


@pytest.mark.parametrize("stat", ["metadata_id: 9", "metadata_id: 1 ref_value: 9"])
def test_a_dangling_id_is_refused(tmp_path, stat):
    space = XSpace.from_text(PLANE % f"lines {{ events {{ stats {{ {stat} }} }} }}")
    save(space, tmp_path / "p.pb")
    with pytest.raises(ContentError, match="p.pb: plane 'cpu': stat_metadata lacks the id 9"):
        profiles.event_table(tmp_path / "p.pb", ["op"])


def test_bad_input_gets_an_error_that_names_the_cause():
    with pytest.raises(TypeError, match="list of names"):
        profiles.event_table(THREADS, "op")
    with pytest.raises(DecodeError, match="XSpace"):
        profiles.event_table(THREADS.read_bytes()[:-5])
    with pytest.raises(DecodeError, match="not a tensorflow.profiler.XSpace") as refusal:
        profiles.event_table(samples.hlo_proto().encode_to_vec())
    assert not refusal.value.remedy


def test_only_the_numpy_tables_need_numpy():
    program = f"""
import sys
sys.modules["numpy"] = None
from xla_protos import MissingExtraError, hlo, profiles
assert hlo.instruction_table({samples.module().encode_to_vec()!r}, ["name"])["name"]
for table in (profiles.event_table, hlo.edge_table):
    try:
        table(b"")
    except MissingExtraError as error:
        print(error)
"""
    assert python("-c", program).stdout.count("xla-protos[numpy]") == 2
