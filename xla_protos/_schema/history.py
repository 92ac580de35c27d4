"""What each jaxlib release had. Importing this module reads the whole history, so do it on use."""

import json
import pkgutil
from typing import NamedTuple, TypeVar

# The build copies protos/history.json there, below the line that marks it as generated.
_SAVED = json.loads((pkgutil.get_data("xla_protos", "pb2/history.txt") or b"").partition(b"\n")[2])

RELEASES: tuple[str, ...] = tuple(_SAVED["releases"])  # Oldest first.


class Span(NamedTuple):
    """The first and last release that carry something. `last` is None while it lasts."""

    first: str
    last: str | None


class Member(NamedTuple):
    """A field as it was declared, or an enum value, which has no type. Only maps have a key."""

    name: str
    number: int
    type: str
    repeated: bool
    key: str


class Rename(NamedTuple):
    """An old name of the member that has `number` in the type `owner`."""

    owner: str
    number: int
    name: str
    last: str


class Reuse(NamedTuple):
    """A member whose number or name XLA gave to those in `new`, after the release `last`."""

    owner: str
    old: Member
    last: str
    new: list[Member]
    compatible: bool


RENAMES = [Rename(*row) for row in _SAVED["renames"]]
REUSES = [
    Reuse(owner, Member(*old), last, [Member(*taker) for taker in new], compatible)
    for owner, old, last, new, compatible in _SAVED["reuses"]
]
_Change = TypeVar("_Change", Rename, Reuse)


def release_key(release: str) -> tuple[int, ...]:
    """Orders releases. Raises ValueError for anything but dotted numbers."""
    return tuple(map(int, release.split(".")))


def span(full_name: str) -> Span:
    """Returns the span of a type, field or enum value, which is named as `xla.Enum.VALUE`."""
    spans = _SAVED["spans"]
    while full_name and full_name not in spans:
        full_name = full_name.rpartition(".")[0]
    return Span(*spans.get(full_name, (RELEASES[0], None)))


def since(release: str, changes: list[_Change]) -> list[_Change]:
    """Returns the changes that came after a release, in the order that undoes them."""
    later = (change for change in changes if release_key(change.last) >= release_key(release))
    return sorted(later, key=lambda change: release_key(change.last), reverse=True)
