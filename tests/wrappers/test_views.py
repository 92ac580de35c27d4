"""The list and map views, against list and dict."""

import copy
import gc
import operator
import random
import weakref

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xla_protos import xla

Config, Precision = xla.HloModuleConfigProto, xla.PrecisionConfig.Precision
LISTS = [
    (xla.ShapeProto, "dimensions", int),
    (xla.PrecisionConfig, "operand_precision", Precision),
    (xla.ShapeProto, "tuple_shapes", lambda n: xla.ShapeProto(dimensions=[n])),
]
MAPS = [
    ("analysis_allowance_map", int),
    ("dot_config", lambda n: Config.Int64List(vals=[n])),
]
number, index = st.integers(0, 4), st.integers(-7, 7)
numbers = st.lists(number, max_size=5)
slices = st.builds(
    slice, st.none() | index, st.none() | index, st.sampled_from([None, 1, 2, 3, -1, -2])
)


def swap(items, a, b):
    items[a], items[b] = items[b], items[a]


def outcome(operation, target):
    try:
        return copy.deepcopy(operation(target))
    except (IndexError, KeyError, ValueError) as error:
        return type(error)


def list_operations(item):
    one, many = number.map(item), numbers.map(lambda ns: list(map(item, ns)))
    call = operator.methodcaller
    return st.one_of(
        st.builds(
            call, st.sampled_from(["append", "remove", "count", "index", "__contains__"]), one
        ),
        st.builds(call, st.sampled_from(["extend", "__iadd__", "__add__"]), many),
        st.builds(call, st.sampled_from(["reverse", "clear", "pop", "copy", "__len__"])),
        st.builds(call, st.just("insert"), index, one),
        st.builds(call, st.just("pop"), index),
        st.builds(call, st.sampled_from(["__getitem__", "__delitem__"]), index | slices),
        st.builds(call, st.just("__setitem__"), index, one),
        st.builds(call, st.just("__setitem__"), slices, many),
        st.builds(lambda a, b: lambda v: swap(v, a, b), index, index),
        st.builds(lambda a, b: lambda v: v.__setitem__(a, v[b]), slices, slices),
        st.just(lambda v: v.extend(v)),
        st.just(lambda v: v.sort(key=repr, reverse=True)),
        st.just(lambda v: list(reversed(v))),
    )


@pytest.mark.parametrize(("cls", "name", "item"), LISTS)
@given(data=st.data(), start=numbers)
def test_a_repeated_field_acts_as_a_list(cls, name, item, data, start):
    model = list(map(item, start))
    message = cls(**{name: model})
    view = getattr(message, name)
    for operation in data.draw(st.lists(list_operations(item), min_size=4, max_size=12)):
        assert outcome(operation, view) == outcome(operation, model)
        assert view == model == list(view)
    assert getattr(cls.decode(message.encode_to_vec()), name) == model


def dict_operations(item):
    key, one = st.sampled_from("abc"), number.map(item)
    call = operator.methodcaller
    lookups = ["__getitem__", "__delitem__", "__contains__", "get", "pop"]
    return st.one_of(
        st.builds(call, st.sampled_from(lookups), key | st.sampled_from([1, None, b"a"])),
        st.builds(call, st.sampled_from(["__setitem__", "setdefault", "pop"]), key, one),
        st.builds(call, st.just("update"), st.dictionaries(key, one)),
        st.builds(call, st.sampled_from(["clear", "copy", "__len__"])),
        st.builds(lambda a, b: lambda v: swap(v, a, b), key, key),
        st.builds(lambda a, b: lambda v: v.update({a: v[b], b: v[a]}), key, key),
    )


@pytest.mark.parametrize(("name", "item"), MAPS)
@given(data=st.data())
def test_a_map_field_acts_as_a_dict(name, item, data):
    message, model = Config(), {}
    view = getattr(message, name)
    for operation in data.draw(st.lists(dict_operations(item), min_size=4, max_size=12)):
        assert outcome(operation, view) == outcome(operation, model)
        assert view == model
        assert list(view) == sorted(model)
    assert getattr(Config.decode(message.encode_to_vec()), name) == model


def test_items_that_only_move_stay_live():
    computation = xla.HloComputationProto(
        instructions=[xla.HloInstructionProto(id=n) for n in range(4)]
    )
    third = computation.instructions[2]
    computation.instructions.reverse()
    computation.instructions = [i for i in computation.instructions if i.id]
    computation.instructions += [xla.HloInstructionProto(id=9)]
    third.name = "live"
    assert [(i.id, i.name) for i in computation.instructions] == [
        (3, ""),
        (2, "live"),
        (1, ""),
        (9, ""),
    ]


def test_assigning_a_map_replaces_it_whole_or_not_at_all():
    config = Config(analysis_allowance_map={"a": 1, "b": 2})
    for bad in ({"c": 3, "d": "4"}, {"c": 3, 4: 4}, [("c", 3)]):
        with pytest.raises(TypeError, match="analysis_allowance_map"):
            config.analysis_allowance_map = bad
    config.analysis_allowance_map = config.analysis_allowance_map
    assert config.analysis_allowance_map == {"a": 1, "b": 2}
    config.analysis_allowance_map = {"b": 3}
    assert config.analysis_allowance_map.popitem() == ("b", 3)
    assert not config.analysis_allowance_map


def test_setdefault_returns_the_live_value():
    config = Config()
    config.dot_config.setdefault("a", Config.Int64List()).vals.append(1)
    assert config.dot_config["a"].vals == [1]


@pytest.mark.parametrize(
    "edit",
    [
        lambda v: v.extend([3, "4"]),
        lambda v: v.insert(0, "4"),
        lambda v: v.append(None),
        lambda v: v.__setitem__(0, "4"),
        lambda v: v.__setitem__(slice(0, 1), [3, "4"]),
        lambda v: v.__setitem__(slice(None, None, -1), [3, "4"]),
    ],
)
def test_a_refused_list_edit_changes_nothing(edit):
    shape = xla.ShapeProto(dimensions=[1, 2])
    with pytest.raises(TypeError, match="xla.ShapeProto.dimensions"):
        edit(shape.dimensions)
    assert shape.dimensions == [1, 2]


def test_two_lists_swap():
    d = xla.DotDimensionNumbers(lhs_contracting_dimensions=[1], rhs_contracting_dimensions=[0, 2])
    d.lhs_contracting_dimensions, d.rhs_contracting_dimensions = (
        d.rhs_contracting_dimensions,
        d.lhs_contracting_dimensions,
    )
    assert (d.lhs_contracting_dimensions, d.rhs_contracting_dimensions) == ([0, 2], [1])


def test_a_loop_goes_on_over_a_list_that_is_assigned_meanwhile():
    shape = xla.ShapeProto(tuple_shapes=[xla.ShapeProto(dimensions=[n]) for n in range(4)])
    seen = []
    for item in shape.tuple_shapes:
        shape.tuple_shapes = [other for other in shape.tuple_shapes if other != item]
        seen += item.dimensions
    assert (seen, shape.tuple_shapes) == ([0, 1, 2, 3], [])


def test_a_swap_or_shuffle_item_by_item_gives_the_right_values_and_one_assignment_stays_live():
    shape = xla.ShapeProto(tuple_shapes=[xla.ShapeProto(dimensions=[n]) for n in range(9)])
    model = [item.clone() for item in shape.tuple_shapes]
    random.Random(1).shuffle(shape.tuple_shapes)
    random.Random(1).shuffle(model)
    assert shape.tuple_shapes == model
    held = shape.tuple_shapes[:]
    random.Random(2).shuffle(held)
    shape.tuple_shapes = held
    assert all(a.proto is b.proto for a, b in zip(held, shape.tuple_shapes, strict=True))


def test_a_search_stops_near_what_it_finds(monkeypatch):
    shape = xla.ShapeProto(tuple_shapes=[xla.ShapeProto(dimensions=[n]) for n in range(2000)])
    compared, equal = [], xla.ShapeProto.__eq__
    monkeypatch.setattr(xla.ShapeProto, "__eq__", lambda a, b: compared.append(a) or equal(a, b))
    shape.tuple_shapes.remove(xla.ShapeProto(dimensions=[3]))
    assert shape.tuple_shapes.index(xla.ShapeProto(dimensions=[1501]), 1500) == 1500
    assert 0 < len(compared) < 10


@pytest.mark.parametrize("count", [3, 1500])
def test_a_splice_of_any_size_keeps_its_neighbours_live(count):
    shape = xla.ShapeProto(tuple_shapes=[xla.ShapeProto(dimensions=[n]) for n in range(4)])
    a, b, _, d = shape.tuple_shapes
    shape.tuple_shapes[1:3] = [*[xla.ShapeProto()] * count, b]
    assert len(shape.tuple_shapes) == count + 3
    assert all(shape.tuple_shapes[n].proto is v.proto for n, v in [(0, a), (-2, b), (-1, d)])


def test_popitem_empties_maps_that_are_popped_in_turns():
    entries = {str(n): n for n in range(300)}
    configs = [Config(analysis_allowance_map=entries), Config(analysis_allowance_map={"x": 1})]
    popped = [configs[0].analysis_allowance_map.popitem() for _ in range(100)]
    assert configs[1].analysis_allowance_map.popitem() == ("x", 1)
    popped += [configs[0].analysis_allowance_map.popitem() for _ in range(200)]
    assert dict(popped) == entries
    with pytest.raises(KeyError, match="is empty"):
        configs[0].analysis_allowance_map.popitem()


def test_dropped_views_leak_no_memory():
    shapes = [xla.ShapeProto() for _ in range(20_000)]
    containers = [shape.proto.tuple_shapes for shape in shapes]  # Held, so that no id comes again.
    before = sum(type(thing) is weakref.ref for thing in gc.get_objects())
    assert not any(shape.tuple_shapes for shape in shapes)
    assert (
        sum(type(thing) is weakref.ref for thing in gc.get_objects()) - before < len(containers) / 2
    )
