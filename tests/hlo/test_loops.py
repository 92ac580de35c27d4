"""A loop's count, worked out from its counter, against the loop as it really runs."""

import operator

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CHECKOUT, oracle
from support.oracle import jax, np

from xla_protos import hlo, literals, xla

LOOP = """HloModule m
body {{
  s = ({t}[], s32[]) parameter(0)
  i = {t}[] get-tuple-element(s), index=0
  n = s32[] get-tuple-element(s), index=1
  step = {t}[] constant({step})
  one = s32[] constant(1)
  moved = {t}[] {move}(i, step)
  work = s32[] add(n, one)
  ROOT next = ({t}[], s32[]) tuple(moved, work)
}}
test {{
  state = ({t}[], s32[]) parameter(0)
  j = {t}[] get-tuple-element(state), index=0
  bound = {t}[] constant({bound})
  ROOT more = pred[] compare({operands}), direction={direction}
}}
ENTRY main {{
  start = {t}[] constant({start})
  zero = s32[] constant(0)
  first = ({t}[], s32[]) tuple(start, zero)
  loop = ({t}[], s32[]) while(first), condition=test, body=body
  ROOT trips = s32[] get-tuple-element(loop), index=1
}}"""


def loop(start, step, direction, bound, t="s32", move="add", operands="j, bound"):
    return oracle.parse(LOOP.format(**locals()))


def trips(module):
    return module.run_count(module.instruction("work"))


@given(
    st.sampled_from([("s8", np.int8), ("u8", np.uint8)]),
    st.tuples(*[st.integers(0, 255) | st.integers(0, 9) | st.integers(250, 255)] * 3),
    st.sampled_from(["LT", "LE", "GT", "GE", "EQ", "NE"]),
    st.sampled_from([("add", np.add), ("subtract", np.subtract)]),
    st.booleans(),
)
def test_a_narrow_counter_wraps_as_in_numpy(element, numbers, direction, move, is_mirrored):
    start, step, bound = np.array(numbers).astype(element[1])
    holds, value, expected = getattr(operator, direction.lower()), start, None
    for count in range(257):
        if not (holds(bound, value) if is_mirrored else holds(value, bound)):
            expected = count
            break
        value = move[1](value, step)
    operands = "bound, j" if is_mirrored else "j, bound"
    assert trips(loop(start, step, direction, bound, element[0], move[0], operands)) == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((3, 4, "LT", 20), 5),
        ((10, -1, "GE", 0), 11),
        ((5, 1, "LT", 5), 0),
        ((2**31 - 3, 1, "GT", 0), 3),
        ((32000, 100, "GT", 0, "s16"), 8),
    ],
)
def test_the_count_is_what_xla_runs(arguments, expected):
    module = loop(*arguments)
    assert trips(module) == expected == oracle.execute(module.message)[0][0]


def test_a_long_loop_is_not_simulated():
    assert trips(loop(0, 3, "LT", 3 * 10**15, "s64")) == 10**15


def test_a_stated_count_yields_to_the_loop():
    for arguments, expected in [((0, 1, "LT", 4), 4), ((0, 1, "LE", 2**31 - 1), None)]:
        module = loop(*arguments)
        module.set_config(module.instruction("loop"), b'{"known_trip_count":{"n":"7"}}')
        assert trips(module) == expected


def test_a_loop_from_a_tpu_states_no_count():
    module = hlo.load(CHECKOUT / "tests/costs/data/tpu_scan_no_trip_count.hlo")
    assert module.run_count(module.instruction("total")) == 12


def nested(x):
    def layer(x, _):
        return jax.lax.fori_loop(0, 7, lambda _, y: jax.numpy.sin(y), x), None

    return jax.lax.scan(layer, x, None, length=3, reverse=True)[0]


def carried(x):
    """The inner loop's bound and step are parts of the outer loop's state."""

    def inner(state):
        i, bound, step, x = state
        more, move = (lambda s: s[0] < s[1]), (lambda s: (s[0] + s[2], *s[1:3], jax.lax.sin(s[3])))
        return i + 1, bound, step, jax.lax.while_loop(more, move, (0, bound, step, x))[3]

    return jax.lax.while_loop(lambda state: state[0] < 3, inner, (0, 14, 2, x))[3]


@pytest.mark.parametrize("function", [nested, carried])
@pytest.mark.parametrize("stage", [oracle.lowered, oracle.compiled])
def test_nested_loops_from_jax(function, stage):
    module = hlo.Module(stage(function, [np.ones((40, 40), np.float32)]))
    assert [module.run_count(sine) for sine in module.instructions("sine")] == [21]


def test_a_changed_bound_shows_at_once():
    module = hlo.Module(oracle.compiled(nested, [np.ones((40, 40), np.float32)]))
    for constant in module.instructions("constant"):
        if constant.literal == literals.from_numpy(np.int32(7)):
            constant.literal.s32s = [4]
    assert [module.run_count(sine) for sine in module.instructions("sine")] == [12]


def test_a_bound_that_is_an_argument_has_no_count():
    def repeat(x, n):
        return jax.lax.fori_loop(0, n, lambda _, y: jax.numpy.sin(y), x)

    module = hlo.Module(oracle.lowered(repeat, [np.float32(1), np.int32(3)]))
    module.set_config(module.instructions("while")[0], b'{"known_trip_count":{"n":"3"}}')
    assert module.run_count(module.instructions("sine")[0]) is None


def test_a_function_that_is_called_with_two_bounds_has_no_count():
    repeat = jax.jit(lambda x, n: jax.lax.fori_loop(0, n, lambda _, y: jax.numpy.sin(y), x))
    for second, expected in (3, 6), (4, None):
        module = hlo.Module(oracle.lowered(lambda x, n=second: repeat(repeat(x, 3), n), [1.0]))
        counts = [module.run_count(sine) for sine in module.instructions("sine")]
        assert counts == [expected] or sorted(counts) == [3, second]  # If JAX shares no code.


def test_a_cycle_or_a_missing_operand_gives_no_count():
    module = loop(0, 1, "LT", 4)
    moved = module.instruction("moved")
    moved.operand_ids = [moved.id, moved.id]
    assert trips(module) is None
    module = loop(0, 1, "LT", 4)
    module.instruction("more").operand_ids = []
    assert trips(module) is None
    module = loop(0, 1, "LT", 4)
    module.instruction("bound").literal = xla.LiteralProto()
    assert trips(module) is None
