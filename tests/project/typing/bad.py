"""Mistakes that both checkers must catch, one on each marked line."""

from xla_protos import hlo, xla
from xla_protos.pb2.xla.service import hlo_pb2

config = xla.HloModuleConfigProto()
print(config.sed)  # caught
config.sed = 1  # caught
xla.HloModuleConfigProto(sed=1)  # caught
print(hlo_pb2.HloModuleProto().nmae)  # caught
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
