"""Holds how much of the schema is described."""

import re

import pytest

pytest.importorskip("grpc_tools")

from support import CHECKOUT

from codegen.build import read_schema
from codegen.schema import Message, walk

# What users open most. All that can occur inside these is the core.
ROOTS = """xla.HloSnapshot xla.HloUnoptimizedSnapshot xla.HloModuleConfigProto
    xla.CompileOptionsProto xla.CompileRequest xla.HloModuleMetadataProto xla.ScheduleProto
    xla.MemoryUsageReportProto xla.AutotuneResults xla.autotuner.AutotuneCache
    stream_executor.GpuTargetConfigProto stream_executor.dnn.AlgorithmConfigProto
    xla.gpu.GpuBackendConfig xla.cpu.BackendConfig xla.WhileLoopBackendConfig xla.xtile.Tile
    tensorflow.profiler.XSpace tensorflow.tfprof.pprof.Profile"""
MAIN = """xla.CompileRequest xla.HloModuleConfigProto xla.HloModuleMetadataProto
    xla.HloScheduleProto xla.HloModuleProto xla.HloComputationProto xla.HloInstructionProto
    xla.HloPassMetadata xla.ShapeProto xla.LayoutProto xla.LiteralProto xla.OpMetadata
    xla.OpSharding xla.ExecutionOptions xla.CompileOptionsProto
    stream_executor.dnn.AlgorithmConfigProto"""
FILLER = {"the", "a", "an", "of", "for", "is", "this", "its", "in", "to", "whether", "proto"}


@pytest.fixture(scope="module")
def types():
    files = [f for f in read_schema(CHECKOUT / "protos")[1] if f.package != "google.protobuf"]
    return {nested.full_name: nested for file in files for nested in walk(file)}


def is_described(element):
    """A line that only respells the name doesn't count."""
    words = set(re.findall(r"[a-z]+", element.comment.partition("History: ")[0].lower()))
    name = {word.lower() for word in re.findall(r"[A-Za-z][a-z]*", element.name)}
    return len(words - name - FILLER) >= 2


def test_as_many_core_fields_are_described_as_the_docs_state(types):
    names = ROOTS.split()
    core = []
    for name in names:
        fields = types[name].members if isinstance(types[name], Message) else []
        core += [types[name], *fields]
        names += {field.type for field in fields if field.type in types} - set(names)
    share = sum(map(is_described, core)) * 100 // len(core)
    assert share >= 90
    page = " ".join((CHECKOUT / "docs/schema.md").read_text(encoding="utf-8").split())
    assert f"{share}% of the {len(core):,} types and fields" in page


def test_every_message_has_a_description(types):
    messages = [nested for nested in types.values() if isinstance(nested, Message)]
    assert [message.full_name for message in messages if not is_described(message)] == []


def test_every_field_of_the_main_messages_has_a_description(types):
    fields = [field for name in MAIN.split() for field in types[name].members]
    assert [field.full_name for field in fields if not is_described(field)] == []


def test_no_description_is_dated_vaguely(types):
    for nested in types.values():
        for element in [nested, *nested.members]:
            assert not re.search(r"\brecent\b", element.comment, re.I), element.full_name
