"""What the merge does with one field or enum value."""

from codegen.history import Member
from codegen.schema import Enum, Field, Message, Value


def declared(member: Value) -> Member:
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
    owner.members.append(member)  # type: ignore[arg-type]
    owner.reserved_numbers = _without(owner.reserved_numbers, member.number)
    owner.reserved_names = [name for name in owner.reserved_names if name != member.name]
