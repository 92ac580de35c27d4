"""Random series of steps, plain edits, copies between modules and exceptions."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.programs import STYLES, answers, op, program, tuple_of

from xla_protos import ContentError, hlo


class Failure(Exception):
    pass


def take_step(module, edit, random, other):
    computation = random.choice(module.computations())
    items = [item for item in computation.instructions if item.opcode != "tuple"]
    item, a, b = (random.choice(items) for _ in range(3))
    callee = random.choice([c for c in module.computations() if len(module.parameters(c)) == 1])
    body = module.computations()[0] if computation is module.entry else None
    arity = len(item.operand_ids)

    def fuse():
        if body and len(module.parameters(body)) == 1:
            ids = [edit.add_computation(body).id]
            edit.add(
                computation, op("fusion", fusion_kind="kLoop", called_computation_ids=ids), [a]
            )

    def call():
        if callee is not module.entry and not callee.is_fusion_computation:
            edit.add(computation, op("call", called_computation_ids=[callee.id]), [a])

    def set_outputs():
        outputs = random.choices(module.entry.instructions[:], k=random.randrange(1, 3))
        edit.set_root(edit.add(module.entry, tuple_of(outputs), outputs))

    def depends(reader, needed):
        inputs = module.operands(reader) + module.control_predecessors(reader)
        return reader.proto is needed.proto or any(depends(each, needed) for each in inputs)

    def rewire():
        if any(depends(operand, item) for operand in [a, b][:arity]):
            with pytest.raises(ContentError, match="cycle"):
                edit.set_operands(item, [a, b][:arity])
        elif not random.randrange(3):
            item.operand_ids = [a.id, b.id][:arity]
        else:
            edit.set_operands(item, [a, b][:arity])

    def copy_from_other():
        original = random.choice(other.instructions("fusion", "call", "constant", "add"))
        operands = random.choices([a, b], k=len(original.operand_ids))
        edit.add(computation, original, operands, from_module=other)

    def edit_inside_a_shape():
        if module.shape(item).layout:
            module.shape(item).layout.memory_space = random.randrange(2)

    def edit_inside_a_literal():
        random.choice(
            module.instructions("constant") or [op("constant")]
        ).proto.literal.f32s.reverse()

    def inner_block_that_fails():
        before = module.message.encode_to_vec()
        with suppress(Failure), module.edit() as inner:
            take_step(module, inner, random, other)
            raise Failure
        assert module.message.encode_to_vec() == before

    refusable = [
        lambda: edit.replace_uses(item, a),
        lambda: edit.replace_uses(item, edit.add(computation, op("add"), [item, a])),
        lambda: edit.remove(item),
        lambda: edit.remove_computation(computation),
    ]
    step = random.choice(
        [
            *refusable,
            *(fuse, set_outputs, rewire, rewire, inner_block_that_fails),
            *(copy_from_other, edit_inside_a_shape, edit_inside_a_literal),
            lambda: edit.add_computation(other.entry, from_module=other),
            lambda: edit.add(computation, item) if item.opcode == "fusion" else None,
            lambda: edit.add(computation, op("add", item.name), [a, b]),
            lambda: edit.add(module.entry, op("parameter")),
            lambda: edit.set_root(item),
            lambda: edit.add_computation(callee) if callee is not module.entry else None,
        ]
    )
    try:
        call() if not random.randrange(9) else step()
    except ContentError as error:
        assert step in refusable or "cycle" in str(error)  # noqa: PT017


@given(st.sampled_from(list(STYLES)), st.booleans(), st.randoms(use_true_random=True))
def test_any_series_leaves_a_module_that_xla_loads_or_changes_nothing(style, scheduled, random):
    from support import oracle

    module = program(style if oracle.VERSION >= (0, 7, 2) else "small", scheduled)
    other = program(random.choice(list(STYLES)))
    untouched = other.message.clone()
    for _ in range(4):
        before, fails = module.message.encode_to_vec(), random.random() < 0.3
        with suppress(Failure), module.edit() as edit:
            for _ in range(random.randrange(10)):
                take_step(module, edit, random, other)
            if fails:
                raise Failure
        assert not fails or module.message.encode_to_vec() == before
        assert answers(module) == answers(hlo.Module(module.message.clone()))
        assert hlo.check(module) == []
        for computation in module.computations():
            assert computation.program_shape.result == module.root(computation).shape
        assert module.root(module.entry).name in oracle.text_of(module.message)
    assert other.message == untouched


def evaluate(module, item, arguments):
    """Computes an instruction of `program()`, or one that `take_step` adds, with NumPy."""
    operands = [evaluate(module, each, arguments) for each in module.operands(item)]
    match item.opcode:
        case "parameter":
            return arguments[item.parameter_number]
        case "constant":
            return np.float32(item.literal.f32s)
        case "call" | "fusion":
            return evaluate(module, module.root(*module.called_computations(item)), operands)
        case "tuple":
            return operands
    return getattr(np, item.opcode.replace("negate", "negative"))(*operands)


@settings(max_examples=settings().max_examples // 4)
@given(st.sampled_from(list(STYLES)), st.booleans(), st.randoms(use_true_random=True))
def test_a_module_runs_as_its_graph_says_after_any_series(style, scheduled, random):
    from support import oracle

    if oracle.VERSION < (0, 10, 2):
        pytest.skip("needs JAX's hook")
    module, other = program(style, scheduled), program()
    with module.edit() as edit:
        for _ in range(random.randrange(12)):
            take_step(module, edit, random, other)
    count = len(module.parameters(module.entry))
    arguments = list(np.random.default_rng(0).uniform(-1, 1, (count, 2)).astype(np.float32))
    expected = oracle.jax.tree.leaves(evaluate(module, module.root(module.entry), arguments))
    try:
        results = hlo.run(module, *arguments)
    except ContentError:  # XLA allows no dead code in a fusion.
        fused = [i for i in module.instructions() if module.parent(i).is_fusion_computation]
        assert any(not module.users(i) and i is not module.root(module.parent(i)) for i in fused)
    else:
        np.testing.assert_allclose(results, expected, rtol=1e-5, atol=1e-6)
