"""Counts the runs of each module in a profile, so that two profiles compare step for step.

A GPU's profile doesn't mark runs, so on every backend they are counted from the events: most
kernels have one event each time that their instruction runs.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import median_low
from typing import NamedTuple

from xla_protos.costs._time import TimeRow


class Runs:
    """`count` and `time` have each module's runs and its time on all devices, by its name.

    An event outside any module, such as a copy to the device, stands for a module of its name.
    """

    def __init__(self, rows: list[TimeRow]) -> None:
        self.rows, self.time = rows, Counter[str]()
        self.modules = {row.module for row in rows} - {""}
        by_program: dict[tuple[str, int | None, str], list[TimeRow]] = defaultdict(list)
        for row in rows:
            self.time[_name_of(row)] += row.duration_ps
            by_program[_program_of(row)].append(row)
        self._of_program = {program: _count_runs(each) for program, each in by_program.items()}
        by_device: dict[tuple[str, str], float] = defaultdict(float)
        for program, runs in self._of_program.items():
            name, _, device = program
            by_device[name, device] += runs / by_program[program][0].devices
        self.count: dict[str, float] = {}
        for (name, _), runs in by_device.items():
            self.count[name] = max(runs, self.count.get(name, 0))

    def per_step(self, steps: float, left_out: list[str]) -> Iterator[tuple[TimeRow, int]]:
        """Gives each row's time in one step."""
        for row in self.rows:
            if (name := _name_of(row)) not in left_out:
                runs = self._of_program[_program_of(row)]
                whole = sum(
                    duration * _correction(events / row.runs if row.runs else 0, runs)
                    for events, duration in row.kernels
                )
                yield row, round(whole * _correction(self.count[name], steps) / steps)


class Steps(NamedTuple):
    """For each profile, the module whose runs are its steps. `left_out` are no part of a step."""

    modules: list[str]
    left_out: list[str]


def main_module(*profiles: Runs) -> str:
    """Returns the module, of those in every profile, that takes the most time, or "" if none does.

    One that is repeated comes before one that runs once, such as an evaluation.
    """
    time = sum((each.time for each in profiles), Counter[str]())
    shared = set.intersection(*(each.modules for each in profiles))
    names = sorted(shared if len(profiles) == 1 else (n for n in shared if _matters(n, time)))

    def rank(name: str) -> tuple[bool, int]:
        is_repeated = any(each.count[name] > 1.5 for each in profiles)
        return is_repeated and _matters(name, time), time[name]

    return max(names, key=rank, default="")


def steps_of(first: Runs, second: Runs) -> Steps:
    """Both must have a module. What runs in proportion to the steps is part of a step."""
    shared = main_module(first, second)
    modules = [shared or main_module(each) for each in (first, second)]
    steps = first.count[modules[0]], second.count[modules[1]]

    def is_in_step(name: str) -> bool:
        runs = first.count.get(name, 0), second.count.get(name, 0)
        if runs[0] == runs[1] and steps[0] != steps[1]:
            return False
        low, high = sorted([runs[0] / steps[0], runs[1] / steps[1]])
        return low >= 0.75 * high or (low or high) > 0.5

    names = (name for name, _ in (first.time + second.time).most_common())
    return Steps(modules, [n for n in names if n not in modules and not is_in_step(n)])


def _matters(name: str, time: Counter[str]) -> bool:
    return 20 * time[name] >= time.total()


def _name_of(row: TimeRow) -> str:
    return row.module or row.subject.instruction


def _program_of(row: TimeRow) -> tuple[str, int | None, str]:
    return _name_of(row), row.program, row.device


def _correction(seen: float, usual: float) -> float:
    """A recording can start or end inside a run, so that some things have one run more or less."""
    return usual / seen if usual / 2 <= seen < 2 * usual and abs(seen - usual) <= 1 else 1


def _count_runs(rows: list[TimeRow]) -> float:
    """Where no instruction's count is known, as in a command buffer, the rarest kernel decides."""
    counts = [events / row.runs for row in rows if row.runs for events, _ in row.kernels]
    runs = median_low(counts) if counts else min(events for r in rows for events, _ in r.kernels)
    return runs if runs > 0 else 1
