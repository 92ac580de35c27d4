"""Makes real inputs with JAX, then prints each feature's cost beside a peer's, as Markdown."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import chain, product
from pathlib import Path

import jax  # As users have it: its many objects make each garbage collection slower.

from benchmarks import access, constants, costs, editing, formats, growth, rivals, rows, tables
from benchmarks.rows import Row

_CHECKOUT = Path(__file__).resolve().parents[1]
_DATA = _CHECKOUT / "examples" / "data"
_LARGEST_TEXT = 5  # In MB: text_format takes minutes on 50.


def _input(folder: Path, program: str, megabytes: float, form: str = "") -> Path:
    kind = f"{form}-{megabytes:g}MB.hlo" if form else f"{megabytes:g}MB.xplane"
    path = folder / f"{program}-{kind}.pb"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "benchmarks.programs", program, str(megabytes), str(path)]
        subprocess.run(command, cwd=_CHECKOUT, check=True)
    return path


def _rows(options: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    folder, metadata = options.inputs.resolve(), _DATA / "layer.metadata.textproto"
    yield from formats.start_up(options.tensorflow)
    yield from access.edits()
    yield from access.arrays(64)
    made = (_input(folder, "profile", size) for size in options.profile_sizes)
    for path in chain(made, options.profiles):
        yield from tables.profile(path)
    for size in options.profile_sizes:
        compiled = _input(folder, "transformer", 1, "compiled")
        yield from costs.profile(costs.gpu_profile(compiled, size, folder), scratch)
    for path in options.profiles:
        yield from costs.profile(path, scratch)
    if not options.quick:
        profile = _input(folder, "profile", 1)
        for path in (_DATA / "layer.config.pbtxt", metadata, profile, *options.files):
            yield from formats.textual(path, scratch)
        yield from growth.others(metadata, profile)
        yield from constants.commands(scratch)
        yield from editing.hooked(layers=4)
    for program, form, size in product(options.programs, options.forms, sorted(options.sizes)):
        path = _input(folder, program, size, form)
        yield from formats.binary(path, scratch)
        yield from access.walks(path)
        yield from tables.module(path)
        yield from rivals.modules(path, scratch)
        yield from editing.insertion(path)
        if form == "compiled":
            yield from editing.configs(path)
            yield from rivals.compiled(path, scratch)
            yield from costs.module(path)
        if size <= _LARGEST_TEXT and not (options.quick and form == "compiled"):
            yield from formats.textual(path, scratch)
        if not options.quick:
            yield from formats.commands(path, scratch)
            yield constants.brief(path, scratch)
            if size == max(options.sizes):
                yield from growth.modules(path, _input(folder, program, size / 10, form))


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    programs = ["transformer", "convnet", "sharded", "solver", "experts"]
    forms, inputs = ["lowered", "compiled"], _CHECKOUT / "build" / "inputs" / jax.__version__
    add("files", nargs="*", type=Path, help="more files for the text and JSON rows")
    add("--quick", action="store_true", help="one program at 5 MB, in several minutes")
    add("--programs", nargs="+", choices=programs, default=programs, help="what to make")
    add("--forms", nargs="+", choices=forms, default=forms, help="how far to take it")
    add("--sizes", nargs="+", type=float, default=[0.1, 5, 50], help="module sizes, in MB")
    add("--profile-sizes", nargs="*", type=float, default=[10, 100], help="profile sizes, in MB")
    add("--profiles", nargs="+", type=Path, default=[], help="more profiles, such as a GPU's")
    add("--patience", type=float, default=7, help="seconds after which a row stops repeating")
    add("--only", type=re.compile, default="", help="a pattern for `work | input | peer`")
    add("--tensorflow", default=sys.executable, metavar="PYTHON", help="a Python that has it")
    add("--inputs", type=Path, default=inputs, help="keeps the inputs")
    if parser.parse_args().quick:
        parser.set_defaults(programs=["experts"], sizes=[5], profile_sizes=[10], patience=4)
    options = parser.parse_args()
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"  # For `sharded`.
    print(rows.HEADING, flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        for row in _rows(options, Path(scratch)):
            if options.only.search(" | ".join(row[:3])):
                print(rows.run(row, options.patience), flush=True)


if __name__ == "__main__":
    main()
