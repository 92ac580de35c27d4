"""What `diff` gives as the cause of a miss in JAX's compilation cache."""

import inspect
import os
import re
from itertools import product
from pathlib import Path

import pytest
from support import containers, oracle, python
from support.samples import one_replica_on

from xla_protos import xla
from xla_protos.xla import gpu

MODES = [[], ["--hlo"], ["--hlo", "--summary"]]
CACHED = """
import sys, jax
folder, result, is_weak = sys.argv[1:]
jax.config.update("jax_compilation_cache_dir", folder)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
def f(x):
    return {result: jax.numpy.sort(jax.numpy.sin(x)).sum() * x * jax.numpy.float32(2)}
jax.jit(f).lower(jax.ShapeDtypeStruct([8], "float32", weak_type=bool(is_weak))).compile()
"""


def compile_into(folder, result="loss", is_weak="", script="train.py", **environment):
    Path(script).write_text(CACHED)
    python(script, folder, result, is_weak, env=os.environ | environment)
    (entry,) = Path(folder).glob("jit_f-*-cache")
    return entry


def write_entry(name, devices=(0, 1), backend="cpu", overrides=(), **flags):
    holder, options = containers.with_flags(**flags)
    assignment = one_replica_on(devices)
    holder.hlo_module.device_assignment = assignment
    options.executable_build_options.device_assignment = assignment.clone()
    for flag in overrides:
        options.env_option_overrides[flag] = xla.OptionOverrideProto(string_field="x")
    if backend == "gpu":
        rest = gpu.GpuExecutableProto(hlo_module_with_config=holder).encode_to_vec()
        program = containers.split("xla.gpu.GpuExecutableProto", [(0, rest)])
        executable = containers.around(program, options)
    else:
        executable = containers.cpu_executable(holder, options)
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(containers.cache_entry(executable))


def test_equal_programs_under_two_keys_get_the_causes_that_no_entry_records(command):
    first = compile_into("a")
    others = [
        compile_into("b", result="cost"),
        compile_into("c", is_weak="yes"),
        compile_into("d", XLA_FLAGS="--xla_cpu_enable_fast_math=false"),
    ]
    for other, options in product(others, MODES):
        _, out, err = command("diff", *options, first, other)
        assert "object_files" not in out
        assert "--hlo" not in err
        assert all(words in err for words in ("options agree", "weak types", "XLA_FLAGS"))
        assert "source lines" not in err
        assert not (options and out)


def test_a_moved_file_is_named_with_the_option_that_puts_it_in_the_key(command):
    option = {"JAX_COMPILATION_CACHE_INCLUDE_METADATA_IN_KEY": "1"}
    entries = compile_into("a", **option), compile_into("b", script="moved.py", **option)
    err = command("diff", "--summary", *entries)[2]
    assert re.search(r"source lines, such as \S*train.py:\d+ -> \S*moved.py:\d+", err)
    assert "jax_compilation_cache_include_metadata_in_key" in err


@pytest.mark.parametrize("mode", MODES)
def test_one_key_in_two_folders_is_no_difference(command, mode):
    write_entry("a/key", xla_gpu_per_fusion_autotune_cache_dir="a")
    write_entry("b/key", xla_gpu_per_fusion_autotune_cache_dir="b", overrides=["xla_dump_to"])
    write_entry("b/other", xla_gpu_per_fusion_autotune_cache_dir="b")
    assert command("diff", *mode, "a/key", "b/key")[:2] == (0, "")
    _, out, err = command("diff", *mode, "a/key", "b/other")
    assert ("autotune" in out, "weak types" in err) == (False, True)


@pytest.mark.parametrize("inputs", [["a", "b"], [f"a/f-{'1' * 64}", f"b/f-{'2' * 64}"]])
def test_a_moved_cache_is_named_as_a_cause_of_two_keys(command, inputs):
    flag = "xla_gpu_per_fusion_autotune_cache_dir"
    write_entry(f"a/f-{'1' * 64}", **{flag: f"/old/cache/{flag}"})
    write_entry(f"b/f-{'2' * 64}", **{flag: f"/new/cache/{flag}"})
    status, _, err = command("diff", "--summary", *inputs)
    assert (status, "the paths of their caches, '/old/cache' -> '/new/cache'" in err) == (0, True)


def test_a_compiler_option_is_listed_once_by_its_name(command):
    write_entry("a")
    write_entry("b", overrides=["xla_step_marker", "xla_cpu_max_isa"], xla_cpu_max_isa="x")
    assert command("diff", "--summary", "a", "b")[1].splitlines()[2:] == [
        "compile settings:",
        "  xla_cpu_max_isa: unset -> 'x'",
        "  xla_step_marker: unset -> 'x'",
    ]


def test_exactly_the_flags_that_jax_clears_are_left_out(command):
    source = inspect.getsource(oracle.jax._src.cache_key)
    cleared = set(re.findall(r"debug_options\.(xla_\w+) =", source))
    values = {str: "x", bool: True, int: 1}
    fields = xla.DebugOptions().proto.DESCRIPTOR.fields_by_name
    flags = {name: values[type(fields[name].default_value)] for name in cleared}
    write_entry("a")
    write_entry("b", **flags, xla_dump_large_constants=True)
    out = command("diff", "--summary", "a", "b")[1]
    assert len(cleared) > 15
    assert re.findall(r"xla_\w+", out) == ["xla_dump_large_constants"]


def test_the_ids_of_gpus_are_no_cause_but_their_number_is(command):
    write_entry("a", backend="gpu")
    write_entry("b", backend="gpu", devices=(3, 2))
    write_entry("c", backend="gpu", devices=(0, 1, 2))
    status, out, err = command("diff", "--summary", "a", "b")
    assert (status, out, "weak types" in err) == (0, "", True)
    assert "number of devices differs: 2 -> 3" in command("diff", "--summary", "a", "c")[1]


def test_two_caches_say_which_entries_missed(command):
    write_entry(f"a/jit_f-{'1' * 64}-cache")
    write_entry(f"b/jit_f-{'2' * 64}-cache")
    write_entry(f"a/jit_g-{'3' * 64}-cache")
    write_entry(f"b/jit_g-{'4' * 64}-cache", xla_cpu_enable_fast_math=True)
    status, out, err = command("diff", "a", "b")
    assert (status, "--summary says more" in err) == (1, True)
    assert out.splitlines() == [
        "differ:",
        "  jit_g (after optimizations), at 1 -> 1: xla_cpu_enable_fast_math: unset -> True",
        "equal, but under different cache keys:",
        "  jit_f (after optimizations), at 0 -> 0",
    ]
