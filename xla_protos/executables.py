"""Opens compiled programs: cache entries, serialized executables, and JAX's pickles of them.

It needs neither JAX nor the device, and runs nothing from the file.
"""

from dataclasses import dataclass, field
from typing import Any

from xla_protos import hlo, profiles, xla
from xla_protos._core.wrappers.message import Message
from xla_protos._core.wrappers.packages import wrapper_class
from xla_protos._files.containers.executables.program import is_program, open_program
from xla_protos._files.errors import errors_in_file
from xla_protos._files.layers import DEFAULT_MAX_BYTES, LoadState
from xla_protos._files.load import OpenFile, StrPath, open_content, open_file
from xla_protos.hlo._base.holders import require_one_module
from xla_protos.tensorflow.profiler import XSpace
from xla_protos.xla import cpu, gpu

__all__ = ["Executable", "load", "loads"]


@dataclass(frozen=True, eq=False)
class Executable:
    """A compiled program. A part that its file doesn't have is None.

    `backend` is "cpu", "gpu" or "tpu". `compiled` is the backend's own message, with the thunks
    and machine code; `module`, `config` and `buffer_assignment` are views into it. TPU's is not
    public. `compile_seconds` is that of an entry in JAX's cache, rounded down.
    """

    module: hlo.Module
    backend: str | None
    config: xla.HloModuleConfigProto | None = field(repr=False)
    compile_options: xla.CompileOptionsProto | None = field(repr=False)
    buffer_assignment: xla.BufferAssignmentProto | None = field(repr=False)
    compiled: "cpu.CompilationResultProto | gpu.GpuExecutableProto | None" = field(repr=False)
    compile_seconds: int | None


def load(path: StrPath, *, max_bytes: int = DEFAULT_MAX_BYTES, verify: bool = True) -> Executable:
    """Returns the program in a file. The options are those of `xla_protos.load`.

    Raises `DecodeError` if the file is damaged or holds no compiled program.
    """
    file = open_file(path, None, max_bytes, verify=verify)
    return _executable_in(file, file.decode())


def loads(
    data: bytes | bytearray | memoryview, *, max_bytes: int = DEFAULT_MAX_BYTES, verify: bool = True
) -> Executable:
    """As `load`, for bytes: a file's, an executable's, or `serialize(compiled)[0]` from JAX."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"expected bytes, got {type(data).__name__}; for a path, use load")
    file = open_content(bytes(data), LoadState(None, max_bytes, verify))
    return _executable_in(file, file.decode())


def _executable_in(file: OpenFile, message: Message) -> Executable:
    with errors_in_file(file.path):
        backend, with_config, compiled, options = open_program(message.proto, file.state)
        holder = xla.HloModuleProtoWithConfig.wrap(with_config)
        program: Any = compiled and wrapper_class(compiled.DESCRIPTOR).wrap(compiled)
        return Executable(
            module=hlo.Module(holder),
            backend=backend,
            config=holder.config,
            compile_options=options and xla.CompileOptionsProto.wrap(options),
            buffer_assignment=None if program is None else program.buffer_assignment,
            compiled=program,
            compile_seconds=file.state.compile_seconds,
        )


def _hlo_proto_in(file: OpenFile, message: Message) -> xla.HloProto | None:
    """Returns a file's one module with its buffer assignment, or None if it has no assignment."""
    if is_program(file.parsed.descriptor, file.state):
        return _with_assignment(_executable_in(file, message))
    if isinstance(message, XSpace):
        held = profiles.hlo_protos(message)
        require_one_module([each.proto.hlo_module for each in held], message.proto.DESCRIPTOR)
        message = held[0]
    return _with_assignment(message)


def _with_assignment(holder: Message | Executable) -> xla.HloProto | None:
    if isinstance(holder, Executable):
        module, assignment = holder.module.message, holder.buffer_assignment
        holder = xla.HloProto(hlo_module=module, buffer_assignment=assignment)
    found = holder.hlo if isinstance(holder, xla.HloSnapshot) else holder
    if isinstance(found, xla.HloProto) and found.proto.buffer_assignment.buffer_allocations:
        return found
    return None
