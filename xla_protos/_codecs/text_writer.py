"""Writes protobuf's text format."""

from xla_protos._codecs.old_releases.apply import in_own_names
from xla_protos._codecs.unknown import refuse_to_drop
from xla_protos._schema.pool import Proto


def to_text(proto: Proto, skip_unknown: bool) -> str:
    if not skip_unknown:
        refuse_to_drop(proto, "text", inside_any=False)
    return str(in_own_names(proto))  # The native writer, several times quicker than text_format.
