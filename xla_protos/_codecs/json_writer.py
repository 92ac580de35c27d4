"""Writes protobuf's JSON mapping, with the schema's own field names and maps in key order."""

import json
from typing import Any

from google.protobuf import json_format

from xla_protos._codecs import binary, wire
from xla_protos._codecs.old_releases.apply import in_own_names
from xla_protos._codecs.unknown import refuse_to_drop
from xla_protos._schema.errors import EncodeError, excerpt
from xla_protos._schema.pool import (
    ANY,
    POOL,
    Descriptor,
    Proto,
    is_map,
    is_well_known,
    packed_type,
)


def to_json(proto: Proto, skip_unknown: bool) -> str:
    if not skip_unknown:
        refuse_to_drop(proto, "JSON", inside_any=True)
    proto = in_own_names(proto)
    try:
        document = json_format.MessageToDict(
            proto, preserving_proto_field_name=True, descriptor_pool=POOL
        )
        _sort_maps(proto.DESCRIPTOR, document)
        return json.dumps(document, indent=2)
    except (TypeError, *binary.PARSE_ERRORS) as error:
        cause = f"an Any holds what the schema can't read: {excerpt(str(error).split()[-1])}"
    except (ValueError, json_format.Error) as error:
        cause = str(error)
    except RecursionError:
        cause = wire.TOO_DEEP
    name = proto.DESCRIPTOR.full_name
    raise EncodeError(f"cannot write {name} as JSON: {cause}", "write text or binary")


def _sort_maps(descriptor: Descriptor, members: Any) -> None:
    """The runtime's order changes from run to run."""
    if descriptor.full_name == ANY and members:
        held: Descriptor = packed_type(members["@type"])
        _sort_maps(held, members["value"] if is_well_known(held) else members)
    elif not is_well_known(descriptor):
        fields = descriptor.fields_by_name
        for name, value in members.items():
            if not isinstance(value, dict | list) or (held := fields[name].message_type) is None:
                continue
            children = value if type(value) is list else [value]
            if is_map(fields[name]):
                key, held = held.fields[0], held.fields[1].message_type
                order: Any = str if key.type in (key.TYPE_STRING, key.TYPE_BOOL) else int
                members[name] = {k: value[k] for k in sorted(value, key=order)}
                children = list(members[name].values()) if held else []
            for child in children:
                _sort_maps(held, child)
