"""The records in `protos/history.json`: when each name came, went, changed or was reused.

The build loads this file by its path, before the package can be imported, so this file imports
nothing from the package.
"""

import json
from typing import NamedTuple


def release_key(release: str) -> tuple[int, ...]:
    """Orders releases. Raises ValueError for anything but dotted numbers."""
    return tuple(map(int, release.split(".")))


class Span(NamedTuple):
    """The first and last release that carry a name. `last` is None if the newest release does."""

    first: str
    last: str | None

    def includes(self, release: str) -> bool:
        return release_key(self.first) <= release_key(release) <= release_key(self.last or release)


class Member(NamedTuple):
    """A field as it was declared, or an enum value, which has no type. Only maps have a key."""

    name: str
    number: int
    type: str = ""
    repeated: bool = False
    key: str = ""


class Rename(NamedTuple):
    """An old name of the member that has `number` in the type `owner`."""

    owner: str
    number: int
    name: str
    last: str


class Reuse(NamedTuple):
    """A member whose number or name XLA gave to the members in `new`, after the release `last`.

    A reuse is `compatible` if old bytes still read rightly. Otherwise it needs a migration.
    """

    owner: str
    old: Member
    last: str
    new: list[Member]
    compatible: bool


class History(NamedTuple):
    """The whole file."""

    releases: list[str]  # Oldest first.
    spans: dict[str, Span]  # Only where a span differs from that of the enclosing type.
    opcodes: dict[str, Span]
    declared: list[str]  # Types written from XLA's source, which no release need carry.
    successors: dict[str, str]  # The type that took the place of each type that moved.
    renames: list[Rename]
    reuses: list[Reuse]

    def span(self, full_name: str) -> Span:
        """Returns the span of a type, field or enum value, which is named as `xla.Enum.VALUE`."""
        while full_name and full_name not in self.spans:
            full_name = full_name.rpartition(".")[0]
        return self.spans.get(full_name, Span(self.releases[0], None))


def from_json(text: bytes) -> History:
    saved = json.loads(text)
    return History(
        releases=saved["releases"],
        spans={name: Span(*span) for name, span in saved["spans"].items()},
        opcodes={name: Span(*span) for name, span in saved["opcodes"].items()},
        declared=saved["declared"],
        successors=saved["successors"],
        renames=[Rename(*row) for row in saved["renames"]],
        reuses=[
            Reuse(owner, Member(*old), last, [Member(*member) for member in new], compatible)
            for owner, old, last, new, compatible in saved["reuses"]
        ],
    )
