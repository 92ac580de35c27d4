"""`costs.memory_table` and `collective_table`, on dumps from a GPU, TensorFlow and PyTorch/XLA."""

import pytest
from support import CHECKOUT
from support.tables import rows, sums

from xla_protos import ContentError, costs, hlo, load, memory, xla

DATA = CHECKOUT / "tests/costs/data"
GPU_SCAN = DATA / "gpu_scan.hlo.pb.xz"


@pytest.mark.parametrize("name", ["gpu_scan.hlo.pb.xz", "tf_step.after.hlo.pb"])
def test_the_rows_are_the_peaks_buffers_from_a_path_or_bytes(name):
    compiled, table = load(DATA / name, xla.HloProto), costs.memory_table(DATA / name)
    peak = memory.peak(compiled)
    assert rows(table, "instruction", "size") == [
        (b.instruction.name, b.size) for b in peak.buffers
    ]
    assert sum(table["size"]) == peak.size
    assert costs.memory_table(compiled.encode_to_vec()) == table
    assert costs.memory_table(xla.HloSnapshot(hlo=compiled).encode_to_vec()) == table
    assert costs.memory_table(DATA / name, memory_space=5) == {column: [] for column in table}


def test_each_slice_of_a_flattened_all_reduce_belongs_to_its_own_piece():
    table = costs.memory_table(GPU_SCAN)
    outputs = {
        row[1:] for row in rows(table, "kind", "shape", "layer", "source") if "output" in row
    }
    assert outputs >= {
        ("f32[7,128,256]", "expand", "from_jax_gpu.py:26"),
        ("f32[7,256,128]", "shrink", "from_jax_gpu.py:28"),
    }
    module = hlo.load(GPU_SCAN)
    assert module.origin(module.instruction("all-reduce.10")).frame is None


def test_a_gpus_residuals_belong_to_the_line_that_computes_them():
    table = costs.memory_table(GPU_SCAN)
    largest = rows(table, "shape", "layer", "phase", "source", "kind")[0]
    assert largest == (
        "f32[7,1024,256]",
        "expand",
        "forward",
        "from_jax_gpu.py:26",
        "temporary",
    )
    assert all(layer or source for layer, source in rows(table, "layer", "source")[:-1])
    kinds = sums(table, "size", "kind")
    assert (kinds[("argument",)], kinds[("output",)]) == (983_040, 2 * 7 * 128 * 256 * 4 + 16)


def test_no_placeholder_stands_for_a_name():
    tensorflow = costs.memory_table(DATA / "tf_step.after.hlo.pb")
    assert {("", "Tanh"), ("gradient_tape/matmul_1", "MatMul")} <= set(
        rows(tensorflow, "layer", "operation")
    )
    torch = costs.memory_table(DATA / "torch_debug.after.hlo.pb")
    assert ("parameter 3", "argument") in rows(torch, "layer", "kind")
    assert "XLA_Args" not in str(tensorflow)
    assert "device_data" not in str(torch)


def test_a_module_with_no_assignment_names_the_file_to_use():
    with pytest.raises(ContentError, match=r"no buffer assignment.*after_optimizations\.hlo\.pb"):
        costs.memory_table(hlo.load(GPU_SCAN).message.encode_to_vec())


def test_each_array_of_a_combined_collective_has_a_row_with_the_users_axes():
    table = costs.collective_table(GPU_SCAN)
    gather = "all-gather", "f32[128,256]", 7, ("data",)
    activations = "all-reduce", "f32[1024,128]", 7, ("model",)
    gradient = "all-reduce", "f32[32768]", 7, ("data",)  # Flattened, and joined to the other.
    expected = [gather, gather, activations, gather, gather, gradient, gradient, activations]
    assert rows(table, "opcode", "shape", "runs", "axes") == expected
    assert rows(table, "layer", "phase")[5:7] == [("expand", "backward"), ("shrink", "backward")]
    assert sum(table["size"]) == sum(each.size for each in hlo.load(GPU_SCAN).collectives())


def test_made_up_axes_and_a_count_that_is_not_fixed_are_unknown():
    module = hlo.load(GPU_SCAN)
    module.message.spmd_parameters_shardings, module.message.spmd_output_sharding = [], None
    for loop in module.instructions("while"):
        loop.opcode = "conditional"
    table = costs.collective_table(module.message.encode_to_vec())
    assert set(rows(table, "runs", "axes")) == {(None, ())}


@pytest.mark.parametrize("name", ["gpu_scan_unrolled", "gpu_train_step"])
def test_the_samples_add_up_and_have_origins(name, samples):
    path = samples / f"{name}.hlo.pb.xz"
    table = costs.memory_table(path)
    assert sum(table["size"]) == memory.peak(load(path, xla.HloProto)).size
    known = (size for size, *names in rows(table, "size", "layer", "source") if any(names))
    assert sum(known) > 0.99 * sum(table["size"])
    table = costs.collective_table(path)
    assert sum(table["size"]) == sum(each.size for each in hlo.load(path).collectives())
    assert all(table["runs"] + table["axes"] + table["source"])
