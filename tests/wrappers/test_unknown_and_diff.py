import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import delimited, nested_shape, stray
from support.messages import messages, random_message

from xla_protos import UnknownFieldError, diff, unknown_fields, xla
from xla_protos._core.codecs.traversal import children, value_field
from xla_protos._files.known_types import all_types
from xla_protos.google.protobuf import Any

Config, Shape = xla.HloModuleConfigProto, xla.ShapeProto


def packed(data):
    return xla.HloPassMetadata(custom_metadata=Any(type_url="x/xla.ShapeProto", value=data))


def test_unknown_fields_are_found_through_lists_and_maps():
    entry = delimited(1, b"k") + delimited(2, stray(7))
    data = stray(999) * 2 + delimited(20, b"") + delimited(20, stray(8)) + delimited(21, entry)
    assert unknown_fields(Config.decode(data)) == [
        ("", 999),
        ("fusion_config[1]", 8),
        ("dot_config['k']", 7),
    ]


@pytest.mark.parametrize("levels", [0, 1, 48, 59, 60, 61, 62, 63, 64, 100])
def test_no_depth_hides_an_unknown_field(levels):
    shape = Shape.decode(nested_shape(levels, stray(99)))
    assert unknown_fields(shape) == [(".".join(["tuple_shapes[0]"] * levels), 99)]
    assert unknown_fields(Shape.decode(nested_shape(levels))) == []


@given(messages(), st.randoms(use_true_random=True))
def test_an_unknown_field_is_found_in_any_part_of_any_message(message, random):
    assert unknown_fields(message) == []
    parts = [message.proto]
    for part in parts:
        for field, value in part.ListFields():
            if value_field(field).message_type:
                parts += [child for _, child in children(field, value)]
    random.choice(parts).MergeFromString(stray(99_999))
    assert [field.number for field in unknown_fields(message)] == [99_999]


def test_no_enum_is_closed():
    """A closed enum's unknown number is an unknown field, which a skeleton would miss."""
    enums = [field.enum_type for each in all_types() for field in each.fields if field.enum_type]
    assert [enum.full_name for enum in enums if enum.is_closed] == []


@pytest.mark.parametrize("write", [Shape.to_text, Shape.to_json])
def test_text_and_json_drop_unknown_fields_only_when_told(write):
    shape = Shape.decode(stray(3, 5) + stray(99))
    with pytest.raises(UnknownFieldError, match="field 99 in the top level.*skip_unknown=True"):
        write(shape)
    assert write(shape, skip_unknown=True) == write(Shape(dimensions=[5]))
    assert shape.encode_to_vec().endswith(stray(99))


def test_an_unknown_field_in_an_any_stops_json_but_survives_text():
    metadata = packed(stray(99))
    assert unknown_fields(metadata) == [("custom_metadata.value", 99)]
    with pytest.raises(UnknownFieldError):
        metadata.to_json()
    assert type(metadata).from_text(metadata.to_text()) == metadata


def test_diff_gives_a_path_for_each_difference():
    left = Config(
        seed=1,
        auto_spmd_partitioning_mesh_ids=[1, 2],
        debug_options=xla.DebugOptions(xla_dump_to=""),
        dot_config={"a": Config.Int64List(vals=[1]), "b": Config.Int64List()},
    )
    right = Config(
        auto_spmd_partitioning_mesh_ids=[1, 3, 0],
        debug_options=xla.DebugOptions(),
        fusion_config_collection=Config.FusionConfigCollection.PER_EDGE,
        dot_config={"a": Config.Int64List(vals=[2])},
    )
    right.merge(stray(999, 5))
    assert list(map(str, diff(left, right))) == [
        "seed: 1 -> 0",
        "auto_spmd_partitioning_mesh_ids[1]: 2 -> 3",
        "auto_spmd_partitioning_mesh_ids[2]: unset -> 0",
        "debug_options.xla_dump_to: '' -> unset",
        "fusion_config_collection: OFF -> PER_EDGE",
        "dot_config['a'].vals[0]: 1 -> 2",
        "dot_config['b']: Int64List() -> unset",
        "<999>: unset -> [5]",
    ]


def test_a_printed_difference_shows_where_long_values_differ():
    a, b = (xla.HloInstructionProto(name="x" * 500 + end + "y" * 500) for end in "AB")
    (difference,) = diff(a, b)
    assert "xAy" in str(difference)
    assert "xBy" in str(difference)
    assert len(str(difference)) < 400


@pytest.mark.parametrize(
    ("field", "start", "ends", "shown"),
    [
        ("name", "x" * 500, ["[0]", "['w']"], ["x[0]", "x['w']"]),
        ("backend_config", bytes(500), [b"&", b"'"], ["x00&", "x00'"]),
    ],
)
def test_a_quote_or_an_escape_does_not_hide_what_differs(field, start, ends, shown):
    (difference,) = diff(*(xla.HloInstructionProto(**{field: start + end}) for end in ends))
    for side, expected in zip(str(difference).split(" -> "), shown, strict=True):
        assert expected in side


def test_long_map_keys_that_differ_at_the_end_print_differently():
    a, b = (xla.FrontendAttributes(map={"k" * 200 + end: "1"}) for end in "AB")
    removed, added = map(str, diff(a, b))
    assert "kA']" in removed
    assert "kB']" in added


@pytest.mark.parametrize(
    "long",
    [
        {"name": "x" * 5000},
        {"backend_config": b"\xff" * 119},
        {"literal": xla.LiteralProto(f32s=[0.1] * 5000, tuple_literals=[xla.LiteralProto()] * 99)},
        {"frontend_attributes": xla.FrontendAttributes(map={"k'\"]" * 500: "v" * 500})},
    ],
)
def test_a_printed_difference_has_no_long_value_whole(long):
    short = xla.HloInstructionProto(frontend_attributes=xla.FrontendAttributes())
    differences = diff(short, xla.HloInstructionProto(**long))
    assert 0 < max(len(str(difference)) for difference in differences) <= 200


def test_diff_takes_nan_as_equal_and_zeros_by_sign():
    nan = float("nan")
    a, b = xla.LiteralProto(f32s=[nan, 0.0]), xla.LiteralProto(f32s=[-nan, -0.0])
    differences = diff(xla.HloInstructionProto(literal=a), xla.HloInstructionProto(literal=b))
    assert [difference.path for difference in differences] == ["literal.f32s[1]"]


@pytest.mark.parametrize(
    ("changed", "printed"),
    [
        ([0] * 9000 + [7] + [0] * 999, "1 of 10,000 items differs, at [9000]: 0 -> 7"),
        (range(10_000), "9,999 of 10,000 items differ, first [1]: 0 -> 1"),
        ([0] * 10_002, "2 of 10,002 items differ, first [10000]: unset -> 0"),
        ([], "10,000 of 10,000 items differ, first [0]: 0 -> unset"),
    ],
)
def test_a_long_list_differs_as_one_value(changed, printed):
    a, b = xla.LiteralProto(s32s=[0] * 10_000), xla.LiteralProto(s32s=changed)
    assert diff(a, b) == [("s32s", [0] * 10_000, list(changed))]
    assert diff(b, a) == [("s32s", list(changed), [0] * 10_000)]
    assert str(diff(a, b)[0]) == f"s32s: {printed}"


def test_a_list_of_a_thousand_still_differs_item_by_item():
    assert len(diff(xla.LiteralProto(s32s=[0] * 1000), xla.LiteralProto(s32s=[1] * 1000))) == 1000


_FLOATS = st.lists(st.sampled_from(["0", "-0", "1.5", "inf", "-inf", "nan", "-nan"]).map(float))


@given(_FLOATS, _FLOATS, st.sampled_from([1001, 4094]))
def test_a_long_list_counts_the_items_that_a_short_one_lists(left, right, padding):
    def differences(start):
        found = diff(*(xla.LiteralProto(f32s=start + end) for end in (left, right)))
        return [each for each in found if each.path != "<bytes>"]

    short, long = differences([]), differences([2.0] * padding)
    assert len(long) == bool(short)
    if short:
        index, values = str(short[0]).removeprefix("f32s[").split("]")
        assert str(long[0]).startswith(f"f32s: {len(short)} of ")
        assert str(long[0]).endswith(f"[{padding + int(index)}]{values}")


def test_diff_looks_inside_an_any():
    assert diff(packed(stray(3, 1)), packed(stray(3, 2))) == [
        ("custom_metadata.value.dimensions[0]", 1, 2)
    ]


def test_diff_refuses_two_types():
    with pytest.raises(TypeError, match="xla.ShapeProto with xla.LayoutProto"):
        diff(Shape(), xla.LayoutProto())


@given(messages(), st.integers())
def test_diff_is_empty_just_when_equal_and_is_symmetric(left, seed):
    right = random_message(left.proto.DESCRIPTOR, random.Random(seed))
    assert diff(left, left.clone()) == []
    assert bool(diff(left, right)) == (left != right)
    assert diff(right, left) == [(path, b, a) for path, a, b in diff(left, right)]


def test_diff_is_never_empty_for_unequal_messages():
    varint, fixed = (Shape.decode(data) for data in (stray(15, 5), b"\x7d\x05\0\0\0"))
    assert diff(varint, fixed) == [("<15>", [(0, 5)], [(5, 5)])]
    a, b = packed(stray(3, 1)), packed(delimited(3, b"\x01"))  # One value, in two encodings.
    assert [difference.path for difference in diff(a, b)] == ["custom_metadata.<bytes>"]
    a, b = (xla.LiteralProto(f64s=[float(nan)]) for nan in ("nan", "-nan"))
    assert bool(diff(a, b)) == (a != b)
