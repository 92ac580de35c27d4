"""What names operands, parameters or callbacks by position follows an edit, or refuses it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import oracle
from support.programs import op, program, tuple_of

from xla_protos import ContentError, hlo, xla

jax = oracle.jax
KERNEL = """
HloModule kernel
ENTRY main {
  a = f32[2,3]{0,1} parameter(0)
  b = f32[2,3]{1,0} parameter(1)
  c = s32[4]{0} parameter(2)
  d = f32[5,6]{0,1} parameter(3)
  ROOT call = f32[2]{0} custom-call(a, b, c), custom_call_target="f",
    operand_layout_constraints={f32[2,3]{0,1}, f32[2,3]{1,0}, s32[4]{0}},
    operand_precision={highest,default,high},
    frontend_attributes={xla.no_invariant_operands="0,2",operands_memory_spaces="{1:7}"}
}
"""
CONSTRAINTS = {"a": "f32[2,3]{0,1}", "b": "f32[2,3]{1,0}", "c": "s32[4]{0}", "d": "f32[5,6]{1,0}"}


def constraints(call):
    return list(map(hlo.format_shape, call.operand_shapes_with_layout))


def with_operands(names, how="step", text=KERNEL):
    module = oracle.parse(text)
    call, operands = module.instruction("call"), list(map(module.instruction, names))
    with module.edit() as edit:
        if how == "step":
            edit.set_operands(call, operands)
        elif how == "copy":
            call = edit.add(module.entry, call, operands)
        else:
            call.operand_ids = [each.id for each in operands]
    assert hlo.check(module) == []
    assert call.name in oracle.text_of(module.message)
    return call


@given(
    st.permutations("abcd"),
    st.sampled_from([1, 2, 4]),
    st.sampled_from(["step", "copy", "by hand"]),
)
def test_each_list_follows_its_operands_as_they_come_and_go(order, count, how):
    names = order[:count]
    call = with_operands(names, how)
    assert constraints(call) == [CONSTRAINTS[name] for name in names]
    precisions = {"a": 2, "c": 1}
    assert call.precision_config.operand_precision == [precisions.get(name, 0) for name in names]
    assert dict(call.frontend_attributes.map) == {
        "xla.no_invariant_operands": ",".join(str(n) for n in range(count) if names[n] in "ac"),
        "operands_memory_spaces": f"{{{names.index('b')}:7}}" if "b" in names else "{}",
    }


@pytest.mark.parametrize("how", ["step", "copy", "by hand"])
def test_a_kernel_expects_the_same_layout_of_whatever_is_passed_in_its_place(how):
    call = with_operands("dac", how)
    assert constraints(call) == ["f32[5,6]{0,1}", "f32[2,3]{1,0}", "s32[4]{0}"]
    assert call.frontend_attributes.map["xla.no_invariant_operands"] == "1,2"
    assert call.frontend_attributes.map["operands_memory_spaces"] == "{1:7}"


def test_a_list_that_the_block_writes_stays():
    module = oracle.parse(KERNEL)
    call = module.instruction("call")
    with module.edit():
        del call.operand_ids[0]
        call.frontend_attributes.map["xla.no_invariant_operands"] = "0"
    assert call.frontend_attributes.map["xla.no_invariant_operands"] == "0"
    assert constraints(call) == [CONSTRAINTS["b"], CONSTRAINTS["c"]]


def test_check_reports_constraints_for_another_number_of_operands():
    module = oracle.parse(KERNEL)
    module.instruction("call").operand_ids.pop()
    [problem] = hlo.check(module)
    assert str(problem) == "call: has 3 operand_shapes_with_layout for 2 operands"


@pytest.mark.parametrize("how", ["step", "copy", "by hand"])
def test_a_sharding_rule_refuses_another_number_of_operands(how):
    text = KERNEL.replace("operands_memory_spaces", "xla.sdy.sharding_rule")
    with pytest.raises(ContentError, match="sharding_rule of 'call' has an item for each operand"):
        with_operands("ab", how, text)
    assert len(with_operands("bac", how, text).operand_ids) == 3


@oracle.needs(0, 10, 2)
def test_xla_runs_an_ffi_call_whose_operands_came_went_and_grew():
    """LAPACK's solver takes both matrices in column-major order."""
    lower = np.tril(np.arange(1, 10, dtype=np.float32).reshape(3, 3))
    narrow, wide = np.ones((3, 2), np.float32), np.arange(12, dtype=np.float32).reshape(3, 4)

    def solve(a, b, other):
        solved = jax.lax.linalg.triangular_solve(a, b, left_side=True, lower=True)
        return solved, other

    module = hlo.Module(oracle.lowered(solve, [lower, narrow, wide]))
    [call] = [i for i in module.instructions("custom-call") if "trsm" in i.custom_call_target]
    a, b, other = module.parameters(module.entry)
    with module.edit() as edit:
        draft = call.clone()
        draft.frontend_attributes, draft.shape.dimensions = None, [3, 4]
        added = edit.add(module.entry, draft, [a, b])
        edit.set_operands(added, [a, b, a])
        edit.set_operands(added, [a, b])
        edit.set_operands(added, [a, other])
        edit.set_root(added)
    [[solved]] = oracle.execute(module.message, lower, narrow, wide)
    np.testing.assert_allclose(solved, np.linalg.solve(lower, wide), atol=1e-5)


def test_the_alias_of_a_call_follows_its_operand():
    module = oracle.parse("""HloModule m
    called {
      unused = s32[] parameter(0)
      p = f32[2] parameter(1)
      ROOT negated = f32[2] negate(p)
    }
    ENTRY main {
      n = s32[] parameter(0)
      x = f32[2] parameter(1)
      ROOT call = f32[2] call(n, x), to_apply=called
    }""")
    call = module.instruction("call")
    call.output_operand_aliasing = [xla.OutputOperandAliasing(operand_index=1)]
    with module.edit() as edit:
        edit.set_operands(call, [module.instruction("x")])
        edit.remove(module.instruction("unused"))
    assert [alias.operand_index for alias in call.output_operand_aliasing] == [0]
    assert hlo.check(module) == []
    assert "%call = " in oracle.text_of(module.message)  # XLA prints no alias of a call.
    call.output_operand_aliasing[0].operand_index = 1
    assert "has no operand 1" in hlo.check(module)[0].message


def add_parameter(module, edit):
    edit.add(module.entry, op("parameter"))


def swap_outputs(module, edit):
    outputs = module.operands(module.root(module.entry))[::-1]
    edit.set_root(edit.add(module.entry, tuple_of(outputs), outputs))


@pytest.mark.parametrize(
    ("name", "moves", "leaves"),
    [
        ("arg_layout_modes", add_parameter, swap_outputs),
        ("xla.sdy.tuple_args_shardings", add_parameter, swap_outputs),
        ("out_memory_spaces", swap_outputs, add_parameter),
    ],
)
def test_a_modules_list_refuses_an_edit_that_moves_what_it_lists(name, moves, leaves):
    module = program()
    attributes = module.message.mutable_frontend_attributes().map
    attributes[name] = "0;5"
    with module.edit() as edit:
        leaves(module, edit)
    with pytest.raises(ContentError, match=f"{name} has an item for each"), module.edit() as edit:
        moves(module, edit)
    with module.edit() as edit:
        moves(module, edit)
        module.message.frontend_attributes.map[name] = "5;0"
    assert module.message.frontend_attributes.map[name] == "5;0"


def by_callback(x):
    return jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x)


def printing(x):
    jax.debug.print("{}", x)
    return x


@pytest.mark.parametrize("function", [by_callback, printing])
def test_a_callback_is_copied_only_within_its_own_module(function):
    source, target = (hlo.Module(oracle.lowered(function, [np.float32(1)])) for _ in range(2))
    [call] = [i for i in source.instructions("custom-call") if "python" in i.custom_call_target]
    before = target.message.clone()
    with target.edit() as edit:
        with pytest.raises(ContentError, match="calls Python by a number"):
            edit.add_computation(source.entry, from_module=source)
        with pytest.raises(ContentError, match="calls Python by a number"):
            edit.add(target.entry, call, target.parameters(target.entry), from_module=source)
    assert target.message == before
    assert hlo.check(hlo.extract(source, call)) == []
    with source.edit() as edit:
        copy = edit.add(source.parent(call), call, from_module=source)
    assert source.backend_config(copy) == source.backend_config(call)


@oracle.needs(0, 10, 2)
def test_xla_runs_the_same_function_for_a_copy_of_a_callback():
    def call_twice(module):
        [call] = module.instructions("custom-call")
        with module.edit() as edit:
            [result] = module.users(call) if call.shape.tuple_shapes else [call]
            again = edit.add(module.entry, call, [result])
            edit.set_root(again if result == call else edit.add(module.entry, result, [again]))

    with oracle.transforming(call_twice):
        twice = jax.jit(lambda x: by_callback(x))(np.float32(1))
    np.testing.assert_allclose(twice, np.sin(np.sin(1)), rtol=1e-6)
