"""Downstream code that every checker must accept."""

import io
from typing import assert_never, assert_type

import grpc

import xla_protos
from xla_protos import executables, hlo, literals, memory, passes, profiles, xla
from xla_protos.pb2.tsl.profiler.protobuf import profiler_service_pb2, profiler_service_pb2_grpc
from xla_protos.pb2.xla.service import hlo_pb2
from xla_protos.stream_executor.dnn import AlgorithmConfigProto
from xla_protos.tensorflow.profiler import XSpace

Fusion = xla.HloModuleConfigProto.FusionConfigCollection
config = xla.HloModuleConfigProto(seed=7, debug_options=xla.DebugOptions(xla_dump_to="out"))
assert_type(config.fusion_config_collection(), Fusion)
config.set_fusion_config_collection(Fusion.PER_EDGE)
config.fusion_config_collection = Fusion(99)
config.auto_spmd_partitioning_mesh_ids = range(4)
config.auto_spmd_partitioning_mesh_ids += [4]
config.analysis_allowance_map = {"a": 1}
config.clear_field("seed" if config.has_field("seed") else "launch_id")
assert_type(xla.OpMetadata(op_name=xla_protos.__version__).op_name, str)
config.encode(io.BytesIO())
assert config.auto_spmd_partitioning_mesh_ids == [0, 1, 2, 3, 4]
assert_type(config.dot_config["a"].vals[0], int)
assert_type(config.debug_options, xla.DebugOptions | None)
assert_type(xla.HloProto.decode(io.BytesIO()).clone(), xla.HloProto)
assert_type(xla.HloProto.wrap(hlo_pb2.HloProto()).proto, hlo_pb2.HloProto)
assert_type(xla.gpu.ThunkProto(), xla.gpu.ThunkProto)

assert_type(xla_protos.load("a.pb", xla.HloProto), xla.HloProto)
assert_type(xla_protos.load("a.pb"), xla_protos.Message)
assert_type(xla_protos.diff(config, config)[0].path, str)
module = hlo.load("a.pb")
assert_type(module.source(module.schedule(module.entry)[0])[0].line, int)
assert_type(passes.tree(xla.HloModuleMetadataProto())[0].children[0].self_us, int)
assert_type(profiles.hlo_protos(XSpace()), list[xla.HloProto])
print(literals.to_numpy(literals.from_numpy((1, 2.5))).shape)

with module.edit() as edit:
    root = module.root(module.entry)
    negate = xla.HloInstructionProto(opcode="negate", shape=module.shape(root))
    assert_type(edit.add(module.parent(root), negate, [root]), xla.HloInstructionProto)
assert_type(module.config(root, xla.gpu.GpuBackendConfig), xla.gpu.GpuBackendConfig | None)
assert_type(module.collectives()[0].size, int)
assert_type(hlo.check(module)[0].where, str)
assert_type(hlo.diff(module, hlo.for_release(module, "0.4.30")), list[hlo.Change])
assert_type(hlo.from_text(hlo.to_text(hlo.extract(module, [root]))), hlo.Module)
assert_type(executables.load("entry").config, xla.HloModuleConfigProto | None)
assert_type(memory.peak(xla.HloProto()).buffers[0].instruction, xla.HloInstructionProto)


def nested_fields(config: xla.HloModuleConfigProto, instruction: xla.HloInstructionProto) -> str:
    if config.debug_options is None:
        config.debug_options = xla.DebugOptions()
    config.debug_options.xla_dump_to = "out"
    config.static_device_assignment = xla.DeviceAssignmentProto()
    config.static_device_assignment.replica_count = 2
    instruction.mutable_shape().mutable_layout().minor_to_major = [1, 0]
    assert_type(instruction.mutable_shape(), xla.ShapeProto)
    return (instruction.metadata or xla.OpMetadata()).op_name


def lists_and_maps(config: xla.HloModuleConfigProto) -> None:
    config.auto_spmd_partitioning_mesh_ids = (n for n in range(4))
    assert_type(config.auto_spmd_partitioning_mesh_ids, xla_protos.Repeated[int])
    config.analysis_allowance_map = {"a": 1}
    assert_type(config.analysis_allowance_map, xla_protos.Map[str, int])


class Config(xla.HloModuleConfigProto):
    def reseeded(self) -> "Config":
        copy = self.clone()
        copy.clone_from(xla.HloModuleConfigProto(seed=self.seed + 1))
        return Config.decode(copy.encode_to_vec())


def string_enums(instruction: xla.HloInstructionProto, newer_opcode: str) -> bool:
    instruction.opcode = newer_opcode
    instruction.fusion_kind = "kNewer"
    instruction.clone_from(xla.HloInstructionProto(opcode="newer", comparison_direction="EQ"))
    if str(instruction.opcode) == "newer" or instruction.opcode.endswith("-start"):
        return instruction.fusion_kind == ""
    return instruction.opcode in ("dot", "domain") or instruction.comparison_direction == "LT"


def services(channel: grpc.Channel) -> None:
    stub = profiler_service_pb2_grpc.ProfilerServiceStub(channel)
    assert_type(stub.Profile(profiler_service_pb2.ProfileRequest()).empty_trace, bool)
    assert_type(profiles.capture("localhost:9999", seconds=0.5), XSpace)


def scratch(algorithm: AlgorithmConfigProto) -> int:
    match algorithm.optional_scratch_size:
        case AlgorithmConfigProto.OptionalScratchSize.ScratchSize(size):
            return assert_type(size, int)
        case None:
            return 0


def payload(message: xla.Payload) -> bytes | int | None:
    match source := message.payload_source:
        case xla.Payload.PayloadSource.Value(data):
            return assert_type(data, bytes)
        case xla.Payload.PayloadSource.Id(number):
            return assert_type(number, int)
        case None:
            return None
        case _:
            assert_never(source)


def payload_case(source: xla.Payload.PayloadSource.Case) -> bytes | int:
    match source:
        case xla.Payload.PayloadSource.Value(data):
            return data
        case xla.Payload.PayloadSource.Id(number):
            return number
        case _:
            assert_never(source)


def oneofs(message: xla.Payload, any_case: xla.Payload.PayloadSource) -> None:
    if message.payload_source is not None:
        payload_case(message.payload_source)
    message.id = 3
    print(message.id + 1)
    message.payload_source = any_case
    message.payload_source = xla.Payload.PayloadSource.Id(3)
