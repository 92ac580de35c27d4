"""Runs the protoc that grpcio-tools ships."""

import subprocess
import sys
import tempfile
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet


class SchemaError(Exception):
    """The schema can't be compiled, merged or turned into Python."""


def run_protoc(folder: Path, *arguments: str) -> None:
    command = [sys.executable, "-m", "grpc_tools.protoc", *arguments]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if run.returncode:
        raise SchemaError(f"protoc refused the schema:\n{run.stderr}")


def compile_protos(root: Path) -> list[FileDescriptorProto]:
    """Describes every .proto file under `root`, with comments, each after its imports."""
    paths = sorted(path.relative_to(root).as_posix() for path in root.rglob("*.proto"))
    if not paths:
        return []
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "descriptors")
        options = ["-I.", "--include_imports", "--include_source_info"]
        run_protoc(root, *options, f"--descriptor_set_out={output}", *paths)
        return list(FileDescriptorSet.FromString(output.read_bytes()).file)
