"""Writes protobuf's JSON mapping, with the schema's own field names and maps in key order."""

import base64
import json
import math
import struct
from collections.abc import Callable
from functools import cache
from itertools import repeat
from json.encoder import encode_basestring_ascii as _quote
from typing import Any, NamedTuple

from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor as F

from xla_protos._runtime import binary, wire
from xla_protos._runtime.errors import EncodeError, excerpt
from xla_protos._runtime.pool import ANY, Descriptor, Field, Proto, is_map, is_well_known

_FLOAT32 = struct.Struct("<f")


class _Plan(NamedTuple):
    """How to write a field.

    `write` takes one value, and for a message also the line break and indentation of its line.
    """

    label: str
    write: Callable[..., str]
    is_message: bool
    is_list: bool
    is_map: bool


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
    inner, members = f"{newline}  ", list(first)
    for field, value in proto.ListFields():
        label, write, is_message, is_list, is_map = _plan(field)
        if is_list or is_map:
            deeper = f"{inner}  "
            keys = sorted(value) if is_map else ()
            values = [value[key] for key in keys] if is_map else value[:]
            items = map(write, values, repeat(deeper)) if is_message else map(write, values)
            if is_map:
                items = map("{}: {}".format, map(_key, keys), items)
            opening, closing = "{}" if is_map else "[]"
            members.append(f"{label}{opening}{deeper}{f',{deeper}'.join(items)}{inner}{closing}")
        else:
            members.append(label + (write(value, inner) if is_message else write(value)))
    return f"{{{inner}{f',{inner}'.join(members)}{newline}}}" if members else "{}"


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


@cache
def _plan(field: Field) -> _Plan:
    keyed = is_map(field)
    held = field.message_type.fields_by_name["value"] if keyed else field
    write = _message_writer(held.message_type) if held.message_type else _scalar_writer(held)
    is_list = field.is_repeated and not keyed
    return _Plan(f'"{field.name}": ', write, held.message_type is not None, is_list, keyed)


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
