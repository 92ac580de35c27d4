"""Decodes and encodes the binary format with the protobuf runtime, and explains its failures."""

import errno
import io
import operator
from collections import Counter
from itertools import islice
from typing import Protocol, TypeAlias

from google.protobuf import message
from google.protobuf.internal import api_implementation
from google.protobuf.message_factory import GetMessageClass

from xla_protos._core.codecs import wire
from xla_protos._core.codecs.old_releases import options
from xla_protos._core.codecs.old_releases.apply import migrate_bytes as migrate_bytes
from xla_protos._core.codecs.old_releases.apply import migrate_message as migrate_message
from xla_protos._core.codecs.traversal import PARSE_ERRORS as PARSE_ERRORS
from xla_protos._core.codecs.traversal import try_decode
from xla_protos._core.codecs.wire import Bytes
from xla_protos._core.schema.errors import DecodeError, EncodeError
from xla_protos._core.schema.pool import (
    Descriptor,
    Proto,
    find_message_type,
    is_repeated,
    same_encoding,
)

_MAX_FIELDS_SEARCHED = 500_000
_CHUNK = 1 << 24
_BYTES = (bytes, bytearray, memoryview)
_COMPRESSIONS_BY_MAGIC = {b"\x1f\x8b": "gzip", b"\xfd7": "xz"}


class ReadableStream(Protocol):
    def read(self, size: int, /) -> bytes | None: ...


class WritableStream(Protocol):
    def write(self, data: bytes, /) -> object: ...


InputBuffer: TypeAlias = Bytes | ReadableStream
OutputBuffer: TypeAlias = bytearray | WritableStream


def cannot_decode(descriptor: Descriptor, cause: object, remedy: str = "") -> DecodeError:
    return DecodeError(f"cannot decode {descriptor.full_name}: {cause}", remedy)


def parse(cls: Proto, data: Bytes) -> Proto:
    """Decodes `data` as a pb2 class, in today's layout."""
    try:
        proto = cls.FromString(data)
    except PARSE_ERRORS:
        if (new := migrate_bytes(cls.DESCRIPTOR, data)) is data:
            raise _decode_error(cls.DESCRIPTOR, data) from None
        return parse(cls, new)
    return migrate_message(proto, data)


def merge(proto: Proto, data: Bytes, *, is_whole_message: bool) -> None:
    """Decodes `data` into a pb2 message, or raises and leaves it as it was.

    A single field of a DebugOptions can't be dated, so its enum numbers are not translated.
    """
    cls: Proto = type(proto)
    as_is = try_decode(cls, data)  # The runtime would leave a failed merge half done.
    source = parse(cls, data) if as_is is None else migrate_message(as_is, data)
    if source is not as_is:
        data = source.SerializeToString()
    is_lone_option = not is_whole_message and cls.DESCRIPTOR.full_name == options.DEBUG_OPTIONS
    if options.options_in(source) and not is_lone_option:
        options.merge_by_name(proto, source, data)
    else:
        proto.MergeFromString(data)


def _decode_error(descriptor: Descriptor, data: Bytes) -> DecodeError:
    if compression := _COMPRESSIONS_BY_MAGIC.get(bytes(data[:2])):
        cause, remedy = f"it is compressed with {compression}", "xla_protos.load opens that"
    else:
        cause = _explain(descriptor, memoryview(data))
        remedy = "check that it is whole, not damaged, binary and of this type"
    return cannot_decode(descriptor, cause, remedy)


def _explain(descriptor: Descriptor, data: memoryview) -> str:
    """Descends into the first field that fails to decode, and returns the cause with its path."""
    path: list[str] = []
    try:
        while fault := _first_fault(descriptor, data):
            step, held, data = fault
            path.append(step)
            if held is None:
                raise wire.WireError("the value is corrupt, or is text that is not UTF-8")
            descriptor = held
            if len(path) > wire.MAX_DEPTH:
                return wire.TOO_DEEP
    except wire.WireError as error:
        return f"in {'.'.join(path)}, {error}" if path else str(error)
    return "the data is corrupt"


def _first_fault(
    descriptor: Descriptor, data: memoryview
) -> tuple[str, Descriptor | None, memoryview] | None:
    """Returns the name, message type and bytes of the first field that fails to decode alone."""
    cls = GetMessageClass(descriptor)
    counts: Counter[int] = Counter()
    record_start = 0
    for number, _, start, end in islice(wire.records(data, 0, len(data)), _MAX_FIELDS_SEARCHED):
        field = descriptor.fields_by_number.get(number)
        if field and end <= len(data) and try_decode(cls, data[record_start:end]) is None:
            held = field.message_type
            if held and try_decode(GetMessageClass(held), data[start:end]) is not None:
                raise wire.WireError(wire.TOO_DEEP)  # It decodes alone, so depth is the cause.
            step = f"{field.name}[{counts[number]}]" if held and is_repeated(field) else field.name
            return step, held, data[start:end]
        counts[number] += 1
        record_start = end
    return None


def unpack(packed: Proto) -> Proto | None:
    """Returns the message in an Any, or None if its type is foreign or its bytes are corrupt."""
    descriptor = find_message_type(packed.type_url)
    return descriptor and try_decode(GetMessageClass(descriptor), packed.value)


def serialize(proto: Proto) -> bytes:
    """Encodes a pb2 message, with the same bytes every time."""
    try:
        data: bytes = proto.SerializeToString(deterministic=True)
        if len(data) <= wire.MAX_BYTES:
            return data
    except message.EncodeError:
        pass
    raise EncodeError(
        f"cannot encode {proto.DESCRIPTOR.full_name}: it is larger than protobuf's limit of 2 GiB;"
        " store its large literals apart"
    )


# Compares floats by their bits. The pure-Python backend's == finds a NaN unequal to its own copy.
equal = same_encoding if api_implementation.Type() == "python" else operator.eq


def write(data: bytes, sink: OutputBuffer) -> None:
    if isinstance(sink, bytearray):
        sink += data
        return
    if not hasattr(sink, "write"):
        raise TypeError(f"expected a bytearray or a binary stream, got {type(sink).__name__}")
    # An unbuffered stream may take only a part, or, if it is non-blocking and full, nothing.
    while isinstance(written := sink.write(data), int) and written < len(data):
        data = data[written:]
    if written is None and isinstance(sink, io.RawIOBase):
        raise BlockingIOError(errno.EAGAIN, "the stream is non-blocking, and is full")


class Cursor:
    """Takes a message's bytes from the front of a buffer or a stream, and no more."""

    def __init__(self, source: InputBuffer, descriptor: Descriptor) -> None:
        self._descriptor, self._position = descriptor, 0
        # No memoryview of a bytearray: while a traceback held one, the bytearray couldn't grow.
        if not isinstance(source, bytearray) and not hasattr(source, "read"):
            try:
                source = memoryview(source).cast("B")
            except TypeError:
                raise self._wrong_type(source) from None
        self._source = source

    def rest(self) -> Bytes:
        data = self._read(wire.MAX_BYTES + 1)
        self._check_size(len(data))
        return data

    def delimited(self) -> Bytes:
        size = self._number(self._varint())
        self._check_size(size)
        return self._exactly(size)

    def value(self, wire_type: int) -> bytes:
        """Takes the value of one field, as it stands after the field's tag."""
        if wire_type == wire.VARINT:
            return self._varint()
        if wire_type == wire.DELIMITED:
            data = self.delimited()
            return wire.varint(len(data)) + data
        return bytes(self._exactly(wire.FIXED_SIZES[wire_type]))

    def _varint(self) -> bytes:
        data = bytes(self._exactly(1))
        while data[-1] & 0x80 and len(data) < 10:
            data += self._exactly(1)
        return data

    def _number(self, data: bytes) -> int:
        try:
            return wire.read_varint(data, 0)[0]
        except wire.WireError as error:
            raise cannot_decode(self._descriptor, error) from None

    def _exactly(self, size: int) -> Bytes:
        data = self._read(size)
        if len(data) < size:
            cause = f"the data is cut short: {size:,} more bytes are needed, {len(data):,} remain"
            raise cannot_decode(self._descriptor, cause)
        return data

    def _read(self, size: int) -> Bytes:
        source = self._source
        if isinstance(source, _BYTES):
            self._position += size
            return source[self._position - size : self._position]
        # In chunks, so that a corrupt length allocates no more than the stream really has.
        chunks = []
        while size and (chunk := source.read(min(size, _CHUNK))) != b"":
            if chunk is None:
                raise BlockingIOError(errno.EAGAIN, "the stream is non-blocking, and is empty")
            if not isinstance(chunk, _BYTES):
                raise self._wrong_type(source)
            chunks.append(chunk)
            size -= len(chunk)
        return b"".join(chunks)

    def _check_size(self, size: int) -> None:
        if size > wire.MAX_BYTES:
            raise cannot_decode(self._descriptor, "it is larger than protobuf's limit of 2 GiB")

    def _wrong_type(self, source: object) -> TypeError:
        return TypeError(
            f"{self._descriptor.full_name} decodes from contiguous bytes or a binary stream, not"
            f" {type(source).__name__}; for text use from_text, and for a path xla_protos.load"
        )
