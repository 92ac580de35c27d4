"""Applies one release to a checkout's `protos/`."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorProto

from codegen import schema
from codegen.history import FILE_NAME, Reuse, declaration, load_history, release_key, to_json
from codegen.protoc import SchemaError, compile_protos
from codegen.sync.merge import Migrations, merge
from codegen.sync.opcodes import record_opcodes
from codegen.sync.render import render

MIGRATIONS = "xla_protos/_core/codecs/old_releases/migrations.py"


def update(
    checkout: Path,
    release: str,
    descriptors: Mapping[str, FileDescriptorProto],
    opcodes: set[str],
    migrations: Migrations,
) -> None:
    """Merges a release. Nothing is written if a migration is missing or protoc objects."""
    protos = checkout / "protos"
    history = load_history(protos)
    if history.releases and release_key(release) < release_key(history.releases[-1]):
        raise SchemaError(f"{release} is older than {history.releases[-1]}: merge oldest first")
    if not descriptors:
        raise SchemaError(f"jaxlib {release} carries no descriptors that this command can find")
    old = [schema.read(f) for f in compile_protos(protos) if not f.name.startswith("google/")]
    new = [schema.read(file) for _, file in sorted(descriptors.items())]
    record_opcodes(history, release, opcodes)
    texts = render(merge(old, new, release, history, migrations), history)
    missing = [
        f"\n  {(r.owner, r.last)}: `{declaration(r.old)}` became `{declaration(*r.new)}`"
        for r in history.reuses
        if not r.compatible and not _is_covered(r, migrations.get((r.owner, r.last)))
    ]
    if missing:
        raise SchemaError(
            f"{release} would misread older files. Add these to {MIGRATIONS}:{''.join(missing)}"
        )
    with tempfile.TemporaryDirectory() as scratch:
        _write(Path(scratch), texts)
        compile_protos(Path(scratch))
    for file in old:
        if file.path not in texts:
            (protos / file.path).unlink()
    _write(protos, {**texts, FILE_NAME: to_json(history)})


def _is_covered(reuse: Reuse, migration: object) -> bool:
    """Says whether a migration covers the old member, or the new release still has its name."""
    if not isinstance(migration, Mapping):
        return migration is not None
    return reuse.old.name in (*migration, *(member.name for member in reuse.new))


def _write(root: Path, texts: Mapping[str, str]) -> None:
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
