"""`hlo.run` gives what JAX gives, for a whole module or a part, or else refuses."""

import pytest
from support import oracle

if oracle.VERSION < (0, 10, 2):
    pytest.skip("needs JAX's hook", allow_module_level=True)

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from xla_protos import ContentError, hlo, xla

A, B = np.random.default_rng(0).uniform(-0.2, 0.2, (2, 32, 32)).astype(np.float32)


@pytest.fixture(params=["lowered", "compiled"])
def module_of(request):
    def module_of(function, *arguments, **options):
        lowered = jax.jit(function, **options).lower(*arguments)
        return hlo.from_jax(lowered.compile() if request.param == "compiled" else lowered)

    return module_of


def close(actual, expected):
    assert isinstance(actual, list)
    for one, other in zip(actual, jax.tree.leaves(expected), strict=True):
        assert (one.shape, one.dtype) == (other.shape, other.dtype)
        np.testing.assert_allclose(np.float64(one), np.float64(other), rtol=1e-4, atol=1e-5)


def looped(a, b):
    return lax.fori_loop(0, 3, lambda _, y: jnp.cos(y @ b), a)


def attention_loss(weights, x):
    def layer(x, w):
        return x + jax.nn.softmax(x @ w @ x.T) @ jax.nn.gelu(x), None

    return (lax.scan(jax.checkpoint(layer), x, weights)[0] ** 2).mean()


PROGRAMS = {
    "no argument": (lambda: jnp.arange(3),),
    "no result": (lambda: None,),
    "an argument, twice": (lambda a: (a, a), A),
    "pytrees": (lambda tree, n: {"sum": tree["a"] + tree["b"], "n": [n]}, {"b": B, "a": A}, 2),
    "narrow types": (lambda a, mask: (a.astype("int8"), a, ~mask), jnp.bfloat16(A * 50), A > 0),
    "an empty array": (lambda a: a[:0], A),
    "a random key": (lambda key: jax.random.normal(key, (5,)), jax.random.key(1)),
    "a sort and a scan": (oracle.network, A, B),
    "LAPACK": (jnp.linalg.solve, A + np.eye(32, dtype="float32"), B),
    "a conditional": (lambda a, n: lax.switch(n, [jnp.sin, lambda x: x.at[n].set(1)], a), A, 1),
    "a gradient": (jax.value_and_grad(attention_loss), np.stack([A, B]), A),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_results_are_those_of_jax_and_the_module_is_unchanged(name, module_of):
    function, *arguments = PROGRAMS[name]
    module = module_of(function, *arguments)
    before = module.message.clone()
    close(hlo.run(module, *arguments), jax.jit(function)(*arguments))
    assert module.message == before


def test_64_bits_are_kept_though_jax_is_set_to_32(module_of):
    x = np.array([1 + 1e-12])
    with jax.enable_x64(True):
        module = module_of(lambda x: x - 1, x)
    (result,) = hlo.run(module, x)
    assert np.asarray(result) == x - 1


def test_a_donated_argument_is_neither_deleted_nor_changed(module_of):
    argument = jnp.array(A) + 0
    module = module_of(lambda a: a.at[1].set(5.0), A, donate_argnums=0)
    close(hlo.run(module, argument), jnp.array(A).at[1].set(5.0))
    close([argument + 0], A)


def test_an_extracted_update_in_place_leaves_its_argument_whole():
    def update(a, n):
        return lax.dynamic_update_slice(a, jnp.full((1, 32), n, a.dtype), (n, 0))

    module, argument = hlo.Module(oracle.compiled(update, (A, 2))), A.copy()
    close(hlo.run(hlo.extract(module, module.root(module.entry)), argument, 2), update(A, 2))
    close([argument], A)


def test_an_extracted_loop_takes_and_returns_its_tuple_as_arrays(module_of):
    module = module_of(looped, A, B)
    part, state = hlo.extract(module, module.instructions("while")), (0, A.copy(), B)
    close(hlo.run(part, state)[1:2], looped(A, B))
    close([state[1]], A)


def test_a_part_with_column_major_ends_takes_and_returns_ordinary_arrays():
    matrix = A @ A.T + np.eye(32, dtype="float32")
    module = hlo.Module(oracle.compiled(jnp.linalg.cholesky, (matrix,)))
    part = hlo.extract(module, module.instructions("custom-call"))
    assert part.parameters(part.entry)[0].shape.layout.minor_to_major == [0, 1]
    factor, _ = hlo.run(part, np.tril(matrix))
    close([factor], np.linalg.cholesky(matrix))


def nested_loops():
    """Returns a compiled module that adds 1 to its argument 2 x 7 times, and that 7."""

    def nested(x):
        return lax.fori_loop(0, 2, lambda _, y: lax.fori_loop(0, 7, lambda _, z: z + 1, y), x)

    module = hlo.Module(oracle.compiled(nested, (A,)))
    (bound,) = (each for each in module.instructions("constant") if each.literal.s32s == [7])
    return module, bound


def test_a_false_trip_count_is_refused_until_a_block_drops_it():
    module, bound = nested_loops()
    bound.literal.s32s[0] = 4
    with pytest.raises(ContentError, match="known_trip_count 7"):
        hlo.run(module, A)
    with module.edit():
        bound.literal.s32s[0] = 3
    close(hlo.run(module, A), A + 2 * 3)


def test_a_trip_count_that_cannot_be_confirmed_is_not_obeyed():
    module, bound = nested_loops()
    unreadable = f"%c = s32[] constant(16)\n%{bound.name} = s32[] count-leading-zeros(%c)"
    text = hlo.to_text(module).replace(f"%{bound.name} = s32[] constant(7)", unreadable)
    close(hlo.run(hlo.from_text(text), A), A + 2 * 27)


def test_a_module_with_tiled_layouts_is_refused():
    text = "HloModule m\nENTRY e { ROOT p = f32[32,32]{1,0:T(8,128)} parameter(0) }"
    with pytest.raises(ContentError, match="a TPU's tiles"):
        hlo.run(hlo.from_text(text), A)


def test_a_bitcast_that_would_read_past_its_operand_is_refused():
    text = "HloModule m\nENTRY e { p = f32[32,32] parameter(0)\nROOT b = f32[2000] bitcast(p) }"
    with pytest.raises(ContentError, match="more elements than its operand"):
        hlo.run(hlo.from_text(text), A)


MESH = Mesh(np.array(jax.devices()[:4]), ("x",))
ROWS = PartitionSpec("x")


def summed(a):
    def total(rows):
        return lax.psum(jnp.sin(rows), "x")

    return jax.shard_map(total, mesh=MESH, in_specs=ROWS, out_specs=PartitionSpec())(a)


def test_a_failure_at_the_first_call_is_our_error():
    x = np.ones((128, 128), "f")
    module = hlo.from_jax(jax.jit(lambda x: x @ x).lower(x).compile())
    (dot,) = module.instructions("dot")
    reverse = xla.HloInstructionProto(opcode="reverse", shape=dot.shape, dimensions=[0])
    with module.edit() as edit:
        edit.replace_uses(dot, edit.add(module.parent(dot), reverse, [dot]))
    with pytest.raises(ContentError, match=r"XLA can't run .*reverse"):
        hlo.run(module, x)


def test_a_module_for_several_devices_is_refused(module_of):
    sharded = module_of(jnp.sin, A, in_shardings=NamedSharding(MESH, ROWS))
    for module in module_of(summed, A), sharded:
        with pytest.raises(ContentError, match="devices"):
            hlo.run(module, A)


def test_of_the_parts_of_a_sharded_module_only_a_collective_is_refused():
    module = hlo.Module(oracle.compiled(summed, (A,)))
    (collective,) = module.instructions("all-reduce")
    with pytest.raises(ContentError, match="needs several devices"):
        hlo.run(hlo.extract(module, collective), A[:8])
    close(hlo.run(hlo.extract(module, module.operands(collective)), A[:8]), np.sin(A[:8]))


@pytest.mark.parametrize(
    "function",
    [
        lambda a: jax.pure_callback(np.sin, a, a),
        lambda a: (jax.debug.print("{}", a), a),
        lambda a: lax.fori_loop(0, 2, lambda _, x: jax.pure_callback(np.sin, x, x), a),
    ],
    ids=["pure_callback", "debug.print", "in a loop"],
)
def test_a_callback_is_refused(function, module_of):
    with pytest.raises(ContentError, match="calls back into Python"):
        hlo.run(module_of(function, A), A)


def test_a_module_on_which_xla_would_abort_is_refused(module_of):
    module = module_of(looped, A, B)
    body, _ = module.called_computations(*module.instructions("while"))
    replication = module.parameters(body)[0].mutable_parameter_replication()
    replication.replicated_at_leaf_buffers = [True] * 9
    with pytest.raises(ContentError, match="XLA can't load"):
        hlo.run(module, A, B)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((A,), "takes 2 arrays, but got 1"),
        ((A, B[0]), r"argument 1 is float32\[32\], but the module takes f32\[32,32\]"),
        ((A.astype("int32"), B), "argument 0 is int32"),
    ],
)
def test_arguments_that_do_not_fit_are_named(arguments, message, module_of):
    with pytest.raises(TypeError, match=message):
        hlo.run(module_of(jnp.add, A, B), *arguments)
