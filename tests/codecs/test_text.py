"""The text reader, held to protobuf's text_format."""

import random
import re
import warnings

import pytest
from google.protobuf import text_format
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DATA, nested_shape
from support.messages import messages

from xla_protos import DecodeError, Error, UnknownFieldError, UnknownFieldWarning, xla
from xla_protos.pb2 import POOL

Instruction, Config = xla.HloInstructionProto, xla.HloModuleConfigProto
TOKEN = re.compile(r"""\[\w+\.[\w./]+\]|"(?:[^"\\]|\\.)*"|[\w.+-]+|\S""")


def reference(cls, text):
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # It only warns of an escape that doesn't exist.
        return text_format.Parse(text, cls().proto, descriptor_pool=POOL)


def same(cls, text):
    return cls.from_text(text).encode_to_vec() == cls.wrap(reference(cls, text)).encode_to_vec()


def restyled(text, rng):
    """Says the same in other words: brackets, colons, separators, comments and spacing."""
    tokens, out, closers = TOKEN.findall(text), [], []
    for before, token in zip(["", *tokens], tokens, strict=False):
        if token == "{":
            pair = rng.choice(["{}", "<>"])
            out += [":"] * (before != ":" and rng.random() < 0.3) + [pair[0]]
            closers.append(pair[1])
        elif token == "}":
            out.append(closers.pop())
        else:
            out.append(f"'' {token}" if token[0] == '"' and rng.random() < 0.3 else token)
    gaps = [" ", "\n", "\r\n", "\t", " # a 'comment' {\n"]
    return "".join(token + rng.choice(gaps) for token in out)


@given(messages(), st.randoms(use_true_random=True), st.booleans(), st.booleans())
def test_any_style_reads_the_same(message, rng, short_lists, as_utf8):
    text = text_format.MessageToString(
        message.proto,
        use_short_repeated_primitives=short_lists,
        as_utf8=as_utf8,
        descriptor_pool=POOL,
    )
    assert type(message).from_text(restyled(text, rng)) == message


SAMPLE = r"""
name: "a\tb" 'c' opcode: "\303\251\x41\u00e9"; id: 0x1F, epsilon: -1.5e3f is_stable: t
operand_ids: [1, -2, 017] operand_ids: 4 dimensions: [] fft_type: IRFFT distribution: 7
shape < element_type: F32 tuple_shapes: [{dimensions: 1}, <layout {}>], tuple_shapes [] >;
frontend_attributes { map { key: "k" value: "1" } map: [{ key: "k" }, { value: "2" }] }  # end
literal { f32s: [inf, -Infinity, nan, 1e39, .5, 1.] u8s: "\0\377" } cross_program_prefetch_index: 0
"""


# A space after a minus sign and an octal enum, which the format allows, and `name []` for scalars.
ONLY_WE_ACCEPT = re.compile(r"-[\s#]|(_type|distribution):\s*-?0\d|dimensions\s*\[\s*\]")


def test_the_corners_of_the_format_read_as_text_format_reads_them():
    assert same(Instruction, SAMPLE)


def test_fuzzed_text_is_read_as_text_format_reads_it_or_refused():
    rng, accepted = random.Random(7), 0
    pieces = [*"{}<>[]:,;#\"'\\-.x07 \n", "id", "shape", "dimensions", "F32"]
    for _ in range(30 * settings().max_examples):
        text = SAMPLE
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(["", rng.choice(pieces)]) + text[at + rng.randint(0, 3) :]
        try:
            expected = Instruction.wrap(reference(Instruction, text)).encode_to_vec()
        except (text_format.ParseError, ValueError, DeprecationWarning):
            expected = None
        try:
            actual = Instruction.from_text(text).encode_to_vec()
        except Error:
            actual = None
        if expected is not None or not ONLY_WE_ACCEPT.search(text):
            assert actual == expected, text
        accepted += actual is not None
    assert accepted > 100


def test_real_dumps_read_as_text_format_reads_them():
    assert same(Config, (DATA / "layer.config.pbtxt").read_text())
    assert same(xla.HloModuleMetadataProto, (DATA / "layer.metadata.textproto").read_text())


def test_an_any_may_be_expanded():
    text = "custom_metadata { [type.googleapis.com/xla.TileProto] { dimensions: 1 } }"
    assert same(xla.HloPassMetadata, text)
    with pytest.raises(UnknownFieldError, match="other.Thing"):
        xla.HloPassMetadata.from_text(text.replace("xla.TileProto", "other.Thing"))


def test_what_the_format_allows_and_text_format_lacks():
    text = r'name: "\?\ud83d\ude00" id: - 5'
    assert Instruction.from_text("\ufeff" + text) == Instruction(name="?\U0001f600", id=-5)
    assert Instruction.from_text("# old line ends\rid: 1\r").id == 1


def test_old_names_are_accepted():
    options = xla.DebugOptions.from_text(
        "xla_cpu_use_mkl_dnn: true xla_gpu_enable_command_buffer: [NCCL, CONDITIONALS]"
        " xla_detect_unstable_reductions: UNSTABLE_REDUCTION_DETECTION_MODE_FAIL"
    )
    assert options.to_text().split() == [
        *["xla_cpu_use_onednn:", "true"],
        *["xla_gpu_enable_command_buffer:", "COLLECTIVES"],
        *["xla_gpu_enable_command_buffer:", "CONDITIONAL"],
        *["xla_detect_unstable_reductions:", "DETECTION_MODE_FAIL"],
    ]


FUTURE = """seed: 7
novel: [{ a: 1 }, { b { c: "}" } }]
fusion_config_collection: PER_GALAXY
fusion_config { vals: true extra: 1 }
fusion_config { vals: true extra: 1 }
launch_id: 2
"""


def test_unknown_names_are_all_listed_with_their_lines():
    with pytest.raises(UnknownFieldError) as caught:
        Config.from_text(FUTURE)
    for part in (
        "novel in xla.HloModuleConfigProto (line 2)",
        "PER_GALAXY in xla.HloModuleConfigProto.FusionConfigCollection (line 3)",
        "extra in xla.HloModuleConfigProto.BoolList (lines 4, 5)",
        "skip_unknown=True",
    ):
        assert part in str(caught.value)


def test_skipping_loads_the_rest_and_reports_at_the_callers_line():
    with pytest.warns(UnknownFieldWarning, match="novel.*PER_GALAXY.*extra") as caught:
        config = Config.from_text(FUTURE, skip_unknown=True)
    assert config == Config(seed=7, launch_id=2, fusion_config=[Config.BoolList(vals=[True])] * 2)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\nid: 1\nid: 2", "line 3: id is given twice"),
        ("shape {}\nshape {}", "line 2: shape is given twice"),
        ("collective_device_list {} iota_collective_device_list {}", "share a oneof"),
        ("id: 9223372036854775808", "id: 9223372036854775808 is out of range"),
        ('id: "1"', "expected an integer"),
        ("id: [1]", "takes one value"),
        ("id { }", "not a message"),
        ("shape: 1", "expected a message"),
        ('name: "abc\n', "line 1: a string is not closed"),
        ('name: "a" \' opcode: "b"', "expected|not closed|stray"),
        ('name: "\\377"', "not UTF-8"),
        ('name: "C:\\dumps"', "not a valid escape"),
        ("shape {\n dimensions: 1\n", "cut short"),
        ("shape { >", "expected `name: value`"),
        ("}", "expected `name: value`"),
        ("replica_groups: [{} {}]", "expected , or ]"),
    ],
)
def test_errors_name_the_line_and_the_cause(text, cause):
    with pytest.raises(DecodeError, match=f"xla.HloInstructionProto: .*({cause})"):
        Instruction.from_text(text)


def test_nesting_stops_at_a_hundred_levels():
    text = "tuple_shapes {" * 100 + "}" * 100
    assert xla.ShapeProto.from_text(text).encode_to_vec() == nested_shape(100)
    for text in ("tuple_shapes {" * 101 + "}" * 101, "novel {" * 10**6):
        with pytest.raises(DecodeError, match="more than 100 levels"):
            xla.ShapeProto.from_text(text)


def test_reserved_names_are_skipped():
    text = 'name: "a" parameter_name: "p" called_computation_names: ["x"] root_name: "r" id: 3'
    with pytest.raises(UnknownFieldError, match=r"names: root_name in xla.HloInstructionProto \("):
        Instruction.from_text(text)  # Only a computation reserves that one.
    assert Instruction.from_text(text.replace("root_name", "operand_names")) == Instruction(
        name="a", id=3
    )
    assert Instruction.from_text("fused_instructions_computation { a: 1 } id: 3").id == 3


@pytest.mark.parametrize("marker", ["goo.gle/debugonly \t", "goo.gle/debugstr\n", "goo.gle/debug"])
def test_the_marker_of_debug_output_is_named(marker):
    with pytest.raises(DecodeError, match=r"line 1: 'goo.gle/debug\w*' marks C\+\+'s debug"):
        Instruction.from_text(f'{marker} name: "a"')


@given(st.binary() | st.text("\"'\\n\n").map(str.encode))
def test_bytes_make_the_round_trip_in_a_field_a_list_and_a_map(data):
    for message in (
        xla.HloComputationProto(instructions=[xla.HloInstructionProto(backend_config=data)]),
        xla.HloModuleProto(payloads=[data, b'"']),
        xla.gpu.GpuExecutableProto(dnn_compiled_graphs={'"': data}),
    ):
        before = message.clone()
        assert type(message).from_text(message.to_text()) == message == before
