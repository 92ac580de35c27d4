"""Installs the package as users do, outside the checkout."""

import json
import os
import re
import shutil
import tarfile
import zipfile
from collections import defaultdict
from pathlib import Path

import pytest
from support import CHECKOUT, python, run

pytest.importorskip("build.env")
pytestmark = pytest.mark.install
TYPING = Path(__file__).parent / "typing"
# Each checker's options, up to the one that takes the interpreter.
CHECKERS = {
    "mypy": "--strict --enable-error-code=deprecated --python-executable",
    "pyright": "--pythonpath",
    "ty": "check --error=deprecated --error=redundant-condition-strict --output-format=concise"
    " --python",
    "pyrefly": "check --error=deprecated --output-format=min-text --python-interpreter-path",
}
# Marks a line on which an error is expected.
CAUGHT = re.compile(r"# [Cc]aught(, except by (?P<exempt>\w+))?(: (?P<word>\w+))?")


def code_blocks(page):
    return re.findall(r"```python\n(.*?)```", (CHECKOUT / page).read_text("utf-8"), re.S)


EXAMPLE = "\n".join(code_blocks("docs/messages.md"))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository with the project's own files, and nothing generated."""
    folder = tmp_path_factory.mktemp("source")
    ignored = shutil.ignore_patterns(".venv*", ".git", ".*_cache", ".editable", "build", "dist")
    shutil.copytree(CHECKOUT, folder, ignore=ignored, dirs_exist_ok=True)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "-A"], ["clean", "-fdX"], ["commit", "-m", "Add all"]):
        run(*git, *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def built(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    python("-m", "build", "--no-isolation", "--outdir", folder, source)
    return {"wheel": next(folder.glob("*.whl")), "sdist": next(folder.glob("*.tar.gz"))}


def install(folder, *requirement):
    python("-m", "venv", "--without-pip", folder / "env")
    interpreter = folder / "env/bin/python"
    python("-m", "pip", "--python", interpreter, "install", "--no-compile", *requirement)
    return interpreter


@pytest.mark.parametrize("form", ["wheel", "sdist", "git", "editable"])
def test_each_way_of_installing_gives_a_working_package_and_nothing_else(
    form, source, built, tmp_path
):
    forms = {"git": [f"git+{source.as_uri()}"], "editable": ["-e", source]}
    interpreter = install(tmp_path, *forms.get(form) or [built[form]])
    run(interpreter, "-W", "error", "-c", EXAMPLE, cwd=tmp_path)
    assert "PER_EDGE" in run(interpreter, CHECKOUT / "examples/quickstart.py", cwd=tmp_path).stdout
    assert "convert" in run(interpreter.with_name("xla-protos"), "--help").stdout
    listed = python("-m", "pip", "--python", interpreter, "list", "--format=json").stdout
    names = {package["name"].replace("_", "-") for package in json.loads(listed)}
    assert names == {"xla-protos", "protobuf", "types-protobuf"}
    for name in ("codegen", "tests", "build_protos", "xla", "numpy"):
        assert run(interpreter, "-c", f"import {name}", cwd=tmp_path, check=False).returncode


def test_the_wheel_is_whole_and_reproducible_and_the_sdist_has_nothing_generated(
    source, built, tmp_path
):
    with zipfile.ZipFile(built["wheel"]) as wheel:
        names = wheel.namelist()
    assert {name.split("/")[0].split("-")[0] for name in names} == {"xla_protos"}
    assert {"xla_protos/py.typed", "xla_protos/xla/__init__.pyi"} <= set(names)
    assert any(name.endswith("/NOTICE") for name in names)
    with tarfile.open(built["sdist"]) as sdist:
        assert not [name for name in sdist.getnames() if "_pb2" in name]
    python("-m", "build", "--no-isolation", "--wheel", "--outdir", tmp_path, source)
    assert (tmp_path / built["wheel"].name).read_bytes() == built["wheel"].read_bytes()
    assert run("git", "status", "--porcelain", cwd=source).stdout == ""


@pytest.fixture(scope="module")
def downstream(built, tmp_path_factory):
    """A user's project that has the good and bad programs, and the interpreter that it runs on."""
    folder = tmp_path_factory.mktemp("downstream")
    shutil.copytree(TYPING, folder, dirs_exist_ok=True)
    (folder / "pyrightconfig.json").write_text('{"typeCheckingMode": "strict"}')
    (folder / "pyrefly.toml").write_text('preset = "strict"')
    (folder / "messages.py").write_text(EXAMPLE)
    with_mistake = re.sub(r"(?m)^# (?=.*# Caught)", "", code_blocks("README.md")[0], count=1)
    assert with_mistake != code_blocks("README.md")[0]
    (folder / "readme.py").write_text(with_mistake)
    return folder, install(folder, f"{built['wheel']}[grpc,numpy]")


@pytest.mark.parametrize("checker", CHECKERS)
def test_each_checker_accepts_good_code_and_catches_each_mistake(checker, downstream):
    folder, interpreter = downstream
    programs = sorted(path.name for path in folder.glob("*.py"))
    command = [checker, *CHECKERS[checker].split(), interpreter, *programs]
    report = python("-m", *command, cwd=folder, check=False).stdout
    errors = defaultdict(str)
    for line in report.splitlines():
        if re.search(r"\berror\b", line, re.I) and (at := re.search(r"(\w+\.pyi?):(\d+):", line)):
            errors[at[1], int(at[2])] += line[at.end() :]
    expected = {}
    for name in programs:
        for number, line in enumerate((folder / name).read_text().splitlines(), 1):
            if (mark := CAUGHT.search(line)) and mark["exempt"] != checker:
                expected[name, number] = mark["word"] or ""
    assert errors.keys() == expected.keys(), report
    for place, word in expected.items():
        assert word in errors[place]


def test_pyrefly_accepts_good_code_with_an_editable_install(source, tmp_path):
    interpreter = install(tmp_path, "-e", source)
    (tmp_path / "pyrefly.toml").write_text('preset = "strict"')
    (tmp_path / "messages.py").write_text(EXAMPLE)
    command = ["pyrefly", *CHECKERS["pyrefly"].split(), interpreter, "messages.py"]
    python("-m", *command, cwd=tmp_path)


def test_the_stubs_match_the_public_names_at_run_time(tmp_path):
    (tmp_path / "mypy.ini").write_text("[mypy]\nignore_errors = True\n")  # mypy's own run has them.
    options = ["--mypy-config-file=mypy.ini", "--allowlist", TYPING / "stubtest_allowlist.txt"]
    environment = os.environ | {"PYTHONPATH": str(CHECKOUT)}
    python("-m", "mypy.stubtest", "xla_protos", *options, cwd=tmp_path, env=environment)


def test_the_wheel_leaves_protobuf_5_in_place(built, tmp_path):
    interpreter = install(tmp_path, "protobuf==5.29.6")
    pip = ["-m", "pip", "--python", interpreter]
    python(*pip, "install", "--no-compile", f"{built['wheel']}[grpc]")
    python(*pip, "check")
    assert "protobuf==5.29.6" in python(*pip, "freeze").stdout.split()
    run(interpreter, "-W", "error", "-c", EXAMPLE, cwd=tmp_path)
