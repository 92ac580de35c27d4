"""Resolves the ids within one computation, in each style that XLA has used."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Generic, TypeAlias, TypeVar

from xla_protos import xla
from xla_protos._schema.errors import ContentError, NotFoundError, excerpt
from xla_protos._schema.pool import Proto

Instruction: TypeAlias = xla.HloInstructionProto
Computation: TypeAlias = xla.HloComputationProto
T = TypeVar("T")

# Within a computation, XLA tells instructions apart by `id & LOCAL_MASK` alone. The bits above are
# zero, or the computation's id.
LOCAL_BITS = 32
LOCAL_MASK = (1 << LOCAL_BITS) - 1


class Index(Generic[T]):
    """Items by a key that is nearly always unique, so only a repeated one gets a list."""

    def __init__(self, items: Iterable[T], key: Callable[[T], str | int]) -> None:
        self._first: dict[str | int, T] = {}
        self._others: dict[str | int, list[T]] = defaultdict(list)
        for item in items:
            if self._first.setdefault(key(item), item) is not item:
                self._others[key(item)].append(item)

    def find(self, key: str | int) -> list[T]:
        return [self._first[key], *self._others.get(key, ())] if key in self._first else []


class Scope:
    """One computation. Ids mean something only within it."""

    def __init__(self, computation: Computation) -> None:
        self.computation = computation

    @cached_property
    def instructions(self) -> list[Instruction]:
        return list(self.computation.instructions)

    @cached_property
    def names(self) -> Index[Instruction]:
        return Index(self.instructions, lambda instruction: instruction.name)

    @cached_property
    def _by_id(self) -> dict[int, Instruction]:
        by_id = {instruction.id: instruction for instruction in self.instructions}
        if len(by_id) < len(self.instructions):
            twin = next(item for item in self.instructions if by_id[item.id] is not item)
            names = f"{excerpt(twin.name)} and {excerpt(by_id[twin.id].name)}"
            raise ContentError(f"instructions {names} both have the id {twin.id}")
        return by_id

    @cached_property
    def _by_local_id(self) -> Index[Instruction]:
        return Index(self.instructions, lambda instruction: instruction.id & LOCAL_MASK)

    @cached_property
    def users(self) -> dict[int, list[Instruction]]:
        users: dict[int, list[Instruction]] = defaultdict(list)
        for user in self.instructions:
            for operand in self.resolve(user.proto.operand_ids[:], user, "operand_ids"):
                known = users[id(operand.proto)]
                if not known or known[-1] is not user:
                    known.append(user)
        return users

    def find(self, number: int) -> list[Instruction]:
        """An id is small, or `computation_id << 32 | local`, or that local part alone."""
        if number in self._by_id:
            return [self._by_id[number]]
        if number >> LOCAL_BITS not in (0, self.computation.id):
            return []
        return self._by_local_id.find(number & LOCAL_MASK)

    def resolve(self, ids: list[int], holder: Proto, field: str) -> list[Instruction]:
        by_id = self._by_id
        return [
            by_id.get(number)
            or referred(self.find(number), f"{excerpt(holder.name)}: {field}", number)
            for number in ids
        ]


def looked_up(found: list[T], what: str, key: str | int) -> T:
    if not found:
        raise NotFoundError(f"there is no {what} {excerpt(key)}")
    if len(found) > 1:
        advice = "pass its computation too" if what == "instruction" else "use its id"
        raise ContentError(f"{len(found)} {what}s answer to {excerpt(key)}; {advice}")
    return found[0]


def referred(found: list[T], where: str, number: int) -> T:
    if len(found) > 1:
        raise ContentError(f"{where} holds the id {number}, which {len(found)} things have")
    if not found:
        raise dangling(where, number)
    return found[0]


def dangling(where: str, number: int) -> ContentError:
    return ContentError(f"{where} holds the dangling id {number}: nothing has it")


def thread_of(computation: Proto) -> str:
    """A schedule covers all of an execution thread's computations, or none."""
    return computation.execution_thread or "main"
