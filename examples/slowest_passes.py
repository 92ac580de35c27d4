"""Lists the compiler passes that took the most time of their own.

Usage: python examples/slowest_passes.py module_0001.metadata.textproto
"""

import sys

import xla_protos
from xla_protos import passes, xla

metadata = xla_protos.load(sys.argv[1], xla.HloModuleMetadataProto)
runs = sorted(passes.flatten(passes.tree(metadata)), key=lambda run: run.self_us, reverse=True)
for run in runs[:10]:
    print(f"{run.self_us:>10,} us  {run.name!r} in {run.pipeline!r}")
