"""`hlo.hooked` edits all that runs inside its block, nothing outside, and survives a mistake."""

import gc
import os
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import oracle, python

if oracle.VERSION < (0, 10, 2):
    pytest.skip("needs JAX's hook", allow_module_level=True)

import jax
import jax.extend.xla
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose
from support.recipes import recipes
from support.samples import shape

from xla_protos import ContentError, MissingExtraError, hlo, xla

Instruction, Stage = xla.HloInstructionProto, jax.extend.xla.PipelineStage
in_both_stages = pytest.mark.parametrize("stage", list(Stage))
X = np.array([0.25, 0.5, 1.0], np.float32)


def replacing(old, new):
    def change(module):
        for instruction in module.instructions(old):
            instruction.opcode = new

    return change


def sines_are_cosines(stage=Stage.PRE_SCHEDULER):
    return hlo.hooked(replacing("sine", "cosine"), stage)


def close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-5)


@in_both_stages
@pytest.mark.parametrize("kind", ["eager", "jitted", "lowered"])
def test_a_function_is_edited_inside_the_block_and_neither_before_nor_after(kind, stage):
    jitted = jax.jit(lambda x: jnp.sin(x))
    lowered = jitted.lower(X)
    sine = {"eager": jnp.sin, "jitted": jitted, "lowered": lambda x: lowered.compile()(x)}[kind]
    close(sine(X), np.sin(X))
    with sines_are_cosines(stage):
        close(sine(X), np.cos(X))
    close(sine(X), np.sin(X))


def test_an_executable_that_the_caller_holds_stays_as_it_was_compiled():
    before = jax.jit(jnp.sin).lower(X).compile()
    with sines_are_cosines():
        inside = jax.jit(jnp.sin).lower(X).compile()
        close(before(X), np.sin(X))
    close(inside(X), np.cos(X))


@pytest.fixture
def environment(tmp_path):
    """That of a process with a cache on disk."""
    return os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }


def test_the_cache_on_disk_carries_no_program_into_the_block_or_out_of_it(environment):
    program = """
import os, jax, jax.extend.xla
from xla_protos import hlo
def entries():
    return len(os.listdir(os.environ["JAX_COMPILATION_CACHE_DIR"]))
def change(module):
    for instruction in module.instructions("sine", "tan"):
        instruction.opcode = "cosine"
print(jax.numpy.sin(0.0), entries())
with hlo.hooked(change, jax.extend.xla.PipelineStage.PRE_SCHEDULER):
    print(jax.numpy.sin(0.0), jax.numpy.tan(0.0), entries())
print(jax.numpy.exp(0.0), entries())
"""
    assert python("-c", program, env=environment).stdout == "0.0 1\n1.0 1.0 1\n1.0 2\n"
    later = "import jax; print(jax.numpy.sin(0.0), jax.numpy.tan(0.0))"
    assert python("-c", later, env=environment).stdout == "0.0 0.0\n"


def test_a_compilation_from_before_the_block_takes_no_edit_into_the_cache_on_disk(environment):
    program = """
import threading, jax, jax.extend.xla
from xla_protos import hlo
first, last = jax.extend.xla.PipelineStage
begun, entered, passed, left = (threading.Event() for _ in range(4))
def pause(stage, reached, until):
    def callback(_):
        reached.set()
        until.wait(1)
    jax.extend.xla.register_hlo_module_transformation(callback, name=stage.name, stage=stage)
def change(module):
    module.instructions("sine")[0].opcode = "cosine"
pause(first, begun, entered)
thread = threading.Thread(target=jax.numpy.sin, args=[0.0])
thread.start()
begun.wait()
with hlo.hooked(change, last):
    pause(last, passed, left)
    entered.set()
    passed.wait(0.5)
left.set()
thread.join()
"""
    python("-c", program, env=environment)
    assert python("-c", "import jax; print(jax.numpy.sin(0.0))", env=environment).stdout == "0.0\n"


@in_both_stages
def test_nested_blocks_apply_the_outer_edit_first(stage):
    with sines_are_cosines():
        with hlo.hooked(replacing("cosine", "tanh"), stage):
            close(jnp.sin(X), np.tanh(X))
        close(jnp.sin(X), np.cos(X))
        assert not jax.config.jax_enable_compilation_cache
    close(jnp.sin(X), np.sin(X))


@in_both_stages
@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_module_that_is_run_in_the_block_is_edited_and_replaces_no_other(is_compiled, stage):
    lowered = jax.jit(jnp.sin).lower(X)
    module = hlo.from_jax(lowered.compile() if is_compiled else lowered)
    with sines_are_cosines(stage):
        close(hlo.run(module, X), [np.cos(X)])
        close(jax.jit(lambda x: x * 2)(X), X * 2)
        close(jnp.sin(X), np.cos(X))
    close(hlo.run(module, X), [np.sin(X)])


def test_the_edit_applies_in_other_threads():
    with sines_are_cosines(), ThreadPoolExecutor(1) as pool:
        close(pool.submit(jnp.sin, X).result(), np.cos(X))


@in_both_stages
def test_a_program_with_a_collective_and_a_callback_is_edited(stage):
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:3]), ("x",))
    rows, whole = jax.sharding.PartitionSpec("x"), jax.sharding.PartitionSpec()

    def total(x):
        return jax.lax.psum(jax.pure_callback(np.negative, x, jnp.sin(x)), "x")

    sharded = jax.shard_map(total, mesh=mesh, in_specs=rows, out_specs=whole, check_vma=False)
    with sines_are_cosines(stage):
        close(jax.jit(sharded)(X), [-np.cos(X).sum()])


@pytest.mark.parametrize("was_enabled", [False, True])
def test_an_exception_leaves_the_settings_as_they_were_and_no_edit(was_enabled):
    jax.config.update("jax_enable_compilation_cache", was_enabled)
    try:
        before = dict(jax.config.values)
        with pytest.raises(ZeroDivisionError), sines_are_cosines():
            float(jnp.sin(X)[0]) / 0
        assert jax.config.values == before
    finally:
        jax.config.update("jax_enable_compilation_cache", True)
    close(jnp.sin(X), np.sin(X))


SLOW_CHANGE = """
import os, signal, threading, time, jax, jax.extend.xla
from xla_protos import hlo
sine, has_begun = jax.jit(jax.numpy.sin), threading.Event()
def hooked(first):
    def change(module):
        first()
        time.sleep(0.3)
        module.instructions("sine")[0].opcode = "cosine"
        print("edited")
    return hlo.hooked(change, jax.extend.xla.PipelineStage.PRE_SCHEDULER)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_during_a_change_leaves_a_live_process_and_no_edit():
    program = """
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    with hooked(lambda: os.kill(os.getpid(), signal.SIGINT)):
        sine(0.0)
except KeyboardInterrupt:
    print("interrupted")
print(sine(0.0))
"""
    assert python("-c", SLOW_CHANGE + program).stdout.endswith("interrupted\n0.0\n")


def test_a_compilation_that_outlasts_the_block_finishes_and_leaves_no_edit():
    program = """
results = []
thread = threading.Thread(target=lambda: results.append(sine(0.0)))
with hooked(has_begun.set):
    thread.start()
    has_begun.wait()
print("left")
thread.join()
print(*results, sine(0.0))
"""
    assert python("-c", SLOW_CHANGE + program).stdout == "edited\nleft\n1.0 0.0\n"


def test_a_block_that_has_ended_holds_on_to_no_change():
    change = replacing("sine", "cosine")
    with hlo.hooked(change, Stage.PRE_SCHEDULER):
        jnp.sin(X)
    reference = weakref.ref(change)
    del change
    gc.collect()
    assert reference() is None


def test_the_error_of_a_change_leaves_the_block_as_itself():
    with pytest.raises(KeyError, match="mine"), hlo.hooked(lambda _: {}["mine"], Stage(0)):
        jnp.sin(X)


def call_with_a_precision(module):
    (dot,) = module.instructions("dot")
    with module.edit() as edit:
        callee = edit.add_computation(xla.HloComputationProto(name="first"))
        for _ in range(2):
            edit.set_root(edit.add(callee, Instruction(opcode="parameter", shape=dot.shape)))
        dot.opcode, dot.called_computation_ids = "call", [callee.id]


def replication_of_the_wrong_length(module):
    replication = xla.ParameterReplication(replicated_at_leaf_buffers=[True] * 3)
    module.parameters(module.entry)[0].parameter_replication = replication


def recv_of_an_array(module):
    with module.edit() as edit:
        token = xla.ShapeProto(element_type=xla.PrimitiveType.TOKEN)
        start = edit.add(module.entry, Instruction(opcode="after-all", shape=token))
        recv = Instruction(opcode="recv", shape=module.root(module.entry).shape, channel_id=1)
        edit.add(module.entry, recv, [start])


def operand_of_another_shape(module):
    with module.edit() as edit:
        (dot,) = module.instructions("dot")
        iota = Instruction(opcode="iota", shape=shape(5), dimensions=[0])
        dot.operand_ids[0] = edit.add(module.parent(dot), iota).id


def fusion_in_a_fusion(module):
    root = module.root(module.entry)
    with module.edit() as edit:
        inner = recipes.fused(edit, Instruction(opcode="negate", shape=root.shape))
        outer = recipes.fused(edit, inner)
        edit.set_root(edit.add(module.entry, outer, [root]))


def root_with_no_layout(module):
    module.root(module.entry).shape.layout = None


def one_more_parameter(module):
    with module.edit() as edit:
        edit.add(module.entry, module.parameters(module.entry)[0])


def no_schedule(module):
    module.message.schedule = None


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (call_with_a_precision, "XLA can't load"),
        (replication_of_the_wrong_length, "XLA can't load"),
        (recv_of_an_array, "XLA can't load"),
        (operand_of_another_shape, "XLA can't compile"),
        (fusion_in_a_fusion, "XLA can't compile .* aborted"),
        (root_with_no_layout, "has no layout"),
        (one_more_parameter, "can't change the parameters or the result"),
        (no_schedule, "dropped the schedule"),
    ],
)
def test_a_mistake_on_which_xla_would_abort_is_an_error(mistake, message):
    matrix = np.eye(2, dtype=np.float32)
    with pytest.raises(ContentError, match=message), hlo.hooked(mistake, Stage.POST_SCHEDULER):
        jax.lax.dot(matrix, matrix, precision="highest")
    close(jax.lax.dot(matrix, matrix), matrix)


@pytest.mark.parametrize("place", ["operand", "result"])
def test_an_edit_that_the_emitter_of_a_fused_scatter_would_ignore_is_refused(place):
    def change(module):
        (scatter,) = module.instructions("scatter")
        old = module.operands(scatter)[0] if place == "operand" else scatter
        with module.edit() as edit:
            negate = Instruction(opcode="negate", shape=old.shape)
            edit.replace_uses(old, edit.add(module.parent(old), negate, [old]))

    with pytest.raises(ContentError, match="scatter"), hlo.hooked(change, Stage.POST_SCHEDULER):
        jax.jit(lambda x: x.at[np.array([2, 0])].add(1))(X)


def on_four_devices(function):
    spec = jax.sharding.PartitionSpec("x")
    mesh = jax.sharding.Mesh(jax.devices()[:4], ("x",))
    return jax.shard_map(function, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)


RAW_READERS = {
    "sort": jnp.sort,
    "all-reduce": on_four_devices(lambda x: jax.lax.psum(x, "x")),
    "all-gather": on_four_devices(lambda x: jax.lax.all_gather(x, "x", tiled=True)),
    "reduce-scatter": on_four_devices(lambda x: jax.lax.psum_scatter(x, "x", tiled=True)),
}


@pytest.mark.parametrize("opcode", RAW_READERS)
@pytest.mark.parametrize("order", [[1, 0], [0, 1]])
def test_an_operand_that_would_be_read_transposed_is_refused(opcode, order):
    def change(module):
        (reader,) = module.instructions(opcode)
        (operand,) = module.operands(reader)
        copy = Instruction(opcode="copy", shape=operand.shape)
        copy.shape.layout.minor_to_major = order
        with module.edit() as edit:
            edit.set_operands(reader, [edit.add(module.parent(reader), copy, [operand])])

    step, x = jax.jit(RAW_READERS[opcode]), np.sin(np.arange(128, dtype="f")).reshape(16, 8)
    expected = np.array(step(x))
    if order == [1, 0]:
        with hlo.hooked(change, Stage.PRE_SCHEDULER):
            assert_allclose(step(x), expected, rtol=1e-5)
    else:
        with pytest.raises(ContentError, match="layout"), hlo.hooked(change, Stage.PRE_SCHEDULER):
            step(x)


@pytest.mark.parametrize("is_longer", [False, True])
def test_a_reducer_that_a_library_would_ignore_or_abort_on_is_refused(is_longer):
    def change(module):
        with module.edit() as edit:
            for reduce in module.instructions("reduce", "reduce-window"):
                (reducer,) = module.called_computations(reduce)
                first, second = module.parameters(reducer)
                if is_longer:
                    second = edit.add(reducer, Instruction(opcode="abs", shape=shape()), [second])
                edit.set_operands(module.root(reducer), [first, second if is_longer else first])

    with pytest.raises(ContentError, match="a reducer"), hlo.hooked(change, Stage.PRE_SCHEDULER):
        jax.jit(lambda x: x.sum(1))(np.ones((128, 128), "f"))


def test_the_trial_in_the_worker_adds_nothing_to_a_dump(tmp_path):
    program = """
from jax.extend.xla import PipelineStage
from xla_protos import hlo
def change(module):
    module.instructions("sine")[0].opcode = "cosine"
with hlo.hooked(change, PipelineStage.PRE_SCHEDULER):
    jax.numpy.sin(0.0)
"""
    oracle.dump(tmp_path, "--xla_dump_hlo_as_text", program)
    assert {path.name.split(".")[1] for path in tmp_path.glob("module_*")} == {"jit_sin"}


def test_a_change_that_computes_with_jax_is_refused_and_does_not_hang():
    with (
        pytest.raises(RuntimeError, match="NumPy"),
        hlo.hooked(lambda _: jnp.ones(3), Stage(0)),
    ):
        jnp.sin(X)


def test_a_change_that_runs_its_module_is_refused_and_does_not_hang():
    with (
        pytest.raises(RuntimeError, match=r"can't call hlo\.run"),
        hlo.hooked(lambda module: hlo.run(module, X), Stage(0)),
    ):
        jnp.sin(X)


def test_a_change_that_returns_another_module_is_refused():
    with pytest.raises(TypeError, match="not return another"):  # noqa: SIM117
        with hlo.hooked(lambda module: hlo.Module(module.message.clone()), Stage(0)):
            jnp.sin(X)


@pytest.mark.parametrize("platforms", ["cpu", ["cpu", "cpu"]])
def test_a_named_platform_is_edited_once(platforms):
    seen = []
    with hlo.hooked(seen.append, Stage.PRE_SCHEDULER, platforms):
        jnp.sin(X)
    assert [module.message.name for module in seen] == ["jit_sin"]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((Stage(0), print), TypeError, "change must be a plain function"),
        ((lambda module: (yield), Stage(0)), TypeError, "change must be a plain function"),
        ((print, Stage(0), []), ValueError, "platforms is empty"),
        ((print, "PRE_SCHEDULER"), TypeError, "stage must be"),
        ((print, Stage(0), "cuda"), ValueError, "no platform 'cuda', only cpu"),
    ],
)
def test_a_wrong_argument_is_named(arguments, error, message):
    with pytest.raises(error, match=message), hlo.hooked(*arguments):
        pass


def test_a_missing_or_old_jax_is_named(monkeypatch):
    module = hlo.Module(oracle.lowered())
    monkeypatch.setattr(jax, "__version_info__", (0, 9, 0))
    with pytest.raises(MissingExtraError, match=r"hlo\.run needs JAX 0\.10\.2 or later"):
        hlo.run(module)
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(MissingExtraError, match="jax is not installed"), sines_are_cosines():
        pass
