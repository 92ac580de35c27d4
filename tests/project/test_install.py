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
EXAMPLE = "\n".join(
    re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/messages.md").read_text("utf-8"), re.S)
)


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
def test_each_way_of_installing(form, source, built, tmp_path):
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


def test_what_the_archives_hold(source, built, tmp_path):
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
    folder = tmp_path_factory.mktemp("downstream")
    shutil.copytree(TYPING, folder, dirs_exist_ok=True)
    (folder / "pyrightconfig.json").write_text('{"typeCheckingMode": "strict"}')
    return folder, install(folder, f"{built['wheel']}[grpc,numpy]")


@pytest.mark.parametrize(
    "checker",
    [
        ("mypy", "--strict", "--enable-error-code=deprecated", "--python-executable"),
        ("pyright", "--pythonpath"),
    ],
    ids=lambda c: c[0],
)
def test_type_checkers_accept_good_code_and_catch_each_mistake(checker, downstream):
    folder, interpreter = downstream
    report = python(
        "-m", *checker, interpreter, "good.py", "bad.py", cwd=folder, check=False
    ).stdout
    errors = defaultdict(str)
    for name, number, text in re.findall(r"(\w+\.pyi?):(\d+):.*?error(.*)", report):
        errors[name, int(number)] += text
    lines = enumerate((TYPING / "bad.py").read_text().splitlines(), 1)
    marked = {("bad.py", number): line for number, line in lines if "# caught" in line}
    assert errors.keys() == marked.keys(), report
    for place, line in marked.items():
        assert line.partition("# caught: ")[2] in errors[place]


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
