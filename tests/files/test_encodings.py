"""Telling text from binary, and `M.debug_options` from text format."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xla_protos import DecodeError, UnknownFieldError, load, save, xla

NUMBERS = [f.name for f in xla.DebugOptions._pb2.DESCRIPTOR.fields if f.type == f.TYPE_INT64]
TYPED = [
    r"jit_\w+",
    r"\bcse\b",
    r"a\\.b",
    r"C:\temp",
    "end\\",
    '{"a": "b"}',
    "it's #1",
    "a\nb",
    "é",
]


@pytest.mark.parametrize("name", ["flags.cfg", "flags", "flags.pb"])
def test_printable_text_is_text_even_if_it_parses_as_binary(file, name):
    for option in NUMBERS:
        for value in (1, 64, 1024, 65536):
            path = file(name, f"{option}: {value}")
            assert load(path, xla.DebugOptions) == xla.DebugOptions(**{option: value})
    assert load(file(name, "xla_cpu_matmul_tiling_m_dim: 1024")).xla_cpu_matmul_tiling_m_dim == 1024
    with pytest.raises(UnknownFieldError, match="xla_cpu_matmul_tiling_m_dum"):
        load(file(name, "xla_cpu_matmul_tiling_m_dum: 1024"), xla.DebugOptions)


@pytest.mark.parametrize("name", ["x" * 35, "y" * 123, "a: " + "b" * 50 + "\x01"])
def test_binary_that_is_no_text_needs_no_suffix(file, name):
    message = xla.HloModuleProto(name=name[:-1], id=1 if "\x01" in name else 0)
    assert load(file("m", message.encode_to_vec()), xla.HloModuleProto) == message


@pytest.mark.parametrize("cls", [None, xla.HloModuleProto])
def test_the_marker_of_debug_output_is_named(file, cls):
    with pytest.raises(DecodeError, match="marks C.. ?'s debug output"):
        load(file("m.txt", 'goo.gle/debugstr  \nname: "m"\n'), cls)


def test_text_from_a_newer_release_gets_its_type_and_its_unknown_names(file):
    with pytest.raises(UnknownFieldError, match="xla_future in xla.DebugOptions"):
        load(file("flags.cfg", 'xla_dump_to: "."\nxla_future: 1'))


@pytest.mark.parametrize("typed", TYPED)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_debug_options_have_their_strings_as_typed(file, typed, newline):
    text = (
        'xla_cpu_enable_fast_min_max: false\nxla_dump_to: "." # The "folder".\n'
        f'xla_dump_hlo_pass_re: "{typed}"\nxla_dump_hlo_as_text: true\n'
        'xla_backend_extra_options: {\n  key: "k"\n  value: "a\\\\b"\n}\n'
    )
    options = load(file("M.DEBUG_OPTIONS", "\ufeff" + text.replace("\n", newline)))
    assert (options.xla_dump_to, options.xla_dump_hlo_pass_re) == (".", typed)
    assert options.xla_backend_extra_options == {"k": "a\\b"}


def test_a_string_that_is_not_closed_takes_no_later_option_with_it(file):
    path = file("m.debug_options", 'xla_dump_to: "a\nxla_dump_hlo_pass_re: "\\w"\n')
    with pytest.raises(DecodeError, match="line 1: a string is not closed"):
        load(path)


@given(st.lists(st.sampled_from(TYPED) | st.text(), min_size=2, max_size=2))
def test_debug_options_that_were_saved_load_the_same(tmp_path, strings):
    options = xla.DebugOptions(
        xla_dump_to=strings[0], xla_disable_hlo_passes=strings, xla_cpu_enable_fast_min_max=False
    )
    save(options, tmp_path / "m.debug_options")
    assert (tmp_path / "m.debug_options").read_bytes() == options.to_text().encode()
    assert load(tmp_path / "m.debug_options") == options
