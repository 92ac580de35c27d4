"""Finds the fields and enum values in a message that some release doesn't have."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from google.protobuf.unknown_fields import UnknownFieldSet

from xla_protos._codecs.unknown import join
from xla_protos._schema.history import release_key, span
from xla_protos._schema.pool import Field, Proto, is_map, is_repeated

_PARTS = ("computations", "instructions")  # Each of them is searched apart, as it has a name.


class Find(NamedTuple):
    """A field of `holder`, which is None if the schema lacks it too, and how to tell of it."""

    holder: Proto
    field: Field | None
    path: str


@cache
def is_newer(full_name: str, release: str) -> bool:
    return release_key(span(full_name).first) > release_key(release)


@cache
def is_absent(full_name: str, release: str) -> bool:
    last = span(full_name).last
    gone = last is not None and release_key(last) < release_key(release)
    return gone or is_newer(full_name, release)


def find(proto: Proto, wanted: Callable[[str], bool], path: str = "") -> Iterator[Find]:
    """Yields all that is set and has a wanted full name, and all that the schema lacks."""
    for field, value in proto.ListFields():
        if wanted(field.full_name):
            yield Find(proto, field, join(path, field.name))
        elif (field.message_type or field.enum_type) and field.name not in _PARTS:
            yield from _inside(proto, field, value, wanted, join(path, field.name))
    for number in dict.fromkeys(unknown.field_number for unknown in UnknownFieldSet(proto)):  # type: ignore[attr-defined]
        yield Find(proto, None, join(path, f"<{number}>"))


def _inside(
    proto: Proto, field: Field, value: Proto, wanted: Callable[[str], bool], path: str
) -> Iterator[Find]:
    held = field
    if is_map(field):
        held, values = field.message_type.fields_by_name["value"], value.values()
    else:
        values = value if is_repeated(field) else [value]
    for item in values:
        if held.message_type:
            yield from find(item, wanted, path)
        elif enum := held.enum_type:
            member = enum.values_by_number.get(item)
            if member is None or wanted(f"{enum.full_name}.{member.name}"):
                yield Find(proto, field, f"{path} = {member.name if member else item}")
