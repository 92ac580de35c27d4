"""The rules of fields: how a value is checked, and converted between its pb2 and wrapper forms.

The generated code makes one rule for each field.
"""

import enum
import struct
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from google.protobuf import message as protobuf

from xla_protos._core.schema.errors import excerpt
from xla_protos._core.schema.pool import Proto, copy_of, find_message_type, types_within
from xla_protos._core.wrappers.enums import Enum, members_of

# What the checks here and the protobuf runtime raise for a value that doesn't fit.
BAD_VALUE_ERRORS = (TypeError, ValueError, OverflowError, struct.error)
# These are iterable, but a caller who assigns a string to a list meant it as a single item.
STRING_TYPES = (str, bytes)
# All that protobuf's native runtime says when a string field or key is given, say, a `Path`.
_NOT_A_STRING = "bad argument type for built-in operation"

_new = object.__new__
_pack_float = struct.Struct("<f").pack


def class_name(cls: Any) -> str:
    """Names a class fully enough to tell a wrapper from pb2 and from TensorFlow."""
    if pb2 := getattr(cls, "_pb2", None):
        return f"xla_protos.{pb2.DESCRIPTOR.full_name}"
    return f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins.")


def type_name(value: object) -> str:
    return class_name(type(value))


def wrong_message(value: object, expected: type) -> TypeError:
    wanted = class_name(expected) if hasattr(expected, "_pb2") else "xla_protos.Message"
    return TypeError(f"expected {wanted}, got {type_name(value)}{_conversion(value)}")


def _conversion(value: object) -> str:
    """Says how a pb2 message becomes a wrapper. Is empty for a value that has no wrapper."""
    if not isinstance(value, protobuf.Message):
        return ""
    name = value.DESCRIPTOR.full_name
    if (ours := find_message_type(name)) is None:
        return ""
    call = "wrap(message)" if ours is value.DESCRIPTOR else "decode(message.SerializeToString())"
    return f"; convert it with xla_protos.{name}.{call}"


class FieldRule:
    """The base rule. It serves integers, strings, bytes and doubles, which protobuf checks."""

    def __init__(self, full_name: str) -> None:
        self.full_name, self.name = full_name, full_name.rpartition(".")[2]

    def read(self, raw: Any) -> Any:
        return raw

    def check(self, value: Any) -> Any:
        """Returns the pb2 form, or raises one of `BAD_VALUE_ERRORS`."""
        return value

    def check_all(self, values: Iterable[Any]) -> list[Any]:
        if type(values) is not list and isinstance(values, STRING_TYPES):
            raise TypeError(f"expected a list, got one {type_name(values)}")
        return list(values)

    def with_field_name(self, error: Exception) -> Exception:
        """Restates one of `BAD_VALUE_ERRORS` with the field's name."""
        kind = TypeError if isinstance(error, TypeError | struct.error) else ValueError
        reason = str(error).replace(_NOT_A_STRING, "expected a str")
        return kind(f"{self.full_name}: {reason[:300]}")


class FloatRule(FieldRule):
    """Refuses a number beyond float32, which the runtime would turn into infinity."""

    def check(self, value: Any) -> Any:
        _pack_float(value)
        return value

    def check_all(self, values: Iterable[Any]) -> list[Any]:
        values = super().check_all(values)
        struct.pack(f"<{len(values)}f", *values)
        return values


class _EachChecked(FieldRule):
    def check_all(self, values: Iterable[Any]) -> list[Any]:
        return list(map(self.check, super().check_all(values)))


class BoolRule(_EachChecked):
    """Refuses other integers than 0 and 1, which the runtime would turn into True."""

    def check(self, value: Any) -> Any:
        if isinstance(value, float) or value not in (False, True):
            raise TypeError(f"expected a bool, got {excerpt(value)}")
        return bool(value)


class EnumRule(_EachChecked):
    def __init__(self, full_name: str, cls: type[Enum]) -> None:
        super().__init__(full_name)
        self.cls, self.members = cls, members_of(cls)

    def read(self, raw: Any) -> Any:
        return self.members[raw] if raw in self.members else self.cls(raw)

    def check(self, value: Any) -> Any:
        if type(value) is not self.cls and isinstance(value, enum.Enum | bool | str):
            raise TypeError(f"expected a member of {self.cls.__qualname__}, got {excerpt(value)}")
        return value


class MessageRule(_EachChecked):
    def __init__(self, full_name: str, cls: Any) -> None:
        super().__init__(full_name)
        self.cls = cls

    def read(self, raw: Any) -> Any:
        wrapper = _new(self.cls)
        wrapper.proto = raw
        return wrapper

    def check(self, value: Any) -> Proto:
        if isinstance(value, self.cls):
            return value.proto
        raise wrong_message(value, self.cls)

    def copy_if_recursive(self, raw: Proto) -> Proto:
        """Returns `raw`, or a copy if it might hold the very field that it is copied into."""
        return copy_of(raw) if self._recursive else raw

    @cached_property
    def _recursive(self) -> bool:
        return self.full_name.rpartition(".")[0] in types_within(self.cls._pb2.DESCRIPTOR)
