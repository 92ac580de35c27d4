"""Random messages of any type, built with the pb2 classes alone."""

import struct

from google.protobuf.descriptor import FieldDescriptor as F
from google.protobuf.message_factory import GetMessageClass
from hypothesis import strategies as st

from xla_protos._core.schema.pool import POOL, is_map, is_repeated
from xla_protos._core.wrappers.packages import wrapper_class
from xla_protos._files.known_types import all_types

ALL_TYPES = all_types()
_RANGES = {
    F.CPPTYPE_INT32: (-(2**31), 2**31 - 1),
    F.CPPTYPE_INT64: (-(2**63), 2**63 - 1),
    F.CPPTYPE_UINT32: (0, 2**32 - 1),
    F.CPPTYPE_UINT64: (0, 2**64 - 1),
}
_CHARACTERS = "ab_ #{}<>[]:,;\"'\\/*\n\r\t\0\x1b\x7f\x9bé\u2028\U0001f600"


def scalar(field, rng):
    if field.enum_type:
        known = rng.choice(field.enum_type.values).number
        return known if field.enum_type.is_closed else rng.choice([known, known, 9999, -7])
    if field.cpp_type in _RANGES:
        low, high = _RANGES[field.cpp_type]
        return rng.choice([0, 1, low, high, rng.randint(0, 300), rng.randint(low, high)])
    if field.type == F.TYPE_BOOL:
        return rng.random() < 0.5
    if field.type == F.TYPE_STRING:
        return "".join(rng.choices(_CHARACTERS, k=rng.randint(0, 6)))
    if field.type == F.TYPE_BYTES:
        return rng.randbytes(rng.randint(0, 6))
    form = "f" if field.type == F.TYPE_FLOAT else "d"
    (number,) = struct.unpack(form, rng.randbytes(struct.calcsize(form)))
    return rng.choice([0.0, -1.5, float("inf"), number if number == number else 2.0])


def fill(proto, rng, depth=3):
    """Sets some of the fields of a pb2 message."""
    name = proto.DESCRIPTOR.full_name
    proto.SetInParent()
    if name == "google.protobuf.Any":
        held = rng.choice(["xla.ShapeProto", "xla.OpMetadata", "google.protobuf.Duration"])
        packed = fill(GetMessageClass(POOL.FindMessageTypeByName(held))(), rng, 1)
        proto.Pack(packed, deterministic=True)
    elif name in ("google.protobuf.Duration", "google.protobuf.Timestamp"):
        proto.seconds, proto.nanos = rng.randint(0, 10**9), rng.randint(0, 10**9 - 1)
    else:
        fields = list(proto.DESCRIPTOR.fields)
        for field in rng.sample(fields, min(len(fields), rng.randint(0, 4 + 2 * depth))):
            _set(proto, field, rng, depth)
    return proto


def _set(proto, field, rng, depth):
    if field.message_type and not depth:
        return
    for _ in range(rng.randint(1, 3) if is_repeated(field) else 1):
        if is_map(field):
            key, value = field.message_type.fields
            if value.message_type:
                fill(getattr(proto, field.name)[scalar(key, rng)], rng, depth - 1)
            else:
                getattr(proto, field.name)[scalar(key, rng)] = scalar(value, rng)
        elif field.message_type:
            holder = getattr(proto, field.name)
            fill(holder.add() if is_repeated(field) else holder, rng, depth - 1)
        elif is_repeated(field):
            getattr(proto, field.name).append(scalar(field, rng))
        else:
            setattr(proto, field.name, scalar(field, rng))


def random_message(descriptor, rng):
    return wrapper_class(descriptor).wrap(fill(GetMessageClass(descriptor)(), rng))


def messages(descriptors=ALL_TYPES):
    return st.builds(random_message, st.sampled_from(descriptors), st.randoms(use_true_random=True))
