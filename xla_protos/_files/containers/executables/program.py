"""Opens the compiled program in an executable, which holds it as bytes of no declared type."""

import re
from typing import TYPE_CHECKING, NamedTuple

from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from xla_protos._core.codecs import binary, wire
from xla_protos._core.schema.errors import DecodeError
from xla_protos._core.schema.pool import POOL, Descriptor, Proto
from xla_protos._files.containers.executables.serialized import COMPILE_OPTIONS, EXECUTABLE
from xla_protos._files.containers.riegeli import records, split_proto
from xla_protos._files.containers.tpu import WITH_CONFIG
from xla_protos._files.layers import Layer, LoadState, fields_of

if TYPE_CHECKING:
    from xla_protos.pb2.xla.pjrt.proto.compile_options_pb2 import CompileOptionsProto
    from xla_protos.pb2.xla.xla_pb2 import HloModuleProtoWithConfig

_CPU = POOL.FindMessageTypeByName("xla.cpu.CompilationResultProto")
# The older xla.gpu.CompilationResultProto is this one's first five fields.
_GPU = POOL.FindMessageTypeByName("xla.gpu.GpuExecutableProto")
_BACKENDS = {_CPU.full_name: "cpu", _GPU.full_name: "gpu", "xla.gpu.CompilationResultProto": "gpu"}
_ONE_LINE = re.compile(rb"[^\n]+")


class Program(NamedTuple):
    """The parts of an executable, as pb2 messages. `with_config` is inside `compiled`, if any."""

    backend: str | None
    with_config: "HloModuleProtoWithConfig"
    compiled: Message | None
    options: "CompileOptionsProto | None"


def is_program(descriptor: Descriptor, state: LoadState) -> bool:
    """Says whether a file holds a compiled program, and not just a module with its config."""
    is_from_tpu = state.tpu_options is not None
    return is_from_tpu or descriptor is EXECUTABLE or descriptor.full_name in _BACKENDS


def open_program(outermost: Proto, state: LoadState) -> Program:
    """Takes what `load` gives for an executable, or a program that was saved alone."""
    if outermost.DESCRIPTOR is WITH_CONFIG:
        if state.tpu_options is None:
            return Program(None, outermost, None, None)
        options = binary.parse(GetMessageClass(COMPILE_OPTIONS), state.tpu_options)
        return Program("tpu", outermost, None, options if state.tpu_options else None)
    compiled, options = outermost, None
    if outermost.DESCRIPTOR is EXECUTABLE:
        compiled = _decode_program(Layer(outermost.serialized_executable, state))
        options = outermost.compile_options if outermost.HasField("compile_options") else None
    name = compiled.DESCRIPTOR.full_name
    if name not in _BACKENDS:
        raise DecodeError(f"it holds a {name}, not a compiled program", "use xla_protos.load")
    # Each backend has its own name for field 1.
    with_config = getattr(compiled, compiled.DESCRIPTOR.fields_by_number[1].name)
    if not with_config.hlo_module.computations:
        raise _unknown_program()
    if _BACKENDS[name] == "gpu" and compiled.DESCRIPTOR is not _GPU:
        return open_program(binary.parse(GetMessageClass(_GPU), binary.serialize(compiled)), state)
    return Program(_BACKENDS[name], with_config, compiled, options)


def _decode_program(layer: Layer) -> Proto:
    if records.recognizes(layer):
        program = split_proto.peel(layer)
        if program.descriptor is not _GPU:
            raise DecodeError(f"its riegeli data is no {_GPU.full_name}", "upgrade xla_protos")
        return program.message
    return binary.parse(GetMessageClass(program_type(layer.data)), layer.data)


def program_type(data: bytes) -> Descriptor:
    """Returns the message type of a backend's program that is not split."""
    fields = fields_of(data)
    if (1, wire.DELIMITED) not in fields:
        raise _unknown_program()
    return _CPU if _is_for_cpu(fields) else _GPU


def _is_for_cpu(fields: dict[tuple[int, int], memoryview]) -> bool:
    """Nothing names the backend, and old CPU and GPU programs decode as each other."""
    return (
        (5, wire.VARINT) in fields  # The kind of object file. GPU has a map here.
        or fields.get((8, wire.DELIMITED), b"")[:1] == b"\n"  # An object file. GPU has a name.
        or bool(_ONE_LINE.fullmatch(fields.get((3, wire.DELIMITED), b"")))  # A name. GPU has PTX.
    )


def _unknown_program() -> DecodeError:
    return DecodeError("its program is damaged, or is for a backend other than CPU, GPU and TPU")
