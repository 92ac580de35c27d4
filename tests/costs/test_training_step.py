"""The tables on programs that JAX really compiles and runs, with costs planted in known places."""

import pytest
from support import oracle
from support.oracle import jax, np
from support.tables import sums

from xla_protos import ContentError, costs, hlo, load, memory

PROGRAM = """
import sys
jnp = jax.numpy
def block(x, w):
    with jax.named_scope("wide"):
        hidden = jax.nn.gelu(jnp.tile(x @ w, 16))  # Most of the memory.
    with jax.named_scope("slow"):
        order = jnp.sort(jax.lax.stop_gradient(jnp.sin(hidden * 999)).ravel())  # Most of the time.
    return x + hidden.reshape(64, 16, 64).mean(1) * order[7], None
def loss(ws, x):
    with jax.named_scope("Net"):
        return jax.lax.scan(jax.checkpoint(block) if REMAT else block, x, ws)[0].sum()
step = jax.jit(jax.grad(loss))
arguments = np.ones((6, 64, 64), "f") / 64, np.random.default_rng(0).random((64, 64), "f")
step(*arguments).block_until_ready()
with jax.profiler.trace(FOLDER):
    for _ in range(2):
        step(*arguments).block_until_ready()
"""


def line_of(code):
    return f"<string>:{PROGRAM[: PROGRAM.index(code)].count(chr(10)) + 3}"


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "remat"])
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    settings = f"REMAT, FOLDER = {request.param}, {str(folder)!r}\n"
    oracle.dump(folder, "--xla_dump_hlo_as_proto", settings + PROGRAM)
    dump = max(folder.glob("*loss*after_optimizations.hlo.pb"))
    return request.param, costs.memory_table(dump), costs.time_table(folder)


def test_nearly_all_of_the_peak_and_the_time_has_an_origin(run):
    _, memory_table, time_table = run
    for table, amount in (memory_table, "size"), (time_table, "duration_ps"):
        found = sums(table, amount, "layer", "source")
        assert found["", ""] < 0.05 * found.total()


def test_planted_costs_land_on_their_layer_and_line(run):
    remat, memory_table, time_table = run
    events = sums(time_table, "events", "opcode", "layer", "phase", "source")
    assert events["sort", "Net/slow", "forward", line_of("Most of the time")] >= 6 * 2
    [(largest, _)] = sums(memory_table, "size", "layer", "source").most_common(1)
    assert remat or largest == ("Net/wide", line_of("Most of the memory"))
    assert ("recompute" in time_table["phase"]) == remat
    assert "while" not in time_table["opcode"]


def dumped(folder, program):
    flags = "--xla_dump_hlo_as_proto --xla_force_host_platform_device_count=8"
    oracle.dump(folder, flags, f"jnp = jax.numpy\n{program}")
    return max(folder.glob("*lambda*after_optimizations.hlo.pb"))


def test_an_output_that_was_not_donated_shows_its_kind(tmp_path):
    program = "jax.jit(lambda x, y: (x + 1, y * 2), donate_argnums=0)(jnp.ones(999), jnp.ones(500))"
    found = sums(costs.memory_table(dumped(tmp_path, program)), "size", "kind", "shape")
    assert found.keys() >= {("argument", "f32[999]"), ("output", "f32[500]")}
    assert ("output", "f32[999]") not in found


def test_no_buffer_at_the_peak_is_dead(tmp_path):
    program = """
jax.jit(lambda x, y: jnp.sort(jnp.linalg.cholesky(x @ x.T + 1).diagonal()[:, None] * y) @ y.T)(
    np.ones((64, 64), "f"), np.ones((64, 512), "f"))"""
    compiled = load(dumped(tmp_path, program))
    module, peak = hlo.Module(compiled), memory.peak(compiled)
    order = module.schedule(module.entry)
    later = order[order.index(peak.instruction) :]
    for buffer in peak.buffers:
        needed_by = [buffer.instruction, *module.users(buffer.instruction)]
        is_permanent = buffer.instruction.opcode in ("parameter", "constant")
        assert is_permanent or any(item in later for item in needed_by), buffer


COMBINED = """
mesh = jax.sharding.Mesh(jax.devices(), ("x",))
sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))
def f(inputs):
    first = inputs["a"].T @ inputs["a"]
    second = inputs["b"].T @ inputs["b"]
    return (first * first).sum() + (second * second).sum()
shapes = {"a": (8, 300), "b": (8, 200)}
jax.jit(lambda inputs: f(inputs)).lower(
    {k: jax.ShapeDtypeStruct(v, "float32", sharding=sharding) for k, v in shapes.items()}
).compile()
"""


@oracle.needs(0, 10, 2)
def test_each_array_of_a_combined_all_reduce_has_its_own_line(tmp_path):
    dump = dumped(tmp_path, COMBINED)
    expected = {("f32[300,300]", "<string>:7"): 360_000, ("f32[200,200]", "<string>:8"): 160_000}
    assert sums(costs.collective_table(dump), "size", "shape", "source") == expected
    assert sums(costs.memory_table(dump), "size", "shape", "source").keys() >= expected.keys()
    module = hlo.load(dump)
    [combined] = module.collectives()
    assert module.origin(combined.operation).frame is None


def sharded(function):
    """On a mesh whose devices are out of order."""
    mesh = jax.sharding.Mesh(np.reshape(jax.devices()[::-1], (4, 2)), ("data", "model"))
    spec = jax.sharding.PartitionSpec("data", "model")
    x = jax.ShapeDtypeStruct((8, 8), "float32", sharding=jax.sharding.NamedSharding(mesh, spec))
    return jax.jit(function(mesh, spec)).lower(x)


def exchanges(mesh, spec):
    def step(x, _):
        with jax.named_scope("rows"):
            x = x * jax.lax.psum(x, "data")
        with jax.named_scope("swap"):
            return jax.lax.ppermute(x, "model", [(0, 1), (1, 0)]), None

    def local(x):
        x = jax.lax.scan(step, x, length=5)[0]
        with jax.named_scope("all"):
            return x + jax.lax.psum(x.sum(), ("data", "model"))

    return jax.shard_map(local, mesh=mesh, in_specs=spec, out_specs=spec)


@oracle.needs(0, 10, 2)
@pytest.mark.parametrize("is_compiled", [False, True])
def test_collectives_have_their_layer_runs_and_axes(is_compiled):
    lowered = sharded(exchanges)
    module = hlo.from_jax(lowered.compile() if is_compiled else lowered)
    table = costs.collective_table(module.message.encode_to_vec())
    expected = {("rows", 5, ("data",)): 32, ("swap", 5, ("model",)): 32}
    expected["all", 1, ("data", "model")] = 4
    if is_compiled and oracle.VERSION < (0, 12):  # It then drops the mesh.
        expected = {(layer, runs, ()): size for (layer, runs, _), size in expected.items()}
    assert sums(table, "size", "layer", "runs", "axes") == expected


def test_a_module_that_is_not_yet_partitioned_never_passes_for_one_with_no_collectives():
    lowered = sharded(lambda *_: lambda x: x @ x)
    assert costs.collective_table(hlo.from_jax(lowered.compile()).message.encode_to_vec())["size"]
    with pytest.raises(ContentError, match=r"yet to partition.*after_optimizations"):
        costs.collective_table(hlo.from_jax(lowered).message.encode_to_vec())
    assert costs.collective_table(oracle.lowered().encode_to_vec())["size"] == []
