"""Reads the framed form of an unoptimized snapshot, whose arguments follow it as raw data.

The file is a length-delimited HloUnoptimizedSnapshot, then one block for each of its argument
descriptors: a little-endian 64-bit length, a ShapeProto of that length, and each array's data.
"""

import struct
from typing import TYPE_CHECKING

from google.protobuf.message_factory import GetMessageClass

from xla_protos._core.codecs import binary, wire
from xla_protos._core.codecs.transcoding import ParsedInput
from xla_protos._core.schema.errors import ContentError, DecodeError
from xla_protos._core.schema.pool import POOL
from xla_protos._elements import TOKEN, TUPLE, element_and_count, store
from xla_protos._files.fit import has_required_fields
from xla_protos._files.layers import Layer

if TYPE_CHECKING:
    from xla_protos.pb2.xla.service.hlo_pb2 import HloUnoptimizedSnapshot
    from xla_protos.pb2.xla.xla_data_pb2 import LiteralProto, ShapeProto

SNAPSHOT = POOL.FindMessageTypeByName("xla.HloUnoptimizedSnapshot")
_HLO_PROTO = POOL.FindMessageTypeByName("xla.HloProto")


def recognizes(layer: Layer) -> bool:
    try:
        size, start = wire.read_varint(layer.head, 0)
    except wire.WireError:
        return False
    if layer.head[start : start + 1] != b"\n":  # The tag of the module.
        return False
    header = memoryview(layer.data)[start : start + size]
    if len(header) == size:
        return has_required_fields(SNAPSHOT, header)
    # A snapshot that is cut in its module has only the field that it shares with an HloProto.
    return has_required_fields(_HLO_PROTO, header, is_cut=True) and not layer.could_be_message


def peel(layer: Layer) -> ParsedInput:
    size, start = wire.read_varint(layer.head, 0)
    if start + size > layer.size:
        raise DecodeError("it is a framed snapshot that is cut short before its arguments")
    data = memoryview(layer.data)
    header, arguments = data[start : start + size], data[start + size :]
    snapshot: HloUnoptimizedSnapshot = binary.parse(GetMessageClass(SNAPSHOT), header)
    _attach_arguments(snapshot, arguments)
    return ParsedInput.of_message(snapshot)


def _attach_arguments(snapshot: "HloUnoptimizedSnapshot", data: memoryview) -> None:
    """Replaces each argument descriptor with the literal that it describes."""
    rest = _Cursor(data)
    for number, partition in enumerate(snapshot.partitions):
        for index, descriptor in enumerate(partition.arguments_descriptors):
            try:
                if descriptor.version:
                    raise ContentError(f"its format version {descriptor.version} is not known")
                _read_argument(partition.arguments.add(), rest.take(descriptor.argument_size_bytes))
            except (ContentError, DecodeError) as error:
                raise DecodeError(f"partitions[{number}].arguments[{index}]: {error}") from None
        partition.ClearField("arguments_descriptors")
    if rest.data:
        raise DecodeError(f"{len(rest.data):,} bytes follow the snapshot's last argument")


class _Cursor:
    def __init__(self, data: memoryview) -> None:
        self.data = data

    def take(self, size: int) -> memoryview:
        if size > len(self.data):
            raise ContentError(f"it is cut short: {size:,} bytes needed, {len(self.data):,} remain")
        taken, self.data = self.data[:size], self.data[size:]
        return taken


def _read_argument(literal: "LiteralProto", data: memoryview) -> None:
    block = _Cursor(data)
    shape_size = int.from_bytes(block.take(8), "little")
    _read_value(literal, binary.parse(type(literal.shape), block.take(shape_size)), block)
    if block.data:
        raise ContentError(f"it has {len(block.data):,} bytes more than its shape needs")


def _read_value(literal: "LiteralProto", shape: "ShapeProto", block: _Cursor) -> None:
    literal.shape.CopyFrom(shape)
    if shape.element_type == TUPLE:
        for inner in shape.tuple_shapes:
            _read_value(literal.tuple_literals.add(), inner, block)
    elif shape.element_type != TOKEN:
        element, count = element_and_count(shape)
        if any(shape.is_dynamic_dimension):
            rank = len(shape.dimensions)
            literal.dynamic_sizes.extend(struct.unpack(f"<{rank}i", block.take(4 * rank)))
        if element.bits in (1, 2, 4):
            packed = block.take((count * element.bits + 7) // 8)
            store(literal, element, _unpack_bits(bytes(packed), element.bits)[:count])
        else:
            store(literal, element, block.take(count * element.size))


def _unpack_bits(packed: bytes, bits: int) -> memoryview:
    """Gives each element a byte. The low bits of a packed byte come first."""
    per_byte, mask = 8 // bits, (1 << bits) - 1
    spread = bytearray(len(packed) * per_byte)
    for place in range(per_byte):
        table = bytes(byte >> place * bits & mask for byte in range(256))
        spread[place::per_byte] = packed.translate(table)
    return memoryview(spread)
