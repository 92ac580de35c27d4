"""Typed Python bindings for the protobuf messages of XLA.

The messages are in `xla_protos.xla` and its sibling packages, one per proto package. The standard
protobuf classes behind them are in `xla_protos.pb2`.
"""

from typing import TYPE_CHECKING

from xla_protos import _old_pickles
from xla_protos._core.schema.errors import (
    ContentError,
    DecodeError,
    EncodeError,
    Error,
    MissingExtraError,
    NotFoundError,
    UnknownFieldError,
    UnknownFieldWarning,
)
from xla_protos._core.wrappers.enums import Enum
from xla_protos._core.wrappers.maps import Map
from xla_protos._core.wrappers.message import Message
from xla_protos._core.wrappers.packages import lazy as _lazy
from xla_protos._core.wrappers.sequences import Repeated

try:
    from xla_protos.pb2 import POOL as _POOL  # noqa: F401
except ImportError as error:
    if error.name != "xla_protos.pb2":
        raise
    raise ImportError(
        "this checkout of xla_protos is not built. In its top folder, run `pip install .`, or"
        " `python build_protos.py` if grpcio-tools and mypy-protobuf are installed"
    ) from None

_old_pickles.register(__name__)

__version__ = "0.4.0"
__all__ = [
    "ContentError",
    "DecodeError",
    "Difference",
    "EncodeError",
    "Enum",
    "Error",
    "Map",
    "Message",
    "MissingExtraError",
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
    from xla_protos._core.codecs.unknown import UnknownField
    from xla_protos._core.wrappers.differences import Difference, diff
    from xla_protos._core.wrappers.unknown_fields import unknown_fields
    from xla_protos._files.load import load
    from xla_protos._files.save import save
else:
    __getattr__, __dir__ = _lazy(
        globals(),
        {
            "Difference": "_core.wrappers.differences",
            "diff": "_core.wrappers.differences",
            "UnknownField": "_core.codecs.unknown",
            "unknown_fields": "_core.wrappers.unknown_fields",
            "load": "_files.load",
            "save": "_files.save",
        },
    )
