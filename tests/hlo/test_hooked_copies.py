"""Under `hooked` and `run`, an edit reads the values that it names, though XLA works in place.

Each case edits a compiled program, and is held against the same edit written in JAX.
"""

import pytest
from support import oracle

if oracle.VERSION < (0, 10, 2):
    pytest.skip("needs JAX's hook", allow_module_level=True)

import jax
import jax.extend.xla
import jax.numpy as jnp
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from support.recipes import recipes

from xla_protos import hlo, xla
from xla_protos.hlo._jax.copy_insertion import insert_copies

Instruction, Stage = xla.HloInstructionProto, jax.extend.xla.PipelineStage
in_both_stages = pytest.mark.parametrize("stage", list(Stage))
hooked_and_run = pytest.mark.parametrize("stage", [*Stage, "run"])
A, B = np.random.default_rng(0).uniform(-0.4, 0.4, (2, 8, 8)).astype(np.float32)


def run(change, stage, function, *arguments, **options):
    lowered = jax.jit(function, keep_unused=True, **options).lower(*arguments)
    if stage == "run":
        module = hlo.from_jax(lowered.compile(oracle.NO_LIBRARY_FUSIONS))
        with module.edit():
            change(module)
        return hlo.run(module, *arguments)
    with hlo.hooked(change, stage):
        executable = lowered.compile(oracle.NO_LIBRARY_FUSIONS)
    assert hlo.check(hlo.from_jax(executable)) == []
    return executable(*arguments)


def close(actual, expected):
    for one, other in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-6)


def named(module, scope):
    """The dot that was made under `jax.named_scope(scope)`."""
    (dot,) = (i for i in module.instructions("dot") if f"/{scope}/" in i.metadata.op_name)
    return dot


def dot(scope, left, right):
    with jax.named_scope(scope):
        return jnp.matmul(left, right)


UPDATES = {
    "dynamic-update-slice": lambda x, n: lax.dynamic_update_slice(x, B[:4, :4], (n, n)),
    "in-place fusion": lambda x, n: x.at[n].set(jnp.cos(lax.dynamic_index_in_dim(x, n)[0])),
    "scatter": lambda x, n: x.at[jnp.array([n, 7, 1])].add(1.0),
    "sort": lambda x, n: jnp.sort(x),
    "loop": lambda x, n: lax.fori_loop(0, n, lambda _, y: jnp.cos(y), x),
    "conditional": lambda x, n: lax.cond(n > 0, lambda y: y.at[n].set(1.0), jnp.sin, x),
    "bitcast": lambda x, n: x.reshape(-1).at[n].set(1.0).reshape(x.shape),
}


@hooked_and_run
@pytest.mark.parametrize("update", UPDATES)
def test_a_new_read_of_what_was_updated(update, stage):
    def program(a, b, n, edited=False):
        x = dot("old", a, a)
        return dot("reader", UPDATES[update](x, n), x if edited else b)

    def change(module):
        named(module, "reader").operand_ids[1] = named(module, "old").id

    close(run(change, stage, program, A, B, 2), program(A, B, 2, edited=True))


@hooked_and_run
def test_a_new_read_through_a_tuple_and_a_bitcast(stage):
    def program(a, b, n, edited=False):
        x = dot("old", a, a)
        return dot("reader", UPDATES["loop"](x, n), x if edited else b)

    def change(module):
        old = named(module, "old")
        (state,) = (i for i in module.users(old) if i.opcode == "tuple")
        index = module.operands(state).index(old)
        element = Instruction(opcode="get-tuple-element", tuple_index=index, shape=old.shape)
        with module.edit() as edit:
            view = edit.add(module.entry, element, [state])
            view = edit.add(module.entry, Instruction(opcode="bitcast", shape=old.shape), [view])
            named(module, "reader").operand_ids[1] = view.id

    close(run(change, stage, program, A, B, 2), program(A, B, 2, edited=True))


@in_both_stages
def test_a_new_read_of_a_donated_argument(stage):
    def program(a, b, edited=False):
        updated = a.at[3].set(1.0)
        return updated, dot("reader", updated, a if edited else b)

    def change(module):
        named(module, "reader").operand_ids[1] = module.parameters(module.entry)[0].id

    donated = jnp.array(A) + 0
    close(run(change, stage, program, donated, B, donate_argnums=0), program(jnp.array(A), B, True))
    assert donated.is_deleted() or oracle.VERSION < (0, 11)  # An older hook drops aliases.


@hooked_and_run
def test_a_new_read_of_a_loops_state_after_the_next_state_is_made(stage):
    def program(a, b, edited=False):
        def body(_, state):
            x, y = state
            next_x = dot("next", dot("old", x, b), b) + 1
            return next_x, dot("reader", next_x, x if edited else y)

        return lax.fori_loop(0, 3, body, (a, b))

    def change(module):
        named(module, "reader").operand_ids[1] = named(module, "old").operand_ids[0]

    close(run(change, stage, program, A, B), program(A, B, edited=True))


@hooked_and_run
def test_a_fusion_that_is_no_longer_elementwise(stage):
    def program(a, step=jnp.sin):
        return lax.fori_loop(0, 3, lambda _, x: step(x) * 2, a)

    def change(module):
        (sine,) = module.instructions("sine")
        sine.opcode, sine.dimensions = "reverse", [0]

    close(run(change, stage, program, A), program(A, lambda x: x[::-1]))


@hooked_and_run
def test_an_old_read_that_the_update_no_longer_waits_for(stage):
    def program(a, u, n, edited=False):
        x = dot("old", a, a)
        rows = dot("reader", dot("late", u, a), x)
        return lax.dynamic_update_slice(x, u if edited else rows, (n, 0)), rows

    def change(module):
        rows, u = named(module, "reader"), module.parameters(module.entry)[1]
        update = next(i for i in module.users(rows) if i.shape.dimensions == [8, 8])
        update.operand_ids[module.operands(update).index(rows)] = u.id
        named(module, "late").control_predecessor_ids.append(update.id)

    close(run(change, stage, program, A, B[:2], 2), program(A, B[:2], 2, edited=True))


@hooked_and_run
def test_an_update_that_is_given_an_argument_leaves_it_whole(stage):
    def change(module):
        with module.edit() as edit:
            edit.replace_uses(named(module, "old"), module.parameters(module.entry)[0])

    argument, loop = jnp.array(A) + 0, UPDATES["loop"]
    close(run(change, stage, lambda a, n: loop(dot("old", a, a), n), argument, 2), loop(A, 2))
    close(argument + 0, A)


@in_both_stages
def test_an_update_that_needs_no_copy_stays_in_place(stage):
    def program(a):
        return lax.scan(lambda x, _: (x @ a, x), a, None, length=5)[1]

    def stacked_copies(change):
        with hlo.hooked(change, stage):
            module = hlo.from_jax(jax.jit(lambda a: program(a)).lower(A).compile())
        return sum(i.shape.dimensions == [5, 8, 8] for i in module.instructions("copy"))

    assert stacked_copies(recipes.negate_dots) == stacked_copies(lambda module: None)


@in_both_stages
def test_a_sharded_program_keeps_its_shardings(stage):
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:2]), ("x",))
    rows = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))
    result = run(recipes.negate_dots, stage, lambda a, b: (a @ b, b), jax.device_put(A, rows), B)
    close(result, (-(A @ B), B))
    assert result[0].sharding.is_equivalent_to(rows, 2)


@settings(max_examples=12)
@given(
    st.lists(st.sampled_from(sorted(UPDATES)), min_size=3, max_size=3),
    st.lists(st.integers(0, 2), min_size=3, max_size=3),
    st.sampled_from([*Stage, "run"]),
)
def test_random_reads_inside_a_loop(updates, targets, stage):
    """Each step is made to read the loop's state, or an earlier step's result."""

    def program(a, b, n, edited=False):
        def body(_, x):
            made = [x]
            for k, update in enumerate(updates):
                other = made[min(targets[k], k)] if edited else b
                made.append(dot(f"step{k}", x, other))
                x = UPDATES[update](made[-1], n)
            return x

        return lax.fori_loop(0, n, body, a)

    def change(module):
        steps = [named(module, f"step{k}") for k in range(3)]
        made = [steps[0].operand_ids[0], *(step.id for step in steps)]
        for k, step in enumerate(steps):
            step.operand_ids[1] = made[min(targets[k], k)]

    # The cosine of a large product magnifies rounding, so both sides need the same dot kernels.
    edited = jax.jit(lambda *given: program(*given, edited=True)).lower(A, B, 2)
    close(run(change, stage, program, A, B, 2), edited.compile(oracle.NO_LIBRARY_FUSIONS)(A, B, 2))


def small_loop(x):
    """The CPU backend puts a loop as small as this inside a `call`."""
    return lax.fori_loop(0, 3, lambda _, y: jnp.cos(y), x)


def subtract_a_second_call(module):
    """Turns `small_loop(x) - y` into `small_loop(x) - small_loop(y)`."""
    (call,), y = module.instructions("call"), module.parameters(module.entry)[1]
    (state,), (result,) = module.operands(call), module.users(call)
    with module.edit() as edit:
        state = edit.add(module.entry, state, [module.operands(state)[0], y])
        again = edit.add(module.entry, call, [state])
        edit.replace_uses(y, edit.add(module.entry, result, [again]), keep=[state])


@hooked_and_run
def test_a_second_call_has_buffers_of_its_own(stage):
    x, y = A[0, :2], B[0, :2] + 2
    result = run(subtract_a_second_call, stage, lambda x, y: small_loop(x) - y, x, y)
    close(result, small_loop(x) - small_loop(y))


@hooked_and_run
def test_a_reverse_that_is_inserted_in_a_loop_reads_the_old_state(stage):
    def program(a, then=lambda x: x):
        return lax.fori_loop(0, 3, lambda _, x: then(jnp.sin(x)) * 2, a)

    def change(module):
        (sine,) = module.instructions("sine")
        reverse = Instruction(opcode="reverse", shape=sine.shape, dimensions=[0])
        with module.edit() as edit:
            edit.replace_uses(sine, edit.add(module.parent(sine), reverse, [sine]))

    a = np.random.default_rng(0).uniform(0.1, 1, (48, 48)).astype(np.float32)
    close(run(change, stage, program, a), program(a, lambda x: x[::-1]))


@hooked_and_run
def test_a_negated_cholesky_factor_keeps_its_column_major_layout(stage):
    def change(module):
        (call,) = module.instructions("custom-call")
        (factor,) = (user for user in module.users(call) if user.tuple_index == 0)
        assert factor.shape.layout.minor_to_major == [0, 1]
        shape = xla.ShapeProto(element_type=xla.PrimitiveType.F32, dimensions=[8, 8])
        with module.edit() as edit:
            negate = Instruction(opcode="negate", shape=shape)
            if stage is Stage.POST_SCHEDULER:
                negate = recipes.fused(edit, Instruction(opcode="negate", shape=factor.shape))
            edit.replace_uses(factor, edit.add(module.entry, negate, [factor]))

    matrix = A @ A.T + np.eye(8, dtype=np.float32)
    close(run(change, stage, jnp.linalg.cholesky, matrix), -np.linalg.cholesky(matrix))


def copies_and_result(change, stage, function, *arguments):
    with hlo.hooked(change, stage):
        executable = jax.jit(function).lower(*arguments).compile(oracle.NO_LIBRARY_FUSIONS)
    return len(hlo.from_jax(executable).instructions("copy")), executable(*arguments)


def read_and_update(a, b, n):
    x = dot("old", a, a)
    return dot("reader", x, b), lax.dynamic_update_slice(x, b[:2], (n, 0)), dot("other", b, b)


@in_both_stages
def test_a_new_control_edge_gets_no_copy(stage):
    def change(module):
        named(module, "old").control_predecessor_ids.append(named(module, "other").id)

    before, _ = copies_and_result(lambda _: None, stage, read_and_update, A, B, 2)
    after, result = copies_and_result(change, stage, read_and_update, A, B, 2)
    assert after == before
    close(result, read_and_update(A, B, 2))


@pytest.mark.parametrize(("delayed", "copies"), [("other", 0), ("reader", 1)])
def test_a_new_order_gets_a_copy_only_if_it_puts_a_read_after_an_update(delayed, copies):
    """The outer edit leaves the read and the update to the schedule alone, as XLA does on GPU."""

    def drop_the_copy(module):
        with module.edit() as edit:
            for copy in module.instructions("copy"):
                edit.replace_uses(copy, *module.operands(copy))
                edit.remove(copy)
            for each in module.instructions():
                each.control_predecessor_ids = []
            move(module, "reader", lambda ids: ids.index(named(module, "old").id) + 1)

    def move(module, scope, place):
        ids = module.message.schedule.sequences[module.entry.id].instruction_ids
        ids.remove(named(module, scope).id)
        ids.insert(place(ids), named(module, scope).id)

    def delay(module):
        assert module.instructions("copy") == []
        move(module, delayed, lambda ids: len(ids) - 1)

    with hlo.hooked(drop_the_copy, Stage.POST_SCHEDULER):
        count, result = copies_and_result(delay, Stage.POST_SCHEDULER, read_and_update, A, B, 2)
    assert count == copies
    close(result, read_and_update(A, B, 2))


OVERLAPPED = """
HloModule m, is_scheduled=true
ENTRY main {
  p = f32[4] parameter(0)
  zero = s32[] constant(0)
  one = f32[1] constant({1})
  x = f32[4] negate(p)
  start = (f32[4], f32[8]) all-gather-start(x), dimensions={0}, replica_groups={{0,1}}
  done = f32[8] all-gather-done(start)
  other = f32[4] sine(p)
  update = f32[4] dynamic-update-slice(x, one, zero)
  ROOT out = (f32[8], f32[4], f32[4]) tuple(done, other, update)
}
"""


@pytest.mark.parametrize(("overlapped", "copies"), [("other", 0), ("update", 1)])
def test_an_update_that_is_moved_into_a_collective_in_flight_gets_a_copy(overlapped, copies):
    """The CPU has no asynchronous collectives, so this module is not run."""
    original, module = hlo.from_text(OVERLAPPED), hlo.from_text(OVERLAPPED)
    with module.edit():
        ids = module.message.schedule.sequences[module.entry.id].instruction_ids
        ids.remove(moved := module.instruction(overlapped).id)
        ids.insert(ids.index(module.instruction("done").id), moved)
    insert_copies(module, original)
    readers = [module.users(copy)[0].name for copy in module.instructions("copy")]
    assert readers == ["update"] * copies
