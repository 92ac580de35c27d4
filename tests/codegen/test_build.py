import ast
import os
import shutil
from pathlib import Path

import pytest

pytest.importorskip("grpc_tools")

from support import CHECKOUT, python

import build_protos
import xla_protos
from codegen import names
from codegen.build import HEADER, build, generate
from codegen.protoc import SchemaError


def write_schema(root, body, package="xla"):
    (root / "protos/xla").mkdir(parents=True, exist_ok=True)
    text = f'syntax = "proto3";\npackage {package};\n{body}'
    (root / "protos/xla/a.proto").write_text(text, encoding="utf-8")


@pytest.fixture
def unbuilt(tmp_path):
    shutil.copy(CHECKOUT / "build_protos.py", tmp_path)
    for folder in ("codegen", "protos", "xla_protos"):
        shutil.copytree(CHECKOUT / folder, tmp_path / folder)
    for init in tmp_path.glob("xla_protos/*/__init__.py"):
        if init.read_text(encoding="utf-8").startswith(HEADER):
            shutil.rmtree(init.parent)
    return tmp_path


def test_an_unbuilt_checkout_says_how_to_build_and_that_works(unbuilt):
    failed = python("-c", "import xla_protos", cwd=unbuilt, check=False)
    assert "python build_protos.py" in failed.stderr
    python("build_protos.py", cwd=unbuilt, env=os.environ | {"PYTHONHASHSEED": "1"})
    python("-W", "error", "-c", "from xla_protos.xla import HloProto", cwd=unbuilt)
    for path, text in generate(CHECKOUT / "protos").items():
        assert (unbuilt / path).read_bytes() == text.encode(), "the output is not reproducible"


def test_an_editable_install_without_symbolic_links_says_what_it_needs(tmp_path, monkeypatch):
    pytest.importorskip("hatchling")

    def refuse(*arguments, **options):
        raise OSError(22, "A required privilege is not held by the client")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    monkeypatch.setattr(build_protos, "CHECKOUT", tmp_path)
    monkeypatch.setattr(build_protos, "build", list)
    with pytest.raises(OSError, match="Developer Mode"):
        build_protos.get_build_hook().initialize(None, "editable", {"artifacts": []})


def test_git_ignores_every_generated_folder():
    ignored = (CHECKOUT / ".gitignore").read_text().splitlines()
    folders = {path.split("/")[1] for path in generate(CHECKOUT / "protos")}
    assert {f"/xla_protos/{folder}/" for folder in folders} <= set(ignored)


def test_nothing_stale_is_left_and_written_code_is_kept(tmp_path):
    (tmp_path / "xla_protos/hlo").mkdir(parents=True)
    (tmp_path / "xla_protos/hlo/__init__.py").write_text("# Written.\n")
    write_schema(tmp_path, "message A {}", package="old")
    build(tmp_path)
    write_schema(tmp_path, "message A {}", package="new")
    build(tmp_path)
    assert {path.name for path in (tmp_path / "xla_protos").iterdir()} == {
        "hlo",
        "new",
        "pb2",
        "_string_enums",
    }
    write_schema(tmp_path, "message A {}", package="hlo")
    with pytest.raises(SchemaError, match="would overwrite"):
        build(tmp_path)


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("message A { int32 lambda = 1; }", "xla.A.lambda is a Python keyword"),
        ("message A { int32 clone = 1; }", "xla.A.clone would shadow"),
        ("enum E { name = 0; }", "xla.E.name would shadow"),
        ("enum E { X = 0; } message A { E e = 1; int32 set_e = 2; }", "xla.A.set_e would be"),
        ("message A { A a = 1; int32 mutable_a = 2; }", "xla.A.mutable_a would be defined twice"),
        ("message A { oneof o { int32 case = 1; } }", "xla.A.o.Case would shadow"),
        ("message A { oneof o { int32 none = 1; } }", "xla.A.o.None is a Python keyword"),
        ("message A { oops }", "protoc refused"),
    ],
)
def test_a_name_that_would_collide_fails_the_build(tmp_path, body, complaint):
    write_schema(tmp_path, body)
    with pytest.raises(SchemaError, match=complaint):
        generate(tmp_path / "protos")


def test_the_reserved_names_are_those_of_the_base_class():
    public = {name for name in dir(xla_protos.Message) if not name.startswith("_")}
    assert public | {"self"} == names.MESSAGE_NAMES


def test_a_comment_stays_text_in_generated_code(tmp_path):
    comment = '"""; raise SystemExit # \\N{oops} \\ é \x1b """"'
    write_schema(tmp_path, f"// {comment}\nmessage A {{\n// {comment}\nint32 a = 1; }}")
    for path, text in generate(tmp_path / "protos").items():
        tree = ast.parse(text)
        assert "SystemExit" not in {getattr(node, "id", "") for node in ast.walk(tree)}
        if path == "xla_protos/xla/__init__.pyi":
            assert ast.get_docstring(tree.body[-1]) == comment
