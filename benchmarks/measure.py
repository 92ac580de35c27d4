"""Measures CPU time and peak memory, each side in a forked process of its own. Needs Linux."""

import ctypes
import gc
import multiprocessing
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

# Prepares its input, untimed, and returns what to time.
Side: TypeAlias = Callable[[], Callable[[], object]]

_TURN_SECONDS = 0.03
_TURNS = 9


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


class NotInstalledError(Exception):
    """A peer can't run here."""


def compare(*sides: Side, patience: float) -> list[Cost | None]:
    """Returns each side's best time, and its first run's growth in resident memory.

    The sides take turns, so that a slow spell of the machine hits none of them alone. No new
    turn starts after `patience` seconds.
    """
    context, workers = multiprocessing.get_context("fork"), []
    for side in sides:
        ours, theirs = context.Pipe()
        worker = context.Process(target=_serve, args=(side, theirs), daemon=True)
        worker.start()
        theirs.close()
        workers.append((worker, ours, ours.recv()))
    costs: list[list[Cost]] = [[] for _ in sides]
    started = time.monotonic()
    for _ in range(_TURNS):
        for found, (_, pipe, is_installed) in zip(costs, workers, strict=True):
            if is_installed:
                pipe.send(None)
                found.append(pipe.recv())
        if time.monotonic() - started > patience:
            break
    for worker, _, _ in workers:
        worker.kill()
        worker.join()
    return [Cost(min(found).seconds, found[0].peak_bytes) if found else None for found in costs]


def _serve(side: Side, pipe: Connection) -> None:
    try:
        work = side()
    except NotInstalledError:
        pipe.send(False)
        return
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    pipe.send(True)
    while pipe.recv() is None:
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        resident, runs = _status("VmRSS"), [_run(work)]
        peak = runs[0].peak_bytes or _status("VmHWM") - resident
        while len(runs) * runs[-1].seconds < _TURN_SECONDS:
            runs.append(_run(work))
        pipe.send(Cost(min(runs).seconds, peak))


def _run(work: Callable[[], object]) -> Cost:
    start = time.process_time()
    result = work()
    return result if isinstance(result, Cost) else Cost(time.process_time() - start, 0)


def _status(key: str) -> int:
    found: Any = re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) * 1024


# A child's peak memory starts from its parent's, so a bare interpreter stands between.
_LAUNCHER = """
import os, sys
quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
child = os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)
sys.exit(os.waitstatus_to_exitcode(status) != int(sys.argv[1]))
"""


def process(
    command: Sequence[str | Path], stdin: str | Path = os.devnull, status: int = 0
) -> Callable[[], Cost]:
    """Returns work that costs a whole process, start-up included. It must exit with `status`."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # Bytecode is cached, as pip does.

    def run() -> Cost:
        with Path(stdin).open("rb") as source:
            launch = [sys.executable, "-IS", "-c", _LAUNCHER, str(status), *command]
            seconds, peak = subprocess.check_output(launch, stdin=source, env=environment).split()
        return Cost(float(seconds), int(peak))

    return run
