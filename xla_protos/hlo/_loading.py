"""Opens the module in a file."""

from xla_protos._files.loading import StrPath, open_file
from xla_protos._files.reading import DEFAULT_MAX_BYTES
from xla_protos._schema.errors import naming
from xla_protos._wrappers.message import Message
from xla_protos.hlo._module import Module


def load(
    path: StrPath,
    type: type[Message] | None = None,
    *,
    skip_unknown: bool = False,
    max_bytes: int = DEFAULT_MAX_BYTES,
) -> Module:
    """Opens any file that holds one module. The options are those of `xla_protos.load`."""
    file = open_file(path, type, max_bytes)
    message = file.decode(type, skip_unknown)
    with naming(file.label):
        return Module(message)
