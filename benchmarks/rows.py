"""What a benchmark row is, and how it is printed."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from benchmarks.measure import Cost, Side, compare

T = TypeVar("T")
HEADING = (
    "| Work | Input | Peer | Ours | Peer's | Time ratio | Our memory | Peer's memory | Goal |\n"
    "|---|---|---|--:|--:|--:|--:|--:|---|"
)
# Below this, resident memory shows the allocator's slack more than the work.
_MEASURABLE_BYTES = 4e6


class Row(NamedTuple):
    """The goals are the most that ours may cost, as multiples of the peer's cost."""

    work: str
    input: str
    peer: str
    ours: Side
    theirs: Side
    time_goal: float | None = None
    memory_goal: float | None = None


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
        cells += ["not run", "", _size(ours.peak_bytes), "", ""]
    else:
        ratio = ours.seconds / theirs.seconds
        cells += [_time(theirs.seconds), f"{ratio:.3g}", _size(ours.peak_bytes)]
        cells += [_size(theirs.peak_bytes), _verdict(row, ours, theirs)]
    return f"| {' | '.join(cells)} |"


def _verdict(row: Row, ours: Cost, theirs: Cost) -> str:
    checks = [("time", row.time_goal, ours.seconds / theirs.seconds)]
    if theirs.peak_bytes > _MEASURABLE_BYTES:
        checks.append(("memory", row.memory_goal, ours.peak_bytes / theirs.peak_bytes))
    return ", ".join(
        f"{what} {goal:.3g} {'met' if ratio <= goal else 'MISSED'}"
        for what, goal, ratio in checks
        if goal
    )


def _time(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def _size(size: int) -> str:
    return f"{max(size, 0) / 1e6:.1f} MB"
