"""Short names for the messages that make up a module.

A name that ends in `Pb` is the standard protobuf class, which a wrapper holds as `.proto`.
"""

from typing import TypeAlias

from xla_protos import xla
from xla_protos.pb2.xla import xla_data_pb2
from xla_protos.pb2.xla.service import hlo_pb2

Instruction: TypeAlias = xla.HloInstructionProto
Computation: TypeAlias = xla.HloComputationProto

ModulePb: TypeAlias = hlo_pb2.HloModuleProto
ComputationPb: TypeAlias = hlo_pb2.HloComputationProto
InstructionPb: TypeAlias = hlo_pb2.HloInstructionProto
ShapePb: TypeAlias = xla_data_pb2.ShapeProto
ShardingPb: TypeAlias = xla_data_pb2.OpSharding
