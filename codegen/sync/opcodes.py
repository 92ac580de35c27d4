"""Finds the opcodes of a jaxlib release. They are strings, so no descriptor lists them.

Every word in the release's shared libraries is a candidate, and the release's own XLA decides.
"""

import os
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

from codegen.history import History, Span
from codegen.protoc import SchemaError
from codegen.sync.recover import libraries_in

# A C string's last word, spelled backwards: the search then starts at the terminating zero.
_REVERSED_WORD = re.compile(rb"\0([a-z0-9][a-z0-9-]{1,39})")
# XLA reads these names, which it no longer writes, as `compare`.
_COMPARISONS = re.compile(r"(not-)?equal-to|(greater|less)-than(-or-equal-to)?")


def opcodes_of(wheel: Path, earlier_opcodes: Iterable[str]) -> set[str]:
    """Runs the jaxlib in a wheel, which must suit this Python, and returns its opcodes."""
    words = candidates(libraries_in(wheel)).union(earlier_opcodes)
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
        return opcodes_among(words, folder)


def candidates(libraries: Iterable[bytes]) -> set[str]:
    """Returns every ending of every word, as a linker may store "sine" as the end of "cosine"."""
    words: set[str] = set()
    for library in libraries:
        if b"get-tuple-element" in library:
            words.update(word[::-1].decode() for word in set(_REVERSED_WORD.findall(library[::-1])))
    return {word[start:] for word in words for start in range(len(word)) if word[start].isalpha()}


def opcodes_among(words: Iterable[str], jaxlib_folder: str) -> set[str]:
    """Returns the words that are opcodes to the jaxlib in a folder."""
    search_path = os.pathsep.join([jaxlib_folder, *sys.path])
    run = subprocess.run(
        [sys.executable, "-P", Path(__file__).with_name("ask_jaxlib.py")],
        input=" ".join(words),
        env=os.environ | {"PYTHONPATH": search_path},
        capture_output=True,
        text=True,
        check=False,
    )
    if run.returncode or not run.stdout.split():
        raise SchemaError(f"jaxlib named no opcodes:\n{run.stderr[-2000:]}")
    return {word for word in run.stdout.split() if not _COMPARISONS.fullmatch(word)}


def record_opcodes(history: History, release: str, opcodes: set[str]) -> None:
    """Starts the span of each new opcode, and ends the span of each that the release dropped."""
    spans = history.opcodes
    for opcode, span in spans.items():
        if opcode in opcodes:
            spans[opcode] = Span(span.first, None)
        elif span.last is None:
            spans[opcode] = Span(span.first, history.releases[-1])
    for opcode in opcodes - spans.keys():
        spans[opcode] = Span(release, None)
