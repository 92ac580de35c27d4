"""Holds protos/ against the descriptors in the installed jaxlib."""

from importlib.metadata import version
from pathlib import Path

import pytest

pytest.importorskip("grpc_tools")
jaxlib = pytest.importorskip("jaxlib")

from support import CHECKOUT

from codegen import schema
from codegen.history import load_history
from codegen.protoc import compile_protos
from codegen.sync.recover import recover
from codegen.sync.render import render
from xla_protos import xla
from xla_protos._core.schema.history import span
from xla_protos._core.schema.pool import POOL, is_repeated
from xla_protos.xla import gpu

PROTOS = CHECKOUT / "protos"
HISTORY = load_history(PROTOS)
RELEASE = version("jaxlib")
STATISTICS = xla.ScheduleProto.SchedulerStatisticsProto


@pytest.fixture(scope="module")
def ours():
    return [schema.read(f) for f in compile_protos(PROTOS) if not f.name.startswith("google/")]


@pytest.fixture(scope="module")
def theirs():
    if RELEASE not in HISTORY.releases:
        pytest.skip(f"run `python -m codegen.sync {RELEASE}` to follow this jaxlib")
    libraries = sorted(Path(jaxlib.__file__).parent.rglob("*.so"))
    files = recover(path.read_bytes() for path in libraries)
    assert "xla/service/hlo.proto" in files
    return files


def test_every_name_in_jaxlib_is_kept_renamed_or_listed_as_reused(ours, theirs):
    types = {nested.full_name: nested for file in ours for nested in schema.walk(file)}
    renamed = {rename[:3] for rename in HISTORY.renames}
    reused = {(reuse.owner, *reuse.old[:2]) for reuse in HISTORY.reuses}
    for file in theirs.values():
        for nested in schema.walk(schema.read(file)):
            kept = {(member.number, member.name) for member in types[nested.full_name].members}
            for member in nested.members:
                assert (
                    (member.number, member.name) in kept
                    or (nested.full_name, member.number, member.name) in renamed
                    or (nested.full_name, member.name, member.number) in reused
                ), member.full_name


def test_the_newest_release_is_matched_exactly(theirs):
    """Compares with the runtime's own reading of both, so that codegen.schema is checked too."""
    if HISTORY.releases[-1] != RELEASE:
        pytest.skip("an older jaxlib is installed")
    pool, added = type(POOL)(), set()

    def add(path):
        if path not in added:
            added.add(path)
            for dependency in theirs[path].dependency if path in theirs else []:
                add(dependency)
            data = theirs[path].SerializeToString() if path in theirs else None
            pool.AddSerializedFile(data or POOL.FindFileByName(path).serialized_pb)

    def facts(field):
        held = field.message_type or field.enum_type
        oneof = field.containing_oneof
        return (
            (field.number, field.type, is_repeated(field), field.is_packed, field.has_presence),
            (held and held.full_name, oneof and oneof.name, field.json_name, field.default_value),
        )

    def methods(file):
        return [
            (s.name, m.name, m.input_type, m.output_type) for s in file.service for m in s.method
        ]

    def is_removed(full_name):
        return HISTORY.span(full_name).last is not None

    messages, enums = [], []
    for path in theirs:
        add(path)
        messages += pool.FindFileByName(path).message_types_by_name.values()
        enums += pool.FindFileByName(path).enum_types_by_name.values()
        own_file = type(theirs[path]).FromString(POOL.FindFileByName(path).serialized_pb)
        assert methods(own_file) == methods(theirs[path])
    for message in messages:
        messages += message.nested_types
        enums += message.enum_types
        own = POOL.FindMessageTypeByName(message.full_name)
        current = {f.name: facts(f) for f in own.fields if not is_removed(f.full_name)}
        assert current == {f.name: facts(f) for f in message.fields}
        assert own.file.name == message.file.name
    for enum in enums:
        own = POOL.FindEnumTypeByName(enum.full_name)
        current = [v for v in own.values if not is_removed(f"{enum.full_name}.{v.name}")]
        assert [(v.name, v.number) for v in current] == [(v.name, v.number) for v in enum.values]
    assert len(messages) > 500


def test_the_files_are_as_the_sync_command_writes_them(ours):
    for path, text in render(ours, HISTORY).items():
        assert (PROTOS / path).read_text(encoding="utf-8") == text


def test_history_reaches_the_docstrings():
    assert "first in jaxlib 0.4.18, last in 0.4.30" in xla.CompileRequest.__doc__
    assert "first in jaxlib 0.8.0" in xla.OpSharding.named_sharding.__doc__
    assert "xla_cpu_use_mkl_dnn" in xla.DebugOptions.xla_cpu_use_onednn.__doc__
    assert "`double total_cycles = 11` (migrated)" in STATISTICS.total_wasted_cycles.__doc__
    assert "succeeded by xla.xtile.Tile" in gpu.Tile.__doc__
    assert "declared from XLA's source" in xla.CompilationResult.__doc__


def test_gpu_types_have_the_spans_of_the_cuda_plugins():
    assert span("xla.gpu.CompilationResultProto") == ("0.4.23", "0.8.0")
    assert span("xla.gpu.FusionProcessDumpProto.fusion_steps") == ("0.4.23", None)
    assert span("xla.gpu.AlgorithmDenylist").last is None
    assert span("xla.DebugOptions.CommandBufferUpdateMode.SKIP_PROFILED") == ("0.11.1", None)
