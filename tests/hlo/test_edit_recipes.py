"""The recipes give the right numbers with a real XLA, inside its hook and outside."""

import inspect
import runpy
from types import SimpleNamespace

import pytest
from support import CHECKOUT, oracle

if oracle.VERSION < (0, 10, 2):
    pytest.skip("the recipes are for a newer JAX", allow_module_level=True)

import jax
import jax.numpy as jnp
import numpy as np

from xla_protos import hlo, xla

PATH = str(CHECKOUT / "examples" / "edit_recipes.py")
recipes = SimpleNamespace(**runpy.run_path(PATH))
Stage = jax.extend.xla.PipelineStage
A, B = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 4, 4)).astype(np.float32) * 1.5


def model(a, b, dot=jnp.matmul, tan=jnp.tan, sin=jnp.sin):
    start, side = dot(a, a), dot(b, b)
    looped = jax.lax.fori_loop(0, 3, lambda _, y: tan(dot(y, b)), start)
    return dot(sin(looped + side), a)


def negate_dots_with_control_edges(module):
    with module.edit():
        dots = [i for i in module.entry.instructions if i.opcode in ("dot", "fusion")]
        dots[1].control_predecessor_ids.append(dots[0].id)
    recipes.negate_dots(module)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)


def run(change, where, function, *arguments, **options):
    if where is None:
        module = hlo.Module(oracle.lowered(function, arguments))
        change(module)
        return recipes.run_lowered(module, *arguments)[0]
    lowered = jax.jit(lambda *given: function(*given), **options).lower(*arguments)
    with recipes.hooked(change, where):
        executable = lowered.compile()
    return executable(*arguments)


@pytest.mark.parametrize("where", [None, Stage.PRE_SCHEDULER, Stage.POST_SCHEDULER])
@pytest.mark.parametrize(
    ("change", "meaning"),
    [
        (negate_dots_with_control_edges, {"dot": lambda x, y: -(x @ y)}),
        (recipes.expand_tangents, {}),
        (recipes.remove_sines, {"sin": lambda x: x}),
        (
            lambda module: (recipes.expand_tangents(module), recipes.remove_sines(module)),
            {"tan": lambda x: x / jnp.cos(x), "sin": lambda x: x},
        ),
    ],
)
def test_an_edit_gives_the_right_numbers(change, meaning, where):
    expected = jax.jit(lambda a, b: model(a, b, **meaning))(A, B)
    close(run(change, where, model, A, B), expected)
    assert not meaning or not np.allclose(expected, jax.jit(model)(A, B), rtol=1e-3)


@pytest.mark.parametrize("where", [Stage.PRE_SCHEDULER, Stage.POST_SCHEDULER])
def test_a_training_step_that_donates_its_weights(where):
    def loss(w, x):
        return jnp.tanh(x @ w).sum()

    weights = jnp.array(A) + 0
    actual = run(
        recipes.negate_dots,
        where,
        lambda w, x: w - jax.grad(loss)(w, x),
        weights,
        B,
        donate_argnums=0,
    )
    close(actual, A + B.T @ (1 - np.tanh(B @ A) ** 2))
    assert weights.is_deleted() or oracle.VERSION < (0, 12)  # An older hook drops aliases.


@pytest.mark.parametrize("where", [Stage.PRE_SCHEDULER, Stage.POST_SCHEDULER])
@pytest.mark.parametrize("size", [4, 4096], ids=["compiled-whole", "run-by-its-trip-count"])
@pytest.mark.parametrize(("old", "new", "trips"), [(10, 3, 3), (1, 2, 5)], ids=["bound", "step"])
def test_a_plain_edit_of_a_loops_bound_or_step(old, new, trips, size, where):
    def change(module):
        (constant,) = (i for i in module.instructions("constant") if i.literal.s32s == [old])
        constant.literal.s32s[0] = new

    def doubled(x):
        return jax.lax.fori_loop(0, 10, lambda _, y: y * 2, x)

    close(run(change, where, doubled, np.ones(size, np.float32)), 2.0**trips)


def test_a_change_that_does_nothing_keeps_a_donation():
    weights = jnp.array(A) + 0
    close(run(lambda _: None, Stage.PRE_SCHEDULER, jnp.sin, weights, donate_argnums=0), np.sin(A))
    assert weights.is_deleted()


def test_adding_an_output_keeps_a_donation():
    lowered = jax.jit(lambda a, b: jnp.sin(a @ b), donate_argnums=0).lower(A, B).compiler_ir("hlo")
    module = hlo.Module(xla.HloModuleProto.decode(lowered.as_serialized_hlo_module_proto()))
    (dot,) = module.instructions("dot")
    recipes.add_output(module, dot)
    assert [e.output_shape_index for e in module.message.input_output_alias.entries] == [[0]]
    close(recipes.run_lowered(module, A, B), [np.sin(A @ B), A @ B])


def test_extracted_instructions_run():
    module = hlo.Module(oracle.lowered(model, (A, B)))
    (loop,) = module.instructions("while")
    body = module.called_computations(loop)[0]
    whole = hlo.extract(module, module.entry.instructions)
    close(recipes.run_lowered(whole, A, B)[0], model(A, B))
    dot = next(
        i for i in hlo.extract(module, body.instructions).instructions() if i.opcode == "dot"
    )
    close(recipes.run_lowered(hlo.extract(module, module.instruction(dot.name)), A, B)[0], A @ B)


def test_extracted_fusions_run():
    module = hlo.Module(oracle.compiled(lambda a: jnp.exp(a.T).reshape(2, 8) * 2, (A,)))
    part = hlo.extract(module, module.root(module.entry))
    expected = np.exp(A.T).reshape(2, 8) * 2
    close(recipes.run_compiled(part, np.zeros_like(expected), A), expected)
    with pytest.raises(ValueError, match="use run_compiled"):
        recipes.run_lowered(part, A)


def test_an_extracted_update_in_place_leaves_its_argument_whole():
    def update(a, n):
        return jax.lax.dynamic_update_slice(a, jnp.full((1, 4), n, a.dtype), (n, 0))

    module = hlo.Module(oracle.compiled(update, (A, 2)))
    part = hlo.extract(module, module.root(module.entry))
    argument = jnp.array(A)
    close(recipes.run_compiled(part, np.zeros_like(A), argument, 2), update(A, 2))
    close(argument + 0, A)


def test_an_extracted_loop_leaves_its_arguments_whole():
    def looped(a, b):
        return jax.lax.fori_loop(0, 3, lambda _, y: jnp.cos(y @ b), a)

    a = np.tile(A, (8, 8))
    module = hlo.Module(oracle.compiled(looped, (a, a)))
    (loop,) = module.instructions("while")
    part = hlo.extract(module, [*module.operands(loop), loop])
    before = part.message.clone()
    arguments = [jnp.array(0) + 0, jnp.array(a) + 0, jnp.array(a) + 0]
    close(recipes.run_compiled(part, (0, a, a), *arguments)[1], looped(a, a))
    for argument, value in zip(arguments, (0, a, a), strict=True):
        close(argument + 0, value)
    assert part.message == before


def test_a_compiled_module_that_donates_leaves_its_argument_whole():
    argument = jnp.array(A) + 0
    donating = jax.jit(lambda a: a.at[1].set(5.0), donate_argnums=0)
    module = hlo.from_jax(donating.lower(A).compile())
    close(recipes.run_compiled(module, A, argument), jnp.array(A).at[1].set(5.0))
    close(argument + 0, A)


@pytest.mark.parametrize("like", [np.zeros(1024, "f"), jax.ShapeDtypeStruct((1024,), "f")])
def test_a_large_result(like):
    x = np.arange(1024, dtype=np.float32)
    for function in (jnp.sin, jnp.cos):
        module = hlo.Module(oracle.compiled(function, (x,)))
        close(recipes.run_compiled(module, like, x), function(x))


def test_a_broken_module_raises_in_the_hook():
    def damage(module):
        module.shape(module.root(module.entry)).layout = None

    with pytest.raises(jax.errors.JaxRuntimeError, match="has no layout"):
        run(damage, Stage.POST_SCHEDULER, jnp.sin, A)


def test_each_recipe_is_short():
    functions = [inspect.unwrap(f) for f in vars(recipes).values() if inspect.isfunction(f)]
    lengths = [
        len(inspect.getsourcelines(f)[0]) for f in functions if f.__code__.co_filename == PATH
    ]
    assert max(lengths) <= 15
