"""Reads and writes DebugOptions in the numbers and names of the release that made them."""

import io
import json
import pickle
import re
from pathlib import Path

import pytest
from google.protobuf import json_format
from hypothesis import example, given
from hypothesis import strategies as st
from support import delimited, python

import xla_protos
from xla_protos import DecodeError, xla
from xla_protos._core.codecs.wire import read_varint
from xla_protos._core.schema.history import span

DATA = Path(__file__).with_name("data")
Options, Command = xla.CompileOptionsProto, xla.DebugOptions.CommandBufferCmdType
Mode = xla.DebugOptions.CommandBufferUpdateMode
COMMANDS = {
    "0.4.23": ["COLLECTIVES", "WHILE"],
    "0.4.35": ["CONDITIONAL", "CUSTOM_CALL", "CUBLASLT", "DYNAMIC_SLICE_FUSION"],
    "0.4.36": ["CONDITIONAL", "WHILE", "CUSTOM_CALL"],
}
RELEASES = [*COMMANDS, "0.9.0.1", "0.10.2"]
FIELDS = xla.DebugOptions().proto.DESCRIPTOR.fields
SWITCHES = [field.name for field in FIELDS if field.type == field.TYPE_BOOL]
NEW_SWITCHES = ["xla_dump_compact_gte", "xla_gpu_enable_pdl_launch"]


def written_by(release):
    return (DATA / f"{release}.options.pb").read_bytes()


def flags(options):
    return options.executable_build_options.debug_options


def plain(data):
    """What protobuf itself reads, which is what the numbers are."""
    return Options().proto.FromString(data)


def numbers(options):
    written = flags(plain(options.encode_to_vec()))
    return [*written.xla_gpu_enable_command_buffer], written.xla_gpu_command_buffer_update_mode


def old(release="0.4.35"):
    return Options.decode(written_by(release))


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


@pytest.mark.parametrize("release", RELEASES)
def test_wrapped_options_are_the_same_as_decoded_ones(release):
    wrapped = Options.wrap(plain(written_by(release)))
    assert plain(wrapped.encode_to_vec()) == plain(written_by(release))
    assert wrapped == old(release)
    assert commands(wrapped) == commands(old(release))


@given(st.sampled_from(RELEASES), st.lists(st.sampled_from(SWITCHES)), st.booleans(), st.booleans())
@example("0.4.35", NEW_SWITCHES, True, False)
@example("0.4.35", SWITCHES, True, False)
@example("0.4.35", SWITCHES, False, True)
def test_no_other_field_changes_a_number(release, names, sets, merges):
    options = old(release)
    before = numbers(options)
    for name in names:
        if not sets:
            flags(options).clear_field(name)
        elif merges:
            flags(options).merge(xla.DebugOptions(**{name: True}).encode_to_vec())
        else:
            setattr(flags(options), name, True)
    for copy in options, Options.from_text(options.to_text()), Options.from_json(options.to_json()):
        assert numbers(copy) == before


@pytest.mark.parametrize("release", COMMANDS)
def test_no_one_flag_changes_what_the_commands_are(release):
    for name in SWITCHES:
        options = old(release)
        setattr(flags(options), name, True)
        assert commands(options) == COMMANDS[release], name


def test_every_list_operation_takes_todays_members():
    options = old()
    for name in NEW_SWITCHES:
        setattr(flags(options), name, True)
    view = flags(options).xla_gpu_enable_command_buffer
    view.remove(Command.CUBLASLT)
    view[0] = Command.CUBLASLT
    view += [Command.FUSION]
    view.sort()
    assert commands(options) == ["FUSION", "CUSTOM_CALL", "CUBLASLT", "DYNAMIC_SLICE_FUSION"]
    assert numbers(options)[0] == [1, 6, 7, 8]
    with pytest.raises(TypeError, match="xla_gpu_enable_command_buffer"):
        view.append(6.0)
    flags(options).clear()
    assert view[1] is Command.CUSTOM_CALL


def test_a_constructor_copies_old_options_in_any_order():
    original = flags(old())
    fields = {field.name: getattr(original, field.name) for field, _ in original.proto.ListFields()}
    first = {"xla_gpu_enable_command_buffer": None}
    assert xla.DebugOptions(**fields) == xla.DebugOptions(**first | fields) == original


def test_merging_keeps_the_name_of_each_value():
    by_hand = xla.DebugOptions(xla_gpu_enable_command_buffer=[Command.CUSTOM_CALL])
    options = old()
    flags(options).merge(by_hand.encode_to_vec())
    assert numbers(options)[0] == [5, 6, 7, 8, 6]
    view = by_hand.xla_gpu_enable_command_buffer
    by_hand.merge(flags(old()).encode_to_vec())
    assert [command.name for command in view] == ["CUSTOM_CALL", *COMMANDS["0.4.35"]]
    newer = old("0.9.0.1")
    before = commands(newer)
    newer.merge(written_by("0.4.35"))
    assert commands(newer) == [*before, *COMMANDS["0.4.35"]]


def test_merging_field_by_field_changes_no_number():
    data, options = flags(old()).encode_to_vec(), xla.DebugOptions()
    stream = io.BytesIO(data)
    while stream.tell() < len(data):
        key, position = read_varint(data, stream.tell())
        stream.seek(position)
        options.merge_field(key >> 3, key & 7, stream)
    assert options == flags(old())


def test_diff_and_repr_go_by_name():
    differences = xla_protos.diff(flags(old()), flags(old("0.4.36")))
    assert [str(d).partition(": ")[2] for d in differences if "command_buffer[" in d.path] == [
        "CUSTOM_CALL -> WHILE",
        "CUBLASLT -> CUSTOM_CALL",
        "DYNAMIC_SLICE_FUSION -> unset",
    ]
    assert re.findall(r"\.(\w+)", repr(flags(old()).xla_gpu_enable_command_buffer)) == commands(
        old()
    )


def test_the_command_shows_the_releases_names():
    shown = python("-m", "xla_protos", "show", str(DATA / "0.4.35.options.pb")).stdout
    assert "CUSTOM_CALL" in shown
    assert "WHILE" not in shown.split()


@pytest.mark.parametrize("suffix", ["pbtxt", "json", "pickle"])
@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_what_earlier_versions_saved_opens_whole(version, suffix, tmp_path):
    """They saved the options of 0.4.35. In 0.2.0, a WHILE was appended first."""
    expected = flags(old())
    if version == "0.2.0":
        expected.xla_gpu_enable_command_buffer.append(Command.WHILE)
    path = DATA / f"saved_by_{version}.{suffix}"
    if suffix == "pickle":
        assert pickle.loads(path.read_bytes()) == expected
    else:
        (tmp_path / path.name).write_text(path.read_text(), "utf-8-sig", newline="\r\n")
        assert xla_protos.load(path) == xla_protos.load(tmp_path / path.name) == expected


def test_a_name_that_the_release_lacked_is_refused_wherever_it_is_typed():
    options, line = flags(old()), "xla_gpu_enable_command_buffer: WHILE\n"
    options.xla_gpu_enable_command_buffer = [Command.CUSTOM_CALL]
    saved = (DATA / "saved_by_0.1.0.pbtxt").read_text()
    text = options.to_text()
    for edited in text + line, text.replace("CUSTOM_CALL", "WHILE"), saved + line:
        with pytest.raises(DecodeError, match="WHILE.*0.4.35"):
            xla.DebugOptions.from_text(edited)
    with pytest.raises(DecodeError, match="WHILE.*0.4.35"):
        xla.DebugOptions.from_json(options.to_json().replace("CUSTOM_CALL", "WHILE"))


def test_a_typed_name_means_what_it_says_and_a_typed_number_is_kept():
    typed = "xla_gpu_enable_command_buffer: [CUBLASLT, CONDITIONAL, 6]"
    options = xla.DebugOptions.from_text(flags(old()).to_text() + typed)
    assert options.proto.xla_gpu_enable_command_buffer[4:] == [7, 5, 6]
    raw = plain(written_by("0.4.35"))
    assert Options.from_json(json_format.MessageToJson(raw, use_integers_for_enums=True)) == old()


def test_old_options_inside_an_any_keep_their_names():
    metadata = xla.HloPassMetadata()
    metadata.proto.custom_metadata.Pack(old().proto, deterministic=True)
    document = json.loads(metadata.to_json())["custom_metadata"]
    names = document["executable_build_options"]["debug_options"]["xla_gpu_enable_command_buffer"]
    assert names == ["CONDITIONALS", "CUSTOM_CALL", "CUBLASLT", "DYNAMIC_SLICE"]
    text = f"custom_metadata {{ [{document['@type']}] {{ {old().to_text()} }} }}"
    assert metadata.from_json(metadata.to_json()) == metadata.from_text(text) == metadata


def test_text_has_no_name_or_number_of_the_release_for_a_value_that_it_lacked():
    options = flags(Options.decode(written_by("0.4.35")))
    options.xla_gpu_enable_command_buffer = [Command.WHILE, Command.CUSTOM_CALL]
    assert re.findall(r"enable_command_buffer: (\w+)", options.to_text()) == [
        "20006",
        "CUSTOM_CALL",
    ]


def test_text_and_json_have_the_releases_own_names():
    oldest = old()
    flags(oldest).xla_cpu_use_onednn = True
    recent = Options.decode(written_by("0.10.2"))
    flags(recent).xla_gpu_command_buffer_update_mode = Mode.SKIP_TEMP
    for options, names in (
        (oldest, {"CONDITIONALS", "DYNAMIC_SLICE", "CUSTOM_CALL", "xla_cpu_use_mkl_dnn"}),
        (Options.decode(written_by("0.9.0.1")), {"AUTOTUNE_BACKEND_TRITON"}),
        (recent, {"NEVER_UPDATE", "xla_cpu_use_onednn"}),
    ):
        for text in options.to_text(), options.to_json(), flags(options).to_text():
            assert names <= set(text.translate(str.maketrans('":,', "   ")).split())


def test_old_options_inside_other_messages_keep_their_meaning():
    data = plain(written_by("0.4.35")).executable_build_options.debug_options.SerializeToString()
    number = xla.HloModuleConfigProto().proto.DEBUG_OPTIONS_FIELD_NUMBER
    data = delimited(2, delimited(number, data))
    module = xla.HloModuleProtoWithConfig.decode(data)
    assert module.config.debug_options == flags(Options.decode(written_by("0.4.35")))
    assert module.proto.FromString(module.encode_to_vec()) == module.proto.FromString(data)


def test_a_few_removed_fields_date_nothing():
    real = flags(plain(written_by("0.4.35")))
    removed = [(f.name, value) for f, value in real.ListFields() if span(f.full_name).last]
    for count, number in (1, 7), (7, 7), (len(removed), 6):
        options = xla.DebugOptions(**dict(removed[:count]))
        options.xla_gpu_enable_command_buffer = [Command.CUSTOM_CALL]
        data = options.encode_to_vec()
        assert options.proto.FromString(data).xla_gpu_enable_command_buffer == [number]
        assert xla.DebugOptions.decode(data) == options


def test_options_with_every_flag_set_are_of_no_release():
    options = xla.DebugOptions(**dict.fromkeys(SWITCHES, True))
    assert options.to_text() == str(options.proto)


@given(st.sampled_from(RELEASES), st.lists(st.integers(-1, 15)), st.sampled_from(Mode))
def test_values_that_a_release_lacked_still_round_trip(release, stored, mode):
    options = Options.decode(written_by(release))
    flags(options.proto).xla_gpu_enable_command_buffer[:] = stored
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
    for name in NEW_SWITCHES:
        setattr(flags(options), name, True)
    flags(options).xla_gpu_enable_command_buffer = [*flags(options).xla_gpu_enable_command_buffer]
    taken = client.CompileOptions.ParseFromString(options.encode_to_vec())
    assert flags(taken).xla_dump_to == "/dumps"
    assert (
        flags(plain(taken.SerializeAsString())).xla_gpu_enable_command_buffer
        == flags(plain(data)).xla_gpu_enable_command_buffer
    )
