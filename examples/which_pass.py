"""Answers "which pass changed this?", for the instructions with some opcode or name.

Usage: python examples/which_pass.py DUMP_FOLDER jit_f dot
The dump needs --xla_dump_hlo_as_proto --xla_dump_hlo_pass_re=.*
"""

import re
import sys
from itertools import pairwise
from pathlib import Path

from xla_protos import hlo

folder, name, word = sys.argv[1:]
stage = re.compile(rf"(module_\d+)\.{re.escape(name)}\.(\d+)\..*\.after_(.*)\.before_.*\.hlo\.pb")
steps = sorted((*m.groups(), p) for p in Path(folder).iterdir() if (m := stage.search(p.name)))
if not steps:
    sys.exit(f"{folder} has no per-pass dump of {name}")
number = steps[-1][0]  # Of several modules with this name, take the last.
start = max(Path(folder).glob(f"*{number}.*.before_optimizations.hlo.pb*"))
files = [("", start), *((step, path) for n, _, step, path in steps if n == number)]
for (_, before), (step, after) in pairwise((step, hlo.load(path)) for step, path in files):
    for change in hlo.diff(before, after):
        sides = [side for side in (change.left, change.right) if side is not None]
        if any(word in (side.opcode, side.name) for side in sides):
            print(f"{step!r}: {change}")
