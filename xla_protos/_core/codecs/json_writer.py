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
    types_within,
)

# `json_format` rounds the largest float32 up to its shortest spelling, and then refuses to read it.
_EXACT_EXTREMES = {3.4028235e38: 3.4028234663852886e38, -3.4028235e38: -3.4028234663852886e38}


def to_json(proto: Proto, skip_unknown: bool) -> str:
    if not skip_unknown:
        refuse_to_drop(proto, "JSON", inside_any=True)
    try:
        return printed(proto)
    except (TypeError, *PARSE_ERRORS) as error:
        cause = f"an Any holds what the schema can't read: {excerpt(str(error).split()[-1])}"
    except (ValueError, json_format.Error) as error:
        cause = str(error)
    except RecursionError:
        cause = wire.TOO_DEEP
    name = proto.DESCRIPTOR.full_name
    raise EncodeError(f"cannot write {name} as JSON: {cause}", "write text or binary")


def printed(proto: Proto, *, only_sort: bool = False) -> str:
    """Returns a message's JSON. With `only_sort`, it is as xla_protos 0.1.0 wrote it."""
    document = _as_dict(proto)
    if isinstance(document, dict):
        _rewrite(proto, document, only_sort)
    elif proto.DESCRIPTOR.full_name == "google.protobuf.FloatValue":  # Its JSON is a bare number.
        document = _in_float_range(document)
    return json.dumps(document, indent=2)


def _as_dict(proto: Proto) -> dict[str, Any]:
    return json_format.MessageToDict(proto, preserving_proto_field_name=True, descriptor_pool=POOL)


def _rewrite(proto: Proto, members: Any, only_sort: bool) -> None:
    """Walks a message beside its JSON, to sort maps, rename old options and correct floats."""
    descriptor = proto.DESCRIPTOR
    if descriptor.full_name == ANY:
        if (content := binary.unpack(proto)) is not None:
            is_nested_any = content.DESCRIPTOR.full_name == ANY
            _rewrite(content, members["value"] if is_nested_any else members, only_sort)
        return
    if not only_sort:
        if descriptor.full_name == options.DEBUG_OPTIONS:
            _rename_options(proto, members)
        for name in _float_fields(descriptor):
            if name in members:
                members[name] = _in_float_range(members[name])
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
                _rewrite(part, part_members, only_sort)


@cache
def _fields_to_rewrite(descriptor: Descriptor) -> list[Field]:
    """Returns the fields that lead to a map, a float, an Any or options."""
    inner = map(POOL.FindMessageTypeByName, types_within(descriptor))
    names = (each.full_name for each in inner if each.GetOptions().map_entry or _float_fields(each))
    return fields_toward(descriptor, frozenset([ANY, options.DEBUG_OPTIONS, *names]))


@cache
def _float_fields(descriptor: Descriptor) -> list[str]:
    return [field.name for field in descriptor.fields if field.type == field.TYPE_FLOAT]


def _in_float_range(value: Any) -> Any:
    """Takes a float32's JSON, or a list of those."""
    if isinstance(value, list):
        return list(map(_EXACT_EXTREMES.get, value, value))
    return _EXACT_EXTREMES.get(value, value)


def _rename_options(proto: Proto, members: dict[str, Any]) -> None:
    if (named := options.with_own_names(proto)) is not proto:
        for name in members.keys() - {"@type"}:
            del members[name]
        members.update(_as_dict(named))
        # These go last, so that a reader can't take the file for one that xla_protos 0.1.0 saved.
        for field in options.renumbered_fields():
            if field.name in members:
                members[field.name] = members.pop(field.name)
