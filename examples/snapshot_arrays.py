"""Prints the arguments and result of one run, as --xla_dump_hlo_snapshots recorded them.

Usage: python examples/snapshot_arrays.py module_0001.jit_f.snapshot.0.pb
"""

import sys

import xla_protos
from xla_protos import literals, xla

snapshot = xla_protos.load(sys.argv[1], xla.HloSnapshot)
for number, argument in enumerate(snapshot.arguments):
    print(f"argument {number}: {literals.to_numpy(argument)!r}")
if snapshot.result:
    print(f"result: {literals.to_numpy(snapshot.result)!r}")
