"""Gives out unused names, and the lowest unused ids in the module's own style."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import count, filterfalse

from xla_protos._core.codecs.traversal import instructions_of
from xla_protos.hlo._base.ids import LOCAL_BITS, LOCAL_MASK
from xla_protos.hlo._base.names import sanitized
from xla_protos.hlo._base.types import ModulePb
from xla_protos.hlo._index.computation_index import ComputationIndex
from xla_protos.hlo._index.module_index import ModuleIndex

_NUMBER_SUFFIX = re.compile(r"\.[0-9]+$")


class NameAllocator:
    """Counts up for each stem, so that finding a free name takes constant time on average."""

    def __init__(self) -> None:
        self._suffixes: dict[str, Iterator[int]] = defaultdict(lambda: count(1))

    def allocate(self, wanted: str, is_taken: Callable[[str], object]) -> str:
        """Returns `wanted` as XLA would spell it, with a new number if that name is taken."""
        name = sanitized(wanted)
        stem = _NUMBER_SUFFIX.sub("", name)
        while is_taken(name):
            name = f"{stem}.{next(self._suffixes[stem])}"
        return name


class IdAllocator:
    """Gives no id twice, and none that `saved`, the module as the transaction found it, has.

    A removed instruction or computation may still be named in a schedule, or by a view.

    Ids are wide, with their computation's id in the high bits; or local, and unique only in their
    computation; or small, and then counted across all instructions and computations.
    """

    def __init__(self, module: ModulePb, saved: ModulePb) -> None:
        firsts = (item for each in module.computations for item in each.instructions[:1])
        self._is_wide = any(item.id > LOCAL_MASK for item in firsts)
        ids = [] if self._is_wide else [item.id for item in instructions_of(module)]
        self._is_small = not self._is_wide and len(set(ids)) == len(ids)
        self._saved = {computation.id: computation for computation in saved.computations}
        old_ids = {item.id for item in instructions_of(saved)} if self._is_small else set()
        self._module_ids = _count_without(old_ids | self._saved.keys())
        self._local_ids: dict[int, Iterator[int]] = {}  # By computation id.

    def computation_id(self, index: ModuleIndex) -> int:
        return next(
            number
            for number in self._module_ids
            if not index.computation_ids.find(number)
            and number not in index.module.schedule.sequences
            and not (self._is_small and index.find("id", number))
        )

    def instruction_id(
        self, index: ModuleIndex, computation_id: int, owner: ComputationIndex | None
    ) -> int:
        """`owner` is the computation's index, if the computation is in the module yet."""
        if self._is_small:
            return self.computation_id(index)
        if computation_id not in self._local_ids:
            old = self._saved[computation_id].instructions if computation_id in self._saved else ()
            self._local_ids[computation_id] = _count_without({i.id & LOCAL_MASK for i in old})
        taken = owner.ids().by_local_id if owner else {}
        local_id = next(number for number in self._local_ids[computation_id] if number not in taken)
        return computation_id << LOCAL_BITS | local_id if self._is_wide else local_id


def _count_without(numbers: set[int]) -> Iterator[int]:
    return filterfalse(numbers.__contains__, count(1))
