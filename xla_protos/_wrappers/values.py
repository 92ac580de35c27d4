"""How one value of a field passes between its pb2 form and the form that users see."""

import enum
import struct
from collections.abc import Iterable
from typing import Any

from xla_protos._schema.errors import excerpt
from xla_protos._schema.pool import Field, Proto, copy_of, types_within
from xla_protos._wrappers.enums import Members

# Every wrapper class and enum that has been imported, by its full name in the schema.
CLASSES: dict[str, Any] = {}
# What the checks here and the protobuf runtime raise for a value that doesn't fit.
REFUSALS = (TypeError, ValueError, OverflowError, struct.error)

_new = object.__new__
_pack_float = struct.Struct("<f").pack


def type_name(value: object) -> str:
    """Names a value's class fully enough to tell a wrapper from pb2 and from TensorFlow."""
    cls = type(value)
    return (
        cls.__qualname__ if cls.__module__ == "builtins" else f"{cls.__module__}.{cls.__qualname__}"
    )


def wrong_message(value: object, expected: type) -> TypeError:
    advice = "; a pb2 message needs its wrapper's wrap()" if hasattr(value, "DESCRIPTOR") else ""
    wanted = f"{expected.__module__}.{expected.__qualname__}"
    return TypeError(f"expected {wanted}, got {type_name(value)}{advice}")


def refusal(where: str, error: Exception) -> Exception:
    """Restates one of `REFUSALS` with the field's name."""
    kind = TypeError if isinstance(error, TypeError | struct.error) else ValueError
    return kind(f"{where}: {str(error)[:300]}")


class Scalars:
    """Integers, strings, bytes and doubles, which the protobuf runtime checks by itself."""

    def __init__(self, where: str) -> None:
        self.where = where

    def read(self, raw: Any) -> Any:
        return raw

    def check(self, value: Any) -> Any:
        """Returns the pb2 form, or raises one of `REFUSALS`."""
        return value

    def check_all(self, values: Iterable[Any]) -> list[Any]:
        return list(values)

    def source(self, raw: Any) -> Any:
        """Returns what to copy a checked value in from."""
        return raw


class _Checked(Scalars):
    def check_all(self, values: Iterable[Any]) -> list[Any]:
        return list(map(self.check, values))


class _Floats(Scalars):
    """The runtime would turn a number beyond float32 into infinity."""

    def check(self, value: Any) -> Any:
        _pack_float(value)
        return value

    def check_all(self, values: Iterable[Any]) -> list[Any]:
        values = list(values)
        struct.pack(f"<{len(values)}f", *values)
        return values


class _Bools(_Checked):
    """The runtime would turn any integer into True."""

    def check(self, value: Any) -> Any:
        if isinstance(value, float) or value not in (False, True):
            raise TypeError(f"expected a bool, got {excerpt(value)}")
        return bool(value)


class Enums(_Checked):
    def __init__(self, where: str, members: Members) -> None:
        self.where, self.members = where, members

    def read(self, raw: Any) -> Any:
        return self.members[raw]

    def check(self, value: Any) -> Any:
        expected = self.members.enum
        if type(value) is not expected and isinstance(value, enum.Enum | bool | str):
            raise TypeError(f"expected a member of {expected.__qualname__}, got {excerpt(value)}")
        return value


class Messages(_Checked):
    def __init__(self, where: str, cls: Any, owner: str) -> None:
        self.where, self.cls, self._owner = where, cls, owner

    def read(self, raw: Any) -> Any:
        wrapper = _new(self.cls)
        wrapper.proto = raw
        return wrapper

    def check(self, value: Any) -> Proto:
        if isinstance(value, self.cls):
            return value.proto
        raise wrong_message(value, self.cls)

    def source(self, raw: Proto) -> Proto:
        """Returns `raw`, or a copy if it might hold the very field that it is copied into."""
        return copy_of(raw) if self._owner in types_within(raw.DESCRIPTOR) else raw


def values_of(field: Field, held: Field) -> Scalars:
    """Picks the rules for `held`, which is `field` itself or a map's key or value."""
    where = field.full_name
    if held.message_type is not None:
        owner = field.containing_type.full_name
        return Messages(where, CLASSES[held.message_type.full_name], owner)
    if held.enum_type is not None:
        return Enums(where, Members(CLASSES[held.enum_type.full_name]))
    return {held.TYPE_FLOAT: _Floats, held.TYPE_BOOL: _Bools}.get(held.type, Scalars)(where)
