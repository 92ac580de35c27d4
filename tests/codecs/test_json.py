import json

import pytest
from google.protobuf import json_format
from hypothesis import example, given
from hypothesis import strategies as st
from support import nested_shape

from xla_protos import DecodeError, EncodeError, Error, UnknownFieldError, UnknownFieldWarning, xla
from xla_protos.google.protobuf import Any, FloatValue
from xla_protos.pb2 import POOL

Instruction, Config = xla.HloInstructionProto, xla.HloModuleConfigProto


def test_every_spelling_that_json_format_takes_is_read():
    text = """{"id": 1e2, "operandIds": ["-3", 4], "epsilon": "-Infinity", "shape": null,
        "backend_config": "-_8", "fftType": 2, "distribution": "RNG_NORMAL", "tuple_index": "5"}"""
    assert Instruction.from_json(text).proto == json_format.Parse(text, Instruction().proto)


def test_comments_a_bom_and_old_names_are_accepted():
    text = '\ufeff// Flags.\r\n{"xlaCpuUseMklDnn": true, /* "a" */ "xla_dump_to": "gs://b/*c*/"}'
    expected = xla.DebugOptions(xla_cpu_use_onednn=True, xla_dump_to="gs://b/*c*/")
    assert xla.DebugOptions.from_json(text) == expected


def test_unknown_names_are_listed_with_their_lines_or_skipped():
    text = """{"device_type": "a\\": 1",
        "novel": {"seed": 1},
        "fusion_config": [{"vals": [true]},
                          {"extra": 1}],
        "fusion_config_collection": "PER_GALAXY"}"""
    with pytest.raises(UnknownFieldError, match=r"novel .*line 2.*extra .*line 4.*GALAXY .*line 5"):
        Config.from_json(text)
    with pytest.warns(UnknownFieldWarning):
        config = Config.from_json(text, skip_unknown=True)
    lists = [Config.BoolList(vals=[True]), Config.BoolList()]
    assert config == Config(device_type='a": 1', fusion_config=lists)


def test_a_name_in_another_case_is_unknown():
    with pytest.raises(UnknownFieldError, match="SEED"):
        Config.from_json('{"SEED": 7}')


def test_lines_stay_right_after_maps_anys_and_skipped_values():
    text = """{"hlo_module": {"frontend_attributes": {"map": {"a": "1", "b": "2"}},
        "novel": [{"x": {"y": 1, "y": [{"z": 2}]}}],
        "second": 1}}"""
    with pytest.raises(UnknownFieldError, match=r"novel .*line 2.*second .*line 3"):
        xla.HloProto.from_json(text)
    text = """{"pass_metadata": [
        {"custom_metadata": {
            "@type": "x/other.Thing", "a": {"b": 1}}},
        {"custom_metadata": {"@type": "x/google.protobuf.Int64Value", "value": 1}},
        {"custom_metadata": {"dimensions": [1], "@type": "x/xla.ShapeProto"}},
        {"last": 1}]}"""
    with pytest.raises(UnknownFieldError, match=r"other.Thing.*line 3.*last .*line 6"):
        xla.HloModuleMetadataProto.from_json(text)


def test_a_null_beside_another_case_of_its_oneof_sets_nothing():
    assert xla.Payload.from_json('{"id": 1, "value": null}') == xla.Payload(id=1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"id": 1,\n"id": 2}', "line 2: .*id is given twice"),
        ('{"dimensions": [1], "dimensions": [2]}', "dimensions is given twice"),
        ('{"frontend_attributes": {"map": {"a": "1", "a": "2"}}}', "a key is given twice"),
        (
            '{"shape": {\n"dimensions": [1.5]}}',
            "line 2: xla.ShapeProto.dimensions: expected an int",
        ),
        ('{"id": 1.0000000000000000001}', "expected an integer"),
        ('{"id": 1e999999999}', "expected an integer"),
        ('{"id": "9223372036854775808"}', "out of range"),
        ('{"fft_type": 1.5}', "expected an integer"),
        ('{"epsilon": true}', "expected a number"),
        ('{"epsilon": "1e39"}', "out of range"),
        ('{"operand_ids": [1],\n"operandIds": [2]}', "line 2: .*given twice"),
        ('{"operand_ids": [null]}', "expected an integer"),
        ('{"backend_config_payload": {"id": 1,\n"value": ""}}', "line 2: .*share a oneof"),
        ('{"backend_config": "YQ==YQ=="}', "expected base64"),
        ('{"id": true}', "expected an integer"),
        ('{"epsilon": 1e39}', "out of range"),
        ('{"is_stable": "true"}', "expected true or false"),
        ('{"backend_config": "!"}', "expected base64"),
        ('{"shape": {"x": {"a": 1}, "x": 2},\n"id": []}', "line 2: .*expected an integer"),
        ('{"dimensions": 1}', "expected an array"),
        ('{"name": "a"', "cut short"),
        ("[]", "expected an object"),
        ('{"shape":' + '{"tuple_shapes":[' * 100 + "{}" + "]}" * 100 + "}", "100 levels"),
        ("[" * 10**5, "100 levels"),
    ],
    ids=lambda value: value[:30],
)
def test_errors_name_the_line_and_the_cause(text, cause):
    with pytest.raises(DecodeError, match=f"xla.HloInstructionProto: .*{cause}"):
        Instruction.from_json(text)


KEYS = ["name", "id", "epsilon", "shape", "dimensions", "custom_metadata", "@type", "value", "map"]
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=3)
    | st.sampled_from(["x/google.protobuf.Duration", "x/xla.ShapeProto", "x/google.protobuf.Any"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner),
)


@given(VALUES, st.sampled_from([Instruction, xla.HloPassMetadata, xla.FrontendAttributes, Any]))
def test_any_json_is_read_faithfully_or_gets_our_error(value, cls):
    try:
        message = cls.from_json(json.dumps(value))
    except Error:
        return
    assert cls.from_json(message.to_json()).encode_to_vec() == message.encode_to_vec()


def test_an_any_of_a_foreign_type_has_no_json_form():
    metadata = xla.HloPassMetadata(custom_metadata=Any(type_url="x/other.Thing", value=b"\x08\x01"))
    with pytest.raises(EncodeError, match="other.Thing.*write text or binary"):
        metadata.to_json()
    assert type(metadata).from_text(metadata.to_text()) == metadata


@given(st.integers(-(2**63), 2**63 - 1), st.sampled_from(["%d", "%d.0", "%d0e-1"]), st.booleans())
def test_no_integer_is_rounded(number, form, quoted):
    digits = form % number if number else "0.0"
    value = f'"{digits}"' if quoted else digits
    assert Instruction.from_json(f'{{"id": {value}}}').id == number
    schedule = xla.HloScheduleProto.from_json(f'{{"sequences": {{"{digits}": {{}}}}}}')
    assert list(schedule.sequences) == [number]


@given(st.floats(width=32, allow_nan=False), st.floats(allow_nan=False))
@example(3.4028234663852886e38, 5e-324)
def test_floats_make_the_round_trip(single, double):
    literal = xla.LiteralProto(f32s=[single], f64s=[double])
    assert xla.LiteralProto.from_json(literal.to_json()) == literal


@pytest.mark.parametrize("extreme", [3.4028234663852886e38, -3.4028234663852886e38])
def test_json_format_reads_the_extremes_of_float32(extreme):
    literal = xla.LiteralProto(f32s=[0.1, extreme], c64s=[extreme, 0], f64s=[3.4028235e38])
    instruction = Instruction(
        name="3.4028235e+38", epsilon=extreme, literal=xla.LiteralProto(tuple_literals=[literal])
    )
    for content in instruction, FloatValue(value=extreme):
        metadata = xla.HloPassMetadata()
        metadata.proto.custom_metadata.Pack(content.proto)
        read = json_format.Parse(metadata.to_json(), type(metadata.proto)(), descriptor_pool=POOL)
        assert read.custom_metadata.value == content.encode_to_vec()
    assert json.loads(literal.to_json())["f32s"] == [0.1, extreme]
    assert json.loads(FloatValue(value=extreme).to_json()) == extreme


def test_an_empty_object_sets_its_message():
    text = '{"debug_options": {}, "fusion_config": [{}], "dot_config": {"a": {}}}'
    assert Config.from_json(text).proto == json_format.Parse(text, Config().proto)
    assert Config.from_json(text).debug_options is not None


def test_nesting_of_a_hundred_levels_is_read():
    shape = xla.ShapeProto.decode(nested_shape(100))
    text = '{"tuple_shapes":[' * 100 + "{}" + "]}" * 100
    assert xla.ShapeProto.from_json(text) == shape


def test_an_any_with_a_map_is_packed_deterministically():
    attributes = xla.FrontendAttributes(map=dict.fromkeys("abcdefgh", ""))
    metadata = xla.HloPassMetadata()
    metadata.proto.custom_metadata.Pack(attributes.proto, deterministic=True)
    assert xla.HloPassMetadata.from_json(metadata.to_json()) == metadata


def test_minus_zero_keeps_its_sign():
    literal = xla.LiteralProto.from_json('{"f32s": [-0, 0], "f64s": ["-0"], "s32s": [-0]}')
    assert literal == xla.LiteralProto(f32s=[-0.0, 0.0], f64s=[-0.0], s32s=[0])


@pytest.mark.parametrize("half", [r"\ud800", r"\uDC00", "\ud800"], ids=ascii)
@pytest.mark.parametrize(
    "text",
    ['{\n"pass_name": "%s"}', '{\n"%s": 1}', '{\n"custom_metadata": {"@type": "x/%s"}}'],
)
def test_a_lone_surrogate_is_refused_wherever_it_stands(text, half):
    with pytest.raises(DecodeError, match="line 2: .*lone surrogate"):
        xla.HloPassMetadata.from_json(text % half)


def test_a_pair_of_surrogates_is_one_character():
    assert Instruction.from_json(r'{"name": "\ud83d\ude00 \\ud800"}').name == "\U0001f600 \\ud800"


def test_bytes_are_read_as_utf8():
    assert Instruction.from_json('\ufeff{"name": "é"}'.encode()).name == "é"
    assert Instruction.from_text(bytearray('\ufeffname: "é"'.encode())).name == "é"
    with pytest.raises(DecodeError, match="line 2 is not UTF-8"):
        Instruction.from_json(b'{\n"name": "\xe9"}')


def test_maps_are_written_in_key_order_even_inside_an_any():
    sequence = xla.HloScheduleProto.InstructionSequence()
    schedule = xla.HloScheduleProto(sequences=dict.fromkeys([10, 9, -1, 200, 3], sequence))
    metadata = xla.HloPassMetadata()
    metadata.proto.custom_metadata.Pack(xla.HloModuleProto(schedule=schedule).proto)
    written = json.loads(metadata.to_json())["custom_metadata"]["schedule"]["sequences"]
    assert list(written) == ["-1", "3", "9", "10", "200"]
