"""The recipes give the right numbers with a real XLA, inside its hook and outside."""

import pytest
from support import oracle

if oracle.VERSION < (0, 10, 2):
    pytest.skip("the recipes are for a newer JAX", allow_module_level=True)

import jax
import jax.extend.xla
import jax.numpy as jnp
import numpy as np
from support.recipes import recipes

from xla_protos import hlo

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
        return hlo.run(module, *arguments)[0]
    with hlo.hooked(change, where):
        return jax.jit(function, **options)(*arguments)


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
    assert weights.is_deleted() or oracle.VERSION < (0, 11)  # An older hook drops aliases.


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
    module = hlo.from_jax(jax.jit(lambda a, b: jnp.sin(a @ b), donate_argnums=0).lower(A, B))
    (dot,) = module.instructions("dot")
    recipes.add_output(module, dot)
    assert [e.output_shape_index for e in module.message.input_output_alias.entries] == [[0]]
    close(hlo.run(module, A, B), [np.sin(A @ B), A @ B])
