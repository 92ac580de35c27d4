"""Shapes, against XLA's own printing and sizes."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support import oracle

from xla_protos import ContentError, hlo, xla
from xla_protos._elements import ELEMENTS


def parsed(text):
    try:
        return oracle.xla_client.Shape(text)
    except Exception:  # Older releases lack some of the syntax.
        return None


def check(shape):
    assert hlo.format_shape(xla.ShapeProto.decode(shape.to_serialized_proto())) == repr(shape)


NAMES = [element.name for element in ELEMENTS.values() if parsed(f"{element.name}[]")]
EXTRAS = ["T(8,128)(2,1)", "L(4)", "E(32)", "S(1)", "SC(0:1)", "M(8)"]


@st.composite
def arrays(draw):
    sizes = draw(st.lists(st.sampled_from(["0", "2", "128", "<=5", "?"]), max_size=4))
    order = ",".join(map(str, draw(st.permutations(range(len(sizes))))))
    extras = "".join(extra for extra in EXTRAS if draw(st.integers(0, 3)) == 0)
    layout = f"{{{order}{extras and ':'}{extras}}}" * draw(st.booleans())
    return f"{draw(st.sampled_from(NAMES))}[{','.join(sizes)}]{layout}"


def tuples(inner):
    return st.lists(inner, max_size=12).map(lambda items: f"({', '.join(items)})")


@given(st.recursive(arrays().filter(parsed) | st.just("token[]"), tuples, max_leaves=14))
def test_random_shapes_agree_with_xla(text):
    assume(shape := parsed(text))
    check(shape)


@pytest.mark.parametrize(
    "text",
    [
        "f32[]{:T(256)}",
        "opaque[]",
        "b(f32[2]{0})",
        "s4[3]{0:E(4)}",
        "f32[8,8]{1,0:T(*,2)}",
        "f32[8,8]{1,0:SC(0:1)(1:2,4)}",
        "f32[2,3]{1,0:D(C+~,S)#(u32)*(u64)P((f32[6]{0}, u32[2]{0}))}",
        f"({', '.join(['f32[]'] * 11)})",
    ],
)
def test_rare_shapes_agree_with_xla(text):
    check(parsed(text) or pytest.skip("this XLA can't parse it"))


def test_without_layout_and_with_a_newer_type():
    shape = xla.ShapeProto.decode(parsed("(f32[2,3]{0,1})").to_serialized_proto())
    assert hlo.format_shape(shape, layout=False) == "(f32[2,3])"
    with pytest.raises(ContentError, match="element_type 999"):
        hlo.format_shape(xla.ShapeProto(element_type=xla.PrimitiveType(999)))
    with pytest.raises(TypeError, match="expected xla_protos.xla.ShapeProto, got NoneType"):
        hlo.format_shape(None)


@given(st.sampled_from(NAMES), st.lists(st.integers(0, 5), max_size=4))
def test_array_shape_is_the_one_that_xla_parses(name, dimensions):
    theirs = xla.ShapeProto.decode(parsed(f"{name}{dimensions}").to_serialized_proto())
    assert hlo.array_shape(xla.PrimitiveType[name.upper()], iter(dimensions)) == theirs


def test_array_shape_refuses_what_is_no_array():
    with pytest.raises(ContentError, match="TUPLE"):
        hlo.array_shape(xla.PrimitiveType.TUPLE, [])
    with pytest.raises(ContentError, match="negative"):
        hlo.array_shape(xla.PrimitiveType.F32, [-1])


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("f32[]", 4),
        ("bf16[3,0]", 0),
        ("c128[2,3]", 96),
        ("pred[9]", 9),
        ("s4[3]{0}", 3),
        ("s4[3]{0:E(4)}", 2),
        ("u2[5]{0:E(2)}", 2),
        ("f32[<=5]", 20),
        ("f32[3,5]{1,0:T(8,128)}", 60),
        ("(f32[2], (token[], s8[3]), ())", 11),
        ("b(f32[2]{0})", 8),
    ],
)
def test_byte_size_is_right_for_shapes_that_xla_parsed(text, size):
    shape = parsed(text) or pytest.skip("this XLA can't parse it")
    assert hlo.byte_size(xla.ShapeProto.decode(shape.to_serialized_proto())) == size


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("f32[3,5]", 60),
        ("f32[1024,2]{1,0:T(8,128)}", 524_288),
        ("f32[1024,2]{0,1:T(8,128)}", 32_768),
        ("bf16[3,9,130]{2,1,0:T(8,128)(2,1)}", 3 * 16 * 256 * 2),
        ("s32[]{:T(128)}", 512),
        ("f32[0,5]{1,0:T(8,128)}", 0),
        ("s4[3]{0:T(8)E(4)}", 4),
        ("s8[3]{0:T(2)L(16)}", 16),
        ("s8[3,3,3]{2,1,0:T(*,4,2)}", 12 * 4),
        ("(f32[1]{0:T(4)}, token[], f32[1]{0})", 20),
    ],
)
def test_padding_fills_the_tiles(text, size):
    shape = parsed(text) or pytest.skip("this XLA can't parse it")
    assert hlo.byte_size(xla.ShapeProto.decode(shape.to_serialized_proto()), padded=True) == size


@pytest.mark.parametrize("layout", ["minor_to_major: 0 tiles { dimensions: 0 }", "tiles {}"])
def test_a_damaged_tiling_has_no_padded_size(layout):
    shape = xla.ShapeProto.from_text(f"element_type: F32 dimensions: 3 layout {{ {layout} }}")
    with pytest.raises(ContentError, match="layout"):
        hlo.byte_size(shape, padded=True)


@pytest.mark.parametrize(("text", "cause"), [("f32[?]", "unbounded"), ("(opaque[])", "OPAQUE")])
def test_a_shape_with_no_size(text, cause):
    with pytest.raises(ContentError, match=cause):
        hlo.byte_size(xla.ShapeProto.decode(parsed(text).to_serialized_proto()))
