"""Gives out unused names, and the lowest unused ids in the module's own style."""

import re
from collections import defaultdict
from collections.abc import Container, Iterator
from functools import cached_property
from itertools import count

from xla_protos.hlo._ids import LOCAL_BITS, LOCAL_MASK
from xla_protos.hlo._index.module_index import ModuleIndex
from xla_protos.hlo._index.scope import Scope

# XLA turns these characters into underscores, which could make two names one.
_UNFIT = re.compile(r"^[^A-Za-z_]|[^A-Za-z0-9_.-]")
_SUFFIX = re.compile(r"\.[0-9]+$")


class Fresh:
    """Lasts for one edit. It never gives one thing out twice, unless it is given back."""

    def __init__(self, index: ModuleIndex) -> None:
        self._index = index
        self._names: set[str] = set()
        self._suffixes: dict[str, Iterator[int]] = defaultdict(lambda: count(1))
        # Each of these is by pool: a computation's id, or None if the module shares one.
        self._numbers: dict[int | None, Iterator[int]] = defaultdict(lambda: count(1))
        self._spare: dict[int | None, list[int]] = defaultdict(list)
        self._given: set[tuple[int | None, int]] = set()
        self._retired: set[tuple[int | None, int]] = set()

    def instruction_name(self, wanted: str) -> str:
        return self._name(wanted, self._index.instructions_by("name").first)

    def computation_name(self, wanted: str) -> str:
        return self._name(wanted, self._index.computation_names.first)

    def instruction_id(self, computation_id: int, taken: Container[int]) -> int:
        """`taken` has the local ids in that computation."""
        if self._style == "small":
            return self._small_id(taken)
        local = self._lowest(computation_id, taken)
        return computation_id << LOCAL_BITS | local if self._style == "wide" else local

    def computation_id(self) -> int:
        if self._style == "small":
            return self._small_id(())
        return self._lowest(None, self._index.computation_ids.first, self._scheduled)

    def give_back(self, scope: Scope, number: int) -> None:
        """An id from before the edit stays in the schedule until its end, so it isn't reused."""
        pool, local = None if self._style == "small" else scope.computation.id, number & LOCAL_MASK
        if (pool, local) in self._given:
            self._spare[pool].append(local)
        else:
            self._retired.add((pool, local))

    @cached_property
    def _style(self) -> str:
        """Ids are wide, with their computation's; small and unique in the module; or local."""
        for computation in self._index.listing.items:
            if any(item.id > LOCAL_MASK for item in computation.proto.instructions[:1]):
                return "wide"
        return "local" if self._index.instructions_by("id").others else "small"

    @property
    def _scheduled(self) -> Container[int]:
        return self._index.module.schedule.sequences  # type: ignore[no-any-return]

    def _small_id(self, taken: Container[int]) -> int:
        """Older builders count instructions and computations together."""
        instructions, computations = self._index.instructions_by("id"), self._index.computation_ids
        return self._lowest(None, instructions.first, computations.first, self._scheduled, taken)

    def _lowest(self, pool: int | None, *taken: Container[int]) -> int:
        spare, numbers = self._spare[pool], self._numbers[pool]
        while True:
            number = spare.pop() if spare else next(numbers)
            for each in taken:
                if number in each:
                    break
            else:
                if (pool, number) not in self._retired:
                    self._given.add((pool, number))
                    return number

    def _name(self, wanted: str, taken: Container[str]) -> str:
        name = _UNFIT.sub("_", wanted)
        stem = _SUFFIX.sub("", name)
        while name in taken or name in self._names:
            name = f"{stem}.{next(self._suffixes[stem])}"
        self._names.add(name)
        return name
