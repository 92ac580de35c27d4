"""Writes the docs page that lists reused and renamed names."""

from codegen.history import History

_PAGE = """\
# Reused and renamed names

`python -m codegen.sync` writes this page. It covers {count} jaxlib releases, {first} to {last}.
[The schema](schema.md) explains the rules.

## Reused numbers and names

The schema holds only the newest meaning. In a binary file from an older release, the old value
reads as the new field where the wire types agree (a string that has become a message fails the
decode), and is kept as an unknown field where they don't. In text and JSON, a name that lost its
number is unknown. The table includes fields that kept their name and number and changed type.

| Type | Was | Last in | Became |
|---|---|---|---|
{reuses}

## Renamed fields and enum values

Text and JSON are read with these old names too, and written with today's.

| Type | Number | Old name | Last in |
|---|---|---|---|
{renames}
"""


def page(history: History) -> str:
    reuses = (f"| `{r.owner}` | `{r.old}` | {r.last} | `{r.new}` |" for r in sorted(history.reuses))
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
