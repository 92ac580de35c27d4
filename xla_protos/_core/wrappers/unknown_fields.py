"""Lists the fields of a message that the schema lacks."""

from xla_protos._core.codecs.unknown import UnknownField, unknown_in
from xla_protos._core.wrappers.message import Message, proto_of


def unknown_fields(message: Message) -> list[UnknownField]:
    """Returns the unknown fields at every depth, packed `Any` values included."""
    return list(unknown_in(proto_of(message), inside_any=True))
