"""Runs the examples, and the code in the README and docs, on a real dump."""

import re
import shlex
import shutil

import pytest
from support import CHECKOUT, DATA, oracle, python

import xla_protos
from xla_protos import xla

PAGES = [CHECKOUT / "README.md", CHECKOUT / "CONTRIBUTING.md", *sorted(CHECKOUT.glob("docs/*.md"))]
PAGES_WITHOUT_CODE = {"CONTRIBUTING.md", "installing.md", "performance.md"}
MODULE = "dump/module_0001.jit_f.cpu_after_optimizations.hlo.pb"
SNAPSHOT = "dump/module_0001.jit_f.snapshot.0.pb"
TEXT = "dump/module_0001.jit_f.cpu_after_optimizations.txt"
PROGRAM = """
jax.config.update("jax_compilation_cache_dir", {cache!r})
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
def f(x):
    return jax.lax.fori_loop(0, 3, lambda _, y: jax.numpy.sort(y * 2), x)
with jax.profiler.trace({folder!r}):
    jax.jit(f)(np.array([3, 1, 2], np.float32)).block_until_ready()
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Has a dump and a compilation cache, under the names that the docs use."""
    raw, folder = tmp_path_factory.mktemp("raw"), tmp_path_factory.mktemp("docs")
    flags = "--xla_dump_hlo_as_proto --xla_dump_hlo_as_text --xla_dump_hlo_snapshots"
    oracle.dump(raw, flags, PROGRAM.format(folder=str(raw), cache=str(folder / "cache")))
    (folder / "dump").mkdir()
    for name, source in {
        MODULE: max(raw.glob("*jit_f.cpu_after_optimizations.hlo.pb")),
        TEXT: max(raw.glob("*jit_f.cpu_after_optimizations.txt")),
        SNAPSHOT: max(raw.glob("*jit_f.snapshot.*.pb")),
        "dump/host.xplane.pb": max(raw.rglob("*.xplane.pb")),
        "dump/module_0001.jit_f.config.pbtxt": DATA / "layer.config.pbtxt",
        "dump/module_0001.metadata.textproto": DATA / "layer.metadata.textproto",
    }.items():
        shutil.copy(source, folder / name)
    return folder


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_has_code_and_it_runs(page, folder):
    text = page.read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n(.*?)```", text, re.S)
    commands = re.findall(r"^xla-protos (.*)", text, re.M)
    # A block marked `py`, say, would not be run.
    assert set(re.findall(r"```(\w+)", text)) <= {"console", "python", "sh", "text"}
    assert "".join(blocks).strip() or commands or page.name in PAGES_WITHOUT_CODE
    if "import jax" in text and oracle.VERSION < (0, 10, 2):
        pytest.skip("the recipes are for a newer JAX")
    python("-c", "\n".join(blocks), cwd=folder)
    for line in commands:
        python("-m", "xla_protos", *shlex.split(line, comments=True), cwd=folder)


def test_each_path_in_the_contributors_guide_exists():
    guide = (CHECKOUT / "CONTRIBUTING.md").read_text(encoding="utf-8")
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", guide)
    roots = [CHECKOUT / name for name in ("xla_protos", "codegen", "tests")]
    known = [path for path in paths if (CHECKOUT / path).exists()]
    known += [path for path in paths if any(any(root.rglob(path)) for root in roots)]
    assert paths
    assert set(paths) - set(known) == set()


def example(name, *arguments, **options):
    return python(CHECKOUT / "examples" / name, *arguments, **options).stdout


def test_the_quickstart_edits_a_real_config(tmp_path):
    assert "OFF -> PER_EDGE" in example(
        "quickstart.py", DATA / "layer.config.pbtxt", tmp_path / "c.pbtxt"
    )
    config = xla_protos.load(tmp_path / "c.pbtxt", xla.HloModuleConfigProto)
    assert config.matrix_unit_operand_precision() is xla.PrecisionConfig.Precision.HIGHEST


def test_slowest_passes_lists_ten_passes_and_no_pipeline():
    lines = example("slowest_passes.py", DATA / "layer.metadata.textproto").splitlines()
    assert len(lines) == 10
    assert "'gpu-algebraic-" in "".join(lines)
    assert "us  'pre-spmd-partitioner'" not in "".join(lines)  # The pipeline around that pass.


def test_largest_instructions_gives_shapes_and_source_lines(folder):
    assert re.search(
        r"f32\[3\].*'<string>:\d'", example("largest_instructions.py", folder / MODULE)
    )


def test_snapshot_arrays_prints_the_argument_and_the_result(folder):
    out = example("snapshot_arrays.py", folder / SNAPSHOT)
    assert "argument 0: array([3., 1., 2.]" in out
    assert "[ 8., 16., 24.]" in out


@oracle.needs(0, 10, 2)
def test_rewrite_in_jax_changes_what_sine_computes():
    assert example("rewrite_in_jax.py") == "sin(0) is now 1.0\n"
