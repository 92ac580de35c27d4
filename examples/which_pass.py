"""Answers "which pass changed this?", for the instructions with some opcode or name.

Usage: python examples/which_pass.py DUMP_FOLDER jit_f dot
The dump needs --xla_dump_hlo_as_proto --xla_dump_hlo_pass_re=.*
"""

import re
import sys
from pathlib import Path

from xla_protos import hlo

folder, module_name, wanted = sys.argv[1:]
pass_dump = re.compile(
    rf"(?P<module>module_\d+)\.{re.escape(module_name)}\.\d+\..*"
    r"\.after_(?P<pass>.*)\.before_.*\.hlo\.pb"
)
dumps = [(m, path) for path in Path(folder).iterdir() if (m := pass_dump.search(path.name))]
if not dumps:
    sys.exit(f"{folder} has no per-pass dump of {module_name}")
dumps.sort(key=lambda dump: dump[0].group())  # The numbers in the names have leading zeros.
last_module = dumps[-1][0]["module"]  # Several modules may have this name.

before = hlo.load(max(Path(folder).glob(f"*{last_module}.*.before_optimizations.hlo.pb*")))
for match, path in dumps:
    if match["module"] == last_module:
        after = hlo.load(path)
        if after.message == before.message:  # Quicker than a diff, and true of many dumps.
            continue
        for change in hlo.diff(before, after):
            sides = [side for side in (change.left, change.right) if side is not None]
            if any(wanted in (side.opcode, side.name) for side in sides):
                print(f"{match['pass']!r}: {change}")
        before = after
