"""Tests an encoded message's depth and fields, several times quicker than decoding it.

The data is decoded as its *skeleton*: a copy of its type in which no field is a list. The parser
then merges all messages at one path, such as every instruction's shape, into a single message.
"""

from functools import cache

from google.protobuf.unknown_fields import UnknownFieldSet

from xla_protos._core.codecs import wire
from xla_protos._core.codecs.traversal import try_decode
from xla_protos._core.schema.pool import Descriptor, Field, Proto
from xla_protos._core.schema.reduced import reduced_class


def is_too_deep(descriptor: Descriptor, data: bytes) -> bool:
    """Says whether data that protobuf has just encoded is nested too deep for it to decode."""
    return try_decode(_skeleton_class(descriptor, None), data) is None


def has_only_known_fields(descriptor: Descriptor, data: bytes, release: str | None = None) -> bool:
    """Returns True only if the schema has every field, and none is newer than `release`.

    It doesn't look inside an Any.
    """
    if (skeleton := try_decode(_skeleton_class(descriptor, release), data)) is None:
        return False
    messages = [skeleton]
    for message in messages:
        if UnknownFieldSet(message):
            return False
        messages += [value for field, value in message.ListFields() if field.message_type]
    return True


@cache
def _skeleton_class(descriptor: Descriptor, release: str | None) -> Proto:
    def keeps(field: Field) -> bool:
        if release is None:
            return True
        from xla_protos._core.schema.history import is_newer

        return not is_newer(field.full_name, release)

    return reduced_class(
        descriptor,
        keeps,
        repeats=lambda _: False,
        as_bytes=lambda field: not field.message_type and wire.accepts(field, wire.DELIMITED),
        keeps_oneofs=False,
    )
