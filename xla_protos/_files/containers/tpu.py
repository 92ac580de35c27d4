"""A serialized executable for TPU. Only its module and its options have public types."""

from collections.abc import Iterable

from xla_protos._core.codecs import wire
from xla_protos._core.codecs.transcoding import ParsedInput
from xla_protos._core.schema.errors import DecodeError
from xla_protos._core.schema.pool import POOL
from xla_protos._files.fit import has_required_fields
from xla_protos._files.layers import Layer, LoadState, fields_of

SPLIT_TYPE = "xla.TpuExecutableProto"
WITH_CONFIG = POOL.FindMessageTypeByName("xla.HloModuleProtoWithConfig")
_MODULE = POOL.FindMessageTypeByName("xla.HloModuleProto")
_MODULE_FIELD, _OPTIONS_FIELD = (2, wire.DELIMITED), (4, wire.DELIMITED)
# Each kind of core has a program and its metadata. The module and the other fields follow.
_PIECE_COUNTS = (4, 6)


def recognizes(layer: Layer) -> bool:
    pieces = _pieces(layer.data)
    return len(pieces) in _PIECE_COUNTS and _holds_module(pieces[-2])


def peel(layer: Layer) -> ParsedInput:
    *code, with_config, rest = _pieces(layer.data)
    return _to_parsed_input(with_config, fields_of(rest).get(_OPTIONS_FIELD), code, layer.state)


def from_records(records: Iterable[bytes], state: LoadState) -> ParsedInput:
    """Reads the form that is a split proto."""
    fields = {key: value for record in records for key, value in fields_of(record).items()}
    with_config = fields.pop(_MODULE_FIELD, memoryview(b""))
    if not _holds_module(with_config):
        raise DecodeError("it is a TPU executable in a layout that is not known")
    options = fields.pop(_OPTIONS_FIELD, None)
    return _to_parsed_input(with_config, options, list(fields.values()), state)


def _to_parsed_input(
    with_config: memoryview, options: memoryview | None, code: list[memoryview], state: LoadState
) -> ParsedInput:
    state.tpu_options, state.tpu_code = bytes(options or b""), code
    return ParsedInput(WITH_CONFIG, bytes(with_config))


def _holds_module(with_config: memoryview) -> bool:
    return has_required_fields(_MODULE, fields_of(with_config).get((1, wire.DELIMITED), b""))


def _pieces(data: bytes) -> list[memoryview]:
    """Splits data that is a few pieces, each after its length. Anything else has none."""
    pieces: list[memoryview] = []
    end = 0
    try:
        while end < len(data) and len(pieces) < max(_PIECE_COUNTS):
            size, start = wire.read_varint(data, end)
            end = start + size
            pieces.append(memoryview(data)[start:end])
    except wire.WireError:
        return []
    return pieces if end == len(data) else []
