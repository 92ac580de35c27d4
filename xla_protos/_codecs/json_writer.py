"""Writes protobuf's JSON mapping, with the schema's own field names and maps in key order."""

import base64
import json
import math
import struct
from collections.abc import Callable
from itertools import repeat
from json.encoder import encode_basestring_ascii as _quote
from typing import Any, TypeAlias

from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor as F

from xla_protos._codecs import binary, wire
from xla_protos._schema.errors import EncodeError, excerpt
from xla_protos._schema.pool import ANY, Descriptor, Field, Proto, is_map, is_well_known

_FLOAT32 = struct.Struct("<f")
# A field's label; how to write one value; and whether it holds messages, is a list, and is a map.
# The writer of a message also takes the line break and indentation of the line that it starts on.
_Plan: TypeAlias = tuple[str, Callable[..., str], bool, bool, bool]
_PLANS: dict[Field, _Plan] = {}


def to_json(proto: Proto) -> str:
    try:
        return _message_writer(proto.DESCRIPTOR)(proto, "\n")
    except (ValueError, json_format.Error) as error:
        cause = str(error)
    except RecursionError:
        cause = wire.TOO_DEEP
    name = proto.DESCRIPTOR.full_name
    raise EncodeError(f"cannot write {name} as JSON: {cause}; write text or binary")


def _message(proto: Proto, newline: str, first: tuple[str, ...] = ()) -> str:
    inner, members = newline + "  ", [*first]
    for field, value in type(proto).ListFields(proto):  # On an instance it is slow to look up.
        label, write, is_message, is_list, is_map = _PLANS.get(field) or _plan(field)
        if is_map:
            deeper = inner + "  "
            entries = ((_key(key), value[key]) for key in sorted(value))
            items = [f"{k}: {write(v, deeper) if is_message else write(v)}" for k, v in entries]
            members.append(f"{label}{{{deeper}{(',' + deeper).join(items)}{inner}}}")
        elif is_list:
            deeper = inner + "  "
            texts = map(write, value[:], repeat(deeper)) if is_message else map(write, value[:])
            members.append(f"{label}[{deeper}{(',' + deeper).join(texts)}{inner}]")
        elif is_message:
            members.append(label + write(value, inner))
        else:
            members.append(label + write(value))
    return f"{{{inner}{(',' + inner).join(members)}{newline}}}" if members else "{}"


def _any(proto: Proto, newline: str) -> str:
    if not proto.type_url and not proto.value:
        return "{}"
    if (packed := binary.unpack(proto)) is None:
        raise ValueError(f"an Any holds a {excerpt(proto.type_url)} that the schema can't read")
    url, inner = f'"@type": {_quote(proto.type_url)}', f"{newline}  "
    if not is_well_known(packed.DESCRIPTOR):
        return _message(packed, newline, (url,))
    value = _message_writer(packed.DESCRIPTOR)(packed, inner)
    return f'{{{inner}{url},{inner}"value": {value}{newline}}}'


def _message_writer(descriptor: Descriptor) -> Callable[[Proto, str], str]:
    if not is_well_known(descriptor):
        return _message
    if descriptor.full_name == ANY:
        return _any
    return lambda proto, _: json.dumps(json_format.MessageToDict(proto))


def _plan(field: Field) -> _Plan:
    keyed = is_map(field)
    held = field.message_type.fields_by_name["value"] if keyed else field
    write = _message_writer(held.message_type) if held.message_type else _scalar_writer(held)
    is_list = field.is_repeated and not keyed
    _PLANS[field] = f'"{field.name}": ', write, held.message_type is not None, is_list, keyed
    return _PLANS[field]


def _scalar_writer(field: Field) -> Callable[[Any], str]:
    if field.enum_type is not None:
        names = {value.number: f'"{value.name}"' for value in field.enum_type.values}
        return lambda number: names.get(number) or str(number)
    if field.type == F.TYPE_BYTES:
        return lambda data: f'"{base64.b64encode(data).decode()}"'
    return _SCALAR_WRITERS.get(field.cpp_type, str)


def _key(key: object) -> str:
    return _quote(key) if isinstance(key, str) else f'"{json.dumps(key)}"'


def _double(number: float) -> str:
    return repr(number) if math.isfinite(number) else f'"{json.dumps(number)}"'


def _float(number: float) -> str:
    """Writes few digits, but enough to give the same float32 back."""
    if math.isfinite(number):
        for digits in (".6g", ".7g", ".8g", ".9g"):
            short = float(format(number, digits))
            if _FLOAT32.unpack(_FLOAT32.pack(short))[0] == number:
                return repr(short)
    return _double(number)


_SCALAR_WRITERS: dict[int, Callable[[Any], str]] = {
    F.CPPTYPE_INT64: lambda number: f'"{number}"',
    F.CPPTYPE_UINT64: lambda number: f'"{number}"',
    F.CPPTYPE_BOOL: ("false", "true").__getitem__,
    F.CPPTYPE_STRING: _quote,
    F.CPPTYPE_DOUBLE: _double,
    F.CPPTYPE_FLOAT: _float,
}
