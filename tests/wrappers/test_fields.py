"""The rule for each kind of field."""

import inspect
import pydoc
import typing
from pathlib import Path

import pytest

from xla_protos import xla
from xla_protos.pb2.xla import xla_data_pb2

Instruction, Config = xla.HloInstructionProto, xla.HloModuleConfigProto


def test_reading_never_creates_a_field():
    config = Config()
    assert config.debug_options is None
    assert config.dot_config.get("a") is None
    assert config.fusion_config == []
    with pytest.raises(KeyError):
        config.analysis_allowance_map["a"]
    assert config.encode_to_vec() == b""


def test_a_message_field_reads_live_and_assigns_a_copy():
    shape = xla.ShapeProto()
    instruction = Instruction(shape=shape)
    assert instruction.shape == shape
    instruction.shape.dimensions.append(3)
    assert (instruction.shape.dimensions, shape.dimensions) == ([3], [])
    instruction.shape = None
    assert not instruction.has_field("shape")


def test_message_fields_swap():
    a, b = xla.ShapeProto(dimensions=[1]), xla.ShapeProto(dimensions=[2])
    instruction = Instruction(shape=a, outfeed_shape=b)
    instruction.shape, instruction.outfeed_shape = instruction.outfeed_shape, instruction.shape
    assert instruction == Instruction(shape=b, outfeed_shape=a)


def test_a_message_can_be_put_inside_itself_and_taken_out():
    shape = xla.ShapeProto(dimensions=[1], layout=xla.LayoutProto())
    before = shape.clone()
    shape.layout.physical_shape = shape
    assert shape.layout.physical_shape == before
    second = shape.clone()
    shape.tuple_shapes.append(shape)
    assert shape.tuple_shapes == [second]
    shape.clone_from(shape.tuple_shapes[0])
    assert shape == second


def test_an_optional_scalar_gives_its_default_and_knows_if_it_is_set():
    options = xla.DebugOptions()
    assert options.xla_dump_to == ""
    options.xla_dump_to = ""
    assert options.has_field("xla_dump_to")
    options.clear_field("xla_dump_to")
    assert options == xla.DebugOptions()


def test_has_field_answers_for_every_kind():
    instruction = Instruction(name="a", operand_ids=[0], cross_program_prefetch_index=0)
    names = ["name", "opcode", "operand_ids", "dimensions", "optional_cross_program_prefetch_index"]
    assert list(map(instruction.has_field, names)) == [True, False, True, False, True]
    with pytest.raises(ValueError, match="no field 'nmae'; did you mean 'name'"):
        instruction.has_field("nmae")


def test_setting_one_case_of_a_oneof_unsets_the_other():
    payload = xla.Payload(value=b"x")
    payload.id = 0
    assert (payload.value, payload.payload_source) == (None, xla.Payload.PayloadSource.Id(0))
    payload.value = None
    assert payload.id == 0
    with pytest.raises(ValueError, match="only one of value and id"):
        xla.Payload(value=b"x", id=1)


def test_constructors_take_only_known_keywords():
    with pytest.raises(TypeError, match="no field 'sed'; did you mean 'seed'"):
        Config(sed=1)
    with pytest.raises(TypeError):
        Config(1)
    with pytest.raises(AttributeError):
        Config().sed = 1


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("id", 2**63, ValueError),
        ("id", "1", TypeError),
        ("id", 1.5, TypeError),
        ("id", None, TypeError),
        ("name", 1, TypeError),
        ("name", "\ud800", ValueError),
        ("backend_config", "text", TypeError),
        ("is_stable", 2, TypeError),
        ("epsilon", 1e39, ValueError),
        ("epsilon", "1", TypeError),
        ("fft_type", xla.PrimitiveType.PRED, TypeError),
        ("fft_type", "IFFT", TypeError),
        ("fft_type", 2**31, ValueError),
        ("shape", xla.LayoutProto(), TypeError),
        ("shape", xla_data_pb2.ShapeProto(), TypeError),
        ("dimensions", [4, "5"], TypeError),
        ("dimensions", [4, 2**63], ValueError),
        ("dimensions", b"ab", TypeError),
        ("dimensions", 3, TypeError),
        ("replica_groups", [xla.ReplicaGroup(), 1], TypeError),
        ("replica_group_list", xla.Payload.PayloadSource.Id(1), TypeError),
        ("cross_program_prefetch_index", 2**31, ValueError),
    ],
)
def test_a_refused_value_names_the_field_and_changes_nothing(name, value, error):
    instruction = Instruction(
        id=1,
        shape=xla.ShapeProto(dimensions=[1]),
        dimensions=[1, 2],
        replica_groups=[xla.ReplicaGroup(replica_ids=[0])],
        collective_device_list=xla.CollectiveDeviceListProto(),
    )
    before = instruction.clone()
    with pytest.raises(error, match=f"xla.HloInstructionProto.{name}: "):
        setattr(instruction, name, value)
    assert instruction == before


def test_an_enum_setter_and_list_refuse_another_enum():
    with pytest.raises(TypeError, match="expected a member of PrecisionConfig.Precision"):
        Config().set_matrix_unit_operand_precision(Config.FusionConfigCollection.PER_EDGE)
    with pytest.raises(TypeError, match="operand_precision"):
        xla.PrecisionConfig().operand_precision.append(xla.PrimitiveType.PRED)


def test_one_string_is_not_taken_for_a_list_of_letters():
    with pytest.raises(TypeError, match="expected a list"):
        xla.DebugOptions(xla_disable_hlo_passes="dce")
    options = xla.DebugOptions(xla_disable_hlo_passes=["cse"])
    for edit in ["passes += 'dce'", "passes.extend('dce')", "passes[:1] = 'dce'"]:
        with pytest.raises(TypeError, match="xla_disable_hlo_passes: expected a list, got one str"):
            exec(f"options.xla_disable_hlo_{edit}", {"options": options})
    with pytest.raises(TypeError, match="unsupported operand"):
        options.xla_disable_hlo_passes + "dce"
    assert options.xla_disable_hlo_passes == ["cse"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("xla_dump_to", Path("out")),
        ("xla_disable_hlo_passes", [1]),
        ("xla_backend_extra_options", {1: "a"}),
        ("xla_backend_extra_options", {"a": 1}),
    ],
)
def test_what_is_no_string_is_refused_with_the_type_that_was_expected(name, value):
    with pytest.raises(TypeError, match=rf"{name}: .*expected .*\bstr\b"):
        xla.DebugOptions(**{name: value})


def test_help_shows_types_and_keywords():
    page = pydoc.render_doc(Config, renderer=pydoc.plaintext)
    assert "seed: 'int | None' = None" in page
    assert "xla.DebugOptions | None (field 14, xla.DebugOptions)" in page
    assert list(inspect.signature(xla.Payload).parameters) == ["value", "id", "payload_source"]
    assert typing.get_type_hints(Config.debug_options.fget)["return"] == xla.DebugOptions | None
    assert "XLA marks this deprecated" in xla.OpMetadata.profile_type.__doc__


def test_the_source_that_is_shown_is_the_code_that_runs():
    getter = inspect.getsource(Config.seed.fget).splitlines()
    assert getter[1] == "    def seed(self) -> int:"
    assert getter[-1] == "        return self.proto.seed"
    assert inspect.getsource(xla.Payload).startswith("class Payload(")
    assert inspect.getsource(xla.PrimitiveType).startswith("class PrimitiveType(")
