"""`mutable_<field>()`, the short way to write a nested field."""

import pytest
from support.messages import ALL_TYPES

from xla_protos import hlo, xla
from xla_protos._core.schema.pool import is_repeated
from xla_protos._core.wrappers.packages import wrapper_class
from xla_protos.stream_executor.dnn import AlgorithmConfigProto


def test_every_singular_message_field_and_no_other_has_a_method_that_sets_it():
    for descriptor in ALL_TYPES:
        for field in descriptor.fields:
            message = wrapper_class(descriptor)()
            method = getattr(message, f"mutable_{field.name}", None)
            if field.message_type is None or is_repeated(field):
                assert method is None
                continue
            assert method() == wrapper_class(field.message_type)()
            assert method().proto is getattr(message, field.name).proto
            assert type(message).decode(message.encode_to_vec()).has_field(field.name)


def test_a_chain_of_calls_makes_what_is_missing_and_keeps_what_is_there():
    instruction = xla.HloInstructionProto(shape=xla.ShapeProto(dimensions=[2, 3]))
    earlier = instruction.shape
    instruction.mutable_shape().mutable_layout().minor_to_major = [1, 0]
    layout = xla.LayoutProto(minor_to_major=[1, 0])
    assert instruction.shape == earlier == xla.ShapeProto(dimensions=[2, 3], layout=layout)


def test_a_cleared_field_starts_empty_and_its_old_view_keeps_its_value():
    config = xla.HloModuleConfigProto()
    old = config.mutable_debug_options()
    old.xla_dump_to = "out"
    config.debug_options = None
    assert config.mutable_debug_options() == xla.DebugOptions()
    assert old.xla_dump_to == "out"


def test_a_member_of_a_oneof_becomes_its_case():
    config = AlgorithmConfigProto()
    config.mutable_algorithm().algo_id = 3
    assert config.optional_algorithm.value.algo_id == 3

    result = xla.AutotuneResult()
    conv = result.mutable_conv()
    conv.algorithm = 1
    result.mutable_gemm().algorithm = 2
    assert (result.conv, result.gemm.algorithm, conv.algorithm) == (None, 2, 1)


@pytest.fixture
def module():
    shape = hlo.array_shape(xla.PrimitiveType.F32, [2])
    x = xla.HloInstructionProto(id=1, name="x", opcode="parameter", shape=shape)
    main = xla.HloComputationProto(id=2, name="main", root_id=1, instructions=[x])
    message = xla.HloModuleProto(entry_computation_id=2, computations=[main])
    return hlo.Module(xla.HloProto(hlo_module=message))


def test_a_module_sees_the_edits(module):
    root = module.root(module.entry)
    root.mutable_shape().dimensions = [5]
    sequence = xla.HloScheduleProto.InstructionSequence(instruction_ids=[1])
    module.message.mutable_schedule().sequences[2] = sequence
    assert module.shape(root).dimensions == [5]
    assert module.schedule(module.entry) == [root]


def test_a_module_sees_its_holder_get_a_new_message(module):
    holder = xla.HloProto(hlo_module=module.message)
    held = hlo.Module(holder)
    assert held.root(held.entry).name == "x"
    holder.hlo_module = None
    holder.mutable_hlo_module().clone_from(module.message)
    holder.mutable_hlo_module().computations[0].instructions[0].name = "y"
    assert held.instruction("y").opcode == "parameter"


def test_a_failed_edit_block_undoes_the_edits(module):
    before = module.message.clone()

    def fail():
        with module.edit():
            module.root(module.entry).mutable_metadata().op_name = "x"
            module.message.mutable_frontend_attributes().map["a"] = "b"
            raise RuntimeError

    with pytest.raises(RuntimeError):
        fail()
    assert module.message == before
