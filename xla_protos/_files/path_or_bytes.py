"""Opens the source of a table, which is a path or the content of a file."""

import os
from typing import TypeAlias

from xla_protos._core.schema.errors import DecodeError
from xla_protos._core.wrappers.message import Message
from xla_protos._files.layers import LoadState
from xla_protos._files.load import OpenFile, StrPath, open_content, open_file

PathOrBytes: TypeAlias = StrPath | bytes | bytearray | memoryview


def open_path_or_bytes(
    source: PathOrBytes, cls: type[Message] | None, max_bytes: int, verify: bool
) -> OpenFile:
    """Without `cls`, bytes that show no type are taken for a bare module."""
    if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview):
        raise TypeError(
            f"expected a path or bytes, got {type(source).__name__}; for a message in memory, pass"
            " its encode_to_vec()"
        )
    try:
        if not isinstance(source, bytes | bytearray | memoryview):
            return open_file(source, cls, max_bytes, verify=verify)
        state = LoadState(cls._pb2.DESCRIPTOR if cls else None, max_bytes, verify)
        return open_content(bytes(source), state, "" if cls else ".hlo")  # A bare module's suffix.
    except DecodeError as error:
        if error._code == "type_not_settled":
            error.remedy = ""  # The tables have no such option.
        raise
