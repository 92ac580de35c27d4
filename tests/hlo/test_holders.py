"""A Module made from a message around the module."""

import pytest
from support.programs import chain, names, op, program

from xla_protos import ContentError, NotFoundError, hlo, xla


def compiled(module):
    allocations = [xla.BufferAllocationProto(size=8)]
    assignment = xla.BufferAssignmentProto(buffer_allocations=allocations)
    return xla.HloProto(hlo_module=module.message, buffer_assignment=assignment)


@pytest.mark.parametrize("is_indexed", [True, False])
@pytest.mark.parametrize(
    "replace",
    [
        lambda snapshot, new: snapshot.clone_from(xla.HloSnapshot(hlo=new)),
        lambda snapshot, new: snapshot.hlo.clone_from(new),
        lambda snapshot, new: setattr(snapshot, "hlo", new),
        lambda snapshot, new: setattr(snapshot.hlo, "hlo_module", new.hlo_module),
    ],
)
def test_it_follows_the_holder_to_another_module(replace, is_indexed):
    snapshot = xla.HloSnapshot(hlo=compiled(program()))
    modules = [hlo.Module(snapshot), hlo.Module(snapshot)]
    before = [module.instruction("x") for module in modules if is_indexed]
    for length in (1, 2):
        replace(snapshot, compiled(chain(length)))
        for module in modules:
            assert names(module.instructions()) == names(chain(length).instructions())
    for x in before:
        with pytest.raises(NotFoundError, match="'x' is not in this module"):
            modules[0].users(x)
    modules[0].instruction("n1").name = "renamed"
    assert snapshot.hlo.hlo_module.computations[0].instructions[1].name == "renamed"


def test_an_emptied_holder_has_no_module():
    module = hlo.Module(holder := compiled(program()))
    module.instructions()
    holder.hlo_module = None
    for _ in range(2):
        with pytest.raises(ContentError, match="holds no HLO module"):
            module.instructions()


def test_no_step_goes_to_a_module_that_was_replaced():
    module = hlo.Module(holder := compiled(program()))
    with module.edit() as edit:
        holder.clone_from(compiled(chain(1)))
        with pytest.raises(ContentError, match="was replaced"):
            edit.add("main", op("constant"))
    assert holder == compiled(chain(1))


def test_a_buffer_assignment_lasts_until_the_graph_changes():
    module = hlo.Module(holder := compiled(program()))
    x = module.instruction("x")
    with module.edit():
        x.metadata = xla.OpMetadata(op_name="input")
        module.set_config(x, b"{}")
    assert holder.buffer_assignment is not None
    with module.edit() as edit:
        edit.add("main", op("abs"), [x])
    assert holder.buffer_assignment is None


@pytest.mark.parametrize(
    "change",
    [
        lambda module: module.shape(module.instruction("sum")).dimensions.__setitem__(0, 2000),
        lambda module: module.message.schedule.sequences[3].instruction_ids.reverse(),
        lambda module: module.message.clear_field("input_output_alias"),
    ],
)
def test_an_edit_inside_a_shape_or_the_schedule_drops_the_buffer_assignment(change):
    module = hlo.Module(holder := compiled(program()))
    with module.edit():
        change(module)
    assert holder.buffer_assignment is None
    assert hlo.check(module) == []
