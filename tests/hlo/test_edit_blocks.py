"""Blocks that nest or fail, and what a block sees of plain edits."""

import pytest
from support.programs import chain, names, op, program, tuple_of
from support.samples import shape

from xla_protos import ContentError, hlo, xla


def wrap_outputs(module, edit):
    root = module.root("main")
    edit.set_root(edit.add("main", tuple_of([root]), [root]))


@pytest.mark.parametrize("second", [lambda m: m, lambda m: hlo.Module(m.message)])
def test_a_block_inside_another_is_a_part_of_it(second):
    module = program()
    with module.edit() as outer:
        wrap_outputs(module, outer)
        with second(module).edit() as inner:
            wrap_outputs(module, inner)
        with pytest.raises(RuntimeError, match="only inside"):
            wrap_outputs(module, inner)
        with outer:
            wrap_outputs(module, outer)
        wrap_outputs(module, outer)
    assert module.message.input_output_alias.entries[0].output_shape_index == [0, 0, 0, 0, 1]
    assert hlo.check(module) == []


def test_a_plain_edit_is_restored_in_a_computation_that_no_one_asked_about():
    module = program()
    with module.edit():
        called = module.message.computations[1]
        called.instructions[0].shape = shape(7)
    assert called.program_shape.parameters == [shape(7)]


def test_a_computation_left_unfinished_does_not_keep_the_others_from_being_restored():
    module = program()
    x = module.instruction("x")

    def change():
        with module.edit() as edit:
            edit.add_computation(xla.HloComputationProto(name="empty"))
            edit.replace_uses(x, edit.add("main", op("abs"), [x]))

    with pytest.raises(ContentError, match="'empty': root_id"):
        change()
    assert [problem.where for problem in hlo.check(module)] == ["empty"]
    with module.edit() as edit:
        edit.remove_computation("empty")
    assert hlo.check(module) == []


def test_replacing_an_operand_shows_in_every_module_and_keeps_cycles_out():
    module = chain(3)
    other = hlo.Module(module.message)
    start, first, second, last = module.instructions()
    assert names(other.users(start)) == ["n1", "n2", "n3"]
    with module.edit() as edit:
        edit.set_operands(last, [second, start])
        edit.replace_uses(start, early := edit.add("main", op("abs", "early"), [start]))
        edit.replace_uses(first, early)
        with pytest.raises(ContentError, match="cycle"):
            edit.set_operands(early, [second])
    for each in (module, other):
        assert names(each.operands(second)) == ["early", "early"]
        assert (names(each.users(start)), each.users(first)) == (["early"], [])


def test_parameters_move_down_together_and_a_new_one_inherits_nothing():
    module = program()
    x, y = module.parameters("main")
    with module.edit() as edit:
        z = edit.add("main", op("parameter", "z"))
        for old in (y, x):
            edit.replace_uses(old, z)
            edit.remove(old)
        edit.add("main", op("parameter", "w", parameter_number=1))
        copy = edit.add_computation(module.entry)
    for computation in (module.entry, copy):
        assert [p.parameter_number for p in module.parameters(computation)] == [0, 1]
    assert module.message.host_program_shape.parameter_names == ["z", "w"]
    assert module.message.input_output_alias.entries == []
    assert hlo.check(module) == []
