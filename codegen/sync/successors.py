"""Follows types that XLA moved or replaced, so that the new one reads all that the old one did."""

from collections.abc import Mapping
from dataclasses import replace

from codegen.history import History, Rename, Span
from codegen.schema import Enum, Message, Value
from codegen.sync.compatible import Comparison
from codegen.sync.members import declared, put_back


class Successors:
    def __init__(self, old: Mapping[str, Message | Enum], new: Mapping[str, Message | Enum]):
        self._old, self._new, self._comparison = old, new, Comparison(old, new)
        # Pairs of types, where a field held the first until some release and now holds the second.
        self._swaps: dict[tuple[str, str], str] = {}

    def carries_over(self, old: Value, new: Value, last: str) -> bool:
        """Says whether the old bytes read rightly, and notes the types that replace others."""
        if compatible := self._comparison.compatible(old, new):
            self._note_swap(old, new, last)
        return compatible

    def record(self, history: History, spans: dict[str, Span]) -> None:
        """Names the successor of each type that has gone. `spans` are those before this release."""
        for (before, after), last in self._swaps.items():
            self._hand_down_fields(before, after, spans)
            self._hand_down_names(before, after, last, history.renames)
        successors, swapped = history.successors, dict(list(self._swaps))
        for name in self._old:
            if name in self._new:
                successors.pop(name, None)
            elif spans[name].last is None and (
                heir := swapped.get(name) or self._comparison.moved(name)
            ):
                successors[name] = heir
        for name, heir in successors.items():
            successors[name] = successors.get(heir, heir)

    def _note_swap(self, old: Value, new: Value, last: str) -> None:
        before, after = declared(old).type, declared(new).type
        is_news = before != after and (before, after) not in self._swaps
        if is_news and before in self._old and after in self._new:
            self._swaps[before, after] = last
            heirs = {member.number: member for member in self._new[after].members}
            for member in self._old[before].members:
                if member.number in heirs:
                    self._note_swap(member, heirs[member.number], last)

    def _hand_down_fields(self, before: str, after: str, spans: dict[str, Span]) -> None:
        for field in self._comparison.left_behind(before, after):
            heir = replace(field, scope=after, oneof=None)
            spans[heir.full_name] = spans[field.full_name]
            put_back(heir, self._new[after])

    def _hand_down_names(self, before: str, after: str, last: str, renames: list[Rename]) -> None:
        names = {member.name for member in self._new[after].members}
        names |= {rename.name for rename in renames if rename.owner == after}
        lacking = (member for member in self._old[before].members if member.name not in names)
        renames += [Rename(after, member.number, member.name, last) for member in lacking]
