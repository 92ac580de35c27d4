"""Turns ids into stored positions, for code that goes through a whole pb2 module once."""

from collections.abc import Iterable

from xla_protos._schema.errors import ContentError, excerpt
from xla_protos._schema.pool import Proto
from xla_protos.hlo._ids import dangling


class Indices(dict[int, int]):
    """Stored positions by id. Only the bits in `mask` tell ids apart."""

    def __init__(self, ids: list[int], mask: int, owner: Proto) -> None:
        super().__init__(zip(ids, range(len(ids)), strict=True))
        self._mask, self._masked = mask, {number & mask: at for at, number in enumerate(ids)}
        if len(self._masked) < len(ids):
            twice = next(n for at, n in enumerate(ids) if self._masked[n & mask] != at)
            raise ContentError(f"the id {twice} is used twice in {excerpt(owner.name)}")

    def __missing__(self, number: int) -> int:
        if number & self._mask not in self._masked:
            raise KeyError(number)
        return self._masked[number & self._mask]

    def of(self, ids: Iterable[int], holder: Proto, field: str) -> tuple[int, ...]:
        try:
            return tuple(map(self.__getitem__, ids))
        except KeyError as error:
            raise dangling(f"{excerpt(holder.name)}: {field}", *error.args) from None
