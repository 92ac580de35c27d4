"""Mistakes that every checker must catch, one on each marked line. Some errors must name a word."""

from typing import assert_never

from xla_protos import hlo, profiles, xla
from xla_protos.pb2.xla.service import hlo_pb2

config = xla.HloModuleConfigProto()
print(config.sed)  # caught
config.sed = 1  # caught
xla.HloModuleConfigProto(sed=1)  # caught: sed
print(hlo_pb2.HloModuleProto().nmae)  # caught
print(config.proto.debug_options.xla_dump_too)  # caught: xla_dump_too
hlo_pb2.HloInstructionProto(fft_type=1.5)  # caught
print(xla.HloPrto)  # caught
config.seed = "7"  # caught
config.set_fusion_config_collection(xla.PrecisionConfig.Precision.HIGH)  # caught
config.fusion_config_collection = xla.PrecisionConfig.Precision.HIGH  # caught
config.debug_options = xla.ShapeProto()  # caught
config.fusion_config.append(xla.ShapeProto())  # caught
config.clone_from(xla.ShapeProto())  # caught
xla.HloProto.wrap(hlo_pb2.HloModuleProto())  # caught
print(xla.HloModuleConfigProto().debug_options.xla_dump_to)  # caught
hlo.format_shape(xla.HloInstructionProto().shape)  # caught
print(xla.Payload().id + 1)  # caught
config.has_field("sede")  # caught
config.clear_field("sede")  # caught
print(xla.OpMetadata().profile_type)  # caught
xla.OpMetadata().profile_type = []  # caught
xla.HloInstructionProto(name="a", op_code="add")  # caught: op_code
xla.DebugOptions(xla_dump_too="out")  # caught: xla_dump_too
profiles.capture("localhost:9999", seconds="2")  # caught
config.mutable_debug_options().xla_dump_to = 1  # caught
config.mutable_seed()  # caught: mutable_seed
config.auto_spmd_partitioning_mesh_ids = ["0"]  # caught
config.analysis_allowance_map = {"a": "1"}  # caught
xla.HloInstructionProto().opcode = 1  # caught
xla.Payload().payload_source = 3  # caught


def a_case_is_left_out(source: xla.Payload.PayloadSource.Case) -> int:
    match source:
        case xla.Payload.PayloadSource.Id(number):
            return number
        case _:
            assert_never(source)  # caught: Value


def no_such_string(instruction: xla.HloInstructionProto) -> None:
    """pyrefly has no rule against an `==` between literals that can't be equal."""
    if instruction.opcode == "dot_general":  # caught, except by pyrefly: dot_general
        return
    if instruction.comparison_direction == "<":  # caught, except by pyrefly
        return
    if instruction.comparison_order == "total":  # caught, except by pyrefly
        return
    if instruction.fusion_kind != "loop":  # caught, except by pyrefly
        return
