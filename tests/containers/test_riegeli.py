import random
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import PURE_PYTHON, containers, delimited, python, samples
from support.containers import chunk, manifest, riegeli

from xla_protos import DecodeError, hlo, load, profiles, xla
from xla_protos._files.containers.riegeli.highwayhash import highway_hash
from xla_protos._files.load import open_file
from xla_protos.tensorflow.profiler import (
    XEvent,
    XEventMetadata,
    XLine,
    XPlane,
    XSpace,
    XStat,
    XStatMetadata,
)

MODULE = samples.module()
SMALL = containers.dump(MODULE)


def test_hashes_equal_riegelis_own():
    assert highway_hash(b"") == 0x72C3B1E9C0139FE1
    assert highway_hash(b"abc") == 0x672FE946C18D0ED9
    assert highway_hash(bytes(range(53))) == 0x5CF2AEE15870D288


@pytest.mark.parametrize("codec", containers.CODECS, ids=repr)
def test_a_dump_loads_with_any_codec(file, codec):
    path = file(containers.dump(MODULE, codec))
    assert load(path) == load(path, xla.HloProto) == xla.HloProto(hlo_module=MODULE)
    assert hlo.instruction_table(path.read_bytes(), ["name"]) == {"name": ["p", "add", "x", "call"]}
    with pytest.raises(DecodeError, match="not a xla.HloModuleProto but a xla.HloProto"):
        load(path, xla.HloModuleProto)


def test_a_block_header_may_fall_anywhere_in_a_chunks_header(file):
    first = chunk([manifest("xla.LiteralProto", [3])], "\0")
    room = containers.BLOCK - len(riegeli(first)) - 40
    for gap in (0, 1, 8, 39, 40, 41):
        data = riegeli(first, (b"p", 0, 0, bytes(room - gap)), chunk([b"value"], "\0"))
        assert load(file(data)).u8s == b"value"


@pytest.mark.parametrize("past", [0, 1, 24])
def test_a_chunk_of_many_records_is_filled_out(file, past):
    def data(count):
        first = chunk([manifest("xla.LiteralProto", [0] * count + [3])], "z")
        return len(riegeli(first)), first

    count = containers.BLOCK - data(65_000)[0] + past
    start, first = data(count)
    assert start + count == containers.BLOCK + past
    path = file(riegeli(first, chunk([b""] * count, "z"), chunk([b"last"])))
    assert load(path).u8s == b"last"


def test_a_cut_or_a_damaged_byte_is_noticed_anywhere(file):
    for at in range(8, len(SMALL), 3):
        with pytest.raises(DecodeError, match="riegeli data is cut short"):
            load(file(SMALL[:at]))
        with pytest.raises(DecodeError, match="damaged: .* doesn't match its checksum"):
            load(file(SMALL[:at] + bytes([SMALL[at] ^ 4]) + SMALL[at + 1 :]))


def test_verify_false_skips_only_the_checksums_of_data(file):
    data = containers.dump(MODULE, "\0")
    path = file(data.replace(b"sample", b"simple"))
    assert hlo.load(path, verify=False).message.name == "simple"
    assert len(hlo.instruction_table(path, ["id"], verify=False)["id"]) == 4
    with pytest.raises(DecodeError, match="the header near byte 64"):
        load(file(data[:64] + b"!" + data[65:]), verify=False)


def test_progress_rises_to_the_files_size(file):
    data = containers.split("xla.LiteralProto", [(3, random.Random(0).randbytes(200_000))])
    seen = []
    open_file(file(data), None, 2**31, progress=lambda done, total: seen.append((done, total)))
    assert seen == sorted(seen)
    assert len(set(seen)) > 4
    assert seen[-1] == (len(data), len(data))


@pytest.mark.parametrize(
    ("chunks", "cause"),
    [
        ([(b"t", 1, 1, b"x")], "transposed records"),
        ([(b"r", 1, 1, b"?\0")], "compression 63 is not known"),
        ([(b"r", 1, 1, chunk([b"xx"])[3])], "declares more than its header"),
        ([chunk([manifest("xla.Future", [])])], "'xla.Future', which is no type of ours"),
        ([chunk([manifest("xla.HloProto", []), b""])], "more records than its manifest"),
        ([chunk([manifest("xla.HloProto", [0]), b"\x0a\x05"])], "a record is damaged"),
        ([chunk([manifest("xla.HloModuleProto", [1]), b"\xff"])], "name is not UTF-8"),
        ([chunk([manifest("xla.HloProto", [1]), b""])], "kind of record that is not known"),
        ([chunk([manifest("xla.HloProto", []) + delimited(2, b""), b""])], "kind of record"),
        ([chunk([b"\x08\x01", b"\x08\x02"])], "holds no split proto or profile"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_xla_does_not_write_is_refused_by_name(file, chunks, cause):
    with pytest.raises(DecodeError, match=cause):
        load(file(riegeli(*chunks)))


@pytest.mark.big
@pytest.mark.skipif(PURE_PYTHON or sys.platform != "linux", reason="measures upb's memory on Linux")
def test_a_module_over_2_gib_loads(tmp_path):
    size, count = 2**27, 17

    def chunks():
        yield chunk([manifest("xla.HloProto", [0] * (count + 1))], "\0")
        for number in range(10, 10 + count):
            shape = samples.shape(size, element_type=xla.PrimitiveType.U8)
            literal = xla.LiteralProto(shape=shape, u8s=bytes(size))
            constant = samples.Instruction(name=f"c{number}", opcode="constant", literal=literal)
            body = samples.Computation(name=f"b{number}", id=number, instructions=[constant])
            yield chunk([delimited(1, delimited(3, body.encode_to_vec()))])
        yield chunk([delimited(1, MODULE.encode_to_vec())])

    with (tmp_path / "big").open("wb") as stream:
        containers.write_riegeli(stream, chunks(), checksum=lambda _: 0)
    script = """
import re, sys, pytest, xla_protos
from xla_protos import hlo
with pytest.raises(xla_protos.DecodeError, match="limit of 2 GiB"):
    hlo.load(sys.argv[1], verify=False)
module = hlo.load(sys.argv[1], max_bytes=2**32, verify=False)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
assert [i.name for i in module.users(module.instruction("x"))] == ["call"]
assert len(module.instruction("c26").literal.u8s) == 2**27
assert "is a constant with no literal" not in str(hlo.check(module))
with pytest.raises(xla_protos.EncodeError, match="limit of 2 GiB"):
    module.message.encode_to_vec()
"""
    assert int(python("-c", script, tmp_path / "big").stdout) * 1024 < 1.3 * size * count


def record(rng):
    """A stretch of a profile, which numbers its metadata in its own way."""
    stat = dict(zip(["size", "kind", "fast", "slow"], rng.sample(range(6), 4), strict=True))
    kind = dict(zip(rng.sample("abcde", 3), rng.sample(range(6), 3), strict=True))

    def stats():
        return [
            XStat(metadata_id=stat["size"], int64_value=rng.randrange(3)),
            XStat(metadata_id=stat["kind"], ref_value=stat[rng.choice(["fast", "slow"])]),
        ][: rng.randrange(3)]

    def line(number):
        events = [
            XEvent(metadata_id=rng.choice([*kind.values(), rng.randrange(8)]), stats=stats())
            for _ in range(rng.randrange(4))
        ]
        for event in events:
            event.offset_ps, event.duration_ps = rng.randrange(9999), rng.randrange(99)
        return XLine(id=number, name="thread", timestamp_ns=rng.randrange(9), events=events)

    plane = XPlane(
        name=rng.choice(["/host:CPU", "/device:0"]),
        lines=[line(number) for number in rng.sample(range(3), 2)],
        stat_metadata={n: XStatMetadata(id=n, name=name) for name, n in stat.items()},
        event_metadata={n: XEventMetadata(id=n, name=k, stats=stats()) for k, n in kind.items()},
    )
    return XSpace(planes=[plane], hostnames=["host"])


def merged(file, parts):
    return load(file(riegeli(*(chunk([part.encode_to_vec()], "b") for part in parts))))


@given(st.randoms(use_true_random=True))
def test_a_profile_has_the_events_of_all_its_records(file, rng):
    parts = [record(rng) for _ in range(3)]
    space = merged(file, parts)
    expected = [event for part in parts for event in profiles.events(part)]
    assert sorted(map(repr, profiles.events(space))) == sorted(map(repr, expected))
    assert space.hostnames == ["host"]
    assert len(space.planes) == len({part.planes[0].name for part in parts})
    for plane in space.planes:
        assert len(plane.stat_metadata) == 4
        assert len({line.id for line in plane.lines}) == len(plane.lines)


def test_a_profiles_children_durations_counts_and_plane_stats(file):
    def part(parent, child, start, value):
        plane = XPlane(
            name="p",
            stats=[XStat(metadata_id=parent, int64_value=value)],
            stat_metadata={parent: XStatMetadata(id=parent, name="s")},
            event_metadata={
                parent: XEventMetadata(id=parent, name="parent", child_id=[child]),
                child: XEventMetadata(id=child, name="child"),
            },
            lines=[XLine(timestamp_ns=start, duration_ps=5, events=[XEvent(num_occurrences=2)])],
        )
        return XSpace(planes=[plane])

    (plane,) = merged(file, [part(1, 2, 7, 10), part(2, 1, 4, 20)]).planes
    assert plane.event_metadata == part(1, 2, 0, 0).planes[0].event_metadata
    assert plane.stats == [XStat(metadata_id=1, int64_value=10)]
    (line,) = plane.lines
    assert (line.timestamp_ns, line.duration_ps) == (4, 3005)
    assert [event.num_occurrences for event in line.events] == [2, 2]
