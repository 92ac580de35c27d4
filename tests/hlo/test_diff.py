"""What `hlo.diff` reports, on modules made by hand and by XLA."""

import cProfile
import pstats
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from support import CHECKOUT, oracle, python
from support.graphs import RANDOMS, build, disguised, random_module

from xla_protos import ContentError, Difference, hlo, literals, xla


def lines(left, right):
    return sorted(map(str, hlo.diff(build(*left), build(*right))))


def inserted(module, wanted, opcode="copy"):
    """Returns a copy with an instruction after each wanted one, and how many users those had."""
    made, users = module.message.clone(), 0
    for body in made.proto.computations:
        top = max(item.id for item in body.instructions)
        targets = [item for item in body.instructions if wanted(item)]
        new = {item.id: top + 1 + offset for offset, item in enumerate(targets)}
        for item in body.instructions:
            users += not new.keys().isdisjoint(item.operand_ids)
            item.operand_ids[:] = [new.get(number, number) for number in item.operand_ids]
        body.root_id = new.get(body.root_id, body.root_id)
        for item in targets:
            body.instructions.add(
                opcode=opcode, id=new[item.id], shape=item.shape, operand_ids=[item.id]
            )
            if body.id in made.proto.schedule.sequences:
                order = made.proto.schedule.sequences[body.id].instruction_ids
                order.insert(order[:].index(item.id) + 1, new[item.id])
    return disguised(hlo.Module(made), random.Random(0)), users


def kinds(left, right):
    return Counter(change.kind for change in hlo.diff(left, right))


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        (
            ["r exp a; a neg x; x parameter"],
            ["r exp a; a abs x; x parameter"],
            ["changed abs a: opcode: 'neg' -> 'abs'"],
        ),
        (
            ["r exp x; x parameter"],
            ["n neg r; r exp x; x parameter"],
            ["added neg n: root: 'r' -> 'n'"],
        ),
        (
            ["n neg r; r exp x; x parameter"],
            ["s exp x; x parameter"],
            ["changed exp r -> s: root: 'n' -> 's'", "removed neg n"],
        ),
        (
            ["r add a b; a iota; b iota"],
            ["r add a a; a iota"],
            ["changed add r: operand_ids[1]: 'b' -> 'a'", "removed iota b"],
        ),
        (
            ["r add a b; a iota; b rng"],
            ["r add a b; a iota ^b; b rng"],
            ["changed iota a: control_predecessor_ids: [] -> ['b']"],
        ),
        (
            ["r fusion @1", "s exp t; t iota"],
            ["r fusion @1", "s exp n; n neg t; t iota"],
            ["added neg n", "changed exp s: operand_ids[0]: 't' -> 'n'"],
        ),
        (
            ["r map a @1; a call @1", "x iota"],
            ["r map a @2; a call @1", "x iota", "y rng"],
            ["added rng y", "changed map r: called_computation_ids[0]: 'c1' -> 'c2'"],
        ),
        (
            ["r reduce x @1; x iota", "s add"],
            ["f fusion x @1; x iota", "r reduce @2", "s add"],
            [
                "added reduce r",
                "changed fusion r -> f: opcode: 'reduce' -> 'fusion';"
                " called_computation_ids[0]: 'c1' -> 'c1'",
            ],
        ),
        (["r iota", "s exp t; t iota"], ["r iota", "s exp t; t iota; u rng"], ["added rng u"]),
    ],
)
def test_small_changes_read_as_made(left, right, expected):
    assert lines(left, right) == expected


def test_a_loop_is_followed_though_all_around_it_changed():
    left = build("r abs a; a exp w; w while x @1; x iota", "s exp t; t parameter")
    right = build(
        "r add b c; b log c; c neg w; w while y @1; y rng z; z rng", "s log t; t parameter"
    )
    right.instruction("w").shape.dimensions[0] = 3
    found = [str(change) for change in hlo.diff(left, right)]
    assert "changed log s: opcode: 'exp' -> 'log'" in found
    assert not any("parameter" in line for line in found)


def test_an_unchanged_computation_may_call_one_that_moved_or_changed():
    left = build("r while @1 @2", "x iota", "y rng")
    right = hlo.Module(left.message.clone())
    right.message.computations.reverse()
    assert hlo.diff(left, right) == []
    right.instruction("y").shape.dimensions[0] = 3
    (change,) = hlo.diff(left, right)
    assert str(change) == "changed rng y: shape.dimensions[0]: 2 -> 3"


def test_a_change_holds_live_instructions_and_differences():
    left, right = build("r exp x; x parameter"), build("s exp x; x parameter")
    right.instruction("s").shape.dimensions[0] = 3
    (change,) = hlo.diff(left, right)
    assert change.kind == "changed"
    assert change.differences == [Difference("shape.dimensions[0]", 2, 3)]
    assert left.operands(change.left) == [left.instruction("x")]
    change.right.shape.dimensions[0] = 2
    assert hlo.diff(left, right) == []


def test_the_module_itself_is_one_change():
    left, right = (build("r add a b; a iota; b rng").message for _ in range(2))
    left.proto.schedule.sequences[1].instruction_ids[:] = [1001, 1002, 1000]
    right.proto.schedule.sequences[1].instruction_ids[:] = [1002, 1001, 1000]
    right.proto.input_output_alias.entries.add(parameter_number=1)
    (change,) = hlo.diff(hlo.Module(left), hlo.Module(right))
    assert change[:3] == ("changed", None, None)
    assert change.differences[0].path == "input_output_alias"
    assert change.differences[1:] == [Difference("computations['c0'].schedule[0]", "a", "b")]


def test_a_line_is_short_and_safe_for_a_terminal():
    left, right = build("r constant"), build("\x1b[2J constant")
    left.instructions()[0].literal = xla.LiteralProto(s32s=[1] * 100)
    right.instructions()[0].literal = xla.LiteralProto(s32s=[2] * 100)
    (change,) = hlo.diff(left, right)
    assert len(change.differences) == 100
    assert str(change).startswith(r"changed constant r -> \x1b[2J: literal.s32s[0]: 1 -> 2; ")
    assert str(change).endswith("; and 96 more")


def test_a_long_value_is_shown_where_it_differs():
    left, right = build("r custom-call"), build("r custom-call")
    for module, digit in (left, b"1"), (right, b"2"):
        config = b'{"a":"%s","rate":%s,"z":"%s"}' % (b"x" * 900, digit, b"y" * 900)
        module.set_config(module.instruction("r"), config)
    right.instruction("r").literal = xla.LiteralProto(s32s=list(range(1000)))
    line = str(*hlo.diff(left, right))
    assert len(line) < 250
    assert line.index('"rate":1') < line.index('"rate":2')


def test_a_constant_that_is_stored_as_bytes_is_shown_as_numbers():
    left, right = build("r constant"), build("r constant")
    values = np.ones(1000, np.float16)
    left.instruction("r").literal = literals.from_numpy(values)
    values[700] = 2.5
    right.instruction("r").literal = literals.from_numpy(values)
    assert str(*hlo.diff(left, right)) == "changed constant r: literal.f16s[700]: 1.0 -> 2.5"


def calls_made(function, *arguments):
    profile = cProfile.Profile()
    profile.runcall(function, *arguments)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("last_operand", ["p0", "extra"])
def test_work_is_linear_around_an_instruction_with_many_operands_and_users(last_operand):
    def module(size, opcode, last):
        operands, users = (" ".join(f"{prefix}{n}" for n in range(size)) for prefix in "pu")
        rows = [f"p{n} parameter{n}; u{n} get-tuple-element wide" for n in range(size)]
        made = build(
            f"r tuple {users}; wide {opcode} {operands} {last}; extra {opcode};" + ";".join(rows)
        )
        for n in range(size):
            made.instruction(f"u{n}").tuple_index = n
        return made

    def work(size):
        left, right = module(size, "tuple", "p0"), module(size, "all-reduce", last_operand)
        assert len(hlo.diff(left, right)) <= size + 4
        return calls_made(hlo.diff, left, right)

    assert work(400) < 5 * work(100)


@given(RANDOMS)
def test_any_two_modules_are_accounted_for(rng):
    left, right = random_module(rng), random_module(rng)
    changes = hlo.diff(left, right)
    counts = Counter(change.kind for change in changes)
    assert counts["added"] - counts["removed"] == len(right.instructions()) - len(
        left.instructions()
    )
    assert bool(changes) == (hlo.fingerprint(left) != hlo.fingerprint(right))
    assert all(change.differences for change in changes if change.kind == "changed")
    assert "fingerprint" not in str(changes)


def test_depth_needs_no_recursion():
    chain = [f"n{at} neg n{at + 1}" for at in range(1500)] + ["n1500 iota"]
    for module in build(";".join(chain)), build(";".join(["r rng", *chain])):
        other, _ = inserted(module, lambda item: item.name == "n700")
        assert kinds(module, other) == {"added": 1, "changed": 1}
    calls = [f"r call @{at + 1}" for at in range(1200)]
    assert lines([*calls, "r iota"], [*calls, "r iota; s rng"]) == ["added rng s"]


def step(weights, x):
    """The gradient of identical layers that share their weights, so that nothing marks a layer."""
    jax = oracle.jax

    def loss(weights):
        y = x
        for _ in range(5):
            y = y + jax.nn.softmax(y @ y.T / 4) @ jax.nn.gelu(y @ weights)
        return y.sum()

    return jax.grad(loss)(weights)


@pytest.fixture(scope="module", params=[oracle.lowered, oracle.compiled])
def model(request):
    return hlo.Module(request.param(step, oracle.NETWORK_ARGUMENTS))


@pytest.mark.parametrize("opcode", ["copy", "negate"])
def test_one_insertion_is_one_addition_and_its_users(model, opcode):
    for target in random.Random(0).sample(model.instructions(), 4):
        other, users = inserted(model, lambda item, name=target.name: item.name == name, opcode)
        assert kinds(model, other) == Counter(added=1, changed=users)
        is_root = model.root(model.parent(target)).name == target.name
        assert kinds(other, model) == Counter(removed=1, changed=users + is_root)


def test_an_insertion_after_every_dot(model):
    other, users = inserted(model, lambda item: item.opcode == "dot")
    dots = sum(item.opcode == "dot" for item in model.instructions())
    assert dots > 10
    assert kinds(model, other) == Counter(added=dots, changed=users)


def test_a_trip_through_xla_changes_nothing(model):
    loaded = oracle.jaxlib_hlo.HloModule.from_serialized_hlo_module_proto(
        model.message.encode_to_vec()
    )
    back = xla.HloModuleProto.decode(loaded.as_serialized_hlo_module_proto())
    assert hlo.diff(model, hlo.Module(back)) == []


def test_what_xla_does_not_see_is_no_change():
    before = hlo.Module(oracle.compiled())
    after = hlo.Module(before.message.clone())
    loops = [item for item in after.instructions() if item.opcode == "while"]
    assert loops
    for loop in loops:
        after.set_config(loop, after.config(loop))
    for computation in after.computations():
        computation.program_shape, computation.is_fusion_computation = None, False
    assert hlo.diff(before, after) == []
    for loop in loops:  # XLA prints a config as it is spelled.
        after.set_config(loop, before.backend_config(before.instruction(loop.name)))
    assert oracle.text_of(after.message) == oracle.text_of(before.message)


@oracle.needs(0, 10, 2)
def test_renaming_the_body_of_a_shard_map_is_a_change():
    jax = oracle.jax
    mesh, spec = jax.sharding.Mesh(jax.devices(), "x"), jax.sharding.PartitionSpec("x")
    mapped = jax.shard_map(jax.numpy.sin, mesh=mesh, in_specs=spec, out_specs=spec)
    before, after = (hlo.Module(oracle.lowered(mapped, [np.ones(8)])) for _ in range(2))
    (body,) = [each for each in after.computations() if "sdy.manual" in each.name]
    body.name = "body"
    (change,) = hlo.diff(before, after)
    assert [difference.path for difference in change.differences] == ["computations['body'].name"]


def test_the_example_names_the_pass(tmp_path):
    program = "def f(x): return x @ (x + 1).T\njax.jit(f).lower(np.ones((4, 8), 'f')).compile()"
    oracle.dump(tmp_path, "--xla_dump_hlo_as_proto --xla_dump_hlo_pass_re=.*", program)
    out = python(CHECKOUT / "examples" / "which_pass.py", tmp_path, "jit_f", "dot").stdout
    (line,) = [line for line in out.splitlines() if "contracting_dimensions[0]: 0 -> 1" in line]
    assert line.startswith("'transpose-folding': changed dot ")


@pytest.mark.parametrize("other", ["{...}", "{1, 2}"])
def test_an_elided_constant_equals_another_only_on_request(other):
    left, right = (
        hlo.from_text(f"ENTRY e {{ c = f32[2] constant({value}) ROOT n = f32[2] negate(c) }}")
        for value in ("{...}", other)
    )
    for pair in (left, right), (right, left):
        assert list(map(str, hlo.diff(*pair))) == [
            "changed constant c: literal: elided, so not compared"
        ]
        assert hlo.diff(*pair, skip_elided=True) == []
    with pytest.raises(ContentError, match=r"elided.*xla_dump_large_constants.*skip_elided=True"):
        hlo.fingerprint(left)
    is_same = hlo.fingerprint(left, skip_elided=True) == hlo.fingerprint(right, skip_elided=True)
    assert is_same == (other == "{...}")
