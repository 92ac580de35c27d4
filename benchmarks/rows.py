"""What a benchmark row is, and how it is printed."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from benchmarks.measure import Side, compare

T = TypeVar("T")
HEADING = (
    "| Work | Input | Peer | Ours | Peer's | Time ratio | Our memory | Peer's memory |\n"
    "|---|---|---|--:|--:|--:|--:|--:|"
)


class Row(NamedTuple):
    """One job on one input, done our way and a peer's way."""

    work: str
    input: str
    peer: str
    ours: Side
    theirs: Side


def on(prepare: Callable[[], T], work: Callable[[T], object]) -> Side:
    """Makes a side from an untimed preparation and the timed work on its result."""

    def side() -> Callable[[], Any]:
        prepared = prepare()
        return lambda: work(prepared)

    return side


def run(row: Row, patience: float) -> str:
    ours, theirs = compare(row.ours, row.theirs, patience=patience)
    assert ours
    cells = [row.work, row.input, row.peer, _time(ours.seconds)]
    if theirs is None:
        cells += ["not run", "", _size(ours.peak_bytes), ""]
    else:
        ratio = ours.seconds / theirs.seconds
        cells += [_time(theirs.seconds), f"{ratio:.3g}"]
        cells += [_size(ours.peak_bytes), _size(theirs.peak_bytes)]
    return f"| {' | '.join(cells)} |"


def _time(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def _size(size: int) -> str:
    return f"{max(size, 0) / 1e6:.1f} MB"
