"""Measures CPU time and peak memory, each side in a forked process of its own. Needs Linux."""

import ctypes
import gc
import multiprocessing
import os
import re
import resource
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

# Prepares its input, untimed, and returns what to time.
Side: TypeAlias = Callable[[], Callable[[], object]]

_ENOUGH_SECONDS = 0.25


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


class NotInstalledError(Exception):
    """A peer can't run here."""


def measure(side: Side) -> Cost | None:
    """Returns the best time of several runs and the first run's growth in resident memory."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def child() -> None:
        try:
            sender.send(_measure_here(side()))
        except NotInstalledError:
            sender.send(None)

    process = context.Process(target=child)
    process.start()
    sender.close()
    cost: Cost | None = receiver.recv()
    process.join()
    return cost


def _measure_here(work: Callable[[], object]) -> Cost:
    gc.collect()
    gc.freeze()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    resident, times, peak = _status("VmRSS"), list[float](), 0
    while not times or sum(times) < _ENOUGH_SECONDS or (len(times) < 3 and times[0] < 2):
        start = time.process_time()
        result = work()
        times.append(time.process_time() - start)
        if isinstance(result, Cost):
            times[-1], peak = result
        elif len(times) == 1:
            peak = _status("VmHWM") - resident
        del result
    return Cost(min(times), peak)


def _status(key: str) -> int:
    found: Any = re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) * 1024


def process(command: Sequence[str | Path], stdin: str | Path = os.devnull) -> Callable[[], Cost]:
    """Returns work that costs a whole process, start-up included."""

    def run() -> Cost:
        quiet = subprocess.DEVNULL
        with Path(stdin).open("rb") as source:
            child = subprocess.Popen(command, stdin=source, stdout=quiet, stderr=quiet)
            usage: resource.struct_rusage
            _, status, usage = os.wait4(child.pid, 0)
        if code := os.waitstatus_to_exitcode(status):
            raise subprocess.CalledProcessError(code, command)
        return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)

    return run
