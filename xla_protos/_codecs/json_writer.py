"""Writes protobuf's JSON mapping, with the schema's own field names and maps in key order."""

import json
from typing import Any

from google.protobuf import json_format

from xla_protos._codecs import binary, wire
from xla_protos._codecs.old_releases import options
from xla_protos._codecs.parts import PARSE_ERRORS, children, fields_toward
from xla_protos._codecs.unknown import refuse_to_drop
from xla_protos._schema.errors import EncodeError, excerpt
from xla_protos._schema.pool import (
    ANY,
    POOL,
    Descriptor,
    Field,
    Proto,
    is_map,
    is_repeated,
    is_well_known,
    packed_type,
)

_MAY_HOLD_OPTIONS = frozenset([options.OPTIONS, ANY])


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
    _sort_maps(proto.DESCRIPTOR, document)
    if old_names:
        _rename_old_options(proto, document)
    return json.dumps(document, indent=2)


def _as_dict(proto: Proto) -> dict[str, Any]:
    return json_format.MessageToDict(proto, preserving_proto_field_name=True, descriptor_pool=POOL)


def _sort_maps(descriptor: Descriptor, members: Any) -> None:
    """The runtime's order changes from run to run."""
    if descriptor.full_name == ANY and members:
        packed: Descriptor = packed_type(members["@type"])
        _sort_maps(packed, members["value"] if is_well_known(packed) else members)
    elif not is_well_known(descriptor):
        fields = descriptor.fields_by_name
        for name, value in members.items():
            if not isinstance(value, dict | list) or (held := fields[name].message_type) is None:
                continue
            if is_map(fields[name]):
                key, held = held.fields[0], held.fields[1].message_type
                order: Any = str if key.type in (key.TYPE_STRING, key.TYPE_BOOL) else int
                members[name] = {k: value[k] for k in sorted(value, key=order)}
            for child in _objects(fields[name], members[name]) if held else []:
                _sort_maps(held, child)


def _rename_old_options(proto: Proto, members: Any) -> None:
    """Walks a message and its JSON side by side, and prints each old DebugOptions again."""
    if proto.DESCRIPTOR.full_name == ANY:
        if (content := binary.unpack(proto)) is not None:
            is_boxed = is_well_known(content.DESCRIPTOR)
            _rename_old_options(content, members["value"] if is_boxed else members)
    elif proto.DESCRIPTOR.full_name != options.OPTIONS:
        for field in fields_toward(proto.DESCRIPTOR, _MAY_HOLD_OPTIONS):
            if field.name in members:
                parts = children(field, getattr(proto, field.name))
                for (_, part), child in zip(
                    parts, _objects(field, members[field.name]), strict=True
                ):
                    _rename_old_options(part, child)
    elif (named := options.with_own_names(proto)) is not proto:
        for name in members.keys() - {"@type"}:
            del members[name]
        members.update(_as_dict(named))
        # These go last, so that a reader can't take the file for one that xla_protos 0.1.0 saved.
        for field in options.renumbered_fields():
            if field.name in members:
                members[field.name] = members.pop(field.name)


def _objects(field: Field, value: Any) -> Any:
    """Returns the JSON of each message in a field's value."""
    if is_map(field):
        return value.values()
    return value if is_repeated(field) else [value]
