"""Carries the keys of a backend config that the schema lacks from its JSON, and back to it.

They are held as JSON in an unknown field of the message that they belong to. So they follow that
message when it is copied, count when it is compared, and are never dropped silently.
"""

import json
from collections.abc import Iterator
from typing import Any

from google.protobuf.unknown_fields import UnknownFieldSet

from xla_protos._core.codecs import binary, wire
from xla_protos._core.codecs.transcoding import ParsedInput, fields_by_name
from xla_protos._core.codecs.traversal import children
from xla_protos._core.codecs.unknown import unknown_in
from xla_protos._core.schema.pool import Proto, is_map, is_well_known
from xla_protos._core.wrappers.message import Message

_FIELD_NUMBER = 19_000  # protobuf reserves this number, so no schema can use it.


def keep_unknown_keys(parsed: ParsedInput, document: dict[str, Any]) -> ParsedInput:
    """Stores the skipped keys in the message. If more than keys was skipped, changes nothing."""
    proto = parsed._replace(skipped=()).to_message(skip_unknown=False)
    skipped, kept = {(owner, name) for owner, name, _ in parsed.skipped}, 0
    for part, members in _messages_with_json(proto, document):
        for key in sorted(members):
            if (part.DESCRIPTOR.full_name, key) in skipped:
                member = json.dumps({key: members[key]}, sort_keys=True).encode()
                part.MergeFromString(wire.record(_FIELD_NUMBER, wire.DELIMITED, member))
                kept += 1
    if kept < len(parsed.skipped):
        return parsed
    return ParsedInput(parsed.descriptor, binary.serialize(proto))


def document_with_unknown_keys(config: Message) -> dict[str, Any]:
    """Returns a config's JSON object. Raises `UnknownFieldError` for any other unknown field."""
    numbers = {field.number for field in unknown_in(config.proto, inside_any=True)}
    document: dict[str, Any] = json.loads(config.to_json(skip_unknown=numbers == {_FIELD_NUMBER}))
    for part, members in _messages_with_json(config.proto, document):
        unknown: Any = UnknownFieldSet(part)
        for field in unknown:
            members.update(json.loads(field.data))
    return document


def _messages_with_json(
    proto: Proto, members: dict[str, Any]
) -> Iterator[tuple[Proto, dict[str, Any]]]:
    """Yields a message and each one inside it with its JSON object, innermost first."""
    fields, values = fields_by_name(proto.DESCRIPTOR, True), dict(proto.ListFields())
    for key, value in members.items():
        field = fields.get(key)
        if field is None or field not in values or field.message_type is None:
            continue
        if not is_map(field) and not is_well_known(field.message_type):
            objects = value if isinstance(value, list) else [value]
            for (_, part), inner in zip(children(field, values[field]), objects, strict=False):
                if isinstance(inner, dict):  # An old release may have had a scalar here.
                    yield from _messages_with_json(part, inner)
    yield proto, members
