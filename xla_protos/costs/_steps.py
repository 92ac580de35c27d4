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
        for program, runs in self._runs.items():  # Programs of one name count as one module.
            module, _, device = program
            by_device[module, device] += runs / by_program[program][0].devices
        self.runs: dict[str, float] = {}
        for (module, _), runs in by_device.items():
            self.runs[module] = max(runs, self.runs.get(module, 0))

    def per_step(self, main: str) -> Iterator[tuple[TimeRow, int]]:
        """Gives each row's time in one step. What runs less often than that counts one run."""
        steps = self.runs[main]
        for row in self._rows:
            if row.module:
                runs, per_run = self._runs[_program_of(row)], row.runs
                divisor = min(self.runs[row.module], steps)
            else:  # Such as a copy to the device.
                runs = divisor = max(min(row.events, steps), 1)
                per_run = 1
            whole = sum(_in_whole_runs(*kernel, per_run, runs) for kernel in row.kernels)
            yield row, round(whole / divisor)


def _in_whole_runs(events: int, duration: int, per_run: int | None, runs: float) -> float:
    """A recording can start or end inside a run, so that some kernels have one run more or less."""
    own = events / per_run if per_run else 0
    return duration * runs / own if 0 < own < 2 * runs and abs(own - runs) <= 1 else duration


def _program_of(row: TimeRow) -> tuple[str, int | None, str]:
    return row.module, row.program, row.device


def _count_runs(rows: list[TimeRow]) -> float:
    """Where no instruction's count is known, as in a command buffer, the rarest kernel decides."""
    counts = [events / row.runs for row in rows if row.runs for events, _ in row.kernels]
    runs = median_low(counts) if counts else min(events for r in rows for events, _ in r.kernels)
    return runs if runs > 0 else 1
