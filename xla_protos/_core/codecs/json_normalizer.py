"""The one pass over a parsed JSON document, which makes the arguments of a constructor.

It gives old fields and enum values today's names, and lists and removes unknown ones. It also
checks each value, so that an error can give the line and the field.
"""

import re
from functools import cache
from typing import Any

from google.protobuf import json_format
from google.protobuf.message_factory import GetMessageClass

from xla_protos._core.codecs import wire
from xla_protos._core.codecs.json_values import checker_of, expect, expect_string
from xla_protos._core.codecs.transcoding import (
    enum_numbers,
    explain_conflict,
    fields_by_name,
    packed_content,
)
from xla_protos._core.codecs.traversal import value_field
from xla_protos._core.schema import pool
from xla_protos._core.schema.errors import printable
from xla_protos._core.schema.pool import ANY, Descriptor, Field, Proto, is_well_known

_INTEGER = re.compile(r"-?[0-9]+")


class MemberError(Exception):
    """`name` is the full name of the field or type at fault. Keys are numbered from 1."""

    def __init__(self, name: str, cause: ValueError, key_number: int) -> None:
        super().__init__(f"{name}: {cause}")
        self.name, self.key_number = name, key_number


class ObjectWithRepeats(dict[str, Any]):
    """A JSON object whose `items` still shows a repeated key, which a plain dict would hide."""

    def __init__(self, members: list[tuple[str, Any]]) -> None:
        super().__init__(members)
        self.items = members.copy  # type: ignore[assignment, method-assign]


class _JsonField:
    """What the pass needs to know of one field. Reading a descriptor's attributes is slow."""

    def __init__(self, field: Field) -> None:
        self.descriptor, self.name = field, field.name
        self.exclusive_group = field.containing_oneof or field
        self.is_repeated = pool.is_repeated(field)
        self.key = pool.message_type_of(field).fields_by_name["key"] if pool.is_map(field) else None
        item = value_field(field)
        self.message_type, self.enum_type = item.message_type, item.enum_type
        self.check = checker_of(item)


@cache
def _json_fields(descriptor: Descriptor) -> dict[str, _JsonField]:
    return {name: _JsonField(field) for name, field in fields_by_name(descriptor, True).items()}


@cache
def _renamed_fields(descriptor: Descriptor) -> dict[str, _JsonField]:
    """Returns the renamed fields by their old camel-case names, folded to lower case."""
    old_names = pool.OLD_NAMES.get(descriptor.full_name, ())
    return {name.replace("_", "").lower(): _json_fields(descriptor)[name] for name in old_names}


class Normalizer:
    """Counts the document's keys as it passes them, so that a key can be found in the text."""

    def __init__(self) -> None:
        self.unknown: list[tuple[str, str, int]] = []  # The owner, the name, and the key's number.
        self._keys_seen = 0

    def message(
        self, descriptor: Descriptor, members: Any, depth: int, in_any: bool = False
    ) -> Any:
        """Returns the fields for `build`. Inside an Any, `members` also has "@type"."""
        if depth > wire.MAX_DEPTH:
            raise ValueError(wire.TOO_DEEP)
        if is_well_known(descriptor):
            return self._well_known(descriptor, members, depth)
        fields, normalized = _json_fields(descriptor), {}
        seen: dict[object, Field] = {}
        for name, value in expect(members, dict).items():
            self._keys_seen = key_number = self._keys_seen + 1
            field = fields.get(name) or _renamed_fields(descriptor).get(name.lower())
            try:
                if field is None:
                    if not (in_any and name == "@type"):
                        self._skip(descriptor.full_name, name, value)
                elif value is not None:
                    if earlier := seen.get(field.exclusive_group):
                        raise ValueError(explain_conflict(field.descriptor, earlier))
                    seen[field.exclusive_group] = field.descriptor
                    convert = self._items if field.is_repeated else self._value
                    normalized[field.name] = convert(field, value, depth)
            except ValueError as error:
                owner = field.descriptor if field else descriptor
                raise MemberError(owner.full_name, error, key_number) from None
        members.clear()  # Keeping both documents whole would double the garbage collector's work.
        return normalized

    def _items(self, field: _JsonField, value: Any, depth: int) -> Any:
        if field.key:
            return self._entries(field, field.key, expect(value, dict), depth)
        if not (field.message_type or field.enum_type):
            return list(map(field.check, expect(value, list)))
        items = [self._value(field, item, depth) for item in expect(value, list)]
        return [item for item in items if item is not None]

    def _entries(self, field: _JsonField, key_field: Field, members: Any, depth: int) -> Any:
        entries = {}
        for name, item in members.items():
            self._keys_seen += 1
            if (key := checker_of(key_field)(name)) in entries:
                raise ValueError("a key is given twice")
            entries[key] = self._value(field, item, depth + 1)
        if field.message_type:  # protobuf 5 takes no dict as a map's value.
            return {key: build(field.message_type, item) for key, item in entries.items()}
        return {key: item for key, item in entries.items() if item is not None}

    def _value(self, field: _JsonField, value: Any, depth: int) -> Any:
        """Returns None, which leaves a field unset, for an enum value that the schema lacks."""
        if field.message_type:
            return self.message(field.message_type, value, depth + 1)
        if field.enum_type and type(value) is str and not _INTEGER.fullmatch(value):
            if (number := enum_numbers(field.enum_type).get(value)) is None:
                self._skip(field.enum_type.full_name, value, None)
            return number
        return field.check(value)

    def _well_known(self, descriptor: Descriptor, value: Any, depth: int) -> Any:
        if descriptor.full_name == ANY:
            return expect(value, dict) and self._any(value, depth)
        if "value" in descriptor.fields_by_name:  # A wrapper, such as Int64Value.
            return {"value": checker_of(descriptor.fields_by_name["value"])(value)}
        return _time_fields(descriptor, expect_string(value))

    def _any(self, members: dict[str, Any], depth: int) -> Any:
        if isinstance(members, ObjectWithRepeats):
            raise ValueError("a key is given twice")
        if "@type" not in members:
            raise ValueError('expected "@type"')
        if (packed := pool.find_message_type(url := expect_string(members["@type"]))) is None:
            self.unknown.append((ANY, url, self._keys_seen + 1))
            self._count_keys(members)
            return {}
        if not is_well_known(packed):
            content = self.message(packed, members, depth + 1, in_any=True)
        elif members.keys() == {"@type", "value"}:
            self._keys_seen += 2
            content = self.message(packed, members["value"], depth + 1)
        else:
            raise ValueError('expected only "value" beside "@type"')
        return {"type_url": url, "value": packed_content(build(packed, content))}

    def _skip(self, owner: str, name: str, value: Any) -> None:
        """Lists an unknown name at the latest key, and counts the keys inside `value`."""
        self.unknown.append((owner, expect_string(name), self._keys_seen))
        self._count_keys(value)

    def _count_keys(self, value: Any) -> None:
        nested = [value]
        for each in nested:
            if isinstance(each, dict):
                self._keys_seen += len(each.items())
                nested += (item for _, item in each.items())
            elif isinstance(each, list):
                nested += each


def build(descriptor: Descriptor, fields: dict[str, Any]) -> Proto:
    """A message's constructor takes nested dicts, and is far quicker than `json_format`."""
    return GetMessageClass(descriptor)(**fields)


def _time_fields(descriptor: Descriptor, text: str) -> dict[str, Any]:
    """Reads a Duration or a Timestamp."""
    try:
        proto = json_format.ParseDict(text, GetMessageClass(descriptor)())  # type: ignore[arg-type]
    except (json_format.ParseError, ValueError, OverflowError) as error:
        raise ValueError(printable(str(error)[:200])) from None
    return {field.name: value for field, value in proto.ListFields()}
