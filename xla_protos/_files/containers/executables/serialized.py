"""A serialized executable for CPU or GPU: a header from jaxlib 0.9.1 on, then one message."""

import re

from xla_protos._core.codecs import wire
from xla_protos._core.codecs.transcoding import ParsedInput
from xla_protos._core.schema.errors import DecodeError
from xla_protos._core.schema.pool import POOL
from xla_protos._files.containers.riegeli import records
from xla_protos._files.fit import has_required_fields
from xla_protos._files.layers import Layer, fields_of

EXECUTABLE = POOL.FindMessageTypeByName("xla.ExecutableAndOptionsProto")
COMPILE_OPTIONS = POOL.FindMessageTypeByName("xla.CompileOptionsProto")
# A length, then a SerializedXlaExecutableMetadata: maybe its version, and the runtime's name.
HEADER = re.compile(rb"[\x80-\xff]{0,4}[\0-\x7f](?:\x08[\0-\x7f])?\x12\tpjrt_ifrt")
_MAX_FIELDS = 8  # An executable has three, while another message may have millions to scan.


def has_header(layer: Layer) -> object:
    return HEADER.match(layer.head)


def drop_header(layer: Layer) -> bytes:
    size, start = wire.read_varint(layer.head, 0)
    if start + size >= layer.size:
        raise DecodeError("it is an executable that is cut short in its header")
    return layer.data[start + size :]


def recognizes(layer: Layer) -> bool:
    """Recognizes an executable by its compile options, as the program is opaque bytes."""
    if not layer.head.startswith(b"\n"):  # The tag of the program.
        return False
    if layer.state.given not in (None, EXECUTABLE) and not layer.state.layers:
        return False  # The caller may mean another message that has options in that place.
    options = fields_of(layer.data, _MAX_FIELDS).get((2, wire.DELIMITED))
    return options is not None and has_required_fields(COMPILE_OPTIONS, options)


def peel(layer: Layer) -> ParsedInput:
    program = fields_of(layer.data, _MAX_FIELDS)[1, wire.DELIMITED]
    if program[: len(records.MAGIC)] == records.MAGIC:
        # These are the file's only checksums, so they are verified now, and only this once.
        records.check(Layer(bytes(program), layer.state))
        layer.state.verify = False
    return ParsedInput(EXECUTABLE, layer.data)
