"""`Module.origin`, on what the frameworks really write and on hand-made modules."""

import inspect

import pytest
from support import CHECKOUT, oracle
from support.oracle import jax, np

from xla_protos import ContentError, NotFoundError, hlo, xla
from xla_protos.hlo._queries.op_names import parse

DATA = CHECKOUT / "tests/costs/data"


@pytest.mark.parametrize(
    ("op_name", "expected"),
    [
        ("jit(f)/jit(main)/jvp(Net)/b1/jit(blk)/mlp/sin", ("Net/b1/mlp", "forward", "sin")),
        (
            "jit(f)/transpose(jvp(LM))/while/body/closed_call/attn/div",
            ("LM/attn", "backward", "div"),
        ),
        ("jit(f)/transpose(jvp(jit(log_softmax)))/mul", ("", "backward", "mul")),
        (
            "jit(f)/jvp(a/b)/vmap(c)/bhts,bshd->bthd/dot_general",
            ("a/b/c", "forward", "dot_general"),
        ),
        (
            "jit(f)/transpose(jvp(Net))/b0/jvp(Net)/b0/checkpoint/rematted_computation/mlp/cos",
            ("Net/b0/mlp", "recompute", "cos"),
        ),
        ("jit(f)/layers/0/mlp/0/add", ("layers/0/mlp/0", "", "add")),
        ("jit(f)/body/cond/while/cond/lt", ("body/cond", "", "lt")),
        ("jit(f)/Net/cond/branch_1_fun/shard_map/psum", ("Net", "", "psum")),
        ("jit(f)/jvp(a)/mul;jit(f)/b/add", ("a", "forward", "mul")),
        ("jit(f)/jvp(Net)/(a/dot:b/dot)", ("Net", "forward", "dot")),
        ("jit(f)/jvp(Net)/(a/sum:b/dot)", ("Net", "forward", "")),
        ("jit(f)/Net/reshape[sizes=(2, 3) name=a/b;c]", ("Net", "", "reshape")),
        ("jit(f)/Net/jit(relu)", ("Net", "", "")),
        ("jit(f)/Net/broadcast.30", ("Net", "", "")),
        ("forward.1/aten__add.7/aten__add", ("forward", "", "aten__add")),
        ("jit(f)/odd (scope/add", ("odd (scope", "", "add")),
    ],
)
def test_a_name_loses_jaxs_own_wrappers(op_name, expected):
    assert parse(op_name)[:3] == expected


def line_of(function, code):
    lines, first = inspect.getsourcelines(function)
    return first + next(number for number, line in enumerate(lines) if code in line)


def block(x):
    with jax.named_scope("mlp"):
        return jax.numpy.sin(x)


def net(params, x):
    with jax.named_scope("Net"):
        with jax.named_scope("first"):
            x = jax.checkpoint(block)(x * params["w"])
        with jax.named_scope("loop"):
            x, _ = jax.lax.scan(lambda x, _: (block(x), None), x, None, length=3)
    return x.sum()


@pytest.mark.parametrize("stage", [oracle.lowered, oracle.compiled])
def test_a_gradient_has_its_layers_phases_and_lines(stage):
    ones = np.ones((64, 64), np.float32)
    module = hlo.Module(stage(jax.grad(net), [{"w": ones}, ones]))
    origins = [module.origin(item) for item in module.instructions("cosine")]
    assert {each[1:4] for each in origins} == {
        ("Net/first/mlp", "recompute", "cos"),
        ("Net/loop/mlp", "forward", "cos"),
    }
    assert {each.frame[::2] for each in origins} == {(__file__, line_of(block, "sin"))}
    arguments = [module.origin(item)[1:3] for item in module.parameters(module.entry)]
    assert arguments == [("params['w']", "argument"), ("x", "argument")]


def test_only_what_is_differentiated_has_a_phase_in_a_training_step():
    def step(x):
        return jax.numpy.tanh(jax.grad(lambda x: block(block(x)).sum())(x))

    for function, phase in (step, ""), (jax.numpy.tanh, "forward"):
        module = hlo.Module(oracle.lowered(function, [np.ones(4, np.float32)]))
        assert module.origin(module.instructions("tanh")[0]).phase == phase


def test_tensorflow_and_torch_have_operations_and_numbered_arguments():
    for file, expected in {
        "tf_step": {("", "", "Tanh"), ("gradient_tape/matmul_1", "backward", "MatMul")},
        "torch_debug": {("", "", "aten__tanh"), ("", "", "aten__mm"), ("", "", "aten__add")},
    }.items():
        module = hlo.load(DATA / f"{file}.after.hlo.pb")
        found = {module.origin(item)[1:4] for item in module.instructions()}
        assert found >= {*expected, ("parameter 3", "argument", "")}
        assert not [each for each in found if "XLA_" in str(each) or "device_data" in str(each)]


def test_torchs_placeholder_is_no_name_inside_a_scope_either():
    module = hlo.load(DATA / "torch_debug.after.hlo.pb")
    first = module.parameters(module.entry)[0]
    first.metadata.op_name = "forward.1/xla__device_data"
    assert module.origin(first).layer == "parameter 0"


def test_a_fusion_with_no_metadata_takes_its_bodys():
    module = hlo.load(DATA / "fusion_without_source.hlo")
    origin = module.origin(module.instruction("kernel"))
    assert origin == (module.instruction("e"), "", "forward", "exp", ("/home/me/model.py", "", 7))


HAND_MADE = """HloModule m
sum {
  l = f32[] parameter(0)
  r = f32[] parameter(1)
  ROOT s = f32[] add(l, r)
}
two {
  p = f32[4] parameter(0)
  a = f32[4] sine(p), metadata={op_name="jit(f)/a/sin"}
  b = f32[4] cosine(p), metadata={op_name="jit(f)/b/cos"}
  ROOT both = (f32[4], f32[4]) tuple(a, b)
}
yes {
  y = f32[4] parameter(0)
  ROOT kept = f32[4] copy(y)
}
no {
  n = f32[4] parameter(0)
  ROOT also_kept = f32[4] copy(n)
}
ENTRY main {
  x = f32[4] parameter(0), metadata={op_name="x"}
  flag = pred[] parameter(1)
  relaid = f32[4] copy(x), metadata={op_name="x"}
  pair = (f32[4], f32[4]) fusion(relaid), kind=kLoop, calls=two, metadata={op_name="jit(f)/a/sin"}
  first = f32[4] get-tuple-element(pair), index=0
  second = f32[4] get-tuple-element(pair), index=1
  summed = (f32[4], f32[4]) all-reduce(first, second), to_apply=sum,
    metadata={op_name="jit(f)/a/psum"}
  named = (f32[4], f32[4]) all-reduce(x, x), to_apply=sum,
    metadata={op_name="jit(f)/Net/(c/psum:d/psum)" source_file="a.py:3,b.py:5"}
  start = ((f32[4], f32[4]), (f32[4], f32[4])) all-gather-start(first, second), dimensions={0}
  done = (f32[4], f32[4]) all-gather-done(start)
  chosen = f32[4] conditional(flag, second, second), true_computation=yes, false_computation=no
  expanded = f32[4] negate(first), metadata={op_name="negate.7"}
  finished = f32[4] abs(expanded), metadata={op_name="jit(f)/e/abs"}
  gathered = f32[4] all-gather(x), dimensions={0}, metadata={op_name="x"}
  used = f32[4] abs(gathered), metadata={op_name="jit(f)/g/abs"}
  left = f32[4] sine(x)
  right = f32[4] cosine(x)
  both = (f32[4], f32[4]) all-reduce(left, right), to_apply=sum,
    metadata={op_name="jit(f)/(l/sin:r/cos)"}
  late = f32[4] tanh(x)
  begun = ((f32[4], f32[4]), (f32[4], f32[4])) all-gather-start(x, late), dimensions={0},
    metadata={op_name="jit(f)/(s/sin:t/tanh)"}
  nameless = f32[4] exponential(x)
  returned = f32[4] copy(x)
  ROOT out = (f32[4], f32[4]) tuple(nameless, returned)
}"""


@pytest.mark.parametrize(
    ("name", "index", "layer"),
    [
        ("pair", [1], "b"),
        ("second", [], "b"),
        ("summed", [1], "b"),
        ("named", [1], "Net/d"),
        ("named", [], "Net"),
        ("done", [1], "b"),
        ("start", [0, 1], "b"),
        ("chosen", [], "b"),
        ("relaid", [], "a"),  # A copy of an argument is made for its reader.
        ("gathered", [], "g"),
        ("returned", [], "x"),
        ("expanded", [], "e"),
        ("left", [], "l"),  # Each takes the part of a combined collective that it feeds.
        ("right", [], "r"),
        ("late", [], "t"),
        ("flag", [], "parameter 1"),
        ("nameless", [], None),
    ],
)
def test_it_sees_through_what_xla_adds(name, index, layer):
    module = oracle.parse(HAND_MADE)
    origin = module.origin(module.instruction(name), index)
    assert (origin and origin.layer) == layer


def test_a_combined_collective_has_a_line_for_each_part():
    module = oracle.parse(HAND_MADE)
    frames = [module.origin(module.instruction("named"), [part]).frame for part in (0, 1)]
    assert frames == [("a.py", "", 3), ("b.py", "", 5)]


@pytest.mark.parametrize(
    ("lines", "frame"), [("a.py:3,b.py:5", None), ("a.py:3,a.py:3", ("a.py", "", 3))]
)
def test_a_whole_combined_collective_has_only_a_line_that_its_parts_share(lines, frame):
    module = oracle.parse(HAND_MADE.replace("a.py:3,b.py:5", lines))
    assert module.origin(module.instruction("named")).frame == frame


def test_edits_show_at_once():
    module = oracle.parse(HAND_MADE)
    second, held = module.instruction("second"), module.instruction("b").metadata
    assert module.origin(second).layer == "b"
    held.op_name = "jit(f)/renamed/cos"
    assert module.origin(second).layer == "renamed"
    held.op_name = ""
    assert module.origin(second).layer == "a"
    nameless = module.instruction("nameless")
    assert module.origin(nameless) is None
    nameless.metadata = xla.OpMetadata(op_name="jit(f)/new/exp")
    assert module.origin(nameless).layer == "new"
    returned = module.instruction("returned")
    assert module.origin(returned).layer == "x"
    with module.edit() as edit:
        edit.set_operands(returned, [nameless])
        assert module.origin(returned).layer == "new"


def test_a_wrong_index_or_instruction_is_refused():
    module = oracle.parse(HAND_MADE)
    with pytest.raises(ContentError, match=r"'pair' has no index \[2\]"):
        module.origin(module.instruction("pair"), [2])
    with pytest.raises(NotFoundError):
        module.origin(module.instruction("pair").clone())


def test_a_long_chain_and_a_cycle_end():
    items = [xla.HloInstructionProto(opcode="copy", id=n + 1, operand_ids=[n]) for n in range(9000)]
    source = xla.HloInstructionProto(opcode="iota", metadata=xla.OpMetadata(op_name="a/iota"))
    entry = xla.HloComputationProto(instructions=[source, *items])
    module = hlo.Module(xla.HloModuleProto(computations=[entry]))
    assert {module.origin(item).layer for item in reversed(module.instructions())} == {"a"}
    module.instruction(1).operand_ids = [2]
    assert module.origin(module.instruction(2)) is None


NAMELESS_PRODUCT = """
HloModule m
product {{
  a = f32[2,2] parameter(0)
  b = f32[2,2] parameter(1)
  ROOT dot = f32[2,2] dot(a, b), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}}
}}
ENTRY e {{
  x = f32[2,2] parameter(0)
  value = f32[2,2] sine(x), metadata={{op_name="jit(f)/jvp(a)/sin"}}
  other = f32[2,2] cosine(x), metadata={{op_name="jit(f)/{operand}/cos"}}
  fusion = f32[2,2] fusion(value, other), kind=kCustom, calls=product
  ROOT reader = f32[2,2] add(x, fusion), metadata={{op_name="jit(f)/{reader}/add"}}
}}"""


@pytest.mark.parametrize("name", ["fusion", "dot"])
@pytest.mark.parametrize(
    ("operand", "reader", "layer"),
    [
        ("transpose(jvp(b))", "optimizer", None),
        ("transpose(jvp(b))", "transpose(jvp(c))", "c"),
        ("jvp(b)", "jvp(c)", "c"),
    ],
)
def test_a_nameless_gradient_is_not_put_down_to_the_optimizer(name, operand, reader, layer):
    module = oracle.parse(NAMELESS_PRODUCT.format(operand=operand, reader=reader))
    origin = module.origin(module.instruction(name))
    assert (origin and origin.layer) == layer
