"""The example that merges autotune results."""

import shlex

from support import CHECKOUT, python

from xla_protos import load, save, xla
from xla_protos.xla import autotuner


def example(name, *arguments, **options):
    return python(CHECKOUT / "examples" / f"{name}.py", *arguments, **options)


def merged(folder, *files):
    paths = [folder / f"{number}.pbtxt" for number in range(len(files))]
    for file, path in zip(files, paths, strict=True):
        save(file, path)
    return example("merge_autotune_results", "merged.pbtxt", *paths, cwd=folder, check=False)


def results(*rows):
    entry = "results {{ device: '{}' hlo: '{}' version: {} result {{ scratch_bytes: {} }} }}"
    return xla.AutotuneResults.from_text("version: 3 " + "".join(entry.format(*r) for r in rows))


def cache(*rows):
    entry = """entries {{ key {{ target {{ device: '{}' hlo_fingerprint: '{}' }} }}
        value {{ optimal_backend_version: '{}' }} }}"""
    return autotuner.AutotuneCache.from_text("".join(entry.format(*row) for row in rows))


def test_merging_autotune_results(tmp_path):
    first = results(("a100", "dot", 9, 1), ("h100", "dot", 9, 2), ("h100", "conv", 9, 3))
    second = results(("h100", "dot", 9, 4), ("h100", "conv", 8, 5))
    assert shlex.split(merged(tmp_path, first, second).stdout) == [
        "--xla_gpu_load_autotune_results_from=merged.pbtxt",
        "--xla_gpu_use_new_autotune_cache_format=false",
        "--xla_gpu_require_complete_aot_autotune_results",
    ]
    both = load(tmp_path / "merged.pbtxt", xla.AutotuneResults)
    assert (both.version, sorted(r.result.scratch_bytes for r in both.results)) == (3, [1, 3, 4])


def test_merging_autotune_caches(tmp_path):
    first, second = cache(("a100", "f", 1), ("h100", "f", 2)), cache(("h100", "f", 3))
    assert "cache_format=true" in merged(tmp_path, first, second).stdout
    assert load(tmp_path / "merged.pbtxt") == cache(("a100", "f", 1), ("h100", "f", 3))
    refused = merged(tmp_path, first, results(("h100", "dot", 9, 1)))
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "must all be" in refused.stderr
