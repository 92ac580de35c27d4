"""What each jaxlib release had. This module reads the whole history, so import it only on use."""

import pkgutil
from functools import cache
from typing import TypeVar

from xla_protos._core.schema.history_records import Member as Member
from xla_protos._core.schema.history_records import Rename as Rename
from xla_protos._core.schema.history_records import Reuse as Reuse
from xla_protos._core.schema.history_records import from_json
from xla_protos._core.schema.history_records import release_key as release_key

_Change = TypeVar("_Change", Rename, Reuse)

# The build copies protos/history.json there, below the line that marks the file as generated.
_HISTORY = from_json((pkgutil.get_data("xla_protos", "pb2/history.txt") or b"").partition(b"\n")[2])

RELEASES = tuple(_HISTORY.releases)  # Oldest first.
OPCODE_SPANS = _HISTORY.opcodes
RENAMES = _HISTORY.renames
REUSES = _HISTORY.reuses
span = _HISTORY.span


@cache
def is_newer(full_name: str, release: str) -> bool:
    """Says whether a type, field or enum value first came after a release."""
    return release_key(span(full_name).first) > release_key(release)


@cache
def is_absent(full_name: str, release: str) -> bool:
    """Says whether a release lacks a type, field or enum value, be it newer or removed."""
    return not span(full_name).includes(release)


def changes_after(release: str, changes: list[_Change]) -> list[_Change]:
    """Returns the changes that came after a release, newest first: the order that undoes them."""
    later = (change for change in changes if release_key(change.last) >= release_key(release))
    return sorted(later, key=lambda change: release_key(change.last), reverse=True)
