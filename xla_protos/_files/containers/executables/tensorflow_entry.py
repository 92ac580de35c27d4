"""An entry of TensorFlow's compilation cache: a key, the unoptimized module, and an executable.

Its type, `tensorflow.XlaSerializedCacheEntry`, is not in XLA's schema.
"""

import re

from xla_protos._core.codecs import wire
from xla_protos._core.codecs.transcoding import ParsedInput
from xla_protos._core.schema.errors import DecodeError
from xla_protos._core.schema.pool import POOL
from xla_protos._files.containers.executables import serialized
from xla_protos._files.containers.executables.program import program_type
from xla_protos._files.containers.riegeli import records
from xla_protos._files.fit import has_required_fields
from xla_protos._files.layers import Layer, fields_of

_MODULE = POOL.FindMessageTypeByName("xla.HloModuleProto")
_MODULE_FIELD, _EXECUTABLE_FIELD = (2, wire.DELIMITED), (3, wire.DELIMITED)
# Field 1, holding two fingerprints and then the type of device.
_KEY = re.compile(rb"\n%b\x08%b\x10%b\x1a" % ((rb"[\x80-\xff]{0,9}[\0-\x7f]",) * 3))


def recognizes(layer: Layer) -> bool:
    if not _KEY.match(layer.head):
        return False
    module = fields_of(layer.data, limit=2).get(_MODULE_FIELD, b"")
    return has_required_fields(_MODULE, module, is_cut=True)


def peel(layer: Layer) -> bytes | ParsedInput:
    """Returns what PjRt serialized, or else a backend's bare program, which has no options."""
    data = bytes(fields_of(layer.data).get(_EXECUTABLE_FIELD, b""))
    if not data:
        cause = "it is an entry of TensorFlow's cache that is cut short or damaged"
        raise DecodeError(cause, "copy it again")
    inner = Layer(data, layer.state)
    if records.recognizes(inner) or serialized.has_header(inner) or serialized.recognizes(inner):
        return data
    return ParsedInput(program_type(data), data)
