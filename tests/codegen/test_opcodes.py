"""The record of opcodes, and the refusal of a mistyped opcode."""

from importlib.metadata import version
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from codegen.sync.opcodes import candidates, opcodes_among
from xla_protos import ContentError
from xla_protos._core.schema.history import OPCODE_SPANS, RELEASES
from xla_protos.hlo._base.opcodes import OPCODES, refuse_unknown


def test_the_record_has_just_the_opcodes_of_the_installed_jaxlib():
    jaxlib = pytest.importorskip("jaxlib")
    release = version("jaxlib")
    if release not in RELEASES:
        pytest.skip(f"run `python -m codegen.sync {release}` to follow this jaxlib")
    not_opcodes = {"add-start", "dot_general", "exp", "less-than"}
    found = opcodes_among(OPCODES | not_opcodes, str(Path(jaxlib.__file__).parents[1]))
    assert found == {opcode for opcode in OPCODES if OPCODE_SPANS[opcode].includes(release)}


def test_an_opcode_is_found_as_the_ending_of_another_string():
    found = candidates([b"get-tuple-element\0Not a cosine\0", b"other-library\0"])
    assert {"get-tuple-element", "cosine", "sine"} <= found
    assert "other-library" not in found


def test_an_opcodes_span_has_its_first_and_last_release():
    assert set(OPCODE_SPANS) == OPCODES
    assert OPCODE_SPANS["add"] == (RELEASES[0], None)
    assert OPCODE_SPANS["erf"] == ("0.4.24", None)
    assert not OPCODE_SPANS["erf"].includes("0.4.23")
    assert OPCODE_SPANS["domain"].includes("0.10.2")
    assert not OPCODE_SPANS["domain"].includes("0.12.2")


@pytest.mark.parametrize(
    ("mistake", "meant"),
    [
        ("exp", "'exponential'"),
        ("dot_general", "'dot' or 'dot-general'"),
        ("psum", "'all-reduce'"),
        ("mul", "'multiply'"),
        ("sin.3", "'sine'"),
        ("cond", "'conditional'"),
        ("custom_call", "'custom-call'"),
        ("Fusion", "'fusion'"),
        ("convolutoin", "'convolution'"),
    ],
)
def test_a_mistake_is_refused_with_the_nearest_opcode(mistake, meant):
    with pytest.raises(ContentError, match=f"'{mistake}'.* {meant}\\?"):
        refuse_unknown(mistake, ["add"])


def test_the_modules_opcodes_count_and_are_read_only_when_needed():
    refuse_unknown("newer", iter(["add", "newer"]))
    refuse_unknown("dot", map(pytest.fail, ["read needlessly"]))


def test_a_list_of_opcodes_is_a_type_error():
    with pytest.raises(TypeError, match="list"):
        refuse_unknown(["dot"], [])


@given(st.text().filter(lambda text: text not in OPCODES))
def test_any_other_text_gives_one_printable_line(text):
    with pytest.raises(ContentError) as raised:
        refuse_unknown(text, [])
    assert str(raised.value).isprintable()
