"""What `diff --hlo` and `diff --hlo --summary` say about real changes to a program."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import containers, oracle, programs, samples

from xla_protos import hlo, save, xla

jax = oracle.jax
P = jax.sharding.PartitionSpec
PAGE_LINES, PAGE_WIDTH = 45, 200
PARAMS = {name: np.ones((8, 16), np.float32) for name in "abc"}


def compiled_step(rate=0.1, donate=0, spec=("x",), params=PARAMS):
    def step(params, batch):
        return {name: value - rate * batch.sum() for name, value in params.items()}

    sharding = jax.sharding.NamedSharding(jax.sharding.Mesh(jax.devices(), ("x",)), P(*spec))
    jitted = jax.jit(step, in_shardings=sharding, out_shardings=sharding, donate_argnums=donate)
    return hlo.from_jax(jitted.lower(params, np.ones((8, 16), np.float32)).compile())


RATE_LINE = f"test_summary.py:{compiled_step.__code__.co_firstlineno + 2}"


@pytest.fixture
def diff(command):
    def diff(left, right, *options):
        save(left.message, "a.hlo_module.pb")
        save(right.message, "b.hlo_module.pb")
        status, out, err = command("diff", "--hlo", *options, "a.hlo_module.pb", "b.hlo_module.pb")
        assert status == (1 if out else 0), err
        return [line.strip() for line in out.splitlines()], err

    return diff


@pytest.fixture
def summary(diff):
    return lambda left, right: diff(left, right, "--summary")[0]


def test_equal_modules_have_no_summary(summary):
    assert summary(programs.program("small"), programs.program("wide")) == []


def test_a_new_constant_is_one_line_with_both_values_and_its_user(summary, diff):
    before, after = compiled_step(0.1), compiled_step(0.003)
    (line,) = (line for line in summary(before, after) if "0.003" in line)
    assert line.endswith(f"{RATE_LINE}: literal: 0.1 -> 0.003")
    for line in diff(before, after)[0]:
        assert line.startswith("changed constant ")
        assert " f32[] at " in line
        assert line.endswith(f"{RATE_LINE}: literal: 0.1 -> 0.003")


@pytest.mark.parametrize("value", [1e-06, -0.0003, 1.8666667, 3.4028235e38, 1e-45, float("inf")])
def test_an_element_of_a_large_constant_has_only_the_digits_of_a_float32(summary, value):
    def scaled(last):
        weights = np.float32([*range(15), last])
        return hlo.from_jax(jax.jit(lambda x: x * weights).lower(weights))

    assert summary(scaled(0.1), scaled(value))[3].endswith(f"f32s[15]: 0.1 -> {value}")


def test_equal_changes_are_counted(summary):
    before, after = programs.chain(50), programs.chain(50)
    for instruction in after.instructions("add"):
        instruction.opcode = "multiply"
    lines = summary(before, after)
    assert "add: 50 -> 0 (-50)" in lines
    assert "multiply (50): opcode: 'add' -> 'multiply'" in lines


def test_a_constant_is_shown_without_numpy_too(summary, monkeypatch):
    monkeypatch.delattr("xla_protos.literals", raising=False)
    monkeypatch.delitem(sys.modules, "xla_protos.literals", raising=False)
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    after = programs.program()
    after.instruction("c").literal.f32s[1] = 5
    assert "constant (1): literal.f32s[1]: 3.0 -> 5.0" in summary(programs.program(), after)


def test_donation_comes_first(summary):
    donating, keeping = compiled_step(), compiled_step(donate=())
    lines = summary(donating, keeping)
    assert lines[1] == "3 arguments are no longer donated, such as params['a']"
    assert not any("input_output_alias" in line for line in lines)
    assert summary(keeping, donating)[1].startswith("3 arguments are now donated")


def test_a_new_sharding_is_named_with_its_argument(summary):
    lines = summary(compiled_step(), compiled_step(spec=()))
    assert lines[1] == (
        "4 arguments are sharded differently, such as params['a']:"
        " split 8x1 on 0,1,2,3,4,5,6,7 -> replicated"
    )
    assert any(line.startswith("3 results are sharded differently") for line in lines)
    assert any(re.fullmatch(r"all-reduce: \d runs?, \d+ bytes -> none", line) for line in lines), (
        lines
    )


def test_an_inserted_argument_shifts_no_other(summary):
    more = compiled_step(params={"_new": np.ones(8, np.int32), **PARAMS})
    about_arguments = [line for line in summary(compiled_step(), more) if " argument" in line]
    assert about_arguments == ["1 argument is new: params['_new']: s32[8]"]


def test_another_encoding_of_a_sharding_is_no_change(summary):
    before, after = programs.program(), programs.program()
    tiled = {"type": xla.OpSharding.Type.OTHER, "tile_assignment_dimensions": [2]}
    before.instruction("x").sharding = xla.OpSharding(**tiled, tile_assignment_devices=[0, 1])
    after.instruction("x").sharding = xla.OpSharding(
        **tiled, iota_reshape_dims=[2], iota_transpose_perm=[0]
    )
    assert before.message != after.message
    assert summary(before, after) == []


def test_a_change_of_the_module_alone_is_shown(summary):
    after = programs.program()
    after.message.input_output_alias.entries[0].kind = xla.Kind.MUST_ALIAS
    assert summary(programs.program(), after)[1].endswith("MAY_ALIAS -> MUST_ALIAS")


def test_no_line_of_the_full_diff_has_a_long_value_whole(diff):
    before, after = programs.program(), programs.program()
    for module, last in (before, 1), (after, 2):
        constant = module.instruction("c")
        constant.literal = xla.LiteralProto(shape=samples.shape(10**4), f32s=[last] * 10**4)
        constant.backend_config = b"x" * 10**4 + b"%d" % last
    after.message.input_output_alias = None
    before.message.input_output_alias.entries = [programs.alias([n], n) for n in range(99)]
    lines, hint = diff(before, after)
    assert (len(lines), hint) == (2, "")
    assert max(map(len, lines)) <= PAGE_WIDTH
    assert "x1' -> ..." in lines[0]
    assert "10,000 of 10,000 items differ, first [0]: 1.0 -> 2.0" in lines[0]


def test_a_long_diff_points_to_the_summary(diff):
    lines, hint = diff(programs.chain(1), programs.chain(99))
    assert len(lines) >= 98
    assert "--summary" in hint


WORDS = st.sampled_from(["add", "dot", "all-reduce", "\x1b[2J\n" * 99, "\u202e" * 300, "x" * 999])


@st.composite
def modules(draw):
    random, words = draw(st.randoms(use_true_random=True)), draw(st.lists(WORDS, min_size=1))
    module = programs.chain(draw(st.sampled_from([0, 3, 60])))
    for number, item in enumerate(module.instructions()):
        word = f"{random.choice(words)}{random.choice(['', number])}"
        item.metadata = xla.OpMetadata(op_name=word, source_file=word, source_line=number)
        item.shape = samples.shape(*[random.randrange(9)] * random.choice([1, 1, 99]))
        item.frontend_attributes = xla.FrontendAttributes(map={word: word})
        if random.random() < 0.5 or not number:
            item.opcode, item.operand_ids = "parameter", []
            item.parameter_number = len(module.instructions("parameter")) - 1
            item.sharding = xla.OpSharding(tile_assignment_devices=range(random.randrange(99)))
        else:
            item.opcode = word
    return module


@settings(max_examples=25)
@given(left=modules(), right=modules())
def test_the_summary_of_any_two_modules_fits_on_a_page(summary, left, right):
    lines = summary(left, right)
    assert bool(lines) == bool(hlo.diff(left, right))
    assert len(lines) <= PAGE_LINES
    assert all(len(line) <= PAGE_WIDTH and line.isprintable() for line in lines)


def test_a_flag_is_listed_once_and_many_new_flags_suggest_an_upgrade(command):
    def write(name, **flags):
        Path(name).write_bytes(containers.cpu_executable(*containers.with_flags(**flags)))

    fields = xla.DebugOptions().proto.DESCRIPTOR.fields
    switches = [f.name for f in fields if f.type == f.TYPE_BOOL and f.has_presence]
    write("a", xla_cpu_enable_fast_math=False)
    write("b", xla_cpu_enable_fast_math=True)
    write("c", xla_cpu_enable_fast_math=True, **{n: True for n in switches if "_gpu_" in n})
    flag = "  xla_cpu_enable_fast_math: False -> True"
    assert command("diff", "--summary", "a", "b")[1].splitlines()[2:] == ["compile settings:", flag]
    release, first, *others = command("diff", "--summary", "a", "c")[1].splitlines()[3:]
    assert ("two releases" in release, first, len(others)) == (True, flag, PAGE_LINES - 5)
