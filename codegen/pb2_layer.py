"""Generates `xla_protos/pb2`: the descriptors, a tiny module per file, and their stubs."""

import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator

from google.protobuf.compiler.plugin_pb2 import CodeGeneratorRequest, CodeGeneratorResponse
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto

from codegen.history import History, to_json
from codegen.names import pb2_module
from codegen.protoc import SchemaError
from codegen.schema import default_json_name

_ROOT = '''\
"""Standard protobuf classes for XLA's schema, by file. They live in the private pool `POOL`."""

from xla_protos._schema.pool import POOL, add_schema

__all__ = ["POOL"]

add_schema(
    files=[
{files}
    ],
    old_names={old_names!r},
)
'''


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
    yield from _stubs(files)


def _path(proto_path: str) -> str:
    return pb2_module(proto_path).replace(".", "/")


def _serialize(file: FileDescriptorProto) -> bytes:
    bare = FileDescriptorProto()
    bare.CopyFrom(file)
    bare.ClearField("source_code_info")
    pending: list[DescriptorProto] = list(bare.message_type)
    for message in pending:
        pending += message.nested_type
        for field in message.field:
            if field.json_name == default_json_name(field.name):
                field.ClearField("json_name")  # The runtime derives it.
    return bare.SerializeToString(deterministic=True)


def _module(file: FileDescriptorProto) -> Iterator[str]:
    yield f'"""The messages and enums of {file.name}."""\n'
    for index, dependency in enumerate(file.dependency):
        if index in file.public_dependency:
            yield f"from {pb2_module(dependency)} import *"
        else:
            yield f"import {pb2_module(dependency)} as _"
    yield "from xla_protos._schema.pool import export as _export\n"
    yield f"_export({file.name!r}, globals())"


def _stubs(files: list[FileDescriptorProto]) -> Iterator[tuple[str, str]]:
    """Runs mypy-protobuf with each file renamed to its place here, so its imports are right."""

    def moved(proto_path: str) -> str:
        return _path(proto_path).removesuffix("_pb2") + ".proto"

    request = CodeGeneratorRequest(parameter="quiet", proto_file=files)
    for file in request.proto_file:
        file.name = moved(file.name)
        file.dependency[:] = map(moved, list(file.dependency))
        request.file_to_generate.append(file.name)
    command = [sys.executable, "-c", "from mypy_protobuf.main import main; main()"]
    run = subprocess.run(
        command, input=request.SerializeToString(), capture_output=True, check=False
    )
    response = CodeGeneratorResponse.FromString(run.stdout)
    if run.returncode or response.error:
        raise SchemaError(f"mypy-protobuf failed: {response.error or run.stderr.decode()}")
    for stub in response.file:
        yield stub.name, stub.content
