"""Blocks that nest or fail, and what a block sees of plain edits."""

import sys
from contextlib import ExitStack, suppress
from itertools import count

import pytest
from support.programs import answers, chain, names, op, program, tuple_of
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


def test_a_block_that_leaves_a_computation_unfinished_is_undone():
    module = program()
    x = module.instruction("x")

    def change():
        with module.edit() as edit:
            edit.add_computation(xla.HloComputationProto(name="empty"))
            edit.replace_uses(x, edit.add("main", op("abs"), [x]))

    with pytest.raises(ContentError, match="'empty': root_id"):
        change()
    assert module.message == program().message


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.shape(m.instruction("sum")).dimensions.append(3),
        lambda m: m.instruction("c").literal.f32s.reverse(),
        lambda m: m.instruction("sum").proto.operand_ids.pop(),
        lambda m: m.message.schedule.sequences[3].instruction_ids.reverse(),
        lambda m: m.entry.instructions.reverse(),
        lambda m: m.entry.clear(),
        lambda m: m.message.computations.reverse(),
        lambda m: m.message.clear_field("schedule"),
        lambda m: m.message.merge(b"\xf8\x7f\x01"),
        lambda m: m.message.clone_from(chain(2).message),
    ],
)
def test_an_exception_undoes_any_plain_edit(change):
    module = program()
    with suppress(KeyError), module.edit():
        change(module)
        raise KeyError
    assert module.message.encode_to_vec() == program().message.encode_to_vec()
    assert answers(module) == answers(program())


def test_views_stay_live_through_an_exception():
    module = program()
    x, total, neg = (module.instruction(name) for name in ("x", "sum", "neg"))
    entry, inner_shape = module.entry, module.shape(neg)
    with suppress(KeyError), ExitStack() as stack:
        edit = stack.enter_context(module.edit())
        edit.replace_uses(x, added := edit.add("main", op("abs"), [x]))
        raise KeyError
    assert (module.users(x), module.parent(total)) == ([total], entry)
    assert added not in module.instructions()
    inner_shape.dimensions[0], total.name = 9, "total"
    assert (module.root("called").shape, entry.instructions[3].name) == (shape(9), "total")


def test_an_exception_in_an_inner_block_undoes_only_that():
    module, expected = program(), program()
    with expected.edit() as edit:
        wrap_outputs(expected, edit)
    with module.edit() as outer:
        wrap_outputs(module, outer)
        with suppress(KeyError), module.edit() as inner:
            call = module.instruction("call")
            inner.replace_uses(call, inner.add("main", op("sine"), [call]))
            raise KeyError
    assert module.message == expected.message


@pytest.mark.parametrize("was_asked", [False, True])
def test_a_block_sees_only_what_changes_inside_it(was_asked):
    module = program()
    if was_asked:
        answers(module)
    module.message.computations[2].instructions.reverse()
    before = module.message.clone()
    with module.edit():
        pass
    assert module.message == before


def test_a_computation_that_is_deleted_by_hand_loses_its_sequence():
    module = program()
    with module.edit():
        call = module.instruction("call")
        call.opcode, call.called_computation_ids = "negate", []
        del module.message.computations[1]
    assert list(module.message.schedule.sequences) == [3]


def test_edits_inside_shapes_reach_every_program_shape():
    module = program()
    with module.edit():
        for item in module.instructions():
            for array in item.shape.tuple_shapes or [item.shape]:
                array.element_type = xla.PrimitiveType.BF16
    for computation in module.computations():
        assert computation.program_shape.result == module.root(computation).shape
        assert computation.program_shape.parameters[0] == module.parameters(computation)[0].shape
    assert module.message.host_program_shape == module.entry.program_shape


def interrupted(work, moment):
    """Raises KeyboardInterrupt at the given call or line of the package. Says whether it did."""
    events, earlier = count(), sys.gettrace()

    def trace(frame, event, argument):
        in_package = frame.f_globals.get("__name__", "").startswith("xla_protos")
        if in_package and event in ("call", "line") and next(events) == moment:
            raise KeyboardInterrupt
        return trace if in_package else None

    sys.settrace(trace)
    try:
        work()
    except KeyboardInterrupt as error:
        interrupted.last_error = error  # As a notebook keeps it, with all of its frames.
        return True
    finally:
        sys.settrace(earlier)
    return next(events) > moment


def negate_products(module, error=None):
    with suppress(KeyError), module.edit() as edit:
        for old in module.instructions("multiply"):
            edit.replace_uses(old, edit.add(module.parent(old), op("negate"), [old]))
            edit.remove(edit.add(module.parent(old), op("abs"), [old]))
        if error:
            raise error


# An interrupt in a finalizer or in a closing generator is only reported.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.slow
@pytest.mark.parametrize("error", [None, KeyError])
def test_ctrl_c_at_any_moment_leaves_the_module_as_it_was_or_finished(error):
    holder = xla.HloProto(hlo_module=program().message)
    holder.buffer_assignment = xla.BufferAssignmentProto(
        buffer_allocations=[xla.BufferAllocationProto(size=8)]
    )
    finished = holder.clone()
    negate_products(hlo.Module(finished), error)
    outcomes = [(each, answers(hlo.Module(each.clone()))) for each in (holder, finished)]
    for moment in count(0, 3):
        module = hlo.Module(copy := holder.clone())
        if not interrupted(lambda: negate_products(module, error), moment):  # noqa: B023
            break
        assert (copy, answers(module)) in outcomes, moment
        if copy == holder:
            negate_products(module, error)
            assert copy == finished, moment
    assert moment > 1000


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_in_a_plain_edit_or_a_question_leaves_no_stale_answer():
    def work(module):
        total = module.instruction("sum")
        module.users(total)
        total.operand_ids[0] = total.operand_ids[1]
        total.name = "total"
        module.entry.instructions.append(op("abs", "new", id=99, operand_ids=[total.id]))
        module.users(total)

    for moment in count(0, 2):
        module = program()
        if not interrupted(lambda: work(module), moment):  # noqa: B023
            break
        assert answers(module) == answers(hlo.Module(module.message.clone())), moment
    assert moment > 100


@pytest.mark.parametrize("was_asked", [False, True])
def test_a_block_sees_edits_through_proto(was_asked):
    module = program()
    total, fusion = module.instruction("sum"), module.instruction("fusion")
    for change in (
        lambda: total.proto.operand_ids.__setitem__(1, fusion.id),
        lambda: module.entry.proto.instructions.append(
            op("abs", "new", id=99, operand_ids=[total.id]).proto
        ),
        lambda: module.message.proto.computations.sort(key=lambda each: -each.id),
        lambda: setattr(module.entry.proto, "name", "renamed"),
    ):
        if was_asked:
            answers(module)
        with module.edit():
            change()
        assert hlo.check(module) == []
        assert answers(module) == answers(hlo.Module(module.message.clone()))
