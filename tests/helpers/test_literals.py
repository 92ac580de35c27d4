import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import PURE_PYTHON, oracle, python, samples

from xla_protos import ContentError, hlo, xla
from xla_protos._elements import ELEMENTS
from xla_protos.literals import from_numpy, to_numpy

Literal = xla.LiteralProto
every_type = pytest.mark.parametrize("element", ELEMENTS.values(), ids=lambda element: element.name)


def dtype_of(element):
    try:
        return np.dtype(getattr(ml_dtypes, element.dtype, element.dtype))
    except TypeError:
        pytest.skip("the installed ml_dtypes lacks it")


def random_bits(element, shape, seed):
    data = np.random.default_rng(seed).integers(
        0, 2 ** min(element.bits, 8), (*shape, element.size), np.uint8
    )
    array = data.reshape(-1).view(dtype_of(element)).reshape(shape)
    if PURE_PYTHON and element.dtype in ("float32", "float64", "complex64", "complex128"):
        return np.nan_to_num(array)  # That backend stores Python floats, and loses NaN payloads.
    return array


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def test_there_are_33_element_types():
    assert len(ELEMENTS) >= 33


@given(
    st.sampled_from(
        [e for e in ELEMENTS.values() if hasattr(ml_dtypes, e.dtype) or hasattr(np, e.dtype)]
    ),
    st.lists(st.integers(0, 5), max_size=4),
    st.data(),
)
def test_any_array_in_any_layout_comes_back_bit_for_bit(element, shape, data):
    array = random_bits(element, shape, 1)
    array = data.draw(st.sampled_from([array, array.T, array[..., ::-2] if shape else array]))
    order = data.draw(st.none() | st.permutations(range(len(shape))))
    back = to_numpy(Literal.decode(from_numpy(array, minor_to_major=order).encode_to_vec()))
    assert_same(back, array)
    assert back.flags.writeable


@pytest.mark.skipif(PURE_PYTHON, reason="that backend stores Python floats")
def test_signalling_nans_keep_their_bits():
    array = np.array([0x7F800001, 0xFFA00000], np.uint32).view(np.float32)
    assert_same(to_numpy(from_numpy(array)), array)
    assert_same(to_numpy(from_numpy(array.view(np.complex64))), array.view(np.complex64))


def constant(element, value):
    if element.bits == 6 and oracle.VERSION < (0, 12, 2):
        pytest.skip("this XLA aborts when it serializes the type")
    try:
        return oracle.parse(f"HloModule m\nENTRY e {{ ROOT c = {element.name}{value} }}")
    except Exception:
        pytest.skip("this XLA lacks the type")


@every_type
def test_both_directions_agree_with_xlas_parser(element):
    low, high = (
        (0, -1)
        if element.name == "s1"
        else (0, 1)
        if element.bits == 1
        else (1, 1)
        if element.name == "s2"
        else (1, 2)
    )
    low = -2 if element.name[0] == "s" and element.bits > 1 else low
    rows = [[low, high, high], [low, low, high]]
    spell = {"p": lambda n: str(bool(n)).lower(), "c": lambda n: f"({n}, 0)"}.get(
        element.name[0], str
    )
    text = ", ".join("{" + ", ".join(map(spell, row)) + "}" for row in rows)
    literal = constant(element, f"[2,3]{{0,1}} constant({{ {text} }})").instruction("c").literal
    expected = np.array(rows).astype(dtype_of(element))
    assert_same(to_numpy(literal), expected)
    ours = from_numpy(expected, minor_to_major=[0, 1])
    assert (getattr(ours, element.field), ours.shape) == (
        getattr(literal, element.field),
        literal.shape,
    )


@pytest.mark.parametrize(
    "name", ["pred", "s8", "u16", "s32", "u64", "bf16", "f32", "f64", "c64", "f8e5m2", "s4"]
)
def test_both_directions_agree_with_a_compile_and_run(name):
    (element,) = (e for e in ELEMENTS.values() if e.name == name)
    array = random_bits(element, (3, 5), 2)
    array[array != array] = 0
    module = oracle.parse(f"HloModule m\nENTRY e {{ ROOT c = {name}[3,5] constant({{...}}) }}")
    module.instruction("c").literal = from_numpy(array)
    assert_same(oracle.execute(module.message)[0][0], array)


def test_a_constant_that_jax_captured_has_its_values():
    weights = np.arange(6, dtype=np.float32).reshape(2, 3) - 2.5
    module = hlo.Module(oracle.compiled(lambda x: x * weights, [np.ones((2, 3), np.float32)]))
    (found,) = (i.literal for i in module.instructions() if i.opcode == "constant")
    assert_same(to_numpy(found), weights)


def test_tuples_any_byte_order_and_plain_values_make_the_round_trip():
    literal = from_numpy((np.array([1, 2], ">i4"), (True, ()), 1.5))
    assert hlo.format_shape(literal.shape) == "(s32[2]{0}, (pred[], ()), f64[])"
    first, (flag, empty), number = to_numpy(literal)
    assert (first.tolist(), flag.item(), empty, number.item()) == ([1, 2], True, (), 1.5)
    with pytest.raises(TypeError, match="no element type"):
        from_numpy(np.array(["a"]))


def test_dynamic_sizes_trim_an_array_and_no_layout_means_row_major():
    literal = Literal.from_text(
        "shape { element_type: S32 dimensions: [2, 3] } s32s: [0, 1, 2, 3, 4, 5]"
    )
    assert to_numpy(literal).tolist() == [[0, 1, 2], [3, 4, 5]]
    literal.dynamic_sizes = [1, 2]  # XLA ignores them for a static dimension.
    assert to_numpy(literal).tolist() == [[0, 1, 2], [3, 4, 5]]
    literal.shape.is_dynamic_dimension = [False, True]
    assert to_numpy(literal).tolist() == [[0, 1], [3, 4]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("shape { element_type: F32 dimensions: 2 } f32s: 1", "f32s holds 1 elements.*needs 2"),
        ("shape { element_type: F32 dimensions: 1 } f64s: 1", "f32s holds 0 elements"),
        ("shape { element_type: F16 dimensions: 1 } f16s: 'abc'", "f16s holds 1.5 elements"),
        ("shape { element_type: U8 dimensions: [99999999999, 99999999999] }", "u8s holds 0"),
        ("shape { element_type: U8 dimensions: [0, 99999999999, 99999999999] }", "literal: "),
        ("shape { element_type: U8 dimensions: [-1, -1] } u8s: 'a'", "negative"),
        ("shape { element_type: U8 dimensions: 1 layout { minor_to_major: 1 } } u8s: 'a'", "minor"),
        (
            "shape { element_type: U8 dimensions: 0 is_dynamic_dimension: true } dynamic_sizes: 2",
            "dynamic_sizes",
        ),
        ("shape { element_type: TUPLE tuple_shapes {} }", "tuple_literals has 0"),
        ("shape { element_type: TUPLE tuple_shapes {} } tuple_literals {}", r"tuple_literals\[0\]"),
        ("shape { element_type: TOKEN }", "TOKEN"),
    ],
)
def test_data_that_does_not_fit_its_shape_is_refused(text, cause):
    with pytest.raises(ContentError, match=cause):
        to_numpy(Literal.from_text(text))


def test_an_absurd_array_is_refused_before_it_is_copied():
    with pytest.raises(ContentError, match="2 GiB"):
        from_numpy(np.broadcast_to(0.0, (10**6, 10**6)))
    nested = ()
    for _ in range(2000):
        nested = (nested,)
    with pytest.raises(ContentError, match="nested"):
        from_numpy(nested)


def test_without_numpy_the_error_names_the_extra():
    program = "import sys; sys.modules['ml_dtypes'] = None; import xla_protos.literals"
    assert "xla-protos[numpy]" in python("-c", program, check=False).stderr


def test_the_framed_form_of_tuples_and_dynamic_shapes(tmp_path):
    from xla_protos import load

    dynamic = samples.shape(3, element_type=xla.PrimitiveType.U2)
    dynamic.is_dynamic_dimension = [True]
    shape = xla.ShapeProto(
        element_type=xla.PrimitiveType.TUPLE, tuple_shapes=[dynamic, samples.shape()]
    ).encode_to_vec()
    block = (
        len(shape).to_bytes(8, "little") + shape + b"\2\0\0\0" + b"\x1e" + np.float32(7).tobytes()
    )
    inputs = xla.HloInputs(
        arguments_descriptors=[xla.HloInputs.LiteralDescriptor(argument_size_bytes=len(block))]
    )
    header = xla.HloUnoptimizedSnapshot(hlo_module=samples.module(), partitions=[inputs])
    (tmp_path / "s.pb").write_bytes(header.encode_length_delimited_to_vec() + block)
    first, second = to_numpy(load(tmp_path / "s.pb").partitions[0].arguments[0])
    assert (first.astype(int).tolist(), second.item()) == ([2, 3], 7)
