"""Resolves the ids within one computation, in each style that XLA has used."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TypeAlias, TypeVar

from xla_protos._schema.errors import ContentError, NotFoundError, excerpt
from xla_protos._schema.pool import Proto
from xla_protos.hlo._ids import LOCAL_BITS, LOCAL_MASK, dangling
from xla_protos.hlo._index.indexes import Edges, Follower, Index, Listing, T
from xla_protos.hlo._index.ordering import Levels, Neighbours, in_order
from xla_protos.hlo._types import Computation, Instruction

Links: TypeAlias = Edges[Instruction, Instruction]
F = TypeVar("F", bound=Follower)


class Ids(Index[Instruction]):
    """A computation's instructions, by local id."""

    def __init__(self, computation: Computation, items: list[Instruction]) -> None:
        super().__init__(items, "id", LOCAL_MASK)
        self._computation = computation
        self.rebase(items)

    def rebase(self, items: list[Instruction]) -> None:
        """Notes the high bits of most references, which change with the computation's id."""
        is_wide = items and items[0].id > LOCAL_MASK
        self._base = self._computation.id << LOCAL_BITS if is_wide else 0

    def named_by(self, number: int) -> list[Instruction]:
        """An id is small, or `computation_id << 32 | local`, or that local part alone."""
        ours = number >> LOCAL_BITS in (0, self._computation.id)
        return [item for item in self.find(number & LOCAL_MASK) if ours or item.id == number]

    def resolve(self, ids: list[int], holder: Proto, field: str) -> list[Instruction]:
        if self.others:
            self.refuse_twins()
        found = []
        for number in ids:
            if (item := self.first.get(number - self._base)) is None:
                item = referred(self.named_by(number), f"{excerpt(holder.name)}: {field}", number)
            found.append(item)
        return found

    def refuse_twins(self) -> None:
        for number in self.others:
            names = " and ".join(excerpt(item.name) for item in self.find(number)[:2])
            raise ContentError(f"instructions {names} both have the id {number}")


class Parameters(dict[int, Instruction]):
    """A computation's parameters, by identity."""

    def add(self, item: Instruction) -> None:
        if item.opcode == "parameter":
            self[id(item.proto)] = item

    def discard(self, item: Instruction) -> None:
        self.pop(id(item.proto), None)

    def edited(self, item: Instruction, field: str | None) -> None:
        self.discard(item)
        self.add(item)


class Scope:
    """One computation, and the indexes over it that have been asked for.

    No index refers back to it, so that dropping a Module frees the message at once.
    """

    def __init__(self, computation: Computation) -> None:
        self.computation = computation
        self.listing: Listing[Instruction] = Listing(computation, "instructions")
        self.instructions = self.listing.items
        self.views = {id(item.proto): item for item in self.instructions}
        self.followers: list[Follower] = []
        self.links: dict[str, Links] = {}
        self.pristine = True

    @cached_property
    def ids(self) -> Ids:
        return self._follow(Ids(self.computation, self.instructions))

    @cached_property
    def names(self) -> Index[Instruction]:
        return self._follow(Index(self.instructions, "name"))

    @cached_property
    def unordered_parameters(self) -> Parameters:
        found = {key: item for key, item in self.views.items() if item.opcode == "parameter"}
        return self._follow(Parameters(found))

    @cached_property
    def operands(self) -> Links:
        return self._link("operand_ids")

    @cached_property
    def controls(self) -> Links:
        return self._link("control_predecessor_ids")

    @cached_property
    def inputs(self) -> Neighbours[Instruction]:
        """Gives an instruction's operands and control predecessors."""
        return partial(_inputs, self.operands, self.controls)

    @cached_property
    def readers(self) -> Neighbours[Instruction]:
        """Gives an instruction's users and control successors."""
        return partial(_readers, self.operands, self.controls)

    @cached_property
    def levels(self) -> Levels[Instruction]:
        return self._follow(Levels(self.in_order(), self.inputs, self.readers))

    def admit(self, reader: Instruction, new: Instruction, *, is_safe: bool) -> None:
        """Raises `ContentError` if a new input would close a cycle.

        Levels are costly, so an edge that is known to be safe only updates those that exist.
        """
        if not is_safe or "levels" in vars(self):
            self.levels.admit(reader, [new])

    def root(self) -> Instruction:
        return self.ids.resolve([self.computation.root_id], self.computation, "root_id")[0]

    def parameters(self) -> list[Instruction]:
        found = list(self.unordered_parameters.values())
        if not self.pristine:  # So that two with one number come in stored order.
            found.sort(key=self.listing.rank)
        return sorted(found, key=lambda item: item.parameter_number)

    def in_order(self) -> list[Instruction]:
        """Returns the instructions in stored order, but each after its inputs."""
        operands, controls = self.operands.targets(), self.controls.targets()
        inputs = operands | {key: operands.get(key, []) + more for key, more in controls.items()}
        return in_order(self.instructions, lambda item: inputs.get(id(item.proto), ()))

    def _follow(self, index: F) -> F:
        self.followers.append(index)
        return index

    def _link(self, field: str) -> Links:
        self.links[field] = self._follow(Edges(self.views, field, self.ids.resolve))
        return self.links[field]


def _inputs(operands: Links, controls: Links, item: Instruction) -> Sequence[Instruction]:
    key = id(item.proto)
    read, awaited = operands.targets().get(key, ()), controls.targets().get(key)
    return [*read, *awaited] if awaited else read


def _readers(operands: Links, controls: Links, item: Instruction) -> list[Instruction]:
    key = id(item.proto)
    return [*(operands.holders().get(key, {}) | controls.holders().get(key, {})).values()]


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
