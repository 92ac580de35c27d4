"""What each jaxlib release had. Importing this module reads the whole history, so do it on use."""

import json
import pkgutil
from typing import NamedTuple

# The build copies protos/history.json there, below the line that marks it as generated.
_SAVED = json.loads((pkgutil.get_data("xla_protos", "pb2/history.txt") or b"").partition(b"\n")[2])

RELEASES: tuple[str, ...] = tuple(_SAVED["releases"])  # Oldest first.


class Span(NamedTuple):
    """The first and last release that carry something. `last` is None while it lasts."""

    first: str
    last: str | None


def release_key(release: str) -> tuple[int, ...]:
    """Orders releases. Raises ValueError for anything but dotted numbers."""
    return tuple(map(int, release.split(".")))


def span(full_name: str) -> Span:
    """Returns the span of a type, field or enum value, which is named as `xla.Enum.VALUE`."""
    spans = _SAVED["spans"]
    while full_name and full_name not in spans:
        full_name = full_name.rpartition(".")[0]
    return Span(*spans.get(full_name, (RELEASES[0], None)))
