"""Makes one message of a riegeli file's records.

In a split proto, the first record is a manifest that says what to do with each of the others.
A profile has no manifest.
"""

import re
from collections.abc import Iterator
from itertools import chain

from google.protobuf.message_factory import GetMessageClass

from xla_protos._codecs import binary
from xla_protos._codecs.transcoding import Reading
from xla_protos._files.containers import profile_records, riegeli, tpu
from xla_protos._files.reading import Source
from xla_protos._schema.errors import DecodeError, excerpt
from xla_protos._schema.pool import POOL, Descriptor, Proto, packed_type

_MANIFEST = POOL.FindMessageTypeByName("xla.SplitProtoManifest")
_TYPE_NAME_FIRST = re.compile(rb"\n[\x01-\x7f][a-z]\w*\.\w")
_NEWER = "upgrade xla_protos"


def peel(source: Source) -> Reading | Proto:
    records = riegeli.records(source)
    first = _next(records)
    if not _TYPE_NAME_FIRST.match(first):
        return profile_records.merge(chain([first], records))
    manifest = binary.parse(GetMessageClass(_MANIFEST), first)
    name = manifest.result_proto_type
    if name == tpu.SPLIT_TYPE:
        return tpu.from_records((data for _, data in _steps(manifest, records)), source.job)
    if not (descriptor := packed_type(name)):
        raise DecodeError(f"it is a split {excerpt(name)}, which is no type of ours", _NEWER)
    proto = GetMessageClass(descriptor)()
    for index, (step, data) in enumerate(_steps(manifest, records), 1):
        try:
            _apply(step, data, proto)
        except binary.PARSE_ERRORS as error:
            if isinstance(error, DecodeError):
                raise
            raise binary.cannot_decode(descriptor, f"record {index} is damaged") from None
        del data  # Or it stays while the next chunk is read.
    return proto


def read(source: Source, descriptor: Descriptor) -> Proto:
    """Reads a split proto that must have this type."""
    proto = peel(source)
    if getattr(proto, "DESCRIPTOR", None) is not descriptor:
        raise DecodeError(f"its riegeli data is no {descriptor.full_name}", _NEWER)
    return proto


def _next(records: Iterator[memoryview]) -> memoryview:
    if (record := next(records, None)) is None:
        raise riegeli.cut_short()
    return record


def _steps(manifest: Proto, records: Iterator[memoryview]) -> Iterator[tuple[Proto, memoryview]]:
    for step in manifest.records:
        yield step, _next(records)
    if next(records, None) is not None:
        raise DecodeError("it has more records than its manifest lists, as if two were joined")


def _apply(step: Proto, data: memoryview, proto: Proto) -> None:
    if step.HasField("proto_merge_record"):
        proto.MergeFromString(data)
        return
    path = step.field_override_record.field_path
    plain = len(path) == 1 and not path[0].WhichOneof("index")
    field = plain and proto.DESCRIPTOR.fields_by_number.get(path[0].field_number)
    # XLA passes over a kind of record that it doesn't know, but that would lose its content.
    if not field or field.is_repeated or field.type not in (field.TYPE_STRING, field.TYPE_BYTES):
        raise DecodeError("its manifest has a kind of record that is not known", _NEWER)
    # Assigned, as protobuf can't decode a field of over 2 GiB.
    setattr(
        proto, field.name, str(data, "utf-8") if field.type == field.TYPE_STRING else bytes(data)
    )
