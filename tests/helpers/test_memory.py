"""memory, against hand-made traces and, where it is installed, XProf's memory viewer."""

import json
import os
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DATA

from xla_protos import ContentError, executables, hlo, load, memory, profiles, xla
from xla_protos.tensorflow.profiler import XSpace

Allocation, Logical = xla.BufferAllocationProto, xla.LogicalBufferProto
Trace = xla.HeapSimulatorTrace
Kind = Trace.Event.Kind
PARAMETER = 100


def made(sizes, steps):
    """A parameter, and temporaries 1, 2, ... A step is `n`, `-n` to free, or `(n, shared)`."""
    sizes = [PARAMETER, *sizes]
    instructions = [
        xla.HloInstructionProto(
            name=f"i{n}", id=n, opcode="copy", shape=hlo.array_shape(xla.PrimitiveType.U8, [size])
        )
        for n, size in enumerate(sizes)
    ]
    assigned = [Allocation.Assigned(logical_buffer_id=n, size=size) for n, size in enumerate(sizes)]
    events = [
        Trace.Event(kind=Kind.SHARE_WITH, buffer_id=step[0], share_with_canonical_id=step[1])
        if isinstance(step, tuple)
        else Trace.Event(kind=Kind.ALLOC if step > 0 else Kind.FREE, buffer_id=abs(step))
        for step in steps
    ]
    for event in events:
        event.instruction_name = f"i{event.buffer_id}"
    assignment = xla.BufferAssignmentProto(
        logical_buffers=[
            Logical(id=n, size=size, defined_at=Logical.Location(instruction_id=n))
            for n, size in enumerate(sizes)
        ],
        buffer_allocations=[
            Allocation(size=PARAMETER, is_entry_computation_parameter=True, assigned=assigned[:1]),
            Allocation(index=1, size=sum(sizes), assigned=assigned[1:]),
        ],
        heap_simulator_traces=[Trace(events=events)],
    )
    module = xla.HloModuleProto(computations=[xla.HloComputationProto(instructions=instructions)])
    return xla.HloProto(hlo_module=module, buffer_assignment=assignment)


def summary(peak):
    names = [buffer.instruction.name for buffer in peak.buffers]
    return peak.size, peak.instruction and peak.instruction.name, names


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([1, -1, 3, -3], (108, "i1", ["i0", "i1"])),
        ([1, (2, 1), 3, -3, -1, -2], (112, "i3", ["i0", "i1", "i3"])),
        ([1, (2, 1), -1, 3, -3, -2], (112, "i3", ["i0", "i1", "i3"])),
        ([1, -1, 3, (2, 1), -3, -2], (112, "i2", ["i0", "i2", "i3"])),
    ],
)
def test_shared_bytes_count_once_until_the_last_free(steps, expected):
    assert summary(memory.peak(made([8, 8, 4], steps))) == expected


def test_only_data_needs_a_trace():
    compiled = made([8], [])
    with pytest.raises(ContentError, match=r"no heap trace.*after_optimizations\.hlo\.pb"):
        memory.peak(compiled)
    assert [buffer[1:] for buffer in memory.buffers(compiled)] == [((), 100, 0, 0), ((), 8, 1, 0)]
    assert summary(memory.peak(compiled, memory_space=1)) == (0, None, [])
    hlo.Module(compiled).instruction("i1").shape.element_type = xla.PrimitiveType.TUPLE
    assert summary(memory.peak(compiled)) == (100, None, ["i0"])


def test_a_repeated_trace_counts_once_and_unrelated_ones_are_refused():
    compiled = made([8, 4], [1, -1])
    traces = compiled.buffer_assignment.heap_simulator_traces
    traces.append(traces[0].clone())
    assert memory.peak(compiled).size == 108
    traces.extend(made([8, 4], [2, -2]).buffer_assignment.heap_simulator_traces)
    with pytest.raises(ContentError, match="3 heap traces"):
        memory.peak(compiled)


@pytest.mark.parametrize(
    ("steps", "cause"), [([1, -1, -1], "frees buffer 1"), ([1, 9], "buffer 9, but lacks it")]
)
def test_a_damaged_trace(steps, cause):
    with pytest.raises(ContentError, match=cause):
        memory.peak(made([8], steps))


def test_an_assignment_that_is_missing_or_of_another_module():
    compiled = made([8], [1, -1])
    hlo.Module(compiled).instruction("i1").id = 5
    for question in (memory.buffers, memory.peak):
        with pytest.raises(ContentError, match="buffer 1 is not from this module"):
            question(compiled)
        with pytest.raises(ContentError, match="no buffer assignment.*--xla_dump_hlo_as_proto"):
            question(xla.HloProto(hlo_module=compiled.hlo_module))


def check_adds_up(compiled):
    peak, every = memory.peak(compiled), memory.buffers(compiled)
    assert sum(buffer.size for buffer in peak.buffers) == peak.size
    assert all(buffer in every for buffer in peak.buffers[:5])
    for one, other in pairwise(
        sorted(peak.buffers, key=lambda b: (b.allocation, b.offset, b.size))
    ):
        assert one.allocation < other.allocation or one.offset + one.size <= other.offset
    for buffer in every:
        shape = buffer.instruction.shape
        for index in buffer.shape_index:
            shape = shape.tuple_shapes[index]
        assert shape.tuple_shapes or hlo.byte_size(shape) == buffer.size


def test_a_gpu_module():
    compiled = load(DATA / "sharded.hlo.pb")
    check_adds_up(compiled)
    assert memory.peak(compiled).size == 1_441_792


@pytest.fixture(scope="module")
def shared():
    corpus = os.environ.get("XLA_PROTOS_CORPUS") or pytest.skip("XLA_PROTOS_CORPUS is not set")
    return Path(corpus).parent


@pytest.fixture(scope="module")
def real(shared):
    """Every module with a buffer assignment in the corpus's and the samples' dumps and profiles."""
    found = []
    for pattern in (
        "*after_optimizations.hlo.pb*",
        "*.hlo_proto.pb",
        "*_hlo_proto.pb",
        "*_step.hlo.*",
    ):
        found += [load(path, xla.HloProto) for path in sorted(shared.rglob(pattern))]
    for path in sorted(shared.rglob("*.xplane.pb")):
        found += profiles.hlo_protos(load(path, XSpace))
    found = [proto for proto in found if proto.proto.buffer_assignment.buffer_allocations]
    assert len(found) > 20
    return found


def test_real_modules_add_up(real):
    for compiled in real:
        check_adds_up(compiled)
    assert 40_116_332 in [memory.peak(compiled).size for compiled in real]


def of_executable(path):
    executable = executables.load(path)
    return xla.HloProto(
        hlo_module=executable.module.message, buffer_assignment=executable.buffer_assignment
    )


def test_an_executable_gives_what_its_dump_does(shared):
    folder = shared / "samples" / "containers" / "0.12.2"
    on_gpu, on_cpu = (of_executable(folder / name / "a.executable") for name in ("gpu", "cpu"))
    dump = load(next(folder.glob("gpu-riegeli/*.hlo.pb")))
    assert summary(memory.peak(on_gpu)) == summary(memory.peak(dump))
    dump = load(next(folder.glob("cpu-riegeli/*.hlo.pb")))
    assert [b[1:] for b in memory.buffers(on_cpu)] == [b[1:] for b in memory.buffers(dump)]
    with pytest.raises(ContentError, match="no heap trace"):
        memory.peak(on_cpu)


@pytest.fixture(scope="module")
def agrees_with_xprof(tmp_path_factory):
    convert = pytest.importorskip("xprof.convert.raw_to_tool_data")
    folder = tmp_path_factory.mktemp("xprof")
    (folder / "host.xplane.pb").touch()

    def check(compiled, space=0):
        (folder / "module.hlo_proto.pb").write_bytes(compiled.encode_to_vec())
        options = {"module_name": "module", "memory_space": str(space)}
        paths = [str(folder / "host.xplane.pb")]
        view = json.loads(convert.xspace_to_tool_data(paths, "memory_viewer", options)[0])
        peak = memory.peak(compiled, space)
        assert peak.size == view.get("peakHeapMib", 0) * 2**20
        if peak.instruction:
            position = view.get("peakHeapSizePosition", 0)
            assert peak.instruction.name == view["hloInstructionNames"][position]
        ours = {buffer.instruction.name for buffer in peak.buffers}
        named = (item["instructionName"] for item in view["maxHeap"] if "instructionName" in item)
        assert {name.partition("{")[0] for name in named} <= ours

    return check


def test_xprof_on_real_modules(agrees_with_xprof, real, shared):
    programs = map(of_executable, sorted(shared.rglob("a.executable")))
    programs = [p for p in programs if p.proto.buffer_assignment.heap_simulator_traces]
    assert len(programs) > 5
    for compiled in real + programs:
        for space in {a.color for a in compiled.buffer_assignment.buffer_allocations}:
            agrees_with_xprof(compiled, space)


def test_xprof_on_fresh_dumps(agrees_with_xprof, tmp_path):
    from support import oracle

    program = """
def loss(w, x):
    step = lambda y, layer: (jax.numpy.tanh(y @ layer) + jax.numpy.sort(y), y.sum())
    y, sums = jax.lax.scan(step, x, w)
    return jax.lax.cond(sums[0] > 0, lambda: y.sum(), lambda: (y @ y.T).max())
jax.jit(jax.grad(loss), donate_argnums=0)(np.ones((3, 96, 96), "f"), np.ones((64, 96), "f"))
"""
    oracle.dump(tmp_path, "--xla_dump_hlo_as_proto", program)
    for path in (max(tmp_path.glob("*loss*after_optimizations.hlo.pb")), DATA / "sharded.hlo.pb"):
        check_adds_up(load(path))
        agrees_with_xprof(load(path))


@st.composite
def traces(draw):
    sizes, steps, live = [], [], []
    for _ in range(draw(st.integers(1, 12))):
        number = len(sizes) + 1
        shared = draw(st.integers(0, len(sizes)))
        sizes.append(sizes[shared - 1] if shared else draw(st.integers(1, 5)) << 14)
        steps.append((number, shared) if shared else number)
        live.append(number)
        for _ in range(draw(st.integers(0, len(live)))):
            steps.append(-live.pop(draw(st.integers(0, len(live) - 1))))
    return sizes, steps


@settings(max_examples=50)
@given(traces())
def test_xprof_on_random_traces(agrees_with_xprof, trace):
    agrees_with_xprof(made(*trace))
