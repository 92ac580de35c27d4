"""Writes protobuf's text format, with the runtime's native writer.

`str` of a message is several times quicker than `text_format`, and leaves an Any packed.
"""

from google.protobuf.descriptor_pb2 import UninterpretedOption

from xla_protos._core.codecs.old_releases.options import with_own_names
from xla_protos._core.codecs.traversal import children, value_field
from xla_protos._core.codecs.unknown import refuse_to_drop
from xla_protos._core.schema.pool import Proto, copy_of, is_map, is_repeated

# The native writers of protobuf 5.29 and 6.30 don't escape quotes or backslashes in a bytes field.
_WRITER_ESCAPES_BYTES = '\\"' in str(UninterpretedOption(string_value=b'"'))
# This also keeps a reader from taking the text for one that xla_protos 0.1.0 saved.
_OLD_OPTIONS_COMMENT = "# The debug options have the names of the XLA release that made them.\n"


def to_text(proto: Proto, skip_unknown: bool) -> str:
    if not skip_unknown:
        refuse_to_drop(proto, "text", inside_any=False)
    named = with_own_names(proto)
    return printed(proto) if named is proto else printed(named) + _OLD_OPTIONS_COMMENT


def printed(proto: Proto) -> str:
    """Returns `str(proto)`, as a writer that escapes bytes correctly gives it."""
    if not _WRITER_ESCAPES_BYTES:
        proto = copy_of(proto)
        _escape_bytes_fields(proto)
    return str(proto)


def _escape_bytes_fields(proto: Proto) -> None:
    """Escapes in place, at any depth."""
    for field, value in proto.ListFields():
        item_field = value_field(field)
        if item_field.message_type:
            for _, child in children(field, value):
                _escape_bytes_fields(child)
        elif item_field.type != field.TYPE_BYTES:
            continue
        elif is_map(field):
            value.update({key: _escaped(data) for key, data in value.items()})
        elif is_repeated(field):
            value[:] = [_escaped(data) for data in value]
        else:
            setattr(proto, field.name, _escaped(value))


def _escaped(data: bytes) -> bytes:
    return data.replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"'", b"\\'")
