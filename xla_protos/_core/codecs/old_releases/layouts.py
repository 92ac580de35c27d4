"""Finds the old layout that some content fits, and rewrites its bytes in today's.

Each old layout is tried by decoding with it. The one that leaves the fewest unknown bytes wins.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from google.protobuf.message_factory import GetMessageClass

from xla_protos._core.codecs import wire
from xla_protos._core.codecs.old_releases.migrations import LAYOUTS, MIGRATIONS, NOWHERE, Migration
from xla_protos._core.codecs.old_releases.old_types import with_old_layout
from xla_protos._core.codecs.traversal import can_contain, try_decode, unknown_bytes
from xla_protos._core.codecs.wire import Bytes
from xla_protos._core.schema.history import REUSES, changes_after, release_key
from xla_protos._core.schema.pool import OLD_NAMES, Descriptor, Field, message_type_of

# Bytes that today's type can't decode count as old only if an old type knows nine tenths of them.
# A private build adds a few fields, while a message of another type is mostly unknown.
_MAX_UNKNOWN_SHARE = 0.1


def migrate_bytes(descriptor: Descriptor, data: Bytes) -> Bytes:
    """Returns `data` rewritten from the newest layout that fits it best, or `data` itself."""
    fewest_unknown, best = _unknown_bytes_as(descriptor, data), None
    if fewest_unknown is None:
        fewest_unknown = int(len(data) * _MAX_UNKNOWN_SHARE) + 1
    for release in _releases_before(descriptor, LAYOUTS):
        if fewest_unknown == 0:
            break
        unknown = _unknown_bytes_as(with_old_layout(descriptor, release), data)
        if unknown is not None and unknown < fewest_unknown:
            fewest_unknown, best = unknown, release
    if best is None:
        return data
    try:
        new = rewrite(descriptor, data, best)
    except wire.WireError:  # A group, which XLA has never written.
        return data
    return data if try_decode(GetMessageClass(descriptor), new) is None else new


def releases_for_text(descriptor: Descriptor, names: Iterable[str]) -> list[str]:
    """Returns the layouts to try, if any of the types or fields in `names` ever changed.

    Text shows more changes than bytes do, such as a value that became a list.
    """
    if _CHANGED_NAMES.isdisjoint(names):
        return []
    return _releases_before(descriptor, [(r.owner, r.last) for r in REUSES if r.old.type])


_CHANGED_NAMES = {
    name
    for reuse in REUSES
    for successor in reuse.new
    for name in (reuse.owner, successor.type, f"{reuse.owner}.{successor.name}")
}


def rewrite(descriptor: Descriptor, data: Bytes, release: str) -> bytes:
    """Turns bytes in the layout of `release` into today's."""
    old = with_old_layout(descriptor, release)
    return bytes(_Rewriter(release).message(old, descriptor, memoryview(data)))


def _releases_before(descriptor: Descriptor, changes: Iterable[tuple[str, str]]) -> list[str]:
    """Returns the last release before each change inside a type, newest first."""
    inside = {last for owner, last in changes if can_contain(descriptor, frozenset([owner]))}
    return sorted(inside, key=release_key, reverse=True)


def _unknown_bytes_as(descriptor: Descriptor, data: Bytes) -> int | None:
    proto = try_decode(GetMessageClass(descriptor), data)
    return None if proto is None else unknown_bytes(proto)


@cache  # One instance for each release.
class _Rewriter:
    """Copies encoded fields from their places in one release's layout to their places today."""

    def __init__(self, release: str) -> None:
        self._changed = frozenset(reuse.owner for reuse in changes_after(release, REUSES))
        # A type's migration is the first that came after the release.
        self._migrations: dict[str, Migration] = {
            owner: MIGRATIONS[owner, last]
            for owner, last in sorted(MIGRATIONS, key=lambda key: release_key(key[1]), reverse=True)
            if release_key(last) >= release_key(release)
        }
        self._places = cache(self._places_of)

    def message(self, old: Descriptor, new: Descriptor, data: Bytes) -> Bytes:
        if old.full_name == new.full_name and not can_contain(old, self._changed):
            return data
        if old.name != new.name and (inner := _wrapper_field(old, new)):
            return wire.record(
                inner.number, wire.DELIMITED, self.message(old, message_type_of(inner), data)
            )
        out, places = bytearray(), self._places(old, new)
        if callable(migrate := self._migrations.get(old.full_name)):
            migrate(try_decode(GetMessageClass(old), data), changed := GetMessageClass(new)())
            out += changed.SerializeToString()
        # By field number: the content of each new message that old fields have moved into.
        parents: dict[int, bytearray] = defaultdict(bytearray)
        for number, wire_type, start, end in wire.records(data, 0, len(data)):
            value = data[start:end]
            field = old.fields_by_number.get(number)
            if not field or number not in places or not wire.accepts(field, wire_type):
                out += wire.record(number, wire_type, value)
            elif path := places[number]:
                if field.message_type:
                    value = self.message(field.message_type, message_type_of(path[-1]), value)
                record = wire.record(path[-1].number, wire_type, value)
                destination = parents[path[0].number] if len(path) > 1 else out
                destination.extend(record)
        for number, value in parents.items():
            out += wire.record(number, wire.DELIMITED, value)
        return out

    def _places_of(self, old: Descriptor, new: Descriptor) -> dict[int, list[Field]]:
        """Maps each old field number to a path of today's fields, or to [] to drop it."""
        migration = self._migrations.get(old.full_name, {})
        places = {}
        for field in old.fields:
            successor = new.fields_by_name.get(field.name)
            if callable(migration):
                is_unchanged = successor and successor.type == field.type
                places[field.number] = [successor] if successor and is_unchanged else []
            elif field.name in migration:
                places[field.number] = _path(new, migration[field.name])
            else:
                number = OLD_NAMES.get(new.full_name, {}).get(field.name, field.number)
                if successor := successor or new.fields_by_number.get(number):
                    places[field.number] = [successor]
        return places


def _path(descriptor: Descriptor, place: str) -> list[Field]:
    path: list[Field] = []
    for name in place.split(".") if place != NOWHERE else []:
        path.append((message_type_of(path[-1]) if path else descriptor).fields_by_name[name])
    return path


@cache
def _wrapper_field(old: Descriptor, new: Descriptor) -> Field | None:
    """Returns the field of `new` that holds an `old`, if XLA put one message around the other."""
    return next((f for f in new.fields if f.message_type and f.message_type.name == old.name), None)
