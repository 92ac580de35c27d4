"""Each kind of file is known by its name, and by its required fields under any name."""

import pytest
from support import CHECKOUT, delimited, samples, stray

from xla_protos import DecodeError, hlo, load, xla
from xla_protos._core.schema.pool import POOL, types_within
from xla_protos._core.wrappers.packages import wrapper_class
from xla_protos._files.known_types import REQUIRED_FIELDS, named_type, required_fields_by_type
from xla_protos.tensorflow.profiler import XSpace
from xla_protos.tensorflow.tfprof.pprof import Profile
from xla_protos.xla import cpu

FAULTS = CHECKOUT / "tests/files/faults"
MODULE = f"hlo_module {{ {samples.module().to_text()} }}"
OPTIONS = "executable_build_options { num_replicas: 1 num_partitions: 1 }"
FLAGS = (
    "xla_backend_optimization_level: 3 xla_cpu_multi_thread_eigen: true"
    " xla_llvm_enable_alias_scope_metadata: true"
)
DEVICE = "gpu_device_info { threads_per_warp: 32 memory_bandwidth: 9 }"
BUFFERS = "logical_buffers { size: 4 defined_at { instruction_id: 1 } }"
TUNED = (
    'key { target { device: "h" hlo_fingerprint: "f" } } value { optimal_config { backend: 1 } }'
)
LITERAL = "{ shape { element_type: F32 layout {} } f32s: 1 }"
EXAMPLES = {
    "xla.CompilationResult": f"{MODULE} perf_stats {{ total_duration {{ nanos: 5 }} }} status {{}}",
    "xla.gpu.AlgorithmDenylist": (FAULTS / "denylist.pbtxt").read_text(),
    "xla.RunHloModuleLiterals": f"iterations {{ arguments {LITERAL} result {LITERAL} }}",
    "xla.HloProto": MODULE,
    "xla.HloModuleProto": samples.module().to_text(),
    "xla.HloUnoptimizedSnapshot": f"{MODULE} partitions {{}}",
    "xla.HloSnapshot": f"hlo {{ {MODULE} }}",
    "xla.ScheduleProto": f"""{MODULE}
        computation_schedules {{ computation_id: 1 instructions {{}} }}""",
    "xla.HloModuleProtoWithConfig": f"{MODULE} config {{ replica_count: 1 debug_options {{}} }}",
    "xla.cpu.CompilationResultProto": f"""hlo_module {{ {MODULE} }}
        obj_files_kind: KERNELS""",
    "xla.gpu.GpuExecutableProto": f"""hlo_module_with_config {{ {MODULE} }}
        program_shape {{ result {{}} }} module_name: "m" """,
    "xla.ExecutableAndOptionsProto": f'serialized_executable: "x" compile_options {{ {OPTIONS} }}',
    "xla.MemoryUsageReportProto": """memory_space_allocation_entries {
        allocation_entries { cumulative_size: 4 cumulative_percentage: 1 } }""",
    "xla.BufferAssignmentProto": BUFFERS,
    "xla.DebugOptions": FLAGS,
    "xla.CompileOptionsProto": OPTIONS,
    "xla.ExecutionOptions": f"debug_options {{ {FLAGS} }} num_replicas: 1 num_partitions: 1",
    "xla.PjRtTopologyDescriptionProto": """platform_id: 1 platform_name: "cpu"
        platform_specific_topology {}""",
    "xla.gpu.ThunkMetadataListProto": """thunk_metadata {
        thunk_info { profile_annotation: "dot" thunk_id: 1 } thunk_kind: "kGemm" }""",
    "xla.HloModuleMetadataProto": 'pass_metadata { pass_name: "dce" start_timestamp_usec: 1 }',
    "stream_executor.GpuTargetConfigProto": f'{DEVICE} platform_name: "CUDA"',
    "xla.HloModuleConfigProto": f"replica_count: 1 debug_options {{ {FLAGS} }}",
    "xla.AutotuneResults": 'version: 3 results { device: "h" hlo: "dot" }',
    "xla.autotuner.AutotuneCache": f"entries {{ {TUNED} }}",
    "xla.autotuner.AutotuneEntry": TUNED,
    "xla.AutotuningLogs": "logs { instr {} results { run_time { nanos: 1 } } }",
    "xla.TritonGemmConfigsProto": """config {
        block_m: 16 block_n: 16 block_k: 16 num_stages: 1 num_warps: 4 num_ctas: 1 }""",
    "xla.gpu.CompilationCacheProto": """entries { key: "k"
        value { fingerprint: "f" launch_dimensions { block_counts {} } } }""",
    "xla.gpu.FusionProcessDumpProto": f"fusion_steps {{ fusion {{}} }} {DEVICE}",
    "tensorflow.profiler.XSpace": """planes { name: "host"
        stat_metadata { key: 1 value { id: 1 name: "step" } } }""",
    "tensorflow.tfprof.pprof.Profile": 'sample_type { type: 1 unit: 2 } string_table: "bytes"',
    "tensorflow.profiler.ProfiledInstructionsProto": 'costs { name: "dot" cost_us: 1 }',
}


def example(name):
    return wrapper_class(POOL.FindMessageTypeByName(name)).from_text(EXAMPLES[name])


@pytest.mark.parametrize("kind", required_fields_by_type(), ids=lambda kind: kind.full_name)
def test_every_mark_is_a_field_that_the_kind_can_hold(kind):
    held = [kind, *map(POOL.FindMessageTypeByName, types_within(kind))]
    fields = {
        f"{descriptor.name}.{field.name}" for descriptor in held for field in descriptor.fields
    }
    assert all(names <= fields for names in required_fields_by_type()[kind])


@pytest.mark.parametrize("name", REQUIRED_FIELDS)
@pytest.mark.parametrize("encode", ["encode_to_vec", "to_text", "to_json"])
def test_required_fields_tell_a_kind_under_any_name(file, name, encode):
    message = example(name)
    path = file("data", getattr(message, encode)())
    assert load(path) == load(path, type(message)) == message
    with pytest.raises(DecodeError, match=f"not a xla.LiteralProto.* {name}"):
        load(path, xla.LiteralProto)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("module_0001.f.before_optimizations.HLO.pb.zst", "HloProto"),
        ("jit_f(3).hlo_proto.pb", "HloProto"),
        ("graph.hlo", "HloModuleProto"),
        ("module_0001.f.snapshot.-7.pb", "HloSnapshot"),
        ("module_0001.f.execution_0000.hlo_unoptimized_snapshot.txt", "HloUnoptimizedSnapshot"),
        ("module_0001.f.gpu_target_config.pbtxt", "GpuTargetConfigProto"),
        ("module_0001.f.thunk_metadata.txt", "ThunkMetadataListProto"),
        ("module_0001.metadata.textproto", "HloModuleMetadataProto"),
        ("module_0001.f.priority_fusion_dump.txt", "FusionProcessDumpProto"),
        ("module_0001.f.buffer_debug_log.execution_0000.pb", "BufferDebugLogProto"),
        ("module_0001.f.before_optimizations.fdo_profile", "ProfiledInstructionsProto"),
        ("out.task_0.device_1.literal_2.pb", "LiteralProto"),
    ],
)
def test_a_files_name_gives_its_type(name, kind):
    assert named_type(name).name == kind


def test_an_autotune_result_in_its_cache_is_the_only_type_that_fits(file):
    text = "run_time { nanos: 7 } triton { block_m: 16 }"
    assert load(file("0a1b.textproto", text)) == xla.AutotuneResult.from_text(text)


def test_a_compilation_result_is_no_hlo_proto(file):
    result = example("xla.CompilationResult")
    path = file("result.hlo.pb", result.encode_to_vec())
    assert load(path) == result
    with pytest.raises(DecodeError, match="it looks like xla.CompilationResult;"):
        load(path, xla.HloProto)


@pytest.mark.parametrize("name", ["f.schedule.pb", "data"])
@pytest.mark.parametrize("cls", [None, xla.ScheduleProto])
def test_a_schedule_in_the_layout_of_an_old_release(file, name, cls):
    module = samples.module()
    old = (
        delimited(1, stray(1, 3)) + stray(2, 2) + delimited(3, module.encode_to_vec()) + stray(4, 9)
    )
    text = f"instructions {{ id: 3 }} computation_id: 2 {MODULE} cycles_per_microsecond: 9"
    for data in (old, text):
        schedule = load(file(name, data), cls)
        (computation,) = schedule.computation_schedules
        assert (schedule.hlo_module, computation.instructions[0].id) == (module, 3)


@pytest.mark.parametrize("cls", [None, cpu.CompilationResultProto])
def test_a_cpu_program_whose_module_had_no_config_yet(file, cls):
    buffers = xla.BufferAssignmentProto.from_text(BUFFERS).encode_to_vec()
    parts = [samples.module().encode_to_vec(), buffers, b"main", b"\x7fELF"]
    old = b"".join(delimited(number, part) for number, part in enumerate(parts, 1))
    assert load(file("data", old), cls).hlo_module.hlo_module == samples.module()


@pytest.mark.parametrize("encode", ["encode_to_vec", "to_text", "to_json"])
def test_a_snapshot_with_no_module_is_not_taken_for_the_runners_literals(file, encode):
    snapshot = xla.HloSnapshot.from_text(f"arguments {LITERAL} result {LITERAL}")
    with pytest.raises(DecodeError, match="cannot tell its type.*xla.HloSnapshot"):
        load(file("data", getattr(snapshot, encode)()))
    assert load(file("m.snapshot.0.pb", getattr(snapshot, encode)())) == snapshot


def test_the_runners_literals_load_where_no_other_type_fits(file):
    text = f"arguments {LITERAL} reference_result {LITERAL}"
    assert load(file("data", text)) == xla.RunHloModuleIterationLiterals.from_text(text)


def test_a_denylist_loads_without_a_type():
    assert [entry.algos[0].id for entry in load(FAULTS / "denylist.pbtxt").entries] == [3]


def test_a_module_whose_name_makes_it_pass_for_its_holder(file):
    data = (FAULTS / "long_name.hlo.pb").read_bytes()
    assert len(hlo.instruction_table(data, ["name"])["name"]) == 4
    assert len(list(hlo.load(file("model.hlo", data)).instructions())) == 4


@pytest.mark.parametrize("length", range(0, 140, 3))
def test_no_name_makes_an_hlo_proto_pass_for_a_module(file, length):
    message = samples.hlo_proto()
    message.hlo_module.name = "n" * length
    path = file("model.hlo", message.encode_to_vec())
    assert load(path) == message
    with pytest.raises(DecodeError, match="not a xla.HloModuleProto: it looks like xla.HloProto;"):
        load(path, xla.HloModuleProto)


def test_a_real_memory_profile_needs_no_suffix():
    assert type(load(FAULTS / "device_memory.pb")) is Profile


def test_a_trace_with_many_threads_needs_no_name(file):
    line = 'lines { name: "thread" events { metadata_id: 1 duration_ps: 5 } }'
    space = XSpace.from_text(f'planes {{ name: "host" {line * 9} }}')
    with pytest.raises(DecodeError, match="looks like tensorflow.profiler.XSpace"):
        load(file("data", space.encode_to_vec()), xla.HloProto)


@pytest.mark.parametrize("cls", [None, XSpace])
def test_a_damaged_file_is_called_damaged(cls):
    with pytest.raises(DecodeError, match="tensorflow.profiler.XSpace: .*damaged"):
        load(FAULTS / "damaged.xplane.pb.xz", cls)


@pytest.mark.parametrize("cls", [xla.HloModuleProto, xla.HloProto, xla.HloSnapshot])
@pytest.mark.parametrize("end", [None, -5], ids=["whole", "without its versions"])
def test_another_projects_message_is_likened_to_nothing(file, cls, end):
    path = file("graph.pb", (FAULTS / "graphdef.pb").read_bytes()[:end])
    with pytest.raises(DecodeError, match="its fields do not fit|and of this type"):
        load(path, cls)
    with pytest.raises(DecodeError, match=r"it fits (\d+ types|no XLA message type);"):
        load(path)


def test_xprofs_own_files_are_refused_by_name(file):
    with pytest.raises(DecodeError, match="XProf's own files"):
        load(file("ALL_HOSTS.op_stats_v2.pb", delimited(1, b"x")))
