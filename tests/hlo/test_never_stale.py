"""Edits made through the wrappers show in every Module at once, at little cost."""

import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.programs import STYLES, answers, chain, names, op, program, tuple_of

from xla_protos import NotFoundError, hlo, xla
from xla_protos._core.wrappers.watching import WATCHERS


def plain_edit(message, random):
    if not message.computations:
        message.merge(program().message.encode_to_vec())
    computations = message.computations
    computation = random.choice(computations)
    items = computation.instructions
    if not items:
        items.append(op("parameter", "only"))
    item, other, place = random.choice(items), random.choice(items), random.randrange(len(items))
    number = random.choice([other.id, other.id & 0xFFFFFFFF, random.randrange(40)])
    new = op("negate", f"new{random.randrange(9)}", id=random.randrange(40), operand_ids=[other.id])
    spare = program(random.choice(list(STYLES))).message
    random.choice(
        [
            lambda: setattr(item, "name", random.choice([other.name, new.name])),
            lambda: setattr(item, "id", number),
            lambda: setattr(item, "opcode", random.choice(["parameter", "fusion"])),
            lambda: setattr(item, "operand_ids", [number, other.id]),
            lambda: item.operand_ids.append(number),
            lambda: item.operand_ids.reverse(),
            lambda: item.control_predecessor_ids.insert(0, number),
            lambda: item.called_computation_ids.append(random.choice(computations).id),
            lambda: item.clear_field("operand_ids"),
            lambda: item.clear(),
            lambda: item.clone_from(new),
            lambda: item.merge(new.encode_to_vec()),
            lambda: items.append(new),
            lambda: items.extend([new, other]),
            lambda: items.insert(place, new),
            lambda: items.pop(place),
            lambda: items.__setitem__(place, new),
            lambda: items.__setitem__(slice(place, place + 2), [new, item]),
            lambda: items.__delitem__(slice(place, None, 2)),
            lambda: items.reverse(),
            lambda: items.sort(key=lambda each: each.name),
            lambda: setattr(computation, "instructions", [*items[1:], new]),
            lambda: setattr(computation, "id", random.randrange(5)),
            lambda: setattr(computation, "name", random.choice(["main", "other"])),
            lambda: setattr(computation, "root_id", number),
            lambda: computation.clear_field("instructions"),
            lambda: computation.clone_from(spare.computations[2]),
            lambda: computation.merge(xla.HloComputationProto(instructions=[new]).encode_to_vec()),
            lambda: computations.insert(random.randrange(3), spare.computations[1]),
            lambda: computations.pop(random.randrange(len(computations))),
            lambda: computations.reverse(),
            lambda: setattr(message, "entry_computation_id", computation.id),
            lambda: message.clone_from(spare),
            lambda: message.clear_field("computations"),
        ]
    )()


@given(st.sampled_from(list(STYLES)), st.randoms(use_true_random=True))
def test_after_any_edits_every_answer_is_a_fresh_modules(style, random):
    module = program(style)
    message = module.message
    second = hlo.Module(message)
    for _ in range(8):
        for _ in range(random.randrange(3)):
            plain_edit(message, random)
        asked = random.choice([module, second])
        assert answers(asked) == answers(hlo.Module(message.clone()))


def test_a_merge_into_the_holder_shows():
    holder = xla.HloProto(hlo_module=program().message)
    module = hlo.Module(holder)
    assert len(module.computations()) == 3
    more = xla.HloModuleProto(computations=[xla.HloComputationProto(name="more", id=9)])
    holder.merge(xla.HloProto(hlo_module=more).encode_to_vec())
    assert module.computation(9).name == "more"


def test_an_instruction_that_left_is_not_the_modules():
    module = program()
    out = module.instruction("out")
    module.entry.instructions.pop()
    assert module.users(module.instruction("call")) == []
    with pytest.raises(NotFoundError, match="'out' .* removed"):
        module.operands(out)


def test_users_keep_stored_order_through_many_insertions_at_one_place():
    module = chain(2)
    first = module.instruction("n0")
    for n in range(80):
        module.entry.instructions.insert(2, op("abs", f"a{n}", id=9 + n, operand_ids=[first.id]))
        assert module.users(first) == module.entry.instructions[1:]


def test_the_last_module_takes_its_entries_along_without_the_collector():
    gc.collect()
    gc.disable()
    try:
        before, module = len(WATCHERS), program()
        second = hlo.Module(module.message)
        answers(module), answers(second)
        with module.edit() as edit:
            x, total = module.instruction("x"), module.instruction("sum")
            edit.set_operands(total, [x, edit.add("main", op("abs"), [x])])
        first = weakref.ref(module)
        del module, edit
        assert first() is None
        x.name = "renamed"
        assert names(second.parameters("main")) == ["renamed", "y"]
        assert second.instruction("renamed") == x
        del second
        assert len(WATCHERS) == before
    finally:
        gc.enable()


def lines_run(work, *arguments):
    """Counts work without a clock."""
    lines, earlier = 0, sys.gettrace()

    def trace(frame, event, argument):
        nonlocal lines
        lines += "xla_protos" in frame.f_code.co_filename
        return trace

    sys.settrace(trace)
    try:
        work(*arguments)
    finally:
        sys.settrace(earlier)
    return lines


def rename(module, edit, item):
    item.name += "x"
    assert module.instruction(item.name).id == item.id


def rewire(module, edit, item):
    item.operand_ids[1] = item.operand_ids[0]
    module.users(item)


def append(module, edit, item):
    module.entry.instructions.append(
        op("abs", f"a{item.id}", id=item.id + 999, operand_ids=[item.id])
    )
    assert module.users(item)[-1].opcode == "abs"


def replace(module, edit, item):
    first, second = module.operands(item)
    edit.replace_uses(
        item, edit.add("main", op("subtract"), [edit.add("main", op("abs"), [first]), second])
    )
    edit.remove(item)


def pile_up(module, edit, item):
    start = module.instruction("n1")
    one = edit.add("main", op("constant"))
    edit.replace_uses(start, edit.add("main", op("add"), [start, one]))


def call_a_helper(module, edit, item):
    """Each call of `helper` makes it a much-called computation, to which a call is then added."""
    if len(module.computations()) == 1:
        for name in ("leaf", "helper"):
            edit.add_computation(xla.HloComputationProto(name=name, instructions=[op("parameter")]))
    leaf, helper = module.computation("leaf"), module.computation("helper")
    edit.add("main", op("call", called_computation_ids=[helper.id]), [item])
    edit.add(helper, op("call", called_computation_ids=[leaf.id]), [module.root(helper)])


def add_and_remove_computations(module, edit, item):
    callee = xla.HloComputationProto(instructions=[op("parameter")])
    edit.add("main", op("call", called_computation_ids=[edit.add_computation(callee).id]), [item])
    edit.remove_computation(edit.add_computation(callee))


@pytest.mark.parametrize(
    "step", [rename, rewire, append, replace, pile_up, call_a_helper, add_and_remove_computations]
)
def test_work_grows_in_line_with_the_edits(step):
    def run(module):
        with module.edit() as edit:
            for item in module.instructions()[1:]:
                step(module, edit, item)

    assert lines_run(run, chain(160)) < 4.6 * lines_run(run, chain(40))


@pytest.mark.parametrize("direction", [iter, reversed])
def test_work_grows_in_line_with_a_chain_against_stored_order(direction):
    def run(module, size):
        with module.edit() as edit:
            items = [edit.add("main", op("abs"), [module.root("main")]) for _ in range(size)]
        with module.edit() as edit:
            for reader, needed in direction(list(pairwise(items))):
                edit.set_operands(reader, [needed])
            for item in items:
                edit.replace_uses(item, edit.add("main", op("add"), [item, items[-1]]))

    assert lines_run(run, chain(1), 320) < 4.8 * lines_run(run, chain(1), 80)


def test_work_grows_in_line_with_the_outputs_of_a_tuple():
    def work(size):
        module = chain(size)
        outputs = module.instructions()
        with module.edit() as edit:
            edit.set_root(edit.add("main", tuple_of(outputs), outputs))
        return lines_run(run, module, outputs)

    def run(module, outputs):
        with module.edit() as edit:
            for item in outputs:
                one = edit.add("main", op("constant"))
                edit.replace_uses(item, edit.add("main", op("add"), [item, one]))

    assert work(160) < 4.6 * work(40)


def test_work_grows_in_line_with_the_parameters_removed():
    def run(module, size):
        with module.edit() as edit:
            for item in [edit.add("main", op("parameter")) for _ in range(size)]:
                edit.remove(item)

    assert lines_run(run, chain(1), 160) < 4.6 * lines_run(run, chain(1), 40)


def test_an_edit_to_one_module_costs_another_nothing():
    edited, other = chain(50), chain(50)
    item = other.instruction("n7")
    answers(edited), other.users(item)
    before = lines_run(other.users, item)
    edited.entry.instructions.reverse()
    assert lines_run(other.users, item) == before


def test_a_new_module_sees_an_edit_through_proto():
    module = program()
    x, y, total = (module.instruction(name) for name in ("x", "y", "sum"))
    assert module.users(x) == [total]
    total.proto.operand_ids[0] = y.id
    assert hlo.Module(module.message).users(x) == []


@pytest.mark.parametrize("is_edited", [False, True])
def test_any_number_of_threads_may_read(is_edited):
    def read(module):
        hlo.Module(module.message)
        items = [module.instruction(f"n{n}") for n in range(200)]
        return [names(module.users(item)) for item in items]

    def make():
        module = chain(200)
        if is_edited:
            with module.edit() as edit:
                for item in module.instructions("add"):
                    edit.replace_uses(item, edit.add("main", op("abs"), [item]))
            read(module)
            for item in module.instructions("abs"):
                item.operand_ids.append(item.operand_ids[0])
        return module

    expected, interval = read(make()), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            for _ in range(10):
                assert list(pool.map(read, [make()] * 4)) == [expected] * 4
    finally:
        sys.setswitchinterval(interval)
