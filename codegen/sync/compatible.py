"""Decides whether bytes written for the merged schema read rightly in a new release's schema.

Types are compared by structure. A pair of types that is already being compared is assumed to be
compatible, which ends the recursion.
"""

from collections.abc import Mapping

from codegen.schema import Enum, Field, Message, Value

# The width of each varint type. A narrower varint reads rightly as a wider varint.
_BITS = {"bool": 1, "enum": 32, "int32": 32, "uint32": 32, "int64": 64, "uint64": 64}


class Comparison:
    """Compares two schemas, each of which maps a full name to its type."""

    def __init__(self, old: Mapping[str, Message | Enum], new: Mapping[str, Message | Enum]):
        self._old, self._new = old, new

    def compatible(self, old: Value, new: Value, assumed: tuple[object, ...] = ()) -> bool:
        """Says whether bytes that `old` wrote read rightly as `new`."""
        if not (isinstance(old, Field) and isinstance(new, Field)):
            return True
        if old.key != new.key or (old.repeated and not new.repeated):
            return False
        if old.kind == new.kind != "scalar":
            return self._types_compatible(old.type, new.type, assumed)
        before, after = (f.type if f.kind == "scalar" else f.kind for f in (old, new))
        if before in _BITS and after in _BITS:
            return _BITS[before] <= _BITS[after]
        return before == after or (before, after) == ("string", "bytes")

    def dropped_fields(self, old: str, new: str) -> list[Field]:
        """Returns the fields of a message for which its successor has no name and no number."""
        before, after = self._old.get(old), self._new.get(new)
        if not (isinstance(before, Message) and isinstance(after, Message)):
            return []
        taken = {key for field in after.members for key in (field.name, field.number)}
        lacking = [
            field for field in before.members if taken.isdisjoint((field.name, field.number))
        ]
        return lacking if len(lacking) < len(before.members) else []

    def moved_to(self, old: str) -> str | None:
        """Returns the new release's type with the same short name and members, if it has one."""
        before = self._old[old]
        matches = [
            name
            for name, after in self._new.items()
            if after.name == before.name
            and {m.name for m in before.members} <= {m.name for m in after.members}
            and self._types_compatible(old, name, ())
        ]
        return matches[0] if len(matches) == 1 and before.members else None

    def _types_compatible(self, old: str, new: str, assumed: tuple[object, ...]) -> bool:
        """A type that kept its name passes here, as the merge checks each of its members."""
        if old == new or (old, new) in assumed:
            return True
        before, after = self._old.get(old), self._new.get(new)
        if before is None or after is None or type(before) is not type(after):
            return False
        by_number = {member.number: member for member in after.members}
        numbers = {member.name: member.number for member in after.members}
        restored = self.dropped_fields(old, new)
        return all(
            member.number in by_number
            and numbers.get(member.name, member.number) == member.number
            and self.compatible(member, by_number[member.number], (*assumed, (old, new)))
            for member in before.members
            if member not in restored
        )
