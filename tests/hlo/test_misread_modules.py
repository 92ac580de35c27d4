"""What XLA loads without complaint and then misreads: layouts and comparisons."""

import numpy as np
import pytest
from support import oracle

from xla_protos import ContentError, hlo, xla

jax = oracle.jax
Instruction = xla.HloInstructionProto
MATRIX = np.array([[4, 2, 1], [2, 5, 3], [1, 3, 6]], np.float32)
COLUMNS = """
HloModule columns
fused { p = ARRAY parameter(0)  ROOT absolute = ARRAY abs(p) }
called { q = ARRAY parameter(0)  ROOT negated = ARRAY negate(q) }
branch { r = ARRAY parameter(0)  ROOT floored = ARRAY floor(r) }
body { s = ARRAY parameter(0)  ROOT halved = ARRAY sqrt(s) }
condition { t = ARRAY parameter(0)  ROOT never = pred[] constant(false) }
ENTRY main {
  x = ARRAY parameter(0)
  which = s32[] parameter(1)
  fusion = ARRAY fusion(x), kind=kLoop, calls=fused
  call = ARRAY call(x), to_apply=called
  choice = ARRAY conditional(which, x), branch_computations={branch}
  loop = ARRAY while(x), condition=condition, body=body
  kernel = ARRAY custom-call(x), custom_call_target="f", operand_layout_constraints={ARRAY}
  pair = (ARRAY, ARRAY) tuple(x, kernel)
  second = ARRAY get-tuple-element(pair), index=1
  flat = f32[6]{0} bitcast(x)
  ROOT out = f32[6]{0} negate(flat)
}
""".replace("ARRAY", "f32[2,1,3]{0,1,2}")


def without_layout(shape):
    parts = list(map(without_layout, shape.tuple_shapes))
    return xla.ShapeProto(
        element_type=shape.element_type, dimensions=shape.dimensions, tuple_shapes=parts
    )


@pytest.mark.parametrize(
    ("transposed", "reported"),
    [
        ("x", ["fusion", "call", "choice", "loop", "kernel", "pair"]),
        ("p", ["fusion"]),
        ("absolute", ["fusion"]),
        ("negated", ["call"]),
        ("floored", ["choice"]),
        ("halved", ["loop"]),
        ("t", ["loop"]),
        ("second", ["second"]),
    ],
)
def test_check_names_each_reader_that_expects_another_layout(transposed, reported):
    module = oracle.parse(COLUMNS)
    layout = module.instruction(transposed).shape.layout
    layout.minor_to_major = [1, 0, 2]  # Only a dimension of size 1 has moved.
    assert hlo.check(module) == []
    layout.minor_to_major = [2, 1, 0]
    assert {problem.where for problem in hlo.check(module)} == set(reported)


def test_layouts_may_differ_before_xla_has_assigned_them():
    lowered = hlo.Module(oracle.lowered(jax.numpy.linalg.cholesky, [MATRIX]))
    assert hlo.check(lowered) == []


@pytest.mark.parametrize("name", ["fusion", "call", "choice", "loop", "pair", "second", "absolute"])
def test_a_new_instruction_with_no_layout_takes_that_of_its_source(name):
    module = oracle.parse(COLUMNS)
    old = module.instruction(name)
    new = old.clone()
    new.shape = without_layout(old.shape)
    with module.edit() as edit:
        added = edit.add(module.parent(old), new)
    for array in added.shape.tuple_shapes or [added.shape]:
        assert array.layout.minor_to_major == [0, 1, 2]
    assert hlo.check(module) == []


def test_an_instruction_in_a_copied_computation_takes_its_operands_layout():
    module = oracle.parse(COLUMNS)
    draft = module.computation("called").clone()
    draft.instructions[1].shape.layout = None
    with module.edit() as edit:
        root = module.root(edit.add_computation(draft))
    assert root.shape.layout.minor_to_major == [0, 1, 2]


def test_a_bitcast_is_never_handed_another_layout():
    module = oracle.parse(COLUMNS)
    x = module.instruction("x")
    with module.edit() as edit:
        new = Instruction(opcode="iota", dimensions=[0], shape=without_layout(x.shape))
        with pytest.raises(ContentError, match="the bitcast 'flat' reads 'x' by the layout"):
            edit.replace_uses(x, edit.add(module.entry, new))
    assert module.operands(module.instruction("flat")) == [x]


def cholesky_with_negated_factor(order):
    """Returns what XLA computes, and what `check` said of the module."""
    problems = []

    def negate_factor(module):
        [kernel] = module.instructions("custom-call")
        [factor] = [user for user in module.users(kernel) if user.tuple_index == 0]
        shape = without_layout(factor.shape)
        shape.layout = order and xla.LayoutProto(minor_to_major=order)
        with module.edit() as edit:
            negate = edit.add(module.entry, Instruction(opcode="negate", shape=shape), [factor])
            edit.replace_uses(factor, negate)
        problems.extend(hlo.check(module))

    with oracle.transforming(negate_factor):
        return np.asarray(jax.jit(lambda x: jax.numpy.linalg.cholesky(x))(MATRIX)), problems


@oracle.needs(0, 10, 2)
def test_negating_a_column_major_factor_with_no_layout_gives_its_negation():
    result, problems = cholesky_with_negated_factor(None)
    np.testing.assert_allclose(result, -np.linalg.cholesky(MATRIX), rtol=1e-5)
    assert problems == []


@oracle.needs(0, 10, 2)
def test_xla_transposes_the_operand_that_check_reports():
    result, [problem] = cholesky_with_negated_factor([1, 0])
    assert not np.allclose(result, -np.linalg.cholesky(MATRIX), rtol=1e-3)
    assert problem.message == "reads 'negate' by the layout [0, 1], but it has [1, 0]"


@oracle.needs(0, 10, 2)
@pytest.mark.parametrize(
    ("kind", "order", "is_total"),
    [
        ("FLOAT", "PARTIAL", False),
        ("TOTALORDER", "TOTAL", True),
        ("TOTALORDER", "", True),
        ("TOTALORDER", "PARTIAL", None),
        ("FLOAT", "TOTAL", None),
    ],
)
def test_xla_obeys_a_comparison_unless_check_reports_its_encodings(kind, order, is_total):
    zeros = np.float32(-0.0), np.float32(0.0)
    module = hlo.Module(oracle.lowered(lambda x, y: x < y, zeros))
    [compare] = module.instructions("compare")
    compare.comparison_type, compare.comparison_order = kind, order
    [[is_less]], problems = oracle.execute(module.message, *zeros), hlo.check(module)
    if is_total is None:
        assert ["which disagree" in problem.message for problem in problems] == [True]
    else:
        assert (bool(is_less), problems) == (is_total, [])
