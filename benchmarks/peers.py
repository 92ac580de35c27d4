"""The peers that are not part of the protobuf package."""

import importlib
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from benchmarks.measure import Cost, NotInstalledError, process
from xla_protos._core.schema.pool import FILES


def importing(python: str, statement: str) -> Callable[[], Cost]:
    run = process([python, "-c", statement])
    try:
        run()
    except subprocess.CalledProcessError:
        raise NotInstalledError from None
    return run


def protobuf_py_class(full_name: str) -> Any:
    registry = require("protobuf.wkt").FileDescriptorSet.from_binary(_schema()).to_registry()
    return registry.message(full_name).type


def protoc(action: str, full_name: str, data: bytes) -> Callable[[], Cost]:
    """`action` is "encode", from text, or "decode", to text."""
    require("grpc_tools")
    folder = tempfile.TemporaryDirectory()
    Path(folder.name, "schema").write_bytes(_schema())
    Path(folder.name, "input").write_bytes(data)

    def run() -> Cost:
        command = [sys.executable, "-m", "grpc_tools.protoc", f"--{action}={full_name}"]
        command += [f"--descriptor_set_in={folder.name}/schema", "xla/service/hlo.proto"]
        return process(command, Path(folder.name, "input"))()

    return run


def jaxlib_hlo() -> Any:
    return require("jaxlib.xla_client").hlo


def jaxlib_module(data: bytes) -> Any:
    return jaxlib_hlo().HloModule.from_serialized_hlo_module_proto(data)


def jaxlib_edges(data: bytes) -> None:
    for computation in jaxlib_module(data).computations():
        for instruction in computation.instructions():
            instruction.operands(), instruction.users()


def _schema() -> bytes:
    files = (FileDescriptorProto.FromString(file.serialized_pb) for file in FILES)
    return FileDescriptorSet(file=files).SerializeToString()


def require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise NotInstalledError from None
