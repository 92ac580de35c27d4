"""Recovers the file descriptors that a jaxlib wheel's shared libraries carry.

protobuf's C++ code embeds each descriptor, serialized. A search finds the descriptor's first bytes,
and a walk over its fields finds the end.
"""

import re
import subprocess
import sys
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError

from codegen.history import release_key

# A serialized descriptor opens with its field 1: the tag 0x0a, a length and the file's path.
_OPENING = re.compile(rb"\n([\x01-\x7f])((?:xla|tsl)/[\w/.-]+?\.proto)(?=\x12)")
_OUT_OF_SCOPE = ("xla/python/ifrt_proxy/", "xla/python/transfer/")
_EDITION_FIELD = FileDescriptorProto.EDITION_FIELD_NUMBER
_VARINT, _DELIMITED = 0, 2  # The wire types of a file descriptor's own fields.
# The project that holds the CUDA plugin, from each release on.
_PLUGINS = {(0, 4, 23): "jax-cuda12-pjrt", (0, 7, 2): "jax-cuda13-pjrt"}


def descriptors_of(
    release: str, folder: Path, plugin: str | None = None
) -> dict[str, FileDescriptorProto]:
    """Returns the descriptors in a release of jaxlib and in its CUDA plugin, by path."""
    plugins = [name for first, name in _PLUGINS.items() if first <= release_key(release)]
    projects = ["jaxlib", *([plugin] if plugin else plugins[-1:])]
    wheels = [download(project, release, folder) for project in projects]
    return recover(library for wheel in wheels for library in libraries_in(wheel))


def download(project: str, release: str, folder: Path) -> Path:
    """Fetches the wheel for this Python with pip, unless `folder` holds it already."""
    pattern = f"{project.replace('-', '_')}-{release}-*.whl"
    if not any(folder.glob(pattern)):
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        command += ["--only-binary=:all:", f"--dest={folder}"]
        subprocess.run([*command, f"{project}=={release}"], check=True)
    return min(folder.glob(pattern))


def libraries_in(wheel: Path) -> Iterator[bytes]:
    """Yields the content of each shared library in a wheel."""
    with zipfile.ZipFile(wheel) as archive:
        for name in sorted(archive.namelist()):
            if name.endswith(".so"):
                yield archive.read(name)


def recover(libraries: Iterable[bytes]) -> dict[str, FileDescriptorProto]:
    """Returns the descriptors in scope by path."""
    files: dict[str, FileDescriptorProto] = {}
    for library in libraries:
        for match in _OPENING.finditer(library):
            path = match[2].decode()
            if match[1][0] != len(path) or path in files or path.startswith(_OUT_OF_SCOPE):
                continue
            try:
                file = FileDescriptorProto.FromString(
                    library[match.start() : _end(library, match.start())]
                )
            except DecodeError:
                continue
            if file.message_type or file.enum_type or file.service or file.dependency:
                files[path] = file
    return files


def _end(data: bytes, position: int) -> int:
    """Finds where a descriptor stops: its fields only ever come in rising order."""
    previous = 0
    while True:
        number, wire_type = divmod(data[position], 8)
        is_next_field = max(previous, 1) <= number <= _EDITION_FIELD
        if not is_next_field or wire_type not in (_VARINT, _DELIMITED):
            return position
        previous = number
        value = shift = 0
        while True:
            position += 1
            value |= (data[position] & 0x7F) << shift
            shift += 7
            if data[position] < 0x80:
                break
        position += 1 + (value if wire_type == _DELIMITED else 0)
