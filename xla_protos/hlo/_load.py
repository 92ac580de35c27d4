"""Opens the module in a file."""

from xla_protos._files.containers.executables.program import open_program
from xla_protos._files.containers.executables.serialized import EXECUTABLE
from xla_protos._files.load import OpenFile, StrPath, open_file
from xla_protos._files.reading import DEFAULT_MAX_BYTES
from xla_protos._schema.errors import naming
from xla_protos._wrappers.message import Message
from xla_protos._wrappers.packages import wrapper_class
from xla_protos.hlo._module import Module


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
    raises `ContentError`.
    """
    file = open_file(path, type, max_bytes, verify=verify)
    return module_in(file, file.decode(type, skip_unknown))


def module_in(file: OpenFile, message: Message) -> Module:
    """Returns the module in what `file` decoded to."""
    with naming(file.label):
        if file.reading.descriptor is EXECUTABLE:
            held = open_program(message.proto, file.job).with_config
            message = wrapper_class(held.DESCRIPTOR).wrap(held)
        return Module(message)
