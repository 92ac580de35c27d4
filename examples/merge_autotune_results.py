"""Merges files from --xla_gpu_dump_autotune_results_to, and prints the flags to load the result.

Of two entries for one kernel on one device, the newer XLA's wins, or else the later file's.

Usage: python examples/merge_autotune_results.py merged.pbtxt first.pbtxt second.pbtxt ...
"""

import shlex
import sys

import xla_protos
from xla_protos import xla
from xla_protos.xla import autotuner

output, *inputs = sys.argv[1:]
files = [xla_protos.load(path) for path in inputs]
old = [file for file in files if isinstance(file, xla.AutotuneResults)]
new = [file for file in files if isinstance(file, autotuner.AutotuneCache)]

merged: xla.AutotuneResults | autotuner.AutotuneCache
if len(old) == len(files) and len({file.version for file in old}) == 1:
    # XLA refuses a repeated key, and ignores an entry that an older XLA made.
    oldest_first = sorted((r for file in old for r in file.results), key=lambda r: r.version)
    results = {(r.device, r.hlo): r for r in oldest_first}
    merged = xla.AutotuneResults(version=old[0].version, results=results.values())
elif len(new) == len(files) > 0:
    entries = {e.key and e.key.encode_to_vec(): e for file in new for e in file.entries}
    merged = autotuner.AutotuneCache(entries=entries.values())
else:
    sys.exit("the files must all be AutotuneResults of one version, or all be AutotuneCaches")

xla_protos.save(merged, output)
print(
    shlex.quote(f"--xla_gpu_load_autotune_results_from={output}"),
    f"--xla_gpu_use_new_autotune_cache_format={str(bool(new)).lower()}",
    "--xla_gpu_require_complete_aot_autotune_results",  # Or else a miss is silent.
)
