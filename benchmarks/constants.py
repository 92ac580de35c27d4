"""Comparing and printing a module whose weights are compiled in, as one large constant."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measure import Side, process
from benchmarks.rows import Row
from xla_protos import hlo, literals, save

_COLUMNS = 1000
_TEXT = """HloModule weights
ENTRY main {{
  x = f32[8,{rows}] parameter(0)
  w = f32[{rows},{columns}] constant({{...}})
  ROOT y = f32[8,{columns}] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
}}"""
# Counts the changed weights, as someone who knows where they are would.
_WITH_NUMPY = """
import sys, numpy
from xla_protos.pb2.xla.service.hlo_pb2 import HloModuleProto
modules = [HloModuleProto.FromString(open(path, "rb").read()) for path in sys.argv[1:]]
a, b = (numpy.array(m.computations[0].instructions[1].literal.f32s, "float32") for m in modules)
print((a != b).sum())
"""
_WITH_JAXLIB = """
import sys
from jaxlib import xla_client
data = open(sys.argv[1], "rb").read()
print(xla_client.hlo.HloModule.from_serialized_hlo_module_proto(data).to_string())
"""


def _module(folder: Path, megabytes: float, seed: int) -> Path:
    path = folder / f"weights-{megabytes:g}MB-{seed}.hlo_module.pb"
    if not path.exists():
        rows = int(megabytes * 1e6) // 4 // _COLUMNS
        module = hlo.from_text(_TEXT.format(rows=rows, columns=_COLUMNS))
        weights = np.random.default_rng(seed).standard_normal((rows, _COLUMNS), np.float32)
        module.instruction("w").literal = literals.from_numpy(weights)
        save(module.message, path)
    return path


def commands(scratch: Path, small: float = 8, large: float = 200) -> Iterator[Row]:
    """The sizes are those of the constant, in MB. Every weight differs between the two sides."""

    def on_pair(megabytes: float, words: list[str], status: int) -> Side:
        make = partial(_module, scratch, megabytes)
        return lambda: process([sys.executable, *words, make(0), make(1)], status=status)

    summary = partial(on_pair, words=["-m", "xla_protos", "diff", "--summary"], status=1)
    work, name = "xla-protos diff --summary", "a constant of {:g} MB".format
    with_numpy = on_pair(small, ["-c", _WITH_NUMPY], 0)
    yield Row(work, name(small), "protobuf and NumPy", summary(small), with_numpy)
    yield Row(work, name(large), f"itself at {small:g} MB", summary(large), summary(small))
    yield _brief(name(large), partial(_module, scratch, large, 0))


def brief(path: Path, scratch: Path) -> Row:
    """The input is an ordinary module. jaxlib reads it only without its holder."""

    def bare() -> Path:
        save(hlo.load(path).message, scratch / "bare.hlo_module.pb")
        return scratch / "bare.hlo_module.pb"

    return _brief(path.name, bare)


def _brief(name: str, make: Callable[[], Path]) -> Row:
    def side(*words: str) -> Side:
        return lambda: process([sys.executable, *words, make()])

    ours = side("-m", "xla_protos", "show", "--hlo", "--brief")
    return Row("xla-protos show --hlo --brief", name, "jaxlib", ours, side("-c", _WITH_JAXLIB))
