"""Random edits of random compiled programs compute what the edited graph says.

The programs have loops, branches, updates in place, column-major arrays and a donated argument.
The reference is XLA itself, which compiles the edited graph from scratch, with its own copies.
"""

from contextlib import suppress
from random import Random

import pytest
from support import oracle

if oracle.VERSION < (0, 10, 2):
    pytest.skip("needs JAX's hook", allow_module_level=True)

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given, settings
from jax import lax
from jax.extend.xla import PipelineStage
from support.graphs import RANDOMS
from support.recipes import recipes

from xla_protos import ContentError, hlo, xla

Instruction = xla.HloInstructionProto


def random_function(random, depth):
    """Returns a function of two matrices and an index, which returns two matrices."""
    steps = [
        lambda x, y, n: jnp.sin(x) - y / 2,
        lambda x, y, n: x @ y / len(x),
        lambda x, y, n: x.T,
        lambda x, y, n: lax.dynamic_update_slice(x, y[:2, :2], (n, n)),
        lambda x, y, n: x.at[n].set(jnp.cos(x[n] + y[0])),
        lambda x, y, n: x.reshape(-1).at[n].set(y[1, 1]).reshape(x.shape),
        lambda x, y, n: x.at[jnp.array([n, 0])].add(y[:2]),
        lambda x, y, n: jnp.sort(x),
        lambda x, y, n: lax.linalg.triangular_solve(jnp.sin(x) / 8, y, unit_diagonal=True),
    ]
    if depth:
        one, other, body = (random_function(random, depth - 1) for _ in range(3))
        steps += [
            lambda x, y, n: lax.cond(n > 0, one, other, x, y, n)[0],
            lambda x, y, n: lax.fori_loop(0, 2, lambda i, state: body(*state, i), (x, y))[0],
            lambda x, y, n: sum(lax.fori_loop(0, n, lambda i, state: one(*state, i), (x, y))),
        ] * 3
    plan = [(random.choice(steps), random.randrange(k), random.randrange(k)) for k in (2, 3, 4)]
    second = random.randrange(4)

    def function(x, y, n):
        values = [x, y]
        for step, left, right in plan:
            values.append(step(values[-1 - left // 2], values[right], n))
        return values[-1], values[second]

    return function


def edit_at_random(module, random, size):
    """Makes one change, in any computation. Some changes are refused, and some are none."""

    def is_matrix(item):
        return item.shape.dimensions == [size, size] and item.shape.element_type.name == "F32"

    def is_fused(item):
        return any(caller.opcode == "fusion" for caller in module.callers(module.parent(item)))

    closed = [module.parent(scatter) for scatter in module.instructions("scatter")]
    matrices = [i for i in module.instructions() if is_matrix(i) and module.parent(i) not in closed]
    loose = [each for each in matrices if not is_fused(each)]
    target = random.choice(random.choice([matrices, loose]))
    computation = module.parent(target)
    twins = [each for each in computation.instructions if each.shape == target.shape]

    def rewire():
        if users := module.users(target):
            operands = module.operands(user := random.choice(users))
            operands[operands.index(target)] = random.choice(twins)
            edit.set_operands(user, operands)

    def insert_a_reverse():
        new = Instruction(opcode="reverse", shape=target.shape, dimensions=[0])
        new = new if is_fused(target) else recipes.fused(edit, new)
        edit.replace_uses(target, edit.add(computation, new, [target]))

    def bypass():
        if inputs := [each for each in module.operands(target) if each in twins]:
            edit.replace_uses(target, inputs[0])
            edit.remove(target)

    def repeat_with_other_operands():
        operands = [random.choice(twins) if x in twins else x for x in module.operands(target)]
        if operands:
            edit.replace_uses(random.choice(twins), edit.add(computation, target, operands))

    def drop_control_edges():
        for each in computation.instructions:
            each.control_predecessor_ids = []

    def add_a_control_edge():
        later = random.choice(twins)
        operands = module.operands(later)
        edit.set_operands(later, [*operands, target])  # Refuses a cycle.
        edit.set_operands(later, operands)
        later.control_predecessor_ids = {*later.control_predecessor_ids, target.id}

    def shuffle_the_schedule():
        if (schedule := module.message.schedule) and computation.id in schedule.sequences:
            # The block mends an order that an edge forbids.
            random.shuffle(schedule.sequences[computation.id].instruction_ids)

    changes = [insert_a_reverse, rewire, rewire, bypass, repeat_with_other_operands]
    changes += [drop_control_edges, add_a_control_edge, shuffle_the_schedule]
    if is_fused(target):  # XLA allows no dead code there.
        changes = [insert_a_reverse]
    with suppress(ContentError), module.edit() as edit:
        random.choice(changes)()


def undo_compilation(module):
    """Turns fusions into calls, and takes out all that depends on where an array is stored."""
    module.message.schedule = module.message.input_output_alias = None

    def then(value, opcode, sizes, **fields):
        shape = xla.ShapeProto(element_type=value.shape.element_type, dimensions=sizes)
        return edit.add(
            module.parent(value), Instruction(opcode=opcode, shape=shape, **fields), [value]
        )

    with module.edit() as edit:
        for each in module.instructions():
            each.control_predecessor_ids = []
            if each.opcode == "fusion":
                each.opcode, each.fusion_kind, each.backend_config = "call", "", b""
        for bitcast in module.instructions("bitcast"):
            (value,), sizes = module.operands(bitcast), bitcast.shape.dimensions[:]
            if value.shape.element_type != bitcast.shape.element_type:
                bitcast.opcode = "bitcast-convert"
                continue
            order = value.shape.layout.minor_to_major[::-1]
            value = then(
                value, "transpose", [value.shape.dimensions[n] for n in order], dimensions=order
            )
            order = bitcast.shape.layout.minor_to_major[::-1]
            value = then(value, "reshape", [sizes[n] for n in order])
            bitcast.opcode, bitcast.dimensions = "transpose", np.argsort(order).tolist()
            bitcast.operand_ids = [value.id]


def try_edits(where, random):
    size = random.choice([4, 24])  # The CPU backend compiles a small loop as one kernel.
    matrices = np.random.default_rng(0).uniform(-1, 1, (2, size, size)).astype(np.float32)
    arguments, originals, seed = (*matrices, np.int32(2)), [], random.random()

    def change(module):
        originals.append(hlo.Module(module.message.clone()))
        same_every_time = Random(seed)
        with module.edit():
            for _ in range(same_every_time.randint(1, 8)):
                edit_at_random(module, same_every_time, size)

    function = random_function(random, random.randint(1, 2))
    lowered = jax.jit(function, donate_argnums=0, keep_unused=True).lower(*arguments)
    on_device = [jnp.array(each) + 0 for each in arguments]
    if where == "run":
        change(module := hlo.from_jax(lowered.compile(oracle.NO_LIBRARY_FUSIONS)))
        actual = hlo.run(module, *on_device)
    else:
        with hlo.hooked(change, where):
            actual = lowered.compile(oracle.NO_LIBRARY_FUSIONS)(*on_device)
    change(reference := originals.pop())
    undo_compilation(reference)
    expected = oracle.execute(reference.message, *arguments)
    np.testing.assert_allclose(actual, [result for (result,) in expected], rtol=1e-3, atol=1e-3)
    np.testing.assert_array_equal(on_device[1], matrices[1])


@pytest.mark.parametrize("where", [*PipelineStage, "run"])
@settings(max_examples=settings().max_examples // 10)
@given(RANDOMS)
def test_an_edited_program_computes_what_its_graph_says(where, random):
    try_edits(where, random)
