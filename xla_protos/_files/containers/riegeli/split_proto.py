"""Makes one message of a riegeli file's records.

In a split proto, the first record is a manifest that says what to do with each of the others.
A profile has no manifest.
"""

import re
from collections.abc import Callable, Mapping
from itertools import chain, groupby
from operator import methodcaller

from google.protobuf.message_factory import GetMessageClass

from xla_protos._codecs import binary
from xla_protos._codecs.transcoding import Reading
from xla_protos._files.containers.riegeli import profile_records
from xla_protos._files.containers.riegeli.records import Records
from xla_protos._files.reading import Job, Source
from xla_protos._schema.errors import DecodeError, excerpt
from xla_protos._schema.pool import POOL, Descriptor, Proto, is_repeated, packed_type

RecordReader = Callable[[list[bytes], Job], Reading]

_MANIFEST = POOL.FindMessageTypeByName("xla.SplitProtoManifest")
_TYPE_NAME_FIRST = re.compile(rb"\n[\x01-\x7f][a-z]\w*\.\w")
_NEWER = "upgrade xla_protos"


def peel(source: Source, private_types: Mapping[str, RecordReader]) -> Reading | Proto:
    """`private_types` has a reader for each split type that is not in the schema."""
    records = Records(source)
    first = records.take()
    if not _TYPE_NAME_FIRST.match(first):
        return profile_records.merge(chain([first], records))
    manifest = binary.parse(GetMessageClass(_MANIFEST), first)
    if read_records := private_types.get(manifest.result_proto_type):
        result: Reading | Proto = read_records(
            [records.take() for _ in manifest.records], source.job
        )
    else:
        result = _assemble(manifest, records)
    if records.has_more():
        raise DecodeError("it has more records than its manifest lists, as if two were joined")
    return result


def read(source: Source, descriptor: Descriptor) -> Proto:
    """Reads a split proto that must have this type."""
    proto = peel(source, {})
    if getattr(proto, "DESCRIPTOR", None) is not descriptor:
        raise DecodeError(f"its riegeli data is no {descriptor.full_name}", _NEWER)
    return proto


def _assemble(manifest: Proto, records: Records) -> Proto:
    name = manifest.result_proto_type
    if not (descriptor := packed_type(name)):
        raise DecodeError(f"it is a split {excerpt(name)}, which is no type of ours", _NEWER)
    proto: Proto = GetMessageClass(descriptor)()
    for merges, steps in groupby(manifest.records, methodcaller("HasField", "proto_merge_record")):
        if not merges:
            for step in steps:
                _override(proto, step, records.take())
            continue
        for data in records.take_joined(len(list(steps))):
            try:
                proto.MergeFromString(data)
            except binary.PARSE_ERRORS:
                raise binary.cannot_decode(descriptor, "a record is damaged") from None
    return binary.migrated(proto)


def _override(proto: Proto, step: Proto, value: bytes) -> None:
    """Assigns the field, as protobuf can't decode one of over 2 GiB."""
    path = step.field_override_record.field_path
    plain = len(path) == 1 and not path[0].WhichOneof("index")
    field = plain and proto.DESCRIPTOR.fields_by_number.get(path[0].field_number)
    # XLA passes over a kind of record that it doesn't know, but that would lose its content.
    if not field or is_repeated(field) or field.type not in (field.TYPE_STRING, field.TYPE_BYTES):
        raise DecodeError("its manifest has a kind of record that is not known", _NEWER)
    try:
        setattr(proto, field.name, value)
    except ValueError:
        raise binary.cannot_decode(proto.DESCRIPTOR, f"{field.name} is not UTF-8") from None
