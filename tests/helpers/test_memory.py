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
from xla_protos.memory._peak import kind_of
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
        with pytest.raises(ContentError, match="buffer 1 has no instruction"):
            question(compiled)
        with pytest.raises(ContentError, match="no buffer assignment.*--xla_dump_hlo_as_proto"):
            question(xla.HloProto(hlo_module=compiled.hlo_module))


def scheduled():
    """i0 -> i1 -> i2 -> view -> i3 -> i4, where i4 is the output and the others are temporaries."""
    compiled = made([8, 8, 8, 8], [1, 2, -1, 3, -2, -3])
    assignment, (entry,) = compiled.buffer_assignment, compiled.hlo_module.computations
    output = assignment.buffer_allocations[1].assigned.pop()
    assignment.buffer_allocations.append(
        Allocation(index=2, size=8, maybe_live_out=True, assigned=[output])
    )
    shape = entry.instructions[2].shape
    view = xla.HloInstructionProto(name="view", id=5, opcode="bitcast", shape=shape)
    entry.instructions.insert(3, view)
    entry.instructions[0].opcode, entry.root_id = "parameter", 4
    for operand, user in pairwise(entry.instructions):
        user.operand_ids = [operand.id]
    order = xla.HloScheduleProto.InstructionSequence(instruction_ids=[0, 1, 2, 5, 3, 4])
    compiled.hlo_module.schedule = xla.HloScheduleProto(sequences={0: order})
    return compiled


@pytest.mark.parametrize(
    ("user", "operand_ids", "cause"),
    [
        ("i3", [5, 0], None),  # A parameter lives throughout.
        ("i3", [2], None),
        ("i4", [3, 1], "lifetimes, at 'i3'"),  # Reads i1 after it is freed.
        ("view", [1], "lifetimes"),  # The same, through a bitcast.
        ("i3", [0], "lifetimes, at 'i2'"),  # Now i2 could be freed before i3 is made.
        ("i1", [2], "'i1' runs before an operand"),
    ],
)
def test_rewired_operands_must_keep_the_lifetimes(user, operand_ids, cause):
    compiled = scheduled()
    hlo.Module(compiled).instruction(user).proto.operand_ids[:] = operand_ids
    if cause is None:
        assert summary(memory.peak(compiled)) == summary(memory.peak(scheduled()))
    else:
        with pytest.raises(ContentError, match=cause):
            memory.peak(compiled)


def test_a_buffer_that_must_be_shared_may_outlive_its_last_reader():
    compiled = scheduled()
    hlo.Module(compiled).instruction("i3").proto.operand_ids[:] = [0]
    compiled.buffer_assignment.buffer_aliases = [
        xla.BufferAssignmentProto.BufferAlias(source_buffer_id=2)
    ]
    assert memory.peak(compiled).size == 124


def test_a_temporary_is_no_output():
    compiled = scheduled()
    compiled.hlo_module.computations[0].root_id = 3
    with pytest.raises(ContentError, match="the output 'i3'"):
        memory.peak(compiled)


@pytest.mark.parametrize(
    "padded",
    [
        "layout { tiles { dimensions: 128 } }",
        "layout { tail_padding_alignment_in_elements: 8 }",
        "is_dynamic_dimension: true",
    ],
)
def test_a_padded_array_may_be_smaller_than_its_buffer_but_not_larger(padded):
    compiled = scheduled()
    instruction = hlo.Module(compiled).instruction("i1")
    instruction.shape = xla.ShapeProto.from_text(f"element_type: U8 dimensions: 3 {padded}")
    assert memory.peak(compiled).size == 124
    instruction.shape.dimensions = [9]
    with pytest.raises(ContentError, match="'i1' has another size"):
        memory.peak(compiled)


def first_array(module):
    return next(
        i for i in module.schedule(module.entry) if i.opcode == "fusion" and i.shape.dimensions
    )


def grow(module):
    first_array(module).shape.dimensions[0] *= 1000


def shrink(module):
    first_array(module).proto.shape.dimensions[0] = 1


def retype(module):
    """To a type of the same size."""
    shape = module.shape(module.parameters(module.entry)[0])
    assert shape.element_type == xla.PrimitiveType.BF16
    shape.element_type = xla.PrimitiveType.F16


def add(module):
    operand = first_array(module)
    with module.edit() as edit:
        negate = xla.HloInstructionProto(opcode="negate", shape=operand.shape)
        edit.add(module.entry, negate, [operand])


def remove(module):
    old = module.root(module.entry)
    with module.edit() as edit:
        edit.set_root(module.operands(old)[0])
        edit.remove(old)


def reorder(module):
    module.message.schedule.sequences[module.entry.id].instruction_ids.reverse()


@pytest.mark.parametrize("change", [grow, shrink, retype, add, remove, reorder])
def test_an_edit_behind_the_assignments_back_is_refused(change):
    compiled = load(DATA / "sharded.hlo.pb")
    change(hlo.Module(compiled.hlo_module))
    for question in (memory.buffers, memory.peak):
        with pytest.raises(ContentError, match="doesn't fit the module"):
            question(compiled)


def test_no_edit_is_blamed_where_tensorflow_pairs_two_stages():
    paired = load(Path(__file__).parent / "data" / "tf_optimized_hlo_proto.xz")
    with pytest.raises(ContentError, match="doesn't fit the module") as raised:
        memory.peak(paired)
    assert "edit" not in str(raised.value)


def test_new_names_and_metadata_still_fit():
    compiled = load(DATA / "sharded.hlo.pb")
    for instruction in hlo.Module(compiled.hlo_module).instructions():
        instruction.name, instruction.metadata = f"{instruction.name}_renamed", None
    assert memory.peak(compiled).size == 1_441_792


FRESH_PROGRAM = """
def loss(w, x):
    step = lambda y, layer: (jax.numpy.tanh(y @ layer) + jax.numpy.sort(y), y.sum())
    y, sums = jax.lax.scan(step, x, w)
    return jax.lax.cond(sums[0] > 0, lambda: y.sum(), lambda: (y @ y.T).max())
jax.jit(jax.grad(loss), donate_argnums=0)(np.ones((3, 96, 96), "f"), np.ones((64, 96), "f"))
"""


@pytest.fixture(scope="module")
def fresh_dump(tmp_path_factory):
    from support import oracle

    folder = tmp_path_factory.mktemp("dump")
    oracle.dump(folder, "--xla_dump_hlo_as_proto", FRESH_PROGRAM)
    return max(folder.glob("*loss*after_optimizations.hlo.pb"))


def test_each_valid_swap_of_two_temporaries_is_refused(fresh_dump):
    compiled = load(fresh_dump)
    check_adds_up(compiled)
    module, assignment = hlo.Module(compiled.hlo_module), compiled.buffer_assignment
    traced = {event.buffer_id for event in assignment.heap_simulator_traces[0].events}
    makers = {b.defined_at.instruction_id for b in assignment.logical_buffers if b.id in traced}
    swaps = 0
    for computation_id, sequence in module.message.schedule.sequences.items():
        order = sequence.instruction_ids
        for n, (first, second) in enumerate(pairwise(module.schedule(computation_id))):
            are_independent = first.opcode != "parameter" and first not in module.operands(second)
            if are_independent and second.opcode != "parameter" and {first.id, second.id} <= makers:
                order[n], order[n + 1] = order[n + 1], order[n]
                with pytest.raises(ContentError, match="lifetimes"):
                    memory.peak(compiled)
                order[n], order[n + 1] = order[n + 1], order[n]
                swaps += 1
    assert swaps > 5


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


@pytest.mark.parametrize(("reads", "occupant"), [([2], "i4"), ([2, 1], "i1")])
def test_an_outputs_allocation_has_what_is_in_it_at_the_peak_or_else_the_output(reads, occupant):
    """The output i4 lends its allocation to i1. The peak is at i3, which may read i1."""
    compiled = scheduled()
    assignment = compiled.buffer_assignment
    _, heap, output = assignment.buffer_allocations
    output.assigned.insert(0, heap.assigned.pop(0))
    assignment.heap_simulator_traces = made(
        [8] * 3, [2, 3, -2, -3]
    ).buffer_assignment.heap_simulator_traces
    hlo.Module(compiled).instruction("i3").proto.operand_ids[:] = reads
    assert summary(memory.peak(compiled)) == (124, "i3", ["i0", occupant, "i2", "i3"])


def test_a_peak_and_the_collectives_print_on_one_screen():
    compiled = load(DATA / "sharded.hlo.pb")
    text = repr(memory.peak(compiled))
    assert text.startswith("<memory.Peak of 1,441,792 bytes at ")
    assert len(text) + len(repr(hlo.Module(compiled).collectives())) < 1000


def test_a_module_or_a_path_is_told_what_to_pass():
    for wrong in (DATA / "sharded.hlo.pb", hlo.load(DATA / "sharded.hlo.pb")):
        with pytest.raises(TypeError, match=r"load\(path, xla.HloProto\).*costs.memory_table"):
            memory.peak(wrong)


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
        # For an allocation that lives throughout, XProf may name a value that is dead by then.
        allocations = compiled.buffer_assignment.buffer_allocations
        lent = {each.index for each in allocations if kind_of(each.proto) != "temporary"}
        others = [buffer for buffer in memory.buffers(compiled) if buffer.allocation in lent]
        ours = {buffer.instruction.name for buffer in [*peak.buffers, *others]}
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


def test_xprof_on_fresh_dumps(agrees_with_xprof, fresh_dump):
    for path in (fresh_dump, DATA / "sharded.hlo.pb"):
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
