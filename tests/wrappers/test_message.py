"""The methods of the base class."""

import copy
import gzip
import io
import lzma
import mmap
import os
import pickle
import sys

import pytest
from google.protobuf import any_pb2, message
from support import PURE_PYTHON, delimited, nested_shape, stray

from xla_protos import DecodeError, EncodeError, Error, xla
from xla_protos._core.codecs import wire
from xla_protos.pb2.xla import xla_data_pb2
from xla_protos.tensorflow.tfprof.pprof import Profile

Shape = xla.ShapeProto
MODULE = xla.HloModuleProto(
    name="m",
    computations=[xla.HloComputationProto(instructions=[xla.HloInstructionProto(name="a")] * 2)],
)


class Trickle(io.RawIOBase):
    """A stream that moves one byte a call, as a pipe or socket may."""

    def __init__(self, data=b""):
        self.data = bytearray(data)

    def read(self, size=-1):
        return bytes([self.data.pop(0)]) if self.data else b""

    def write(self, data):
        self.data += data[:1]
        return 1


def test_errors_are_also_protobufs_own():
    assert issubclass(DecodeError, message.DecodeError)
    assert issubclass(EncodeError, message.EncodeError)
    assert issubclass(DecodeError, Error)


@pytest.mark.parametrize("convert", [bytes, bytearray, memoryview, io.BytesIO, Trickle])
def test_decoding_takes_any_buffer_or_stream(convert):
    assert type(MODULE).decode(convert(MODULE.encode_to_vec())) == MODULE
    framed = MODULE.encode_length_delimited_to_vec() + b"\xff"
    assert type(MODULE).decode_length_delimited(convert(framed)) == MODULE


def test_a_bytearray_can_grow_while_its_error_is_handled():
    data = MODULE.encode_length_delimited_to_vec()
    buffer = bytearray(data[:5])
    with pytest.raises(DecodeError, match="cut short") as held:
        type(MODULE).decode_length_delimited(buffer)
    buffer += data[5:]
    assert held.traceback
    assert type(MODULE).decode_length_delimited(buffer) == MODULE


def test_encoding_finishes_a_partial_write():
    stream = Trickle()
    MODULE.encode(stream)
    assert stream.data == MODULE.encode_to_vec()


@pytest.mark.parametrize("source", ["name: 'm'", io.StringIO("x"), 3, None])
def test_decoding_refuses_what_is_not_bytes(source):
    with pytest.raises(TypeError, match="xla.ShapeProto decodes from"):
        Shape.decode(source)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (MODULE.encode_to_vec()[:-1], "cut short: its last field lacks 1 bytes"),
        (b"\x0a", "cut short"),
        (b"\x0f", "corrupt: field 1 has wire type 7"),
        (b"\x00", "corrupt: 0 is not a field number"),
        (
            delimited(3, delimited(2, b"") + delimited(2, delimited(1, b"\xff"))),
            r"in computations\[0\].instructions\[1\].name, .* not UTF-8",
        ),
    ],
)
def test_bad_bytes_get_a_cause_and_a_merge_changes_nothing(data, cause):
    module = MODULE.clone()
    with pytest.raises(DecodeError, match=f"xla.HloModuleProto: .*{cause}"):
        module.merge(delimited(1, b"other") + data)
    assert module == MODULE


def test_nesting_stops_at_a_hundred_levels():
    assert Shape.decode(nested_shape(100)).encode_to_vec() == nested_shape(100)
    for levels in (101, 102, 3000):
        with pytest.raises(DecodeError, match="more than 100 levels"):
            Shape.decode(nested_shape(levels))


@pytest.mark.parametrize("data", [b"", b"\x80", b"\x05abc", b"\xff" * 11])
def test_a_bad_length_prefix_is_refused(data):
    with pytest.raises(DecodeError, match="xla.ShapeProto: the data is (cut short|corrupt)"):
        Shape.decode_length_delimited(io.BytesIO(data))


def test_more_than_two_gibibytes_is_not_decoded():
    with pytest.raises(DecodeError, match="2 GiB"):
        Shape.decode_length_delimited(io.BytesIO(wire.varint(2**31)))
    with pytest.raises(DecodeError, match="2 GiB"):
        Shape.decode(memoryview(mmap.mmap(-1, 2**31)))


@pytest.mark.big
@pytest.mark.skipif(PURE_PYTHON, reason="too slow")
def test_more_than_two_gibibytes_is_not_encoded():
    buffer = bytearray()
    with pytest.raises(EncodeError, match="xla.LiteralProto.*2 GiB"):
        xla.LiteralProto(u8s=bytes(2**30), s8s=bytes(2**30)).encode(buffer)
    assert not buffer


def test_a_merge_applies_an_encoded_default_value():
    shape = Shape(element_type=xla.PrimitiveType.F32, dimensions=[1])
    shape.merge(stray(2, 0) + stray(3, 2))
    assert shape == Shape(dimensions=[1, 2])


def test_merge_field_takes_one_value():
    schedule, stream = xla.HloScheduleProto(), io.BytesIO(b"\x02\x08\x07" + b"\x81\x01" + b"rest")
    schedule.merge_field(1, 2, stream)
    schedule.merge_field(9, 0, stream)
    assert list(schedule.sequences) == [7]
    assert schedule.encode_to_vec().endswith(stray(9, 129))
    assert stream.read() == b"rest"
    for tag, wire_type in [(1, 0), (9, 3), (0, 0)]:
        with pytest.raises(DecodeError, match="wire type|field number"):
            schedule.merge_field(tag, wire_type, b"\0")


def test_wrap_shares_and_refuses_another_type_or_pool():
    raw = xla_data_pb2.ShapeProto()
    Shape.wrap(raw).dimensions.append(1)
    assert raw.dimensions == [1]
    with pytest.raises(TypeError, match="wrap takes"):
        Shape.wrap(xla_data_pb2.LayoutProto())
    from xla_protos.google.protobuf import Any

    with pytest.raises(TypeError, match="another descriptor pool"):
        Any.wrap(any_pb2.Any())
    with pytest.raises(TypeError, match="cannot copy"):
        Shape().clone_from(xla.LayoutProto())


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copies_are_independent(clone):
    original = xla.HloModuleConfigProto.Int64List.decode(stray(1) + stray(99))
    duplicate = clone(original)
    assert duplicate == original
    duplicate.vals.append(2)
    assert original.vals == [1]
    for value in (xla.PrimitiveType.F32, xla.PrimitiveType(999), xla.Payload.PayloadSource.Id(1)):
        assert clone(value) == value
        assert type(clone(value)) is type(value)


def test_messages_are_truthy_unhashable_and_equal_only_to_their_type():
    assert Shape()
    assert Shape() != xla.LayoutProto()
    assert Shape() != Shape().proto
    with pytest.raises(TypeError, match="unhashable"):
        hash(Shape())


def test_floats_compare_by_their_bits_on_every_backend():
    literal = xla.LiteralProto(f32s=[float("nan"), 0.0])
    assert literal == xla.LiteralProto.decode(literal.encode_to_vec())
    assert literal != xla.LiteralProto(f32s=[float("nan"), -0.0])


def test_repr_shows_set_fields_and_stays_short():
    shape = Shape.decode(
        Shape(element_type=xla.PrimitiveType.F32, dimensions=[2]).encode_to_vec() + stray(99)
    )
    assert repr(shape) == "ShapeProto(element_type=PrimitiveType.F32, dimensions=[2], <1 unknown>)"
    literal = xla.LiteralProto(f32s=[1.5] * 10_000, u8s=bytes(10**6))
    for huge in (xla.LiteralProto(tuple_literals=[literal] * 30), Shape.decode(nested_shape(100))):
        assert len(repr(huge)) < 2000


@pytest.mark.parametrize(("compress", "name"), [(gzip.compress, "gzip"), (lzma.compress, "xz")])
def test_compressed_bytes_are_named_and_so_is_load(compress, name):
    with pytest.raises(DecodeError, match=f"compressed with {name}; xla_protos.load opens"):
        Profile.decode(compress(Profile(string_table=["bytes"]).encode_to_vec()))


@pytest.mark.skipif(sys.platform == "win32", reason="needs non-blocking pipes")
def test_a_stream_that_would_block_is_no_success_and_no_end():
    ends = os.pipe()
    for end in ends:
        os.set_blocking(end, False)
    with io.FileIO(ends[0], "r") as reader, io.FileIO(ends[1], "w") as writer:
        Shape(dimensions=[1]).encode(writer)
        with pytest.raises(BlockingIOError):
            Shape.decode(reader)
        with pytest.raises(BlockingIOError):
            xla.HloModuleProto(name="x" * 10**7).encode(writer)
