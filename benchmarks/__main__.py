"""Makes real inputs with JAX, then prints each feature's cost beside a peer's, as Markdown."""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from benchmarks import access, formats, growth, rows
from benchmarks.rows import Row

_CHECKOUT = Path(__file__).resolve().parents[1]
_DATA = _CHECKOUT / "examples" / "data"


def _input(folder: Path, program: str, megabytes: float) -> Path:
    path = folder / f"{program}-{megabytes:g}MB.{'xplane' if program == 'profile' else 'hlo'}.pb"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "benchmarks.programs", program, str(megabytes), str(path)]
        subprocess.run(command, cwd=_CHECKOUT, check=True)
    return path


def _rows(options: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    folder, sizes = options.inputs.resolve(), sorted(options.sizes)
    metadata, profile = _DATA / "layer.metadata.textproto", _input(folder, "profile", 1)
    yield from formats.start_up(
        options.tensorflow, _input(folder, options.programs[0], sizes[0]), scratch
    )
    yield from access.edits()
    yield from access.arrays(64)
    yield from access.events(profile)
    yield from formats.binary(profile, scratch)
    for path in (_DATA / "layer.config.pbtxt", metadata, profile, *options.files):
        yield from formats.textual(path)
    yield from growth.others(metadata, profile)
    for program in options.programs:
        paths = [_input(folder, program, size) for size in sizes]
        for size, path in zip(sizes, paths, strict=True):
            yield from formats.binary(path, scratch)
            yield from access.walks(path)
            if size <= options.largest_text:
                yield from formats.textual(path)
        for small, large in list(pairwise(paths))[-1:]:
            yield from growth.modules(large, small)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    programs = ["transformer", "convnet", "sharded", "solver"]
    add("files", nargs="*", type=Path, help="more files for the text and JSON rows")
    add("--programs", nargs="+", choices=programs, default=programs, help="what to compile")
    add("--sizes", nargs="+", type=float, default=[0.1, 5, 50], help="module sizes, in MB")
    add("--largest-text", type=float, default=5, help="text_format takes minutes on 50 MB")
    add("--only", type=re.compile, default="", help="a pattern for `work | input | peer`")
    add("--tensorflow", default=sys.executable, metavar="PYTHON", help="a Python that has it")
    add("--inputs", type=Path, default=_CHECKOUT / "build" / "inputs", help="keeps the inputs")
    options = parser.parse_args()
    print(rows.HEADING, flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        for row in _rows(options, Path(scratch)):
            if options.only.search(" | ".join(row[:3])):
                print(rows.run(row), flush=True)


if __name__ == "__main__":
    main()
