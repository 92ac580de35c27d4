"""Translates the enum values in a DebugOptions between its release's numbers and today's.

A pb2 message always holds its own release's numbers, so decoding and encoding translate nothing.
Only the wrappers' accessors, text, JSON, `merge` and `diff` translate.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING

from google.protobuf.message_factory import GetMessageClass

from xla_protos._core.codecs.old_releases.migrations import RENUMBERED_ENUMS
from xla_protos._core.codecs.traversal import find
from xla_protos._core.codecs.wire import Bytes
from xla_protos._core.schema.pool import POOL, Field, Proto, copy_of, enum_type_of, is_repeated

if TYPE_CHECKING:
    from xla_protos._core.codecs.old_releases.dating import Numbering

DEBUG_OPTIONS = "xla.DebugOptions"
# What a name stands for depends on the release, which a reader knows only at the end. Until
# `resolve_names`, a name is held as this offset plus today's number, to tell it from a number.
NAME_OFFSET = 1_000_000_000
# Text and JSON show a value that the release lacked as this offset plus today's number.
_TOO_NEW_OFFSET = 20_000


class ValueTooNewError(Exception):
    """Text names a value that its options' release lacked. The argument is the cause."""


@cache
def renumbered_fields() -> list[Field]:
    fields = POOL.FindMessageTypeByName(DEBUG_OPTIONS).fields
    return [f for f in fields if f.enum_type and f.enum_type.full_name in RENUMBERED_ENUMS]


def options_in(proto: Proto) -> list[Proto]:
    return list(find(proto, frozenset([DEBUG_OPTIONS])))


def release_of(options: Proto) -> str | None:
    """Returns the old release that made a DebugOptions, or None if it has today's numbers."""
    from xla_protos._core.codecs.old_releases import dating

    return dating.release_of(options)


def numbered_fields(release: str | None) -> Iterator[tuple[Field, "Numbering"]]:
    """Yields each renumbered field, with the numbers that a release gave to its values."""
    from xla_protos._core.codecs.old_releases import dating

    for field in renumbered_fields():
        yield field, dating.numberings(release)[enum_type_of(field).full_name]


def in_todays_numbers(options: Proto) -> Proto:
    """Returns a copy of a DebugOptions that can be compared with another release's."""
    copy = copy_of(options)
    _renumber_to_today(copy, release_of(options))
    return copy


def merge_by_name(target: Proto, source: Proto, data: Bytes) -> None:
    """Merges `source`, whose encoding is `data`, so that each enum value keeps its name.

    Old options in `target` keep their numbers. Other options take those of the merged result.
    """
    # The list keeps the messages alive, so that their ids stay valid.
    earlier = options_in(target)
    releases = {id(options): release_of(options) for options in earlier}
    for options in earlier:
        _renumber_to_today(options, releases[id(options)])
    for options in options_in(source):
        if _renumber_to_today(options, release_of(options)):
            data = source.SerializeToString()
    target.MergeFromString(data)
    for options in options_in(target):
        for field, numbering in numbered_fields(releases.get(id(options)) or release_of(options)):
            _renumber(options, field, numbering.from_today)


def with_own_names(proto: Proto) -> Proto:
    """Returns the message to print: `proto`, or a copy that has its old options' names."""
    releases = [release_of(options) for options in options_in(proto)]
    if not any(releases):
        return proto
    copy = copy_of(proto)
    for options, release in zip(options_in(copy), releases, strict=True):
        for field, numbering in numbered_fields(release):
            too_new = {numbering.from_today[n]: _TOO_NEW_OFFSET + n for n in numbering.too_new}
            _renumber(options, field, numbering.to_today | too_new)
    if len(set(releases)) > 1 or releases[0] is None:  # One type can't have two sets of names.
        return copy
    from xla_protos._core.codecs.old_releases.old_types import with_old_names

    old_class: Proto = GetMessageClass(with_old_names(proto.DESCRIPTOR, releases[0]))
    return old_class.FromString(copy.SerializeToString())


def resolve_names(proto: Proto, *, as_today: bool = False) -> None:
    """Replaces each `NAME_OFFSET` placeholder with the value's number in the options' release.

    With `as_today`, they get today's numbers, whatever the release.
    """
    for options in options_in(proto):
        release = None if as_today else release_of(options)
        for field, numbering in numbered_fields(release):
            numbers = {_TOO_NEW_OFFSET + n: numbering.from_today[n] for n in numbering.too_new}
            held = _values(options, field)
            for value in enum_type_of(field).values:
                number = value.number
                if number in numbering.too_new and NAME_OFFSET + number in held:
                    raise ValueTooNewError(
                        f"{field.name} has {value.name}, but these options are from about jaxlib"
                        f" {release}, which has no such value"
                    )
                numbers[NAME_OFFSET + number] = numbering.from_today.get(number, number)
            _renumber(options, field, numbers)


def _renumber_to_today(options: Proto, release: str | None) -> bool:
    changed = [_renumber(options, field, each.to_today) for field, each in numbered_fields(release)]
    return any(changed)


def _renumber(options: Proto, field: Field, numbers: Mapping[int, int]) -> bool:
    """Replaces a field's values in place, and says whether any changed."""
    old = _values(options, field)
    new = [numbers.get(number, number) for number in old]
    if new == old:
        return False
    if is_repeated(field):
        getattr(options, field.name)[:] = new
    else:
        setattr(options, field.name, new[0])
    return True


def _values(options: Proto, field: Field) -> list[int]:
    value = getattr(options, field.name)
    return list(value) if is_repeated(field) else [value]
