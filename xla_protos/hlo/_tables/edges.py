"""Reads a module's operand edges as NumPy columns, by a sort and a binary search of its ids."""

from typing import TYPE_CHECKING

from xla_protos._core.schema.errors import ContentError, excerpt, requires_extra
from xla_protos._files.errors import errors_in_file
from xla_protos._files.layers import DEFAULT_MAX_BYTES
from xla_protos._files.path_or_bytes import PathOrBytes, open_path_or_bytes
from xla_protos.hlo._base.ids import LOCAL_BITS, LOCAL_MASK, dangling, refers_to
from xla_protos.hlo._tables.instructions import (
    COMPUTATION_FIELDS,
    INSTRUCTION_FIELDS,
    reduced_module,
)

if TYPE_CHECKING:
    from xla_protos._columns import Array

_ID_FIELDS = frozenset(
    [COMPUTATION_FIELDS["id"], INSTRUCTION_FIELDS["id"], INSTRUCTION_FIELDS["operand_ids"]]
)


def edge_table(
    source: PathOrBytes,
    *,
    skip_unknown: bool = False,
    max_bytes: int = DEFAULT_MAX_BYTES,
    verify: bool = True,
) -> "dict[str, Array]":
    """Returns the int64 arrays `user`, `operand` and `position`, with a row for each operand.

        edges = hlo.edge_table("module.hlo.pb")
        networkx.MultiDiGraph(zip(edges["operand"], edges["user"]))

    `user` and `operand` are row numbers of `instruction_table`, and `position` is the operand's
    index in the user's `operand_ids`. The rows are sorted by user, then by position.

    `source` is a path or bytes. It needs the extra `numpy`. An id that dangles, or that two
    instructions share, raises `ContentError`. The options and other errors are `hlo.load`'s.
    """
    with requires_extra("numpy", "hlo.edge_table"):
        import numpy as np

        from xla_protos._columns import Columns

    file = open_path_or_bytes(source, None, max_bytes, verify)
    columns = Columns(reduced_module(file, _ID_FIELDS, skip_unknown))
    computations, _ = columns.repeated("computations.instructions")
    ids = columns.singular("computations.instructions.id")
    users, references = columns.repeated("computations.instructions.operand_ids")

    def name_of(row: int) -> str:
        named = reduced_module(file, frozenset([INSTRUCTION_FIELDS["name"]]), skip_unknown)
        return excerpt(named.computations.instructions[int(row)].name)

    keys = computations << LOCAL_BITS | ids & LOCAL_MASK
    order = np.argsort(keys, kind="stable")
    sorted_keys, scopes = keys[order], computations[users]
    # The last key that is not above the one sought. For a dangling id, that is some other key.
    sought = scopes << LOCAL_BITS | references & LOCAL_MASK
    operands = order[np.searchsorted(sorted_keys, sought, side="right") - 1]
    is_bound = (computations[operands] == scopes) & refers_to(
        references, ids[operands], columns.singular("computations.id")[scopes]
    )
    with errors_in_file(file.path):
        if len(repeats := order[1:][np.diff(sorted_keys) == 0]):
            row = repeats[0]
            raise ContentError(f"{name_of(row)}: the id {ids[row] & LOCAL_MASK} is used twice")
        if not is_bound.all():
            edge = is_bound.argmin()
            raise dangling(f"{name_of(users[edge])}: operand_ids", references[edge])
    counts = np.bincount(users)
    positions = np.arange(len(users)) - (np.cumsum(counts) - counts)[users]
    return {"user": users, "operand": operands, "position": positions}
