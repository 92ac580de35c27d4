"""Writes the command's output, errors and progress, with control characters escaped."""

import itertools
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from xla_protos._core.codecs import binary
from xla_protos._core.schema.errors import Error, printable

T = TypeVar("T")
ERROR_STATUS = 2  # As for diff(1), where 1 means that the files differ.
_SLOW_BYTES = 4_000_000  # Verifying the checksums of this much takes about half a second.
_AS_OPTIONS = {
    "type": "--type",
    "skip_unknown": "--skip-unknown",
    "max_bytes": "--max-bytes",
    "verify": "--no-verify",
}


def say(line: str) -> None:
    sys.stdout.buffer.write(f"{printable(line)}\n".encode())


def say_text(text: str) -> None:
    """Writes protobuf's text format, JSON or HLO text, with octal escapes that read back."""
    binary.write(re.sub(r"[^\t\n -~]", _octal_escape, text).encode(), sys.stdout.buffer)


def _octal_escape(match: re.Match[str]) -> str:
    return match[0] if match[0].isprintable() else "".join(f"\\{b:03o}" for b in match[0].encode())


def complain(problem: object) -> None:
    """Writes an error, a warning or a hint to standard error, as one line."""
    text = str(problem) or "out of memory"
    if isinstance(problem, OSError) and problem.filename:
        text = f"{problem.filename}: {problem.strerror}"
    elif isinstance(problem, Error):
        text = problem.describe(_AS_OPTIONS)
    sys.stdout.flush()  # So that the two streams show in order.
    progress.show("")
    print(f"xla-protos: {printable(text)}", file=sys.stderr)


def for_each(items: Iterable[T], run: Callable[[T], int]) -> int:
    """Reports an error and goes on to the next item. Returns the worst exit status."""
    status = 0
    for item in items:
        try:
            status = max(status, run(item))
        except BrokenPipeError:
            raise
        except (Error, OSError) as error:
            complain(error)
            status = ERROR_STATUS
    return status


class _Progress:
    """One line on a terminal, which each call overwrites. An empty line erases it."""

    _line = ""

    def verifying(self, done: int, total: int) -> None:
        if total >= _SLOW_BYTES:
            line = f"verifying checksums: {100 * done // total}% (--no-verify skips this)"
            self.show(line if done < total else "")

    @contextmanager
    def clock(self, activity: str) -> Iterator[None]:
        """Shows the seconds that have passed, while the block runs."""
        finished = threading.Event()

        def tick() -> None:
            for seconds in itertools.count():
                self.show(f"{activity}: {seconds} s have passed")
                if finished.wait(1):
                    return

        thread = threading.Thread(target=tick, daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()
            self.show("")

    def show(self, line: str) -> None:
        if line != self._line and sys.stderr.isatty():
            print(printable(line).ljust(len(self._line)), end="\r", file=sys.stderr, flush=True)
            self._line = line


progress = _Progress()
