"""Writes protobuf's JSON mapping, with the schema's own field names and maps in key order."""

import base64
import json
import math
import struct
from collections.abc import Callable
from functools import cache
from json.encoder import encode_basestring_ascii as _quote
from typing import Any, TypeAlias

from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor as F

from xla_protos._runtime import binary, wire
from xla_protos._runtime.errors import EncodeError, excerpt
from xla_protos._runtime.pool import ANY, Descriptor, Field, Proto, is_map, is_well_known

# Takes a value, and the line break with the indentation of the line that the value starts on.
_Write: TypeAlias = Callable[[Any, str], str]

_FLOAT32 = struct.Struct("<f")


def to_json(proto: Proto) -> str:
    try:
        return _message_writer(proto.DESCRIPTOR)(proto, "\n")
    except (ValueError, json_format.Error) as error:
        cause = str(error)
    except RecursionError:
        cause = wire.TOO_DEEP
    name = proto.DESCRIPTOR.full_name
    raise EncodeError(f"cannot write {name} as JSON: {cause}; write text or binary")


def _enclose(brackets: str, items: list[str], newline: str) -> str:
    if not items:
        return brackets
    inner = f"{newline}  "
    return f"{brackets[0]}{inner}{f',{inner}'.join(items)}{newline}{brackets[1]}"


def _members(proto: Proto, newline: str) -> list[str]:
    return [_member_writer(field)(value, newline) for field, value in proto.ListFields()]


def _message(proto: Proto, newline: str) -> str:
    return _enclose("{}", _members(proto, f"{newline}  "), newline)


def _any(proto: Proto, newline: str) -> str:
    if not proto.type_url and not proto.value:
        return "{}"
    if (packed := binary.unpack(proto)) is None:
        raise ValueError(f"an Any holds a {excerpt(proto.type_url)} that the schema can't read")
    inner = f"{newline}  "
    if is_well_known(packed.DESCRIPTOR):
        members = [f'"value": {_message_writer(packed.DESCRIPTOR)(packed, inner)}']
    else:
        members = _members(packed, inner)
    return _enclose("{}", [f'"@type": {_quote(proto.type_url)}', *members], newline)


def _message_writer(descriptor: Descriptor) -> _Write:
    if not is_well_known(descriptor):
        return _message
    if descriptor.full_name == ANY:
        return _any
    return lambda proto, _: json.dumps(json_format.MessageToDict(proto))


@cache
def _member_writer(field: Field) -> _Write:
    label = f'"{field.name}": '
    if is_map(field):
        write = _value_writer(field.message_type.fields_by_name["value"])

        def write_map(entries: Any, newline: str) -> str:
            inner = f"{newline}  "
            items = [f"{_key(key)}: {write(entries[key], inner)}" for key in sorted(entries)]
            return label + _enclose("{}", items, newline)

        return write_map
    write = _value_writer(field)
    if not field.is_repeated:
        return lambda value, newline: label + write(value, newline)

    def write_list(values: Any, newline: str) -> str:
        inner = f"{newline}  "
        return label + _enclose("[]", [write(value, inner) for value in values[:]], newline)

    return write_list


def _value_writer(field: Field) -> _Write:
    if field.message_type is not None:
        return _message_writer(field.message_type)
    if field.enum_type is not None:
        names = {value.number: f'"{value.name}"' for value in field.enum_type.values}
        return lambda number, _: names.get(number) or str(number)
    if field.type == F.TYPE_BYTES:
        return lambda data, _: f'"{base64.b64encode(data).decode()}"'
    return _SCALAR_WRITERS.get(field.cpp_type, lambda number, _: str(number))


def _key(key: object) -> str:
    return _quote(key) if isinstance(key, str) else f'"{json.dumps(key)}"'


def _double(number: float, _: str) -> str:
    return repr(number) if math.isfinite(number) else f'"{json.dumps(number)}"'


def _float(number: float, newline: str) -> str:
    """Writes few digits, but enough to give the same float32 back."""
    if math.isfinite(number):
        for digits in (".6g", ".7g", ".8g", ".9g"):
            short = float(format(number, digits))
            if _FLOAT32.unpack(_FLOAT32.pack(short))[0] == number:
                return repr(short)
    return _double(number, newline)


_SCALAR_WRITERS: dict[int, _Write] = {
    F.CPPTYPE_INT64: lambda number, _: f'"{number}"',
    F.CPPTYPE_UINT64: lambda number, _: f'"{number}"',
    F.CPPTYPE_BOOL: lambda value, _: "true" if value else "false",
    F.CPPTYPE_STRING: lambda text, _: _quote(text),
    F.CPPTYPE_DOUBLE: _double,
    F.CPPTYPE_FLOAT: _float,
}
