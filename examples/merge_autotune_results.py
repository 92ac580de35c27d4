"""Merges files from --xla_gpu_dump_autotune_results_to, and prints the flags to load the result.

XLA refuses two entries for one kernel and device, so the newer XLA's wins, or else the later one.
It silently ignores a file in the other format, AutotuneResults or AutotuneCache, so a mix is
refused and a flag names the format. Leave that flag out for an XLA that lacks it. It also ignores
an entry from another device, cuDNN or XLA version, so the last flag makes a miss an error.

Usage: python examples/merge_autotune_results.py merged.pbtxt first.pbtxt second.pbtxt ...
"""

import shlex
import sys

import xla_protos
from xla_protos import xla
from xla_protos.xla import autotuner

output, *inputs = sys.argv[1:]
files = [xla_protos.load(path) for path in inputs]
result_files = [file for file in files if isinstance(file, xla.AutotuneResults)]
caches = [file for file in files if isinstance(file, autotuner.AutotuneCache)]

merged: xla.AutotuneResults | autotuner.AutotuneCache
if len(result_files) == len(files) and len({file.version for file in result_files}) == 1:
    # XLA refuses a repeated key, and ignores an entry that an older XLA made.
    every = [result for file in result_files for result in file.results]
    oldest_first = sorted(every, key=lambda result: result.version)
    results = {(r.device, r.hlo): r for r in oldest_first}
    merged = xla.AutotuneResults(version=result_files[0].version, results=results.values())
elif len(caches) == len(files) > 0:
    entries = {e.key and e.key.encode_to_vec(): e for file in caches for e in file.entries}
    merged = autotuner.AutotuneCache(entries=entries.values())
else:
    sys.exit("the files must all be AutotuneResults of one version, or all be AutotuneCaches")

xla_protos.save(merged, output)
print(
    shlex.quote(f"--xla_gpu_load_autotune_results_from={output}"),
    f"--xla_gpu_use_new_autotune_cache_format={str(bool(caches)).lower()}",
    "--xla_gpu_require_complete_aot_autotune_results",  # Without this, a miss is silent.
)
