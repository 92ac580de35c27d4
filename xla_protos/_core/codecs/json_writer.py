"""Writes protobuf's JSON mapping, with the schema's own field names and maps in key order."""

import json
from functools import cache
from typing import Any

from google.protobuf import json_format

from xla_protos._core.codecs import binary, wire
from xla_protos._core.codecs.old_releases import options
from xla_protos._core.codecs.traversal import PARSE_ERRORS, children, fields_toward, value_field
from xla_protos._core.codecs.unknown import refuse_to_drop
from xla_protos._core.schema.errors import EncodeError, excerpt
from xla_protos._core.schema.pool import (
    ANY,
    POOL,
    Descriptor,
    Field,
    Proto,
    is_map,
    is_repeated,
    is_well_known,
    types_within,
)


def to_json(proto: Proto, skip_unknown: bool) -> str:
    if not skip_unknown:
        refuse_to_drop(proto, "JSON", inside_any=True)
    try:
        return printed(proto, old_names=True)
    except (TypeError, *PARSE_ERRORS) as error:
        cause = f"an Any holds what the schema can't read: {excerpt(str(error).split()[-1])}"
    except (ValueError, json_format.Error) as error:
        cause = str(error)
    except RecursionError:
        cause = wire.TOO_DEEP
    name = proto.DESCRIPTOR.full_name
    raise EncodeError(f"cannot write {name} as JSON: {cause}", "write text or binary")


def printed(proto: Proto, *, old_names: bool) -> str:
    """Returns a message's JSON. With `old_names`, old options have their release's names."""
    document = _as_dict(proto)
    _rewrite(proto, document, old_names)
    return json.dumps(document, indent=2)


def _as_dict(proto: Proto) -> dict[str, Any]:
    return json_format.MessageToDict(proto, preserving_proto_field_name=True, descriptor_pool=POOL)


def _rewrite(proto: Proto, members: Any, old_names: bool) -> None:
    """Walks a message beside its JSON, to rename old options and to sort each map by key."""
    descriptor = proto.DESCRIPTOR
    if descriptor.full_name == ANY:
        if (content := binary.unpack(proto)) is not None:
            is_boxed = is_well_known(content.DESCRIPTOR)
            _rewrite(content, members["value"] if is_boxed else members, old_names)
        return
    if old_names and descriptor.full_name == options.DEBUG_OPTIONS:
        _rename_options(proto, members)
    for field in _fields_to_rewrite(descriptor):
        if (value := members.get(field.name)) is None:
            continue
        objects = value if is_repeated(field) else [value]
        if is_map(field):  # The runtime's order changes from run to run.
            keys = sorted(getattr(proto, field.name))
            names = [key if type(key) is str else json.dumps(key) for key in keys]
            members[field.name] = {name: value[name] for name in names}
            objects = members[field.name].values()
        if value_field(field).message_type:
            parts = children(field, getattr(proto, field.name))
            for (_, part), part_members in zip(parts, objects, strict=True):
                _rewrite(part, part_members, old_names)


@cache
def _fields_to_rewrite(descriptor: Descriptor) -> list[Field]:
    """Returns the fields that lead to a map, an Any or options. A map's type ends in "Entry"."""
    map_types = (name for name in types_within(descriptor) if name.endswith("Entry"))
    return fields_toward(descriptor, frozenset([ANY, options.DEBUG_OPTIONS, *map_types]))


def _rename_options(proto: Proto, members: dict[str, Any]) -> None:
    if (named := options.with_own_names(proto)) is not proto:
        for name in members.keys() - {"@type"}:
            del members[name]
        members.update(_as_dict(named))
        # These go last, so that a reader can't take the file for one that xla_protos 0.1.0 saved.
        for field in options.renumbered_fields():
            if field.name in members:
                members[field.name] = members.pop(field.name)
