"""Typed Python bindings for the protobuf messages of XLA.

The messages are in `xla_protos.xla` and its sibling packages, one per proto package. The standard
protobuf classes behind them are in `xla_protos.pb2`.
"""

from typing import TYPE_CHECKING

from xla_protos._runtime.enums import Enum
from xla_protos._runtime.errors import (
    ContentError,
    DecodeError,
    EncodeError,
    Error,
    NotFoundError,
    UnknownFieldError,
    UnknownFieldWarning,
)
from xla_protos._runtime.maps import Map
from xla_protos._runtime.message import Message
from xla_protos._runtime.packages import lazy as _lazy
from xla_protos._runtime.sequences import Repeated

try:
    from xla_protos.pb2 import POOL as _POOL  # noqa: F401
except ImportError as error:
    if error.name != "xla_protos.pb2":
        raise
    raise ImportError(
        "this checkout of xla_protos is not built. In its top folder, run `pip install .`, or"
        " `python build_protos.py` if grpcio-tools and mypy-protobuf are installed"
    ) from None

__all__ = [
    "ContentError",
    "DecodeError",
    "Difference",
    "EncodeError",
    "Enum",
    "Error",
    "Map",
    "Message",
    "NotFoundError",
    "Repeated",
    "UnknownField",
    "UnknownFieldError",
    "UnknownFieldWarning",
    "diff",
    "load",
    "save",
    "unknown_fields",
]

if TYPE_CHECKING:
    from xla_protos._runtime.differences import Difference, diff
    from xla_protos._runtime.unknown import UnknownField, unknown_fields
    from xla_protos.files.loading import load
    from xla_protos.files.saving import save
else:
    __getattr__, __dir__ = _lazy(
        globals(),
        {
            "Difference": "_runtime.differences",
            "diff": "_runtime.differences",
            "UnknownField": "_runtime.unknown",
            "unknown_fields": "_runtime.unknown",
            "load": "files.loading",
            "save": "files.saving",
        },
    )
