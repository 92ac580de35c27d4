"""The five messages whose Rust API the wrappers mirror."""

import io

import pytest

from xla_protos import xla
from xla_protos.stream_executor.dnn import AlgorithmConfigProto, AlgorithmProto

Config = xla.HloModuleConfigProto
Fusion, Precision = Config.FusionConfigCollection, xla.PrecisionConfig.Precision
SHAPE = xla.ShapeProto(element_type=xla.PrimitiveType.F32, dimensions=[2])
FIELDS = {
    Config: {
        "entry_computation_layout": xla.ProgramShapeProto(result=SHAPE),
        "seed": 2**64 - 1,
        "launch_id": -3,
        "replica_count": 2,
        "num_partitions": 4,
        "param_requires_broadcast_via_collectives": [True, False],
        "use_spmd_partitioning": True,
        "use_auto_spmd_partitioning": True,
        "auto_spmd_partitioning_mesh_shape": [2, 2],
        "auto_spmd_partitioning_mesh_ids": [0, 1, 2, 3],
        "deduplicate_hlo": True,
        "intra_op_parallelism_threads": -1,
        "device_type": "gpu",
        "debug_options": xla.DebugOptions(xla_dump_to="out"),
        "static_device_assignment": xla.DeviceAssignmentProto(replica_count=2),
        "allow_separate_sharding_programs": True,
        "shardable_value_update_pairs": [
            xla.ShardableValueUpdatePairProto(input_parameter_number=1)
        ],
        "alias_passthrough_params": True,
        "content_aware_computation_sorting": True,
        "fusion_config_collection": Fusion.PER_NODE,
        "fusion_config": [Config.BoolList(vals=[True])],
        "dot_config": {"dot": Config.Int64List(vals=[1])},
        "layout_config": [Config.Int64ListList(lists=[Config.Int64List(vals=[0, 1])])],
        "memory_space_assignment_config": [2**63],
        "phase_ordering_config": [Config.BoolList()],
        "phase_index": 5,
        "allow_spmd_sharding_propagation_to_parameters": [False],
        "allow_spmd_sharding_propagation_to_output": [True],
        "analysis_allowance_map": {"a": 9},
        "matrix_unit_operand_precision": Precision.HIGH,
        "fdo_profile": b"\0\xff",
        "device_memory_size": 2**40,
        "use_shardy_partitioner": True,
    },
    xla.CompileRequest: {
        "computation": xla.HloModuleProto(name="m"),
        "execution_options": xla.ExecutionOptions(seed=1),
        "input_shape_with_layout": [SHAPE],
    },
    xla.HloModuleMetadataProto: {
        "canonical_module_id": 1,
        "module_group_name": "g",
        "original_module_id": 2,
        "partitioned_module_ids": [3, 4],
        "pass_metadata": [xla.HloPassMetadata(pass_name="dce")],
    },
    xla.HloScheduleProto: {
        "sequences": {7: xla.HloScheduleProto.InstructionSequence(instruction_ids=[2, 1])}
    },
    AlgorithmConfigProto: {
        "optional_algorithm": AlgorithmConfigProto.OptionalAlgorithm.Algorithm(AlgorithmProto()),
        "optional_algorithm_no_scratch": (
            AlgorithmConfigProto.OptionalAlgorithmNoScratch.AlgorithmNoScratch(
                AlgorithmProto(algo_id=3)
            )
        ),
        "optional_scratch_size": AlgorithmConfigProto.OptionalScratchSize.ScratchSize(0),
    },
}


@pytest.mark.parametrize("cls", FIELDS)
def test_every_field_survives_each_way_to_encode_merge_and_copy(cls):
    message = cls(**FIELDS[cls])
    data = message.encode_to_vec()
    decoded = cls.decode(data)
    assert {name: getattr(decoded, name) for name in FIELDS[cls]} == FIELDS[cls]
    assert message.encoded_len() == len(data)
    assert message.clone() == message != cls.default()

    buffer = bytearray(b"!")
    message.encode(buffer)
    message.encode_raw(buffer)
    assert buffer == b"!" + data + data

    stream = io.BytesIO()
    message.encode_length_delimited(stream)
    stream.write(message.encode_length_delimited_to_vec() + b"rest")
    stream.seek(0)
    assert cls.decode_length_delimited(stream) == message
    merged = cls()
    merged.merge_length_delimited(stream)
    assert merged == message
    assert stream.read() == b"rest"

    merged.clear()
    assert merged == cls()
    merged.merge(data)
    decoded.clear()
    decoded.clone_from(merged)
    assert decoded == message


def test_an_enum_field_is_both_a_value_and_a_method():
    config = Config()
    assert config.matrix_unit_operand_precision() is Precision.DEFAULT
    config.set_matrix_unit_operand_precision(Precision.HIGHEST)
    config.set_fusion_config_collection(Fusion.PER_EDGE)
    assert config.matrix_unit_operand_precision() is Precision.HIGHEST
    assert config.fusion_config_collection() is config.fusion_config_collection is Fusion.PER_EDGE


def test_an_unknown_enum_number_is_kept_and_calls_to_the_default():
    config = Config.decode(Config(fusion_config_collection=Fusion(99)).encode_to_vec())
    assert config.fusion_config_collection() is Fusion.OFF
    assert int(config.fusion_config_collection) == 99
    assert (
        repr(config) == "HloModuleConfigProto(fusion_config_collection=FusionConfigCollection(99))"
    )
    assert len(Fusion) == 3


def test_a_oneof_matches_by_case_and_tells_zero_from_unset():
    Scratch = AlgorithmConfigProto.OptionalScratchSize
    config = AlgorithmConfigProto(scratch_size=0)
    match config.optional_scratch_size:
        case Scratch.ScratchSize(size):
            assert size == 0
        case _:
            pytest.fail("no case matched")
    config.optional_scratch_size = None
    assert config.scratch_size is config.optional_scratch_size is None


def test_case_is_the_union_of_a_oneofs_cases():
    Source, Scratch = xla.Payload.PayloadSource, AlgorithmConfigProto.OptionalScratchSize
    assert Source.Case == Source.Value | Source.Id
    assert Scratch.Case | None == Scratch.ScratchSize | None
    assert isinstance(xla.Payload(id=1).payload_source, Source.Case)
    assert not isinstance(Scratch.ScratchSize(1), Source.Case)
