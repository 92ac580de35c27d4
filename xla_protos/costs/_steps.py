"""Works out how many steps a profile holds, so that two profiles compare step for step.

A step is one run of the main module. A GPU's profile doesn't mark runs, so on every backend they
are counted from the events: most kernels have one event each time that their instruction runs.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import median_low

from xla_protos.costs._time import TimeRow


class Steps:
    """`runs` has each module's runs by its name, and `time` its time, on all devices together."""

    def __init__(self, rows: list[TimeRow]) -> None:
        self._rows, self.time = rows, Counter[str]()
        by_program: dict[tuple[str, int | None, str], list[TimeRow]] = defaultdict(list)
        for row in rows:
            if row.module:
                self.time[row.module] += row.duration_ps
                by_program[_program_of(row)].append(row)
        self._runs = {program: _count_runs(its_rows) for program, its_rows in by_program.items()}
        by_device: dict[tuple[str, str], float] = defaultdict(float)
        for (module, _, device), runs in self._runs.items():
            by_device[module, device] += runs  # A function that was compiled twice is one module.
        self.runs: dict[str, float] = {}
        for (module, _), runs in by_device.items():
            self.runs[module] = max(runs, self.runs.get(module, 0))

    def per_step(self, main: str) -> Iterator[tuple[TimeRow, int]]:
        """Gives each row's time in one step. What runs less often than that counts one run."""
        for row in self._rows:
            if not row.module:
                yield row, round(row.duration_ps / max(min(row.events, self.runs[main]), 1))
                continue
            whole = sum(self._in_whole_runs(row, *kernel) for kernel in row.kernels)
            yield row, round(whole / min(self.runs[row.module], self.runs[main]))

    def _in_whole_runs(self, row: TimeRow, events: int, duration: int) -> float:
        """A recording can start and end inside a run, which some kernels then miss."""
        usual, own = self._runs[_program_of(row)], events / row.runs if row.runs else 0
        is_cut = 0 < own < 2 * usual and abs(own - usual) <= 1
        return duration * usual / own if is_cut else duration


def _program_of(row: TimeRow) -> tuple[str, int | None, str]:
    return row.module, row.program, row.device


def _count_runs(rows: list[TimeRow]) -> float:
    """Where no instruction's count is known, as in a command buffer, the rarest kernel decides."""
    counts = [events / row.runs for row in rows if row.runs for events, _ in row.kernels]
    runs = median_low(counts) if counts else min(events for r in rows for events, _ in r.kernels)
    return runs if runs > 0 else 1
