"""Resolves ids, and sorts graphs topologically by depth-first search.

Through jaxlib 0.7.0, an instruction's id is a small number. From 0.7.2 it is wide:
`computation_id << 32 | local_id`. In either style, the local id, which is the low 32 bits, must be
unique in its computation. A computation's id is compared whole.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar

from xla_protos._core.schema.errors import ContentError, excerpt
from xla_protos.hlo._base.types import ModulePb

LOCAL_BITS = 32
LOCAL_MASK = (1 << LOCAL_BITS) - 1

T = TypeVar("T")
Node = TypeVar("Node", bound=Hashable)


class Named(Protocol):
    """A module, computation or instruction, as a wrapper or as a pb2 message."""

    @property
    def name(self) -> str: ...


def refers_to(reference: Any, instruction_id: Any, computation_id: Any) -> Any:
    """Says whether an id that is used inside a computation means this instruction of it.

    A reference is the instruction's own id, its local id, or its wide id. XLA ignores the high
    bits, so it would resolve another computation's id to an unrelated instruction. Here such an id
    dangles. The arguments may be ints, or NumPy arrays of them.
    """
    high_bits = reference >> LOCAL_BITS
    is_from_here = (reference == instruction_id) | (high_bits == 0) | (high_bits == computation_id)
    return is_from_here & (reference & LOCAL_MASK == instruction_id & LOCAL_MASK)


class IdTable(Generic[T]):
    """Finds a value, such as a view or a stored position, by the id of a computation.

    `repeated` lists the ids that several items share. Of those, the table keeps the last.
    """

    def __init__(self, owner: Named, ids: Sequence[int], values: Iterable[T]) -> None:
        self._owner = owner
        self._values = dict(zip(ids, values, strict=True))
        self.repeated = _repeats(ids) if len(self._values) < len(ids) else []

    def find(self, reference: int) -> T | None:
        """Returns the value that an id refers to, or None if the id dangles."""
        return self._values.get(reference)

    def resolve(self, references: Sequence[int], referrer: Named, field: str) -> list[T]:
        """Returns the value for each id in a field of `referrer`.

        Raises `ContentError` if one dangles, or if any id in the table is repeated.
        """
        if self.repeated:
            owner = excerpt(self._owner.name)
            raise ContentError(f"the id {self.repeated[0]} is used twice in {owner}")
        try:
            return [self._values[reference] for reference in references]
        except KeyError:
            return [self._require(reference, referrer, field) for reference in references]

    def resolve_each(
        self, lists: Sequence[Sequence[int]], referrers: Iterable[Named], field: str
    ) -> tuple[tuple[T, ...], ...]:
        """Does what `resolve` does, for the ids in one field of each of `referrers`."""
        with suppress(KeyError):  # An id is in another style than its instruction's, or dangles.
            if not self.repeated:
                value_of = self._values.__getitem__
                return tuple([tuple(map(value_of, references)) for references in lists])
        pairs = zip(lists, referrers, strict=True)
        return tuple(tuple(self.resolve(ids, referrer, field)) for ids, referrer in pairs)

    def add(self, new_id: int, value: T) -> None:
        if new_id in self._values:
            self.repeated.append(new_id)
        self._values[new_id] = value

    def remove(self, old_id: int) -> None:
        del self._values[old_id]

    def _require(self, reference: int, referrer: Named, field: str) -> T:
        if (value := self.find(reference)) is None:
            name = referrer.name or getattr(referrer, "opcode", "")
            raise dangling(f"{excerpt(name)}: {field}", reference)
        return value


class InstructionIdTable(IdTable[T]):
    """An `IdTable` of one computation's instructions. `repeated` lists local ids."""

    def __init__(self, computation: Any, ids: Sequence[int], values: Iterable[T]) -> None:
        super().__init__(computation, ids, values)
        self._computation_id = computation.id
        self.by_local_id = {whole & LOCAL_MASK: whole for whole in ids}
        if len(self.by_local_id) < len(ids):
            self.repeated = _repeats([whole & LOCAL_MASK for whole in ids])

    def find(self, reference: int) -> T | None:
        whole = self.by_local_id.get(reference & LOCAL_MASK)
        if whole is None:
            return None
        is_meant = whole == reference or refers_to(reference, whole, self._computation_id)
        return self._values[whole] if is_meant else None

    def add(self, new_id: int, value: T) -> None:
        if new_id & LOCAL_MASK in self.by_local_id:
            self.repeated.append(new_id & LOCAL_MASK)
        self._values[new_id] = value
        self.by_local_id[new_id & LOCAL_MASK] = new_id

    def remove(self, old_id: int) -> None:
        del self._values[old_id], self.by_local_id[old_id & LOCAL_MASK]


def _repeats(ids: Sequence[int]) -> list[int]:
    last_position = {number: position for position, number in enumerate(ids)}
    return [number for position, number in enumerate(ids) if last_position[number] != position]


def dangling(where: str, reference: int) -> ContentError:
    return ContentError(f"{where} holds the dangling id {reference}: nothing has it")


def entry_id(module: ModulePb) -> int:
    """Returns the entry computation's id. A module made by hand may give only its name."""
    if module.entry_computation_id or any(each.id == 0 for each in module.computations):
        return module.entry_computation_id
    named = (each.id for each in module.computations if each.name == module.entry_computation_name)
    return next(named, 0)


def topological_order(
    nodes: Iterable[Node],
    inputs: Callable[[Node], Iterable[Node]],
    on_cycle: Callable[[Node, Node], object] | None = None,
) -> list[Node]:
    """Returns `nodes` and all that they reach, each node after its inputs.

    An order that is already valid is kept. An input that comes too late moves to just before its
    first reader. An edge that closes a cycle is passed to `on_cycle(reader, input)`, and skipped.
    """
    order: list[Node] = []
    is_done: dict[Node, bool] = {}  # False while the node is on the search path.
    for start in nodes:
        if start in is_done:
            continue
        is_done[start] = False
        path = [(start, iter(inputs(start)))]
        while path:
            node, remaining = path[-1]
            for needed in remaining:
                if needed not in is_done:
                    is_done[needed] = False
                    path.append((needed, iter(inputs(needed))))
                    break
                if on_cycle and not is_done[needed]:
                    on_cycle(node, needed)
            else:
                is_done[node] = True
                order.append(node)
                path.pop()
    return order
