"""The base of every generated enum."""

from enum import IntEnum
from functools import cache
from typing import Any, Self

from xla_protos._core.schema.public import public_in
from xla_protos._core.wrappers.packages import reduce_by_public_name


@public_in("xla_protos")
class Enum(IntEnum):
    """An open enum: a number that the schema doesn't name is kept, as a nameless member."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if not isinstance(value, int) or not -(2**31) <= value < 2**31:
            return None
        member = int.__new__(cls, value)
        member._value_, member._name_ = int(value), str(int(value))
        return member

    def __call__(self) -> Self:
        """Returns this member, or the enum's default if the schema doesn't name the number."""
        return self if self._name_ in type(self).__members__ else next(iter(type(self)))

    def __repr__(self) -> str:
        enum = type(self).__name__
        return f"{enum}.{self._name_}" if self() is self else f"{enum}({self._value_})"

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return reduce_by_public_name(type(self), self._value_)


@cache
def members_of(enum: type[Enum]) -> dict[int, Enum]:
    """Returns the named members by number: several times quicker than calling the class."""
    return {member._value_: member for member in enum.__members__.values()}
