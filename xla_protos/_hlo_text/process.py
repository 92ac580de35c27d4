"""Calls XLA's parser and printer in another process, as either can abort on bad input.

The process takes a third of a second to start, so it is kept for the next call.
"""

import atexit
import marshal
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from xla_protos._schema.errors import needing, printable

_WORKER = Path(__file__).with_name("worker.py")
_COMPLAINT = re.compile(r"^F\d{4} [^\]]*\] (.*)|: F \S+\] (.*)|^(\w*Error\b.*)", re.M)
_SHOWN = 400  # Characters of XLA's message, which can quote a whole module.


class RefusedError(Exception):
    """XLA raised or aborted. The text is its reason, on one line."""


def release() -> str:
    """Returns the installed jaxlib's version, such as "0.10.2"."""
    with needing("hlo-text", "HLO text"):
        import jaxlib.version

    return ".".join(re.findall(r"\d+", jaxlib.version.__version__)[:3])


def convert(module: str | bytes) -> Any:
    """Returns a module's bytes for its text, or its text for its bytes."""
    release()
    idle = _idle[os.getpid()]  # A fork must leave its parent's workers alone.
    try:
        worker = idle.pop()
    except IndexError:
        worker = _Worker()
    try:
        done, answer = worker.ask(module)
    except BaseException:
        worker.stop()
        raise
    idle.append(worker)
    if not done:
        raise _refusal(answer)
    return answer


class _Worker:
    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", _WORKER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            start_new_session=True,  # Ctrl-C is for the caller, who may go on afterwards.
        )

    def ask(self, module: str | bytes) -> Any:
        self._log.seek(0)
        self._log.truncate()
        try:
            self._process.stdin.write(marshal.dumps(module))
            self._process.stdin.flush()
            return marshal.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            status = self._process.wait()
        self._log.seek(0)
        found = _COMPLAINT.search(self._log.read().decode(errors="replace"))
        reason = "".join(found.groups("")) if found else f"exit status {status}"
        raise _refusal(f"jaxlib aborted: {reason}")

    def stop(self) -> None:
        self._process.kill()
        with suppress(BrokenPipeError), self._log, self._process:
            pass


def _refusal(message: str) -> RefusedError:
    if syntax := re.search(r"was parsing (\d+):\d+: error: (.*)", message):
        message = f"line {syntax[1]}: {syntax[2]}"
    return RefusedError(printable(" ".join(message[:_SHOWN].split())))


_idle: defaultdict[int, list[_Worker]] = defaultdict(list)


@atexit.register
def _stop_all() -> None:
    for worker in _idle.pop(os.getpid(), []):
        worker.stop()
