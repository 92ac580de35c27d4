"""Describes one field or enum value for the history, and restores one that XLA removed."""

from codegen.history import Member
from codegen.schema import Enum, Field, Message, Value


def as_record(member: Value) -> Member:
    if not isinstance(member, Field):
        return Member(member.name, member.number)
    return Member(member.name, member.number, member.type, member.repeated, member.key or "")


def _without(ranges: list[range], number: int) -> list[range]:
    pieces = (
        (range(r.start, min(r.stop, number)), range(max(r.start, number + 1), r.stop))
        for r in ranges
    )
    return [piece for pair in pieces for piece in pair if piece]


def put_back(member: Value, owner: Message | Enum) -> None:
    """Adds a removed member to its type, which then no longer reserves the number or the name."""
    owner.members.append(member)  # type: ignore[arg-type]
    owner.reserved_numbers = _without(owner.reserved_numbers, member.number)
    owner.reserved_names = [name for name in owner.reserved_names if name != member.name]
