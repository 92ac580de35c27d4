"""Has XLA parse, print or compile in a worker process, as it can abort or spin on a bad module.

A worker takes a third of a second to start, so an idle worker is kept for the next call. Calls from
several threads each get a worker. `worker.py` describes the protocol.
"""

import atexit
import marshal
import os
import pkgutil
import re
import signal
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO
from weakref import WeakSet

from xla_protos._core.schema.errors import Error, printable, requires_extra
from xla_protos._hlo_text.worker import READY

# XLA parses or prints a megabyte in under a tenth of a second.
BASE_CPU_SECONDS, CPU_SECONDS_PER_BYTE = 5.0, 5e-6
_COMPILING_FACTOR = 100  # How much longer it may take to compile a module.
_IN_WORKER = "XLA_PROTOS_WORKER"  # Set in a worker's environment, so that it can't start another.
_LOGGED_REASON = re.compile(r"^F\d{4} [^\]]*\] (.*)|: F \S+\] (.*)|^(\w*Error\b.*)", re.M)
_MAX_REASON = 400  # Characters of XLA's message, which can quote a whole module.

_idle: defaultdict[int, list["_Worker"]] = defaultdict(list)  # By the id of the owning process.
_lifelines: WeakSet[BinaryIO] = WeakSet()


class RefusedError(Exception):
    """XLA raised, aborted or ran out of time. `line` is that of a syntax error, or else 0."""

    def __init__(self, reason: str, line: int = 0) -> None:
        if syntax := re.search(r"was parsing (\d+):\d+: error: (.*)", reason):
            line, reason = int(syntax[1]), syntax[2].partition(". Allowed attributes")[0]
        super().__init__(printable(" ".join(reason[:_MAX_REASON].split())))
        self.line = line


def release() -> str:
    """Returns the installed jaxlib's version, such as "0.10.2"."""
    with requires_extra("hlo-text", "HLO text"):
        import jaxlib.version

    return ".".join(re.findall(r"\d+", jaxlib.version.__version__)[:3])


def convert(module: str | bytes) -> Any:
    """Returns a module's bytes for its text, or its text for its bytes. Raises `RefusedError`."""
    return _ask("convert", module)


def load(module: bytes) -> None:
    """Has XLA load a module, and throws the result away. Raises `RefusedError`."""
    _ask("load", module)


def to_stablehlo(module: bytes) -> bytes:
    """Returns a module as StableHLO bytecode. Raises `RefusedError`."""
    return bytes(_ask("to_stablehlo", module))


def compile_for_cpu(module: bytes, stub: bytes, stage: int, replicas: int, partitions: int) -> None:
    """Has XLA compile a module as if a hook had returned it for `stub`. Raises `RefusedError`."""
    _ask("compile_for_cpu", module, stub, stage, replicas, partitions, factor=_COMPILING_FACTOR)


def _ask(job: str, module: str | bytes, *more: object, factor: int = 1) -> Any:
    release()
    cpu_seconds = factor * (BASE_CPU_SECONDS + CPU_SECONDS_PER_BYTE * len(module))
    worker = _ready_worker()
    try:
        succeeded, answer = worker.ask(job, (module, *more), cpu_seconds)
    except BaseException:
        worker.stop()
        raise
    _idle[os.getpid()].append(worker)
    if not succeeded:
        raise RefusedError(answer)
    return answer


def _ready_worker() -> "_Worker":
    """Returns an idle worker that is still alive, or else a new worker."""
    while True:
        idle = None
        with suppress(IndexError):  # Testing the list first would race with other threads.
            idle = _idle[os.getpid()].pop()
        worker = idle or _Worker()
        try:
            if worker.is_ready():
                return worker
            if not idle:
                raise _cannot_start(worker.cause_of_death())
        except BaseException:
            worker.stop()
            raise
        worker.stop()


class _Worker:
    def __init__(self) -> None:
        if getattr(sys, "frozen", False) or not sys.executable or _IN_WORKER in os.environ:
            raise _cannot_start("this application is frozen or embedded, and has no interpreter")
        # The source is passed as text, because a zipapp has no file that Python could run.
        source = pkgutil.get_data(__package__, "worker.py") or b""
        read_end, write_end = os.pipe()
        copies = [read_end]
        while read_end <= 2:  # A standard stream is closed, but the worker needs its number.
            copies.append(read_end := os.dup(read_end))
        self._lifeline = os.fdopen(write_end, "wb", buffering=0)
        _lifelines.add(self._lifeline)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process: Any = subprocess.Popen(
                [sys.executable, "-P", "-c", source.decode(), str(read_end), *_search_path()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                pass_fds=[] if sys.platform == "win32" else [read_end],
                env=os.environ | {"PYTHONPATH": "", _IN_WORKER: "1"},
                start_new_session=True,  # Ctrl-C is for the caller, who may go on afterwards.
            )
        except OSError as error:
            self._lifeline.close()
            self._log.close()
            if _is_from_handler(error):
                raise
            raise _cannot_start(str(error)) from None
        finally:
            for copy in copies:
                os.close(copy)

    def is_ready(self) -> bool:
        """Announces a request. Skips whatever Python printed while it started."""
        with _suppress_system_errors():
            self._send(b"?")
            return any(line.endswith(READY) for line in self._process.stdout)
        return False

    def ask(self, job: str, arguments: tuple[Any, ...], cpu_seconds: float) -> Any:
        self._log.seek(0)
        self._log.truncate()
        with _suppress_system_errors():
            self._send(marshal.dumps((job, arguments, cpu_seconds)))
            # Waits here, as `marshal` can turn a signal handler's exception into an EOFError.
            self._process.stdout.peek(1)
            with suppress(EOFError):
                return marshal.load(self._process.stdout)
        raise RefusedError(f"jaxlib aborted: {self.cause_of_death()}")

    def cause_of_death(self) -> str:
        status = self._process.wait()
        self._log.seek(0)
        log = self._log.read().decode(errors="replace")
        if "Timeout (" in log or (sys.platform != "win32" and status == -signal.SIGPROF):
            return "it ran past its deadline, which only an invalid module reaches"
        logged = _LOGGED_REASON.search(log)
        return "".join(logged.groups("")) if logged else f"exit status {status}"

    def stop(self) -> None:
        self._process.kill()
        with _suppress_system_errors(), self._lifeline, self._log, self._process:
            pass

    def _send(self, data: bytes) -> None:
        self._process.stdin.write(data)
        self._process.stdin.flush()


def _is_from_handler(error: OSError) -> bool:
    """Says whether a signal handler raised the error, as a caller's time limit does with SIGALRM.

    An error from the system has a number, and no system call here has a time limit.
    """
    return error.errno is None or isinstance(error, TimeoutError)


@contextmanager
def _suppress_system_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if _is_from_handler(error):
            raise


def _search_path() -> list[str]:
    """Returns `sys.path` without the current folder, unless jaxlib is installed there."""
    current = None
    with _suppress_system_errors():  # The current folder may have been deleted.
        current = Path.cwd()
    jaxlib_home = Path(*sys.modules["jaxlib"].__path__).resolve().parent
    folders = map(Path, sys.path)
    kept = [str(each) for each in folders if each.is_absolute() and each.resolve() != current]
    return [str(jaxlib_home), *kept] if jaxlib_home == current else [*kept, str(jaxlib_home)]


def _cannot_start(reason: str) -> Error:
    cause = f"this needs jaxlib in a second Python process, which can't start: {reason}"
    return Error(printable(cause), "reading and saving protobuf needs no such process")


@atexit.register
def _stop_idle_workers() -> None:
    for worker in _idle.pop(os.getpid(), []):
        worker.stop()


def _close_lifelines() -> None:
    """A forked child must not keep its parent's workers alive."""
    for lifeline in _lifelines:
        lifeline.close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_lifelines)
