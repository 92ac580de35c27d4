"""Applies one release to a checkout's `protos/` and docs."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorProto

from codegen import schema
from codegen.history import FILE_NAME, History
from codegen.protoc import SchemaError, compile_protos
from codegen.sync.merge import merge
from codegen.sync.render import render
from codegen.sync.report import page


def release_key(release: str) -> tuple[int, ...]:
    """Orders releases. Raises ValueError for anything but dotted numbers."""
    return tuple(map(int, release.split(".")))


def update(
    checkout: Path,
    release: str,
    jaxlib: Mapping[str, FileDescriptorProto],
    plugin: Mapping[str, FileDescriptorProto],
) -> None:
    """Merges a release. Nothing is written unless protoc accepts the result."""
    protos = checkout / "protos"
    history = History.load(protos)
    if history.releases and release_key(release) < release_key(history.releases[-1]):
        raise SchemaError(f"{release} is older than {history.releases[-1]}: merge oldest first")
    if not jaxlib:
        raise SchemaError(f"jaxlib {release} carries no descriptors that this command can find")
    old = [schema.read(f) for f in compile_protos(protos) if not f.name.startswith("google/")]
    new = [schema.read(file) for _, file in sorted({**plugin, **jaxlib}.items())]
    known = schema.homes(old)
    history.first_seen_in_plugin += [
        nested.full_name
        for file in new
        if file.path not in jaxlib
        for nested in file.types
        if nested.full_name not in known
    ]
    texts = render(merge(old, new, release, history), history)
    with tempfile.TemporaryDirectory() as scratch:
        _write(Path(scratch), texts)
        compile_protos(Path(scratch))
    for file in old:
        if file.path not in texts:
            (protos / file.path).unlink()
    _write(protos, {**texts, FILE_NAME: history.to_json()})
    _write(checkout, {"docs/reused-names.md": page(history)})


def _write(root: Path, texts: Mapping[str, str]) -> None:
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
