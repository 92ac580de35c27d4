"""Runs each recipe in docs/recipes.md as a reader would, and checks the answer that it gives.

step.jax-0.4.35.hlo.pb.gz is the dump of the page's program under JAX 0.4.35, made
with JAX_HLO_SOURCE_FILE_CANONICALIZATION_REGEX=".*/".
"""

import glob
import gzip
import os
import re
import shlex
from collections import Counter

import pytest
from support import CHECKOUT, DATA, oracle, python

from xla_protos import costs, hlo, load, profiles

pytestmark = oracle.needs(0, 10, 2)

PAGE = (CHECKOUT / "docs/recipes.md").read_text(encoding="utf-8")
SECTIONS = dict(part.split("\n", 1) for part in PAGE.split("\n## ")[1:])
OLD_DUMP = CHECKOUT / "tests/project/step.jax-0.4.35.hlo.pb.gz"
DEVICES, TRACED_STEPS = 8, 3


def code_of(title):
    return "".join(re.findall(r"```python\n(.*?)```", SECTIONS[title], re.S))


SETUP = code_of("The example program")


def line_of(code):
    """Returns how the outputs refer to the line of the example program that has this code."""
    return f"train.py:{SETUP[: SETUP.index(code)].count(chr(10)) + 1}"


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Runs the recipes' code after the example program, then their commands. Returns all output."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old_dump").mkdir()
    old = gzip.decompress(OLD_DUMP.read_bytes())
    (tmp_path / "old_dump/module_0001.jit_train_step.cpu_after_optimizations.hlo.pb").write_bytes(
        old
    )
    environment = os.environ | {"JAX_HLO_SOURCE_FILE_CANONICALIZATION_REGEX": ".*/"}

    def follow(*titles, then=""):
        (tmp_path / "train.py").write_text(SETUP + "".join(map(code_of, titles)) + then)
        output = python("train.py", env=environment).stdout
        for line in re.findall(r"^\$ (.*)", SECTIONS[titles[0]], re.M):
            program, *words = shlex.split(line)
            assert program == "xla-protos"
            arguments = [match for word in words for match in sorted(glob.glob(word)) or [word]]  # noqa: PTH207
            done = python("-m", "xla_protos", *arguments, check=False)
            assert done.returncode == (1 if "diff" in words else 0), done.stderr
            output += done.stdout
        return output

    return follow


def test_a_cache_miss_is_traced_to_the_constant(follow):
    (line,) = (line for line in follow("My cache misses").splitlines() if "0.003" in line)
    assert line_of("learning_rate * g") in line
    assert line.endswith(("0.01 -> 0.003", "0.003 -> 0.01"))


def test_an_upgrade_shows_its_change_of_memory_on_one_page(follow):
    output = follow("It is slower or bigger after an upgrade")
    assert output.startswith("signature, donation and shardings:\n  no change\n")
    assert re.search(r"allocated memory: [\d,]+ bytes.* -> [\d,]+ bytes", output)
    assert line_of('x @ weights["w"]') in output or line_of("lax.scan") in output
    assert len(output.splitlines()) <= 45


def test_the_peak_has_the_layers_and_the_arguments(follow):
    page = follow("What is in memory at the peak")
    assert "argument 530.0 KiB" in page  # Half of each weight, and a quarter of the batch.
    assert re.search(r"dense +f32.*, " + line_of('x @ weights["w"]'), page)


def test_the_time_is_of_three_steps_and_has_the_layers(follow):
    page = follow("Where the time goes")
    assert "8 devices, 3 runs of jit_train_step" in page
    assert re.search(r"dense +.*f32.*, " + line_of('x @ weights["w"]'), page)


def test_the_communication_equals_a_traces(follow, tmp_path):
    page = follow("What my step communicates", "Where the time goes")
    assert re.search(line_of('x @ weights["w"]') + r" +f32\[256,128\] all-reduce.* x4 ", page)
    dump = max(tmp_path.glob("step_dump/*train_step*after_optimizations.hlo.pb"))
    table = costs.collective_table(dump)
    printed = dict(zip(table["instruction"], table["runs"], strict=True))
    (trace,) = tmp_path.glob("step_trace/**/*.xplane.pb")
    events = Counter(event.name for event in profiles.events(load(trace)))
    is_collective = re.compile(r"(all-|reduce-scatter|collective-)").match
    traced = {name: count for name, count in events.items() if is_collective(name)}
    assert traced == {name: runs * DEVICES * TRACED_STEPS for name, runs in printed.items()}
    assert set(printed.values()) == {1, 4}  # Outside the scan, and once for each layer.

    info = python("-m", "xla_protos", "info", dump).stdout
    assert sum(map(int, re.findall(r": (\d+) runs?,", info))) == sum(printed.values())
    report = load(str(dump).replace(".hlo.pb", "-memory-usage-report.pb"))
    total = sum(space.total_bytes for space in report.memory_space_allocation_entries)
    allocations = load(dump).buffer_assignment.buffer_allocations
    on_the_stack = sum(each.size for each in allocations if each.is_thread_local)
    # Newer releases of XLA leave the stack out of their total, as the command does.
    assert any(f"allocated memory: {n:,} bytes" in info for n in (total, total - on_the_stack))


def test_the_small_module_is_valid_and_has_the_instruction(follow):
    small = oracle.parse(follow("A small module for a bug report"))
    assert len(small.instructions("tanh")) == 1
    assert len(small.instructions()) < 30
    assert hlo.check(small) == []


def test_the_rewrite_computes_what_numpy_does(follow):
    with_numpy = """
x = batch
for w, b in zip(params["w"], params["b"]):
    x = np.sin(x @ w + b)
print(f"loss: {(x**2).mean():.4f}")
"""
    rewritten, expected = follow("A rewrite of my own", then=with_numpy).splitlines()
    assert rewritten == expected


def test_retiling_doubles_the_columns_and_the_contracting_dimension():
    module = hlo.load(DATA / "sharded.hlo.pb")
    (dot,) = module.instructions("dot")
    (fusion,) = module.callers(module.parent(dot))

    def tiles():
        blocks = module.config(fusion).fusion_backend_config.block_level_fusion_config
        return [*blocks.output_tiles[0].sizes, *module.config(dot).sizes]

    *others, columns, contracting = tiles()
    code = re.search(r"### Change a Triton tile size.*?```python(.*?)```", PAGE, re.S)[1]
    exec(code + "retile(module)", {"module": module})
    assert tiles() == [*others, columns * 2, contracting * 2]
