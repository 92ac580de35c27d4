"""Runs each recipe in docs/recipes.md as a reader would, and checks the answer that it gives.

examples/data/step.jax-0.4.35.hlo.pb.gz is the dump of the page's program under JAX 0.4.35, made
with JAX_HLO_SOURCE_FILE_CANONICALIZATION_REGEX=".*/".
"""

import glob
import os
import re
import shlex
import shutil
from collections import Counter

import pytest
from support import CHECKOUT, DATA, oracle, python

from xla_protos import hlo, load, profiles

pytestmark = oracle.needs(0, 10, 2)

PAGE = (CHECKOUT / "docs/recipes.md").read_text(encoding="utf-8")
SECTIONS = dict(part.split("\n", 1) for part in PAGE.split("\n## ")[1:])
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
    shutil.copytree(CHECKOUT / "examples", "examples")
    environment = os.environ | {"JAX_HLO_SOURCE_FILE_CANONICALIZATION_REGEX": ".*/"}

    def follow(*titles, then=""):
        (tmp_path / "train.py").write_text(SETUP + "".join(map(code_of, titles)) + then)
        output = python("train.py", env=environment).stdout
        for line in re.findall(r"^\$ (.*)", SECTIONS[titles[0]], re.M):
            program, *words = shlex.split(line)
            arguments = [match for word in words for match in sorted(glob.glob(word)) or [word]]  # noqa: PTH207
            module = ["-m", "xla_protos"] if program == "xla-protos" else []
            done = python(*module, *arguments, check=False)
            assert done.returncode == (1 if "diff" in words else 0), done.stderr
            output += done.stdout
        return output

    return follow


def test_a_cache_miss(follow):
    (line,) = (line for line in follow("My cache misses").splitlines() if "0.003" in line)
    assert line_of("learning_rate * g") in line
    assert line.endswith(("0.01 -> 0.003", "0.003 -> 0.01"))


def test_an_upgrade(follow):
    output = follow("It is slower or bigger after an upgrade")
    assert output.startswith("signature, donation and shardings:\n  no change\n")
    assert re.search(r"allocated memory: [\d,]+ bytes.* -> [\d,]+ bytes", output)
    assert line_of('x @ weights["w"]') in output or line_of("lax.scan") in output
    assert len(output.splitlines()) <= 45


def test_the_peak(follow):
    rows = [row.split() for row in follow("What is in memory at the peak").splitlines()[1:]]
    sizes = {origin: size for size, _, origin in rows}
    assert sizes["\"params['w']\""] == f"{4 * 256 * 256 * 4 // 2:,}"  # Half on each device.
    assert any(origin.startswith("'train.py:") for origin in sizes)


def test_the_time(follow):
    pytest.importorskip("pandas")
    assert line_of('x @ weights["w"]') in follow("Where the time goes")


def test_the_communication_equals_a_traces(follow, tmp_path):
    output = follow("What my step communicates", "Where the time goes")
    printed = {name: int(runs) for name, runs in re.findall(r"^(\S+): (\d+) x", output, re.M)}
    (trace,) = tmp_path.glob("step_trace/**/*.xplane.pb")
    events = Counter(event.name for event in profiles.events(load(trace)))
    is_collective = re.compile(r"(all-|reduce-scatter|collective-)").match
    traced = {name: count for name, count in events.items() if is_collective(name)}
    assert traced == {name: runs * DEVICES * TRACED_STEPS for name, runs in printed.items()}
    assert set(printed.values()) == {1, 4}  # Outside the scan, and once for each layer.
    assert "[[0, 1], [2, 3], [4, 5], [6, 7]]" in output

    dump = max(tmp_path.glob("step_dump/*train_step*after_optimizations.hlo.pb"))
    info = python("-m", "xla_protos", "info", dump).stdout
    assert sum(map(int, re.findall(r": (\d+) runs?,", info))) == sum(printed.values())
    report = load(str(dump).replace(".hlo.pb", "-memory-usage-report.pb"))
    total = sum(space.total_bytes for space in report.memory_space_allocation_entries)
    allocations = load(dump).buffer_assignment.buffer_allocations
    on_the_stack = sum(each.size for each in allocations if each.is_thread_local)
    # Newer releases of XLA leave the stack out of their total, as the command does.
    assert any(f"allocated memory: {n:,} bytes" in info for n in (total, total - on_the_stack))


def test_a_small_module(follow):
    small = oracle.parse(follow("A small module for a bug report"))
    assert len(small.instructions("tanh")) == 1
    assert len(small.instructions()) < 30
    assert hlo.check(small) == []


def test_a_rewrite(follow):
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
