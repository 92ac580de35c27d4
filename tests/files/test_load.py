import gzip
import lzma
import random

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support import DATA, delimited, nested_shape, samples, stray
from support.messages import ALL_TYPES, messages

from xla_protos import DecodeError, Error, UnknownFieldError, UnknownFieldWarning, hlo, load, xla
from xla_protos._core.schema.pool import is_well_known
from xla_protos.pb2.xla.service import hlo_pb2
from xla_protos.stream_executor import GpuTargetConfigProto
from xla_protos.tensorflow.tfprof.pprof import Profile

HLO = samples.hlo_proto()
ENCODINGS = {
    "binary": lambda m: m.encode_to_vec(),
    "text": lambda m: m.to_text().encode(),
    "json": lambda m: m.to_json().encode(),
}


@pytest.mark.parametrize("compress", [bytes, gzip.compress, lzma.compress])
@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("name", ["m.hlo.pb", "M.HLO.PB.GZ", "m.config.pbtxt", "m.json", "data"])
def test_the_content_decides_whatever_the_name(file, name, encoding, compress):
    for message in (HLO, samples.module(), samples.snapshot()):
        assert load(file(name, compress(ENCODINGS[encoding](message)))) == message


@pytest.mark.parametrize(
    ("name", "cls"),
    [
        ("layer.config.pbtxt", xla.HloModuleConfigProto),
        ("layer.metadata.textproto", xla.HloModuleMetadataProto),
        ("h100.gpu_target_config.pbtxt", GpuTargetConfigProto),
    ],
)
def test_real_dumps_load_as_people_save_them(file, name, cls):
    expected, text = load(DATA / name, cls), (DATA / name).read_text()
    assert load(str(DATA / name)) == expected
    assert load(file("EDITED.TXT", "\ufeff# Mine.\r\n" + text.replace("\n", "\r\n"))) == expected
    assert load(file("anonymous", expected.encode_to_vec())) == expected


def test_where_content_is_ambiguous_only_a_name_or_header_decides(file):
    assert load(file("m.autotune_results.pbtxt", "version: 3")) == xla.AutotuneResults(version=3)
    header = "# proto-message: xla.AutotuneResults\nversion: 3"
    assert load(file("a.txtpb", header)) == xla.AutotuneResults(version=3)
    with pytest.raises(
        DecodeError, match="cannot tell .*AutotuneResults, .*HloUnoptimizedSnapshot"
    ):
        load(file("a.pbtxt", "version: 3"))
    with pytest.raises(DecodeError, match="cannot tell its type"):
        load(file("a.pb", stray(1)))


def test_binary_that_looks_like_text_loads_as_binary(file):
    for name in ("a: 'printable' # and 32 bytes ..", "x" * 35, "y" * 123):
        message = xla.HloModuleProto(name=name)
        assert load(file("m.pb", message.encode_to_vec()), xla.HloModuleProto) == message


@pytest.mark.parametrize("name", ["m.hlo.pb", "data"])
def test_unknown_fields_of_another_release_are_kept(file, name):
    newer = samples.hlo_proto()
    newer.merge(stray(900))
    newer.hlo_module.merge(delimited(9, b"old") + stray(901))
    for instruction in newer.hlo_module.computations[0].instructions:
        instruction.shape.layout.merge(stray(4))
    assert load(file(name, newer.encode_to_vec())) == newer
    assert load(file(name, newer.encode_to_vec()), xla.HloProto) == newer


def test_unknown_names_name_the_file_or_are_skipped(file):
    path = file("m.debug_options", 'xla_dump_to: "."\nxla_future: 1\nxla_later: 2')
    with pytest.raises(UnknownFieldError, match=r"m.debug_options: .*xla_future .*line 2"):
        load(path)
    with pytest.warns(UnknownFieldWarning, match="m.debug_options: .*xla_later") as caught:
        assert load(path, skip_unknown=True) == xla.DebugOptions(xla_dump_to=".")
    assert caught[0].filename == __file__


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    ("message", "wrong"),
    [
        (samples.snapshot(), xla.HloProto),
        (HLO, xla.HloUnoptimizedSnapshot),
        (HLO, xla.HloModuleProto),
        (HLO, xla.DebugOptions),
        (samples.module(), xla.HloProto),
        (load(DATA / "layer.config.pbtxt").debug_options, xla.HloModuleConfigProto),
    ],
    ids=lambda value: getattr(value, "__name__", type(value).__name__),
)
def test_a_wrong_type_is_refused_and_the_likely_one_named(file, message, wrong, encoding):
    path = file("m.hlo.pb", ENCODINGS[encoding](message))
    with pytest.raises(
        DecodeError, match=f"not a xla.{wrong.__name__}: .*xla.{type(message).__name__}"
    ):
        load(path, wrong, skip_unknown=True)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "it is empty"),
        (" \r\n", "it is empty"),
        (HLO.encode_to_vec()[:-9], "cut short"),
        (HLO.encode_to_vec()[:40], "cut short"),
        (HLO.encode_to_vec() + b"\x07", "corrupt"),
        (HLO.to_text()[:-3], "line .*cut short"),
        (HLO.to_json()[:-3], "line .*cut short"),
        (b'hlo_module {\n name: "\xe9" }', "line 2 is not UTF-8"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "bytes",
)
@pytest.mark.parametrize(("name", "cls"), [("m.hlo.pb", None), ("m", None), ("m", xla.HloProto)])
def test_a_broken_file_is_named_with_its_cause(file, data, cause, name, cls):
    with pytest.raises(DecodeError, match=f"{name}: .*({cause})"):
        load(file(name, data), cls)


def test_a_folder_a_missing_file_and_wrong_arguments(tmp_path):
    with pytest.raises(DecodeError, match="is a folder"):
        load(tmp_path)
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "none.pb")
    with pytest.raises(TypeError, match="wrapper class"):
        load(DATA / "layer.config.pbtxt", hlo_pb2.HloProto)
    with pytest.raises(TypeError, match="for bytes, use"):
        load(b"\x0a\x00")


@pytest.mark.parametrize("reader", [load, hlo.load, lambda text: hlo.instruction_table(text, [])])
@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("HloModule m ENTRY e { x = f32[] parameter(0) }", "hlo.from_text"),
        ("// A test.\nHloModule m\nENTRY e {\n" + "x = f32[] constant(0)\n" * 999, "hlo.from_text"),
        (HLO.to_text(), "class's from_text"),
        ('{"seed": 1}', "from_json"),
    ],
    ids=["one line", "long", "text format", "JSON"],
)
def test_text_in_place_of_a_path_gets_a_short_error_that_names_its_reader(reader, text, remedy):
    with pytest.raises(DecodeError, match=f"expected a path.*{remedy}") as raised:
        reader(text)
    assert len(str(raised.value)) < 200


def test_a_path_that_looks_like_text_is_still_a_path(file, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert load(file("ENTRY {a}.pb", HLO.encode_to_vec()).name) == HLO
    with pytest.raises(FileNotFoundError):
        load("HloModule 1.txt")


def test_nesting_past_the_limit_is_refused(file):
    with pytest.raises(DecodeError, match="deep.pb: .*100 levels"):
        load(file("deep.pb", nested_shape(500)), xla.ShapeProto)
    with pytest.raises(DecodeError, match="deep.txt: .*100 levels"):
        load(file("deep.txt", "tuple_shapes {" * 500))


@given(st.sampled_from(list(ENCODINGS)), st.integers(), st.sampled_from([None, xla.HloSnapshot]))
def test_damage_gets_only_our_errors_on_one_line(file, encoding, seed, cls):
    rng, data = random.Random(seed), bytearray(ENCODINGS[encoding](samples.snapshot()))
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(rng.choice([8, len(data)]))
        data[at : at + rng.randint(0, 2)] = rng.randbytes(rng.randint(0, 2))
    try:
        outcome = repr(load(file("m.snapshot.0.pb", data), cls))
    except Error as error:
        outcome = str(error)
    assert outcome.isprintable()


def test_required_fields_with_faults_do_not_outweigh_an_exact_fit(file):
    profile = Profile.from_text(
        "mapping { id: 1 file_offset: 2 filename: 3 build_id: 1 } comment: 1"
    )
    with pytest.raises(DecodeError, match="cannot tell .*pprof.Profile"):
        load(file("data", profile.encode_to_vec()))


@given(messages([d for d in ALL_TYPES if not is_well_known(d)]), st.sampled_from(list(ENCODINGS)))
def test_an_unnamed_file_gets_its_own_type_or_is_called_ambiguous(file, message, encoding):
    data = ENCODINGS[encoding](message)
    assume(message.encoded_len())
    try:
        outcome = load(file("data.pb" if encoding == "binary" else "data", data))
    except DecodeError as error:
        outcome = error.cause.partition(",")[0]
    assert outcome in (message, "cannot tell its type", "it fits no XLA message type")
