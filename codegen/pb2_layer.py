"""Generates `xla_protos/pb2`: the descriptors, a tiny module per file, gRPC modules, and stubs."""

import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path

from google.protobuf.compiler.plugin_pb2 import CodeGeneratorRequest, CodeGeneratorResponse
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto, FileDescriptorSet

from codegen.history import History, to_json
from codegen.names import pb2_module
from codegen.protoc import SchemaError, run_protoc
from codegen.schema import camel_case

_ROOT = '''\
"""Standard protobuf classes for XLA's schema, by file. They live in the private pool `POOL`."""

from xla_protos._core.schema.pool import POOL, add_schema

__all__ = ["POOL"]

add_schema(
    files=[
{files}
    ],
    old_names={old_names!r},
)
'''
_IMPORT_GRPC = """
from xla_protos._core.schema.errors import requires_extra as _requires_extra

with _requires_extra("grpc", "a gRPC service"):
    import grpc
"""
# gRPC's generator refuses any grpcio older than itself. The extra `grpc` states the real floor.
_VERSION_CHECK = re.compile(r"^_version_not_supported = False$.*?^    \)\n", re.M | re.S)


def generate(files: list[FileDescriptorProto], history: History) -> Iterator[tuple[str, str]]:
    """Yields the path and text of each file."""
    old_names: dict[str, dict[str, int]] = defaultdict(dict)
    for rename in sorted(history.renames):
        old_names[rename.owner][rename.name] = rename.number
    serialized = "\n".join(f"        {_serialize(file)!r}," for file in files)
    yield "xla_protos/pb2/__init__.py", _ROOT.format(files=serialized, old_names=dict(old_names))
    yield "xla_protos/pb2/history.txt", to_json(history)
    for file in files:
        yield f"{_path(file.name)}.py", "\n".join(_module(file)) + "\n"
    relocated = _relocated(files)
    yield from _stubs("main", relocated, [file.name for file in relocated])
    if with_services := [file.name for file in relocated if file.service]:
        yield from _grpc_modules(relocated, with_services)
        yield from _stubs("grpc", relocated, with_services)


def _path(proto_path: str) -> str:
    return pb2_module(proto_path).replace(".", "/")


def _serialize(file: FileDescriptorProto) -> bytes:
    """Leaves out what the runtime doesn't need."""
    bare = deepcopy(file)
    bare.ClearField("source_code_info")
    pending: list[DescriptorProto] = list(bare.message_type)
    for message in pending:
        pending += message.nested_type
        for field in message.field:
            if field.json_name == camel_case(field.name):
                field.ClearField("json_name")  # The runtime derives it.
    return bare.SerializeToString(deterministic=True)


def _module(file: FileDescriptorProto) -> Iterator[str]:
    yield f'"""The messages and enums of {file.name}."""\n'
    for index, dependency in enumerate(file.dependency):
        if index in file.public_dependency:
            yield f"from {pb2_module(dependency)} import *"
        else:
            yield f"import {pb2_module(dependency)} as _"
    yield "from xla_protos._core.schema.pool import export as _export\n"
    yield f"_export({file.name!r}, globals())"


def _relocated(files: list[FileDescriptorProto]) -> list[FileDescriptorProto]:
    """Renames each file to its place in the package, so that generators write the right imports."""

    def moved(proto_path: str) -> str:
        return _path(proto_path).removesuffix("_pb2") + ".proto"

    copies = deepcopy(files)
    for file in copies:
        file.name = moved(file.name)
        file.dependency[:] = [moved(path) for path in file.dependency]
    return copies


def _stubs(
    plugin: str, files: list[FileDescriptorProto], paths: list[str]
) -> Iterator[tuple[str, str]]:
    """Runs one of mypy-protobuf's plugins on the files with these paths."""
    request = CodeGeneratorRequest(parameter="quiet", proto_file=files, file_to_generate=paths)
    command = [sys.executable, "-c", f"from mypy_protobuf.main import {plugin}; {plugin}()"]
    run = subprocess.run(
        command, input=request.SerializeToString(), capture_output=True, check=False
    )
    response = CodeGeneratorResponse.FromString(run.stdout)
    if run.returncode or response.error:
        raise SchemaError(f"mypy-protobuf failed: {response.error or run.stderr.decode()}")
    for stub in response.file:
        yield stub.name, _respelled_for_jedi(stub.content)


def _respelled_for_jedi(stub: str) -> str:
    """jedi follows no annotated alias, and crashes on `|` after the `NewType` of an enum."""
    stub = re.sub(r"(?m)^(Global___\w+): _TypeAlias", r"\1", stub)
    return re.sub(r"(?<=: )([\w.]+\.ValueType) \| None", r"_typing.Optional[\1]", stub)


def _grpc_modules(files: list[FileDescriptorProto], paths: list[str]) -> Iterator[tuple[str, str]]:
    """Runs gRPC's own generator on the files with these paths."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "descriptors").write_bytes(FileDescriptorSet(file=files).SerializeToString())
        run_protoc(folder, "--descriptor_set_in=descriptors", "--grpc_python_out=.", *paths)
        for path in paths:
            module = path.removesuffix(".proto") + "_pb2_grpc.py"
            text = (folder / module).read_text(encoding="utf-8")
            text = text.replace("import grpc\nimport warnings\n", _IMPORT_GRPC)
            yield module, _VERSION_CHECK.sub("", text)
