"""Properties that hold for every message type in the schema."""

import json
import pickle
import random

import pytest
from google.protobuf import json_format, text_format
from hypothesis import given
from support.messages import ALL_TYPES, messages, random_message

import xla_protos
from xla_protos._core.schema.pool import is_map, is_repeated
from xla_protos.pb2 import POOL


def raw(value):
    return value.proto if isinstance(value, xla_protos.Message) else value


def wrapper_and_pb2_agree(message):
    proto, fields = message.proto, {}
    present = {field.name for field, _ in proto.ListFields()}
    for field in proto.DESCRIPTOR.fields:
        ours, theirs = getattr(message, field.name), getattr(proto, field.name)
        assert message.has_field(field.name) == (field.name in present)
        if is_map(field):
            assert {key: raw(value) for key, value in ours.items()} == dict(theirs)
        elif is_repeated(field):
            assert list(map(raw, ours)) == list(theirs)
        elif ours is None:
            assert field.name not in present
        else:
            assert raw(ours) == theirs
        if field.name in present:
            fields[field.name] = ours
    assert type(message)(**fields) == message


def round_trips_hold(message):
    cls = type(message)
    assert cls.decode(message.encode_to_vec()) == message
    assert cls.from_text(message.to_text()) == message
    assert cls.from_json(message.to_json()) == message
    assert pickle.loads(pickle.dumps(message)) == message
    assert pickle.loads(pickle.dumps(message.proto)) == message.proto
    assert repr(message).startswith(cls.__name__)


def protobufs_own_formats_agree(message):
    cls, proto, pool = type(message), message.proto, {"descriptor_pool": POOL}
    assert text_format.Parse(message.to_text(), type(proto)(), **pool) == proto
    assert cls.from_text(text_format.MessageToString(proto, **pool)) == message
    ours = json.loads(message.to_json())
    assert ours == json_format.MessageToDict(proto, preserving_proto_field_name=True, **pool)
    assert cls.from_json(json_format.MessageToJson(proto, **pool)) == message


PROPERTIES = [wrapper_and_pb2_agree, round_trips_hold, protobufs_own_formats_agree]


@pytest.mark.parametrize("check", PROPERTIES)
def test_a_property_holds_for_one_message_of_each_type(check):
    rng = random.Random(1)
    assert len(ALL_TYPES) > 700
    for descriptor in ALL_TYPES:
        check(random_message(descriptor, rng))


@pytest.mark.parametrize("check", PROPERTIES)
@given(message=messages())
def test_a_property_holds_for_random_messages(check, message):
    check(message)
