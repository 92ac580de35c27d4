"""Opens the HLO modules in a file of any kind."""

from xla_protos import profiles, xla
from xla_protos._core.wrappers.message import Message
from xla_protos._core.wrappers.packages import wrapper_class
from xla_protos._files.containers.executables.program import open_program
from xla_protos._files.containers.executables.serialized import EXECUTABLE
from xla_protos._files.errors import errors_in_file
from xla_protos._files.layers import DEFAULT_MAX_BYTES
from xla_protos._files.load import OpenFile, StrPath, open_file
from xla_protos.hlo._base.holders import modules_in
from xla_protos.hlo._module import Module
from xla_protos.tensorflow import profiler


def load(
    path: StrPath,
    type: type[Message] | None = None,
    *,
    skip_unknown: bool = False,
    max_bytes: int = DEFAULT_MAX_BYTES,
    verify: bool = True,
) -> Module:
    """Returns the module in any file that holds one, such as a dump, cache entry or HLO text.

    The options and errors are those of `xla_protos.load`. A file with no module, or with several,
    raises `ContentError`: `load_all` opens those.
    """
    file = open_file(path, type, max_bytes, verify=verify)
    return module_in(file, file.decode(type, skip_unknown))


def load_all(
    path: StrPath,
    type: type[Message] | None = None,
    *,
    skip_unknown: bool = False,
    max_bytes: int = DEFAULT_MAX_BYTES,
    verify: bool = True,
) -> list[Module]:
    """Returns every module in a file, in order: `hlo.load_all("trace.xplane.pb")`.

    A profile's modules are in the order of their ids. The list is empty if the file holds no
    module. The options and errors are those of `xla_protos.load`.
    """
    file = open_file(path, type, max_bytes, verify=verify)
    return modules_in_file(file, file.decode(type, skip_unknown))


def module_in(file: OpenFile, message: Message) -> Module:
    """Returns the only module in `message`, which `file` decoded to."""
    with errors_in_file(file.path):
        return Module(_holder(file, message))


def modules_in_file(file: OpenFile, message: Message) -> list[Module]:
    """Returns every module in `message`, which `file` decoded to."""
    with errors_in_file(file.path):
        if isinstance(message, profiler.XSpace):
            return [Module(program) for program in profiles.hlo_protos(message)]
        modules = modules_in(_holder(file, message).proto)
        return [Module(xla.HloModuleProto.wrap(module)) for module in modules]


def _holder(file: OpenFile, message: Message) -> Message:
    """Decodes the program that an executable holds as bytes. Returns other messages as they are."""
    if message.proto.DESCRIPTOR is not EXECUTABLE:
        return message
    program = open_program(message.proto, file.state).with_config
    holder: Message = wrapper_class(program.DESCRIPTOR).wrap(program)
    return holder
