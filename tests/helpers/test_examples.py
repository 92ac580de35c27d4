"""The examples that ask questions of a compiled module."""

import shlex

import pytest
from support import CHECKOUT, DATA, python

from xla_protos import load, save, xla
from xla_protos.xla import autotuner

SHARDED = DATA / "sharded.hlo.pb"


def example(name, *arguments, **options):
    return python(CHECKOUT / "examples" / f"{name}.py", *arguments, **options)


def test_peak_memory():
    total, largest, *_ = map(str.split, example("peak_memory", SHARDED).stdout.splitlines())
    assert total[0] == "1,441,792"
    size, _, where = largest
    file, line = where.strip("'").split(":")
    assert size == "1,048,576"
    assert "inputs @ weights" in (DATA / file).read_text().splitlines()[int(line) - 1]


COMBINED = """
mesh = jax.sharding.Mesh(jax.devices(), ("x",))
sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))
def f(inputs):
    first = inputs["a"].T @ inputs["a"]
    second = inputs["b"].T @ inputs["b"]
    return (first * first).sum() + (second * second).sum()
shapes = {"a": (8, 300), "b": (8, 200)}
jax.jit(f).lower(
    {k: jax.ShapeDtypeStruct(v, "float32", sharding=sharding) for k, v in shapes.items()}
).compile()
"""


def test_peak_memory_gives_each_element_of_a_combined_all_reduce_its_own_line(tmp_path):
    from support import oracle

    if oracle.VERSION < (0, 10, 2):
        pytest.skip("older CPU backends combine no all-reduces")
    flags = "--xla_dump_hlo_as_proto --xla_force_host_platform_device_count=8"
    oracle.dump(tmp_path, flags, COMBINED)
    (dump,) = tmp_path.glob("*jit_f*after_optimizations.hlo.pb")
    rows = [line.split() for line in example("peak_memory", dump).stdout.splitlines()]
    elements = {row[0]: row[-1] for row in rows if "all-reduce" in row[1] and "[" in row[1]}
    assert elements == {"360,000": "'<string>:6'", "160,000": "'<string>:7'"}
    assert ["1,200", "\"inputs['a']\""] in [[row[0], row[-1]] for row in rows]


def test_collectives_table():
    pytest.importorskip("pandas")
    _, row = example("collectives_table", SHARDED).stdout.splitlines()
    assert row.split()[1:] == ["all-reduce", "[[0,", "1]]", "[[0,", "1]]", "131072", "1"]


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
