"""Finds the fields and enum values in a message that some release doesn't have."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from google.protobuf.unknown_fields import UnknownFieldSet

from xla_protos._core.codecs.traversal import value_field
from xla_protos._core.codecs.unknown import join
from xla_protos._core.schema.pool import Field, Proto, is_map, is_repeated
from xla_protos.hlo._base.references import COMPUTATION, MODULE, Role, fields_with

_PARTS = fields_with(MODULE, Role.PARTS) + fields_with(COMPUTATION, Role.PARTS)


class FoundField(NamedTuple):
    parent: Proto
    field: Field | None  # None for a field that the schema lacks.
    path: str


def find(proto: Proto, is_match: Callable[[str], bool], path: str = "") -> Iterator[FoundField]:
    """Yields the set fields and enum values whose full names match, or that the schema lacks.

    It doesn't search a module's computations or a computation's instructions.
    """
    for field, value in proto.ListFields():
        if is_match(field.full_name):
            yield FoundField(proto, field, join(path, field.name))
        elif (field.message_type or field.enum_type) and field.name not in _PARTS:
            held, inner_path = value_field(field), join(path, field.name)
            items = value if is_repeated(field) else [value]
            for item in value.values() if is_map(field) else items:
                if held.message_type:
                    yield from find(item, is_match, inner_path)
                elif enum := held.enum_type:
                    member = enum.values_by_number.get(item)
                    if member is None or is_match(f"{enum.full_name}.{member.name}"):
                        name = member.name if member else item
                        yield FoundField(proto, field, f"{inner_path} = {name}")
    for number in dict.fromkeys(unknown.field_number for unknown in UnknownFieldSet(proto)):  # type: ignore[attr-defined]
        yield FoundField(proto, None, join(path, f"<{number}>"))
