"""Copies within a module and between modules, and what they bring along."""

import numpy as np
import pytest
from support import oracle
from support.programs import STYLES, names, op, program

from xla_protos import ContentError, hlo, xla

X = np.array([1, 2, 3, 4], np.float32)


def total(x):
    return x.sum()


def largest(x):
    return x.max()


def lowered(function):
    return hlo.Module(oracle.lowered(function, [X]))


def call_instead(host, edit, callee):
    call = op("call", shape=host.root(callee).shape, called_computation_ids=[callee.id])
    edit.set_root(edit.add(host.entry, call, host.parameters(host.entry)))


def test_a_computation_comes_with_its_callees_and_source_lines():
    host, other = lowered(total), lowered(largest)
    with host.edit() as edit:
        call_instead(host, edit, edit.add_computation(other.entry, from_module=other))
    assert hlo.check(host) == []
    assert oracle.execute(host.message, X) == [[4]]
    own, copied = sorted(host.instructions("reduce"), key=lambda i: "max" in i.metadata.op_name)
    assert host.source(copied) == other.source(other.instructions("reduce")[0]) != host.source(own)


def test_an_instruction_comes_with_its_callees():
    host, other = lowered(total), lowered(largest)
    [own], [original] = host.instructions("reduce"), other.instructions("reduce")
    with host.edit() as edit:
        with pytest.raises(ContentError, match="needs operands"):
            edit.add(host.entry, original, from_module=other)
        edit.replace_uses(
            own, edit.add(host.entry, original, host.operands(own), from_module=other)
        )
    assert oracle.execute(host.message, X) == [[4]]


@pytest.mark.parametrize(
    "take",
    [
        lambda other: other.entry,
        lambda other: other.entry.clone(),
        lambda other: other.message.clone().computations[-1],
    ],
)
def test_what_is_plainly_another_modules_is_refused_without_that_module(take):
    host, other = lowered(total), lowered(largest)
    before, computation = host.message.clone(), take(other)
    reduce = next(item for item in computation.instructions if item.opcode == "reduce")
    with host.edit() as edit:
        with pytest.raises(ContentError, match="from_module"):
            edit.add_computation(computation)
        with pytest.raises(ContentError, match="from_module"):
            edit.add(host.entry, reduce, host.operands(host.instructions("reduce")[0]))
    assert host.message == before


def test_another_modules_frame_never_names_a_line_of_this_one():
    host, other = lowered(total), lowered(lambda x: -x)
    with host.edit() as edit:
        added = edit.add(host.entry, other.instructions("negate")[0], host.parameters(host.entry))
    assert added.metadata.stack_frame_id == 0


def test_a_changed_copy_of_an_own_instruction_is_this_modules():
    module = lowered(total)
    [reduce] = module.instructions("reduce")
    renamed = reduce.clone()
    renamed.name, renamed.metadata.op_name = "again", "mine"
    with module.edit() as edit:
        added = edit.add(module.entry, renamed)
        edit.replace_uses(reduce, added)
        edit.remove(reduce)
        for later in (edit.add(module.entry, reduce), edit.add(module.entry, reduce.clone())):
            assert module.called_computations(later) == module.called_computations(added)
            assert module.source(later) == module.source(added) != []
    assert len(module.computations()) == 2


@pytest.mark.parametrize("style", STYLES)
def test_a_copy_of_a_fusion_has_its_own_body_and_a_call_shares_its_callee(style):
    module = program(style)
    with module.edit() as edit:
        for name in ("fusion", "call"):
            edit.add("main", module.instruction(name))
        edit.add_computation(module.entry)
    bodies = [module.called_computations(item)[0] for item in module.instructions("fusion")]
    assert len(set(names(bodies))) == 4
    assert len(module.callers("called")) == 4
    assert hlo.check(module) == []
    if style == "small":
        assert oracle.text_of(module.message).count("kind=kLoop") == 4


def test_interned_configs_come_along():
    host, other = program(), program()
    host.message.payloads, other.message.payloads = [b"host"] * 2, [b"config", b"note"]
    original = other.instruction("sum")
    original.backend_config_payload = xla.Payload(id=0)
    original.metadata = xla.OpMetadata(metadata_payload=xla.Payload(id=1), deduplicated_name="x")
    with host.edit() as edit:
        with pytest.raises(ContentError, match="from_module"):
            edit.add("main", original)
        added = edit.add("main", original, host.parameters("main"), from_module=other)
    assert host.backend_config(added) == b"config"
    assert added.metadata == xla.OpMetadata(metadata_payload=xla.Payload(value=b"note"))


def test_a_copy_that_fails_midway_adds_nothing():
    host, other = program(), program()
    other.instruction("product").operand_ids[0] = 77
    with host.edit() as edit, pytest.raises(ContentError, match="'product': operand_ids"):
        edit.add_computation(other.entry, from_module=other)
    assert host.message == program().message


def test_shardys_meshes_come_along_unless_the_host_has_others():
    def with_meshes(text):
        module = program()
        module.message.frontend_attributes = xla.FrontendAttributes(map={"xla.sdy.meshes": text})
        return module

    other, empty, host = with_meshes("theirs"), program(), with_meshes("ours")
    original = other.instruction("c")
    original.frontend_attributes = xla.FrontendAttributes(map={"xla.sdy.sharding": "@mesh"})
    with empty.edit() as edit:
        edit.add("main", original, from_module=other)
    assert empty.message.frontend_attributes == other.message.frontend_attributes
    with host.edit() as edit, pytest.raises(ContentError, match="meshes"):
        edit.add("main", original, from_module=other)


def test_a_look_alike_that_another_module_handed_out_is_refused():
    host, other = program(), program()
    with host.edit() as edit:
        with pytest.raises(ContentError, match="from_module"):
            edit.add_computation(other.computations()[2])
        with pytest.raises(ContentError, match="from_module"):
            edit.add("main", other.entry.instructions[4])


@pytest.mark.parametrize("take", [lambda m: m.entry, lambda m: m.entry.clone()])
def test_an_identical_entry_with_other_callees_is_refused(take):
    def loop(step):
        return lowered(lambda x: oracle.jax.lax.fori_loop(0, 3, lambda _, v: step(v), x))

    host = loop(lambda v: v + 2)
    with host.edit() as edit, pytest.raises(ContentError, match="from_module"):
        edit.add_computation(take(loop(lambda v: v * 2)))


def test_what_lost_its_origin_is_this_modules_once_that_is_said():
    module = program()
    again = xla.HloInstructionProto.decode(module.instruction("call").encode_to_vec())
    with module.edit() as edit:
        with pytest.raises(ContentError, match="from_module"):
            edit.add("main", again)
        edit.add("main", again, from_module=module)
    assert len(module.callers("called")) == 2
