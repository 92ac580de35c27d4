"""A block keeps a trip count that the loop bears out, and `check` reports a false one."""

import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import oracle
from support.programs import insert, set_constant

from xla_protos import ContentError, hlo, xla

jax = oracle.jax
COUNT = '{"known_trip_count":{"n":"10"},"known_induction_variable":{"tuple_index":"0"},"tpu":1}'
LOOP = """
HloModule loop
body {
  state = (s32[], f32[]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  x = f32[] get-tuple-element(state), index=1
  step = s32[] constant(1)
  factor = f32[] constant(2)
  next = s32[] add(i, step)
  scaled = f32[] multiply(x, factor)
  ROOT new_state = (s32[], f32[]) tuple(next, scaled)
}
condition {
  seen = (s32[], f32[]) parameter(0)
  j = s32[] get-tuple-element(seen), index=0
  bound = s32[] constant(10)
  ROOT less = pred[] compare(j, bound), direction=LT
}
ENTRY main {
  input = f32[] parameter(0)
  start = s32[] constant(0)
  first = s32[] copy(start)
  initial = (s32[], f32[]) tuple(first, input)
  loop = (s32[], f32[]) while(initial), condition=condition, body=body, backend_config=COUNT
  ROOT result = f32[] get-tuple-element(loop), index=1
}
""".replace("COUNT", COUNT)


def configs(module):
    return [json.loads(module.backend_config(loop)) for loop in module.instructions("while")]


def set_field(name, field, value):
    return lambda module, edit: setattr(module.instruction(name), field, value)


@pytest.mark.parametrize(
    ("change", "is_kept"),
    [
        (set_constant("bound", 3), False),
        (set_constant("step", 2), False),
        (set_constant("start", 5), False),
        (set_field("less", "comparison_direction", "LE"), False),
        (set_field("next", "opcode", "multiply"), False),
        (insert("negate", "j"), False),
        (insert("negate", "first"), True),  # The counter still starts at 0.
        (set_constant("factor", 3), True),
        (insert("negate", "scaled"), True),
        (insert("negate", "input"), True),
        (set_field("next", "name", "renamed"), True),
    ],
)
def test_the_count_stays_only_if_it_is_still_true(change, is_kept):
    module = oracle.parse(LOOP)
    with module.edit() as edit:
        change(module, edit)
    assert configs(module) == [json.loads(COUNT) if is_kept else {"tpu": 1}]


def test_a_true_count_that_the_edit_sets_stays():
    module = oracle.parse(LOOP)
    count = xla.WhileLoopBackendConfig.from_text("known_trip_count { n: 3 }")
    with module.edit() as edit:
        set_constant("bound", 3)(module, edit)
        module.set_config(module.instruction("loop"), count)
    assert configs(module) == [{"known_trip_count": {"n": "3"}}]


def test_a_later_pass_outdates_the_count_that_an_earlier_pass_set():
    module = oracle.parse(LOOP)
    count = xla.WhileLoopBackendConfig.from_text("known_trip_count { n: 5 }")
    with module.edit():
        with module.edit() as edit:
            set_constant("bound", 5)(module, edit)
            module.set_config(module.instruction("loop"), count)
        with module.edit() as edit:
            set_constant("bound", 3)(module, edit)
    assert module.backend_config(module.instruction("loop")) == b""


def test_an_undone_count_does_not_make_the_old_one_look_set():
    module = oracle.parse(LOOP)
    count = xla.WhileLoopBackendConfig.from_text("known_trip_count { n: 5 }")
    with module.edit() as edit:
        with suppress(KeyError), module.edit():
            module.set_config(module.instruction("loop"), count)
            with module.edit():
                pass
            raise KeyError
        set_constant("bound", 3)(module, edit)
    assert configs(module) == [{"tpu": 1}]


@pytest.mark.parametrize(
    "copy",
    [
        lambda m, edit: edit.add(m.entry, m.instruction("loop")),
        lambda m, edit: edit.add_computation(m.entry),
        lambda m, edit: edit.add_computation(m.entry, from_module=m),
    ],
)
def test_copying_a_changed_loop_keeps_neither_count(copy):
    module = oracle.parse(LOOP)
    with module.edit() as edit:
        set_constant("bound", 3)(module, edit)
        copy(module, edit)
    assert configs(module) == [{"tpu": 1}] * 2


@pytest.mark.parametrize("part_of", [slice(-1), slice(None)])
def test_a_loop_that_leaves_an_open_block_takes_no_stale_count_along(part_of):
    module = oracle.parse(LOOP)
    with module.edit() as edit:
        set_constant("bound", 3)(module, edit)
        part = hlo.extract(module, module.entry.instructions[part_of])
    assert configs(part) == [{"tpu": 1}]


def test_a_count_goes_by_the_numbers_that_parameters_end_with():
    called = LOOP.replace("ENTRY main {", "called {\n  dead = s32[] parameter(1)")
    called = called.replace("s32[] constant(0)", "s32[] parameter(2)\n  last = s32[] parameter(3)")
    module = oracle.parse(
        called
        + """ENTRY main {
          value = f32[] parameter(0)
          zero = s32[] constant(0)
          five = s32[] constant(5)
          ROOT call = f32[] call(value, zero, zero, zero), to_apply=called
        }"""
    )
    with module.edit() as edit:
        operands = map(module.instruction, ["value", "five", "zero"])
        edit.set_operands(module.instruction("call"), operands)
        edit.remove(module.instruction("dead"))
    assert configs(module) == [{"tpu": 1}]


def test_a_copy_keeps_the_count_only_with_its_initial_value():
    module, host = (
        oracle.parse(LOOP),
        oracle.parse("HloModule m ENTRY e { ROOT p = f32[] parameter(0) }"),
    )
    with host.edit() as edit:
        edit.add_computation(module.entry, from_module=module)
    assert configs(host) == [json.loads(COUNT)]
    loop = module.instruction("loop")
    assert configs(hlo.extract(module, loop)) == [{"tpu": 1}]
    with_start = [module.instruction(name) for name in ("start", "first", "initial", "loop")]
    assert configs(hlo.extract(module, with_start)) == [json.loads(COUNT)]
    with module.edit() as edit:
        edit.add(module.entry, loop, [loop])
    assert configs(module) == [json.loads(COUNT), {"tpu": 1}]
    assert len(module.computations()) == 5  # A compiled loop must not share its body.


def test_a_loop_of_another_form_keeps_its_count_until_a_value_changes():
    module = oracle.parse(LOOP.replace("add(i, step)", "maximum(i, step)"))
    with module.edit() as edit:
        set_field("next", "name", "renamed")(module, edit)
        module.instruction("scaled").control_predecessor_ids = [module.instruction("step").id]
    assert (configs(module), hlo.check(module)) == ([json.loads(COUNT)], [])
    with module.edit() as edit:
        set_constant("factor", 3)(module, edit)
    assert configs(module) == [{"tpu": 1}]


@pytest.mark.parametrize(
    ("key", "value", "is_kept"),
    [
        ("known_init_step", {"step": "1"}, True),
        ("knownInitStep", {"init": "0", "step": "2"}, False),
        ("known_induction_variable", {"tuple_index": "1"}, False),
        ("dynamic_variables", [{"tuple_index": "0"}], True),
        ("dynamic_variables", [{"tuple_index": "0", "init": "1"}], False),
        ("dynamic_variables", [{"tuple_index": "1"}], False),
        ("dynamic_variable_tuple_indices", ["0"], True),
        ("dynamic_variable_tuple_indices", ["1"], False),
        ("dynamic_variable_tuple_indices", 7, False),
    ],
)
def test_each_statement_about_a_counter_is_held_against_the_loop(key, value, is_kept):
    count = {"known_trip_count": {"n": "10"}}
    module = oracle.parse(LOOP.replace(COUNT, json.dumps(count | {key: value})))
    with module.edit() as edit:
        set_constant("factor", 3)(module, edit)
    assert configs(module) == [count | {key: value} if is_kept else count]


@pytest.mark.parametrize(
    ("old", "new", "truth"),
    [
        ("constant(10)", "constant(4)", "4"),
        ("s32[] constant(1)", "s32[] constant(3)", "4"),
        ("s32[] constant(0)", "s32[] parameter(1)", "no fixed count"),
    ],
)
def test_check_reports_a_count_that_the_text_has_made_false(old, new, truth):
    [problem] = hlo.check(oracle.parse(LOOP.replace(old, new)))
    assert str(problem) == f"loop: has the known_trip_count 10, but its condition gives {truth}"


def test_check_sees_a_count_that_an_edit_through_proto_has_made_false():
    module = oracle.parse(LOOP)
    assert module.run_count(module.instruction("next")) == 10
    module.instruction("next").proto.operand_ids[1] = module.instruction("i").id
    assert hlo.check(module) == []  # It can't read `i + i`, and so can't say.
    module.instruction("next").proto.operand_ids[1] = module.instruction("step").id
    module.instruction("less").proto.operand_ids.reverse()
    assert [problem.where for problem in hlo.check(module)] == ["loop"]


@pytest.mark.parametrize("unroll", [1, 2, 3])
@pytest.mark.parametrize("reverse", [False, True])
def test_the_counts_that_xla_states_pass_check_and_survive_an_edit(unroll, reverse):
    def loss(x, rows):
        def layer(x, row):
            return jax.lax.fori_loop(2, 9, lambda _, y: jax.numpy.sin(y * row), x), x.sum()

        return jax.lax.scan(layer, x, rows, unroll=unroll, reverse=reverse)[1].sum()

    arguments = np.ones((40, 40), np.float32), np.ones((7, 40), np.float32)
    module = hlo.Module(oracle.compiled(jax.grad(loss), arguments))
    stated = configs(module)
    assert all("known_trip_count" in config for config in stated)
    assert hlo.check(module) == []
    with module.edit() as edit:
        insert("negate", module.instructions("sine")[0].name)(module, edit)
    assert configs(module) == stated != []


@oracle.needs(0, 10, 2)
def test_xla_runs_the_stale_count_that_check_reports():
    problems = []

    def change_outside_a_block(module):
        for constant in module.instructions("constant"):
            if constant.literal.s32s == [7]:
                constant.literal.s32s[0] = 4
        problems.extend(problem.message for problem in hlo.check(module))

    def nested(x):
        def inner(_, x):
            return jax.lax.fori_loop(0, 7, lambda _, y: y * 2, x)

        return jax.lax.fori_loop(0, 2, inner, x)

    with oracle.transforming(change_outside_a_block):
        doubled = jax.jit(nested)(np.ones((48, 48), np.float32))
    assert doubled[0, 0] == 2**14
    assert problems == ["has the known_trip_count 7, but its condition gives 4"]


@oracle.needs(0, 10, 2)
def test_run_refuses_a_false_count_until_a_block_has_dropped_it():
    module = oracle.parse(LOOP.replace(',"tpu":1', "").replace("constant(10)", "constant(4)"))
    with pytest.raises(ContentError, match="has the known_trip_count 10"):
        hlo.run(module, np.float32(1))
    with module.edit() as edit:
        set_constant("factor", 3)(module, edit)
    assert hlo.run(module, np.float32(1)) == [3**4]


@given(st.randoms(use_true_random=True))
def test_no_series_of_passes_leaves_a_false_count(random):
    module = oracle.parse(LOOP)

    def bound_of(loop):
        condition = module.called_computations(loop)[1]
        return module.operands(module.root(condition))[1].literal.s32s

    def take_steps(edit, depth):
        for _ in range(random.randrange(4)):
            loop, step = random.choice(module.instructions("while")), random.randrange(6)
            if step == 0:
                bound_of(loop)[0] = random.choice([3, 5, 10])
            elif step == 1:
                with module.edit():
                    module.set_config(loop, b'{"known_trip_count":{"n":%d}}' % bound_of(loop)[0])
            elif step == 2:
                edit.add(module.parent(loop), loop)
            elif step == 3:
                edit.add_computation(module.parent(loop))
            elif depth < 3:
                with suppress(KeyError), module.edit() as inner:
                    take_steps(inner, depth + 1)
                    if step == 4:
                        raise KeyError

    for _ in range(3):
        with module.edit() as edit:
            take_steps(edit, 0)
        for loop in module.instructions("while"):
            known = json.loads(module.backend_config(loop) or "{}").get("known_trip_count")
            assert known is None or int(known["n"]) == bound_of(loop)[0]


@oracle.needs(0, 10, 2)
@pytest.mark.parametrize(("old", "new", "runs"), [(10, 3, 3), (1, 4, 3), (99, 99, 10)])
def test_xla_runs_a_changed_loop_as_often_as_it_now_says(old, new, runs):
    def change(module):
        with module.edit():
            for constant in module.instructions("constant"):
                if constant.literal.s32s == [old]:
                    constant.literal.s32s[0] = new

    with oracle.transforming(change):
        doubled = jax.jit(lambda x: jax.lax.fori_loop(0, 10, lambda _, y: y * 2, x))(np.float32(1))
    assert doubled == 2**runs
