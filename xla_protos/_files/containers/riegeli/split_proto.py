"""Makes one message of a riegeli file's records.

In a split proto, the first record is a manifest that says what to do with each of the others.
A profile has no manifest.
"""

import re
from itertools import chain, groupby

from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from xla_protos._core.codecs import binary
from xla_protos._core.codecs.transcoding import ParsedInput
from xla_protos._core.schema.errors import DecodeError, excerpt
from xla_protos._core.schema.pool import Proto, find_message_type, is_repeated
from xla_protos._files.containers import tpu
from xla_protos._files.containers.riegeli import profile_records
from xla_protos._files.containers.riegeli.records import Records
from xla_protos._files.layers import Layer
from xla_protos.pb2.xla.util.split_proto.split_proto_pb2 import Record, SplitProtoManifest

# Field 1, holding a type's full name.
_MANIFEST_OPENING = re.compile(rb"\n[\x01-\x7f][a-z]\w*\.\w")
_UPGRADE = "upgrade xla_protos"


def peel(layer: Layer) -> ParsedInput:
    records = Records(layer)
    first = records.take()
    if not _MANIFEST_OPENING.match(first):
        return ParsedInput.of_message(profile_records.merge(chain([first], records)))
    manifest = binary.parse(SplitProtoManifest, first)
    if manifest.result_proto_type == tpu.SPLIT_TYPE:  # That type is not public.
        result = tpu.from_records([records.take() for _ in manifest.records], layer.state)
    else:
        result = ParsedInput.of_message(_assemble(manifest, records))
    if records.has_more():
        raise DecodeError("it has more records than its manifest lists, as if two were joined")
    return result


def _assemble(manifest: SplitProtoManifest, records: Records) -> Message:
    name = manifest.result_proto_type
    if not (descriptor := find_message_type(name)):
        raise DecodeError(f"it is a split {excerpt(name)}, which is no type of ours", _UPGRADE)
    proto = GetMessageClass(descriptor)()
    runs = groupby(manifest.records, lambda step: step.HasField("proto_merge_record"))
    for is_merge, steps in runs:
        if not is_merge:
            for step in steps:
                _override(proto, step, records.take())
            continue
        for data in records.take_joined(len(list(steps))):
            try:
                proto.MergeFromString(data)  # type: ignore[arg-type]  # A view avoids a copy.
            except binary.PARSE_ERRORS:
                raise binary.cannot_decode(descriptor, "a record is damaged") from None
    migrated: Message = binary.migrate_message(proto)
    return migrated


def _override(proto: Proto, step: Record, value: bytes) -> None:
    """Sets a field to a record's bytes. It is assigned, as protobuf can't decode over 2 GiB."""
    path = step.field_override_record.field_path
    is_outer_field = len(path) == 1 and not path[0].WhichOneof("index")
    field = proto.DESCRIPTOR.fields_by_number.get(path[0].field_number) if is_outer_field else None
    # XLA passes over a kind of record that it doesn't know, but that would lose its content.
    if not field or is_repeated(field) or field.type not in (field.TYPE_STRING, field.TYPE_BYTES):
        raise DecodeError("its manifest has a kind of record that is not known", _UPGRADE)
    try:
        setattr(proto, field.name, value)
    except ValueError:
        raise binary.cannot_decode(proto.DESCRIPTOR, f"{field.name} is not UTF-8") from None
