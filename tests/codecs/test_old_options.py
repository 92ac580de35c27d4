"""Reads and writes DebugOptions in the numbers and names of the release that made them."""

import pickle
import re
from pathlib import Path

import pytest
from google.protobuf.json_format import MessageToJson
from hypothesis import given
from hypothesis import strategies as st
from support import delimited

import xla_protos
from xla_protos import xla
from xla_protos._codecs.old_releases.apply import YOUNG_FIELDS
from xla_protos._codecs.old_releases.options import FEWEST_WITNESSES
from xla_protos._schema.history import span

DATA = Path(__file__).with_name("data")
Options, Command = xla.CompileOptionsProto, xla.DebugOptions.CommandBufferCmdType
Mode = xla.DebugOptions.CommandBufferUpdateMode
COMMANDS = {
    "0.4.23": ["COLLECTIVES", "WHILE"],
    "0.4.35": ["CONDITIONAL", "CUSTOM_CALL", "CUBLASLT", "DYNAMIC_SLICE_FUSION"],
    "0.4.36": ["CONDITIONAL", "WHILE", "CUSTOM_CALL"],
}
RELEASES = [*COMMANDS, "0.9.0.1", "0.10.2"]


def written_by(release):
    return (DATA / f"{release}.options.pb").read_bytes()


def flags(options):
    return options.executable_build_options.debug_options


def plain(data):
    """What protobuf itself reads, which is what the numbers are."""
    return Options().proto.FromString(data)


def commands(options):
    return [command.name for command in flags(options).xla_gpu_enable_command_buffer]


@pytest.mark.parametrize("release", COMMANDS)
def test_commands_are_those_that_the_flag_named(release):
    merged = Options()
    merged.merge(written_by(release))
    assert commands(Options.decode(written_by(release))) == commands(merged) == COMMANDS[release]
    assert xla_protos.load(DATA / f"{release}.options.pb") == merged


def test_a_mode_with_no_successor_keeps_its_name():
    mode = flags(Options.decode(written_by("0.10.2"))).xla_gpu_command_buffer_update_mode
    assert mode is Mode.CAPTURE_CMD_NEVER_UPDATE


@pytest.mark.parametrize("release", RELEASES)
def test_every_encoding_gives_back_the_releases_own_numbers(release):
    options = Options.decode(written_by(release))
    before = options.clone()
    for copy in (
        options,
        Options.from_text(options.to_text()),
        Options.from_json(options.to_json()),
        pickle.loads(pickle.dumps(options)),
    ):
        assert plain(copy.encode_to_vec()) == plain(written_by(release))
        assert copy == before


@pytest.mark.parametrize("release", ["0.4.23", "0.4.35", "0.10.2"])
def test_text_and_json_that_0_1_0_saved_give_the_same_bytes(release):
    raw = plain(written_by(release))  # 0.1.0 printed the numbers with today's names.
    for options in Options.from_text(str(raw)), Options.from_json(MessageToJson(raw)):
        assert options == Options.decode(written_by(release))
        assert plain(options.encode_to_vec()) == raw


def test_text_has_no_name_or_number_of_the_release_for_a_value_that_it_lacked():
    options = flags(Options.decode(written_by("0.4.35")))
    options.xla_gpu_enable_command_buffer = [Command.WHILE, Command.CUSTOM_CALL]
    assert re.findall(r"enable_command_buffer: (\w+)", options.to_text()) == [
        "20006",
        "CUSTOM_CALL",
    ]


def test_text_and_json_have_the_releases_own_names():
    old = Options.decode(written_by("0.4.35"))
    flags(old).xla_cpu_use_onednn = True
    recent = Options.decode(written_by("0.10.2"))
    flags(recent).xla_gpu_command_buffer_update_mode = Mode.SKIP_TEMP
    for options, names in (
        (old, {"CONDITIONALS", "DYNAMIC_SLICE", "CUSTOM_CALL", "xla_cpu_use_mkl_dnn"}),
        (Options.decode(written_by("0.9.0.1")), {"AUTOTUNE_BACKEND_TRITON"}),
        (recent, {"NEVER_UPDATE", "xla_cpu_use_onednn"}),
    ):
        for text in options.to_text(), options.to_json(), flags(options).to_text():
            assert names <= set(text.translate(str.maketrans('":,', "   ")).split())


def test_options_inside_other_messages():
    data = plain(written_by("0.4.35")).executable_build_options.debug_options.SerializeToString()
    number = xla.HloModuleConfigProto().proto.DEBUG_OPTIONS_FIELD_NUMBER
    data = delimited(2, delimited(number, data))
    module = xla.HloModuleProtoWithConfig.decode(data)
    assert module.config.debug_options == flags(Options.decode(written_by("0.4.35")))
    assert module.proto.FromString(module.encode_to_vec()) == module.proto.FromString(data)


def test_a_flag_from_a_newer_release_does_not_change_the_date():
    options = Options.decode(written_by("0.4.35"))
    setattr(flags(options), YOUNG_FIELDS["xla.DebugOptions"][0], True)
    assert flags(plain(options.encode_to_vec())).xla_gpu_enable_command_buffer == [5, 6, 7, 8]


def test_a_few_removed_fields_date_nothing():
    real = flags(plain(written_by("0.4.35")))
    removed = [(f.name, value) for f, value in real.ListFields() if span(f.full_name).last]
    for count, number in (1, 7), (FEWEST_WITNESSES - 1, 7), (len(removed), 6):
        options = xla.DebugOptions(**dict(removed[:count]))
        options.xla_gpu_enable_command_buffer = [Command.CUSTOM_CALL]
        data = options.encode_to_vec()
        assert options.proto.FromString(data).xla_gpu_enable_command_buffer == [number]
        assert xla.DebugOptions.decode(data) == options


def test_options_with_every_flag_set_are_of_no_release():
    fields = xla.DebugOptions().proto.DESCRIPTOR.fields
    names = {f.name for f in fields if f.type == f.TYPE_BOOL} - {*YOUNG_FIELDS["xla.DebugOptions"]}
    options = xla.DebugOptions(**dict.fromkeys(names, True))
    assert options.to_text() == str(options.proto)


@given(st.sampled_from(RELEASES), st.lists(st.integers(-1, 15)), st.sampled_from(Mode))
def test_values_that_a_release_lacked_still_round_trip(release, numbers, mode):
    options = Options.decode(written_by(release))
    flags(options.proto).xla_gpu_enable_command_buffer[:] = numbers
    flags(options).xla_gpu_command_buffer_update_mode = mode
    assert Options.decode(options.encode_to_vec()) == options
    assert Options.from_text(options.to_text()) == Options.from_json(options.to_json()) == options


def test_jax_takes_back_its_own_options_after_an_edit():
    client = pytest.importorskip("support.oracle").xla_client
    data = client.CompileOptions().SerializeAsString()
    options = Options.decode(data)
    assert "CUSTOM_CALL" in commands(options)
    assert "WHILE" not in commands(options)
    flags(options).xla_dump_to = "/dumps"
    taken = client.CompileOptions.ParseFromString(options.encode_to_vec())
    assert flags(taken).xla_dump_to == "/dumps"
    assert (
        flags(plain(taken.SerializeAsString())).xla_gpu_enable_command_buffer
        == flags(plain(data)).xla_gpu_enable_command_buffer
    )
