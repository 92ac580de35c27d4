"""Merges a new release's schema into the schema of all earlier releases.

Types are matched by full name, and members by number and by name. A member that matches by number
alone was renamed, or its number was reused. A member or type with no match is put back.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count
from typing import TypeAlias, TypeVar

from codegen.history import History, Rename, Reuse, Span
from codegen.protoc import SchemaError
from codegen.schema import Element, Enum, Field, File, Message, Value, files_by_type, walk
from codegen.sync.members import as_record, put_back
from codegen.sync.successors import Successors

_Member = TypeVar("_Member", bound=Value)
# The table in xla_protos/_core/codecs/old_releases/migrations.py.
Migrations: TypeAlias = Mapping[tuple[str, str], object]

# XLA's numbers are all below 1,000, and protobuf's own start at 19,000.
_FIRST_SPARE_NUMBER = 10_000


def merge(
    old: list[File], new: list[File], release: str, history: History, migrations: Migrations
) -> list[File]:
    """Returns `new` plus the elements that only `old` has, and brings `history` up to `release`."""
    return _Merge(old, new, release, history, migrations).run()


def _elements(files: list[File]) -> Iterator[Element]:
    for file in files:
        for nested in walk(file):
            yield nested
            yield from nested.members
            if isinstance(nested, Message):
                yield from nested.oneofs


def _services_and_methods(files: list[File]) -> Iterator[Element]:
    for file in files:
        for service in file.services:
            yield service
            yield from service.methods


def _keep_service_comments(old: list[File], new: list[File]) -> None:
    """No file stores a service, so the schema has only the newest release's, with no history."""
    comments = {element.full_name: element.comment for element in _services_and_methods(old)}
    for element in _services_and_methods(new):
        element.comment = comments.get(element.full_name, "")


class _Merge:
    """One merge, which edits `new` and `history` in place."""

    def __init__(
        self,
        old: list[File],
        new: list[File],
        release: str,
        history: History,
        migrations: Migrations,
    ) -> None:
        self._old, self._new, self._history = old, new, history
        self._release, self._migrations = release, migrations
        self._previous = history.releases[-1] if history.releases else release
        self._old_types = {t.full_name: t for file in old for t in walk(file)}
        self._new_types = {t.full_name: t for file in new for t in walk(file)}
        self._successors = Successors(self._old_types, self._new_types)
        self._new_file_of = files_by_type(new)
        self._present = {element.full_name for element in _elements(new)}
        self._old_spans = {e.full_name: history.span(e.full_name) for e in _elements(old)}
        # The first release of each element that both schemas have.
        self._first_releases: dict[str, str] = {}

    def run(self) -> list[File]:
        for name, new in self._new_types.items():
            if old := self._old_types.get(name):
                self._merge_type(old, new)
        self._successors.record(self._history, self._old_spans)
        _keep_service_comments(self._old, self._new)
        files = {file.path: file for file in self._new}
        for file in self._old:
            gone = [t for t in file.types if t.full_name not in self._new_types]
            if gone:
                self._home_for(file, files).types += gone
        merged = list(files.values())
        self._record_spans(merged)
        return merged

    def _home_for(self, file: File, files: dict[str, File]) -> File:
        """Picks the file for removed types, which follow the other types of their old file."""
        same = files.get(file.path)
        if same and same.package == file.package:
            return same
        for sibling in file.types:
            if sibling.full_name in self._new_file_of:
                return self._new_file_of[sibling.full_name]
        if same:
            raise SchemaError(f"{file.path} changed package, which leaves its old types no file")
        return files.setdefault(file.path, replace(file, types=[], services=[], public_imports=[]))

    def _merge_type(self, old: Message | Enum, new: Message | Enum) -> None:
        self._inherit(old, new)
        if isinstance(old, Message) and isinstance(new, Message):
            self._merge_members(old.members, new.members, new)
            new.types += [t for t in old.types if t.full_name not in self._new_types]
            oneofs = {oneof.name: oneof for oneof in new.oneofs}
            for oneof in old.oneofs:
                if oneof.name in oneofs:
                    self._inherit(oneof, oneofs[oneof.name])
                elif new.cases(oneof):
                    new.oneofs.append(oneof)
        elif isinstance(old, Enum) and isinstance(new, Enum):
            self._merge_members(old.members, new.members, new)
        else:
            raise SchemaError(f"{new.full_name} changed between message and enum")

    def _merge_members(self, old: list[_Member], new: list[_Member], owner: Message | Enum) -> None:
        by_number = {member.number: member for member in new}
        by_name = {member.name: member for member in new}
        old_names = {member.name for member in old}
        displaced = []
        for member in old:
            same_number, same_name = by_number.get(member.number), by_name.get(member.name)
            if same_number and same_number is same_name:
                self._inherit(member, same_number)
                if as_record(member) != as_record(same_number):
                    self._note_reuse(member, same_number)
            elif (
                same_number
                and not same_name
                and same_number.name not in old_names
                and self._is_rename(member, same_number)
            ):
                self._inherit(member, same_number)
                self._note_rename(member, same_number)
            elif same_number or same_name:
                self._note_reuse(member, *(other for other in (same_number, same_name) if other))
                if not same_name:
                    displaced.append(member)
            else:
                put_back(member, owner)
        for member in displaced:
            self._follow_migration(member, new)
        self._drop_renames_in_use(owner.full_name, by_name, old)
        # Text readers skip a reserved name, so a name with a migration must not stay reserved.
        reused = {r.old.name for r in self._history.reuses if r.owner == owner.full_name}
        owner.reserved_names = [name for name in owner.reserved_names if name not in reused]

    def _follow_migration(self, old: _Member, members: list[_Member]) -> None:
        """Gives a member with no successor a spare number, or records an enum value's old name."""
        places = self._migrations.get((old.scope, self._last_release(old)))
        place = places.get(old.name) if isinstance(places, Mapping) else None
        numbers = {member.name: member.number for member in members}
        if place == old.name:
            spare = next(n for n in count(_FIRST_SPARE_NUMBER) if n not in numbers.values())
            members.append(replace(old, number=spare))
        elif place in numbers and not isinstance(old, Field):
            rename = Rename(old.scope, numbers[place], old.name, self._last_release(old))
            self._history.renames.append(rename)

    def _is_rename(self, old: Value, new: Value) -> bool:
        """Tells a rename from a reuse: no release lacked the number, and the type carries over."""
        if self._old_spans[old.full_name].last != self._old_spans[old.scope].last:
            return False
        if not (isinstance(old, Field) and isinstance(new, Field)):
            return True
        same_type = old.type == new.type or self._type_renamed(old, new)
        return same_type and self._successors.check_and_note(old, new, self._last_release(old))

    def _type_renamed(self, old: Field, new: Field) -> bool:
        """Says whether the old field's type went in the release where the new field's type came."""
        return (
            old.kind == new.kind != "scalar"
            and old.type not in self._new_types
            and new.type not in self._old_types
        )

    def _note_rename(self, old: Value, new: Value) -> None:
        last = self._last_release(old)
        self._history.renames.append(Rename(old.scope, new.number, old.name, last))
        before, after = as_record(old), as_record(new)
        if before.repeated != after.repeated:  # JSON spells a list differently.
            self._history.reuses.append(Reuse(old.scope, before, last, [after], compatible=True))

    def _note_reuse(self, old: Value, *new_members: Value) -> None:
        before, after = as_record(old), list(map(as_record, new_members))
        retyped = (old.name, old.number) == (after[0].name, after[0].number)
        last = self._last_release(old)
        compatible = retyped and self._successors.check_and_note(old, new_members[0], last)
        self._history.reuses.append(Reuse(old.scope, before, last, after, compatible))
        if retyped:
            return
        # The member's earlier names have lost the number too.
        renames = self._history.renames
        for rename in [r for r in renames if (r.owner, r.number) == (old.scope, old.number)]:
            self._history.renames.remove(rename)
            earlier = before._replace(name=rename.name)
            self._history.reuses.append(Reuse(old.scope, earlier, rename.last, after, False))

    def _drop_renames_in_use(
        self, owner: str, by_name: dict[str, _Member], old: list[_Member]
    ) -> None:
        """Drops old names that are in use again."""
        for rename in [r for r in self._history.renames if r.owner == owner and r.name in by_name]:
            self._history.renames.remove(rename)
            new_member = as_record(by_name[rename.name])
            if new_member.number != rename.number:
                renamed = next(member for member in old if member.number == rename.number)
                earlier = as_record(renamed)._replace(name=rename.name)
                self._history.reuses.append(Reuse(owner, earlier, rename.last, [new_member], False))

    def _inherit(self, old: Element, new: Element) -> None:
        new.comment = old.comment
        self._first_releases[new.full_name] = self._old_spans[old.full_name].first

    def _last_release(self, old: Element) -> str:
        return self._old_spans[old.full_name].last or self._previous

    def _record_spans(self, merged: list[File]) -> None:
        history = self._history
        if self._release not in history.releases:
            history.releases.append(self._release)
        history.spans.clear()
        for element in _elements(merged):
            name = element.full_name
            if name in self._present:
                span = Span(self._first_releases.get(name, self._release), None)
            elif any(f"{name}.".startswith(f"{kept}.") for kept in history.declared):
                span = self._old_spans[name]
            else:
                span = Span(self._old_spans[name].first, self._last_release(element))
            if span != history.span(name):
                history.spans[name] = span
