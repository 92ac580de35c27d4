"""Follows types that XLA moved or replaced, so that each successor reads the old type's data."""

from collections.abc import Mapping
from dataclasses import replace

from codegen.history import History, Rename, Span
from codegen.schema import Enum, Message, Value
from codegen.sync.compatible import Comparison
from codegen.sync.members import as_record, put_back


class Successors:
    """Collects the types that replace others during a merge, and then records them."""

    def __init__(self, old: Mapping[str, Message | Enum], new: Mapping[str, Message | Enum]):
        self._old, self._new, self._comparison = old, new, Comparison(old, new)
        # For a field that changed type: its old and new type, and the last release with the old.
        self._replacements: dict[tuple[str, str], str] = {}

    def check_and_note(self, old: Value, new: Value, last: str) -> bool:
        """Says whether the old bytes read rightly, and notes the types that replace others."""
        if compatible := self._comparison.compatible(old, new):
            self._note_replacement(old, new, last)
        return compatible

    def record(self, history: History, spans: dict[str, Span]) -> None:
        """Names the successor of each removed type. `spans` date from before this release."""
        for (before, after), last in self._replacements.items():
            self._restore_dropped_fields(before, after, spans)
            self._record_old_names(before, after, last, history.renames)
        successors, replaced_by = history.successors, dict(self._replacements.keys())
        for name in self._old:
            if name in self._new:
                successors.pop(name, None)
            elif spans[name].last is None and (
                successor := replaced_by.get(name) or self._comparison.moved_to(name)
            ):
                successors[name] = successor
        for name, successor in successors.items():  # A successor may itself have been replaced.
            successors[name] = successors.get(successor, successor)

    def _note_replacement(self, old: Value, new: Value, last: str) -> None:
        before, after = as_record(old).type, as_record(new).type
        is_new = before != after and (before, after) not in self._replacements
        if is_new and before in self._old and after in self._new:
            self._replacements[before, after] = last
            by_number = {member.number: member for member in self._new[after].members}
            for member in self._old[before].members:
                if member.number in by_number:
                    self._note_replacement(member, by_number[member.number], last)

    def _restore_dropped_fields(self, before: str, after: str, spans: dict[str, Span]) -> None:
        for field in self._comparison.dropped_fields(before, after):
            restored = replace(field, scope=after, oneof=None)
            spans[restored.full_name] = spans[field.full_name]
            put_back(restored, self._new[after])

    def _record_old_names(self, before: str, after: str, last: str, renames: list[Rename]) -> None:
        names = {member.name for member in self._new[after].members}
        names |= {rename.name for rename in renames if rename.owner == after}
        lacking = (member for member in self._old[before].members if member.name not in names)
        renames += [Rename(after, member.number, member.name, last) for member in lacking]
