"""Writes the page that lists reused and renamed names."""

from codegen.history import History, declaration

_PAGE = """\
# Reused and renamed names

This covers {count} jaxlib releases, {first} to {last}.
[Reading old files](reading-old-files.md) explains the rules.

## Reused numbers and names

A *compatible* member only changed type, and its old bytes read rightly as they are. A *migrated*
one is moved to today's place when an old file is read. Members with no successor keep their names,
under spare numbers from 10,000.

| Type | Was | Last in | Became | Old files |
|---|---|---|---|---|
{reuses}

## Renamed fields and enum values

Text and JSON are read with these old names too, and written with today's, except in
[options that an old release wrote](reading-old-files.md#old-options).

| Type | Number | Old name | Last in |
|---|---|---|---|
{renames}
"""


def page(history: History) -> str:
    reuses = (
        f"| `{r.owner}` | `{declaration(r.old)}` | {r.last} | `{declaration(*r.new)}`"
        f" | {'compatible' if r.compatible else 'migrated'} |"
        for r in sorted(history.reuses)
    )
    renames = (
        f"| `{r.owner}` | {r.number} | `{r.name}` | {r.last} |" for r in sorted(history.renames)
    )
    return _PAGE.format(
        count=len(history.releases),
        first=history.releases[0],
        last=history.releases[-1],
        reuses="\n".join(reuses),
        renames="\n".join(renames),
    )
