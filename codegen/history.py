"""What `protos/history.json` records: when each name came, went, changed or was reused."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

FILE_NAME = "history.json"


def release_key(release: str) -> tuple[int, ...]:
    """Orders releases. Raises ValueError for anything but dotted numbers."""
    return tuple(map(int, release.split(".")))


class Span(NamedTuple):
    """The first and last release that carry something. `last` is None while it lasts."""

    first: str
    last: str | None


class Rename(NamedTuple):
    """An old name of the field or enum value that has `number` in the type `owner`."""

    owner: str
    number: int
    name: str
    last: str


class Member(NamedTuple):
    """A field as it was declared, or an enum value, which has no type."""

    name: str
    number: int
    type: str = ""
    repeated: bool = False
    key: str = ""

    def __str__(self) -> str:
        held = f"map<{self.key}, {self.type}>" if self.key else self.type
        return f"{'repeated ' * self.repeated}{held} {self.name} = {self.number}".lstrip()


class Reuse(NamedTuple):
    """A member whose number or name XLA gave to those in `new`, after the release `last`.

    It is `compatible` if its bytes still read rightly. Otherwise it needs a migration.
    """

    owner: str
    old: Member
    last: str
    new: list[Member]
    compatible: bool


@dataclass
class History:
    """`spans` holds only what differs from its enclosing type, or from the whole range.

    `declared` names the types that are written from XLA's source, which no release need carry.
    `successors` names the type that took the place of each one that moved.
    """

    releases: list[str] = field(default_factory=list)
    spans: dict[str, Span] = field(default_factory=dict)
    declared: list[str] = field(default_factory=list)
    successors: dict[str, str] = field(default_factory=dict)
    renames: list[Rename] = field(default_factory=list)
    reuses: list[Reuse] = field(default_factory=list)

    @classmethod
    def load(cls, protos: Path) -> Self:
        path = protos / FILE_NAME
        if not path.exists():
            return cls()
        saved = json.loads(path.read_bytes())
        return cls(
            saved["releases"],
            {name: Span(*span) for name, span in saved["spans"].items()},
            saved["declared"],
            saved["successors"],
            [Rename(*row) for row in saved["renames"]],
            [
                Reuse(owner, Member(*old), last, [Member(*taker) for taker in new], compatible)
                for owner, old, last, new, compatible in saved["reuses"]
            ],
        )

    def span(self, full_name: str) -> Span:
        """Returns the span of a type, field or value that is in the schema."""
        while full_name and full_name not in self.spans:
            full_name = full_name.rpartition(".")[0]
        return self.spans.get(full_name, Span(self.releases[0], None))

    def to_json(self) -> str:
        """One record a line, so that a new release makes a readable diff."""
        sections = []
        for key, records in asdict(self).items():
            if isinstance(records, dict):
                rows = [f"{json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(records.items())]
            else:
                rows = [json.dumps(r) for r in (records if key == "releases" else sorted(records))]
            opening, closing = "{}" if isinstance(records, dict) else "[]"
            body = ",".join(f"\n    {row}" for row in rows)
            sections.append(f'  "{key}": {opening}{body}\n  {closing}')
        return "{\n" + ",\n".join(sections) + "\n}\n"
