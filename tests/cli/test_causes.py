"""The summary's first lines name what was changed in a real program, and nothing else."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import oracle, programs, samples
from support.samples import one_replica_on

from xla_protos import hlo, save, xla

jax = oracle.jax
FILES = Path(__file__).parent / "data"
SIGNATURE = "signature, donation and shardings"
NO_DEVICES = "not compared: the order of the devices, which a dump's .hlo.pb records"
HAS_HOST_MEMORY = "pinned_host" in [each.kind for each in jax.devices()[0].addressable_memories()]
SPLITS = {(): "replicated", ("x",): "split 4x1 on 0,1,2,3", (None, "x"): "split 1x4 on 0,1,2,3"}
USES = {"a": jax.numpy.sin, "b": jax.numpy.tanh, "c": jax.numpy.exp, "d": jax.numpy.cos}


class Argument(NamedTuple):
    name: str
    rows: int = 8
    dtype: str = "float32"
    spec: tuple = ("x",)
    memory: str | None = None
    is_donated: bool = False

    def __str__(self):
        return f"{self.dtype.replace('float', 'f')}[{self.rows},4]"


def build(arguments, rate=0.25, devices=(0, 1, 2, 3), is_compiled=True, has_names=True):
    """Returns a step that updates each argument, in the order of their names."""
    mesh = jax.sharding.Mesh(np.array(jax.devices())[list(devices)], ("x",))
    names = [each.name for each in arguments]
    shardings = {
        each.name: jax.sharding.NamedSharding(
            mesh, jax.sharding.PartitionSpec(*each.spec), memory_kind=each.memory
        )
        for each in arguments
    }

    def update(values):
        return {name: USES[name](values[name]) * rate for name in sorted(values)}

    step = eval(f"lambda {', '.join(names)}: update(locals())", {"update": update})
    donated = [at for at, each in enumerate(arguments) if each.is_donated]
    lowered = jax.jit(step, out_shardings=shardings, donate_argnums=donated).lower(
        *(
            jax.ShapeDtypeStruct((each.rows, 4), each.dtype, sharding=shardings[each.name])
            for each in arguments
        )
    )
    module = hlo.from_jax(lowered.compile() if is_compiled else lowered)
    for parameter in () if has_names else module.parameters(module.entry):
        parameter.metadata = None
    return module


def sections_of(out):
    sections = {}
    for line in out.splitlines():
        if line.startswith(" "):
            sections[next(reversed(sections))].append(line.strip())
        else:
            sections[line.removesuffix(":")] = []
    return sections


@pytest.fixture
def summary(command):
    def summary(*sides):
        paths = [f"{number}.hlo_module.pb" for number in (0, 1)]
        for number, side in enumerate(sides):
            if isinstance(side, str):
                paths[number] = FILES / side
            else:
                save(side.message, paths[number])
        status, out, err = command("diff", "--summary", *paths)
        assert status == bool(out), err
        return sections_of(out)

    return summary


@st.composite
def argument_lists(draw):
    rows, specs = st.sampled_from([8, 16]), st.sampled_from(list(SPLITS))
    names = "abcd"[: draw(st.integers(2, 4))]
    return [Argument(name, draw(rows), spec=draw(specs)) for name in names]


@pytest.mark.parametrize(
    "kind", ["shape", "dtype", "constant", "sharding", "memory", "donation", "removal", "order"]
)
@settings(max_examples=8)
@given(argument_lists(), st.integers(0, 3), st.booleans(), st.booleans())
def test_one_change_is_found_in_the_first_lines_with_nothing_false_beside_it(
    summary, kind, arguments, position, is_compiled, has_names
):
    if kind == "memory" and not HAS_HOST_MEMORY:
        pytest.skip("this JAX has one kind of memory on a CPU")
    at, changed, rate = position % len(arguments), list(arguments), 0.25
    old = arguments[at]
    # A lowered module has no memory kinds, and on JAX 0.4.35 no names either.
    how = {"is_compiled": is_compiled or kind == "memory", "has_names": has_names}
    before = build(arguments, **how)
    is_named = bool(before.parameters(before.entry)[0].proto.metadata.op_name)
    name = old.name if is_named else f"parameter {at}"

    def with_its_result(words, detail):
        return [
            f"1 argument is {words}: {name}: {detail}",
            f"1 result is {words}: result[{at}]: {detail}",
        ]

    match kind:
        case "shape":
            changed[at] = old._replace(rows=32)
            expected = with_its_result("of another shape", f"{old} -> {changed[at]}")
        case "dtype":
            changed[at] = old._replace(dtype="float16")
            expected = with_its_result("of another type", f"{old} -> {changed[at]}")
        case "sharding":
            changed[at] = old._replace(spec=next(spec for spec in SPLITS if spec != old.spec))
            detail = f"{SPLITS[old.spec]} -> {SPLITS[changed[at].spec]}"
            expected = with_its_result("sharded differently", detail)
        case "memory":
            changed[at] = old._replace(memory="pinned_host")
            expected = with_its_result("in another kind of memory", "device -> pinned_host")
        case "donation":
            changed[at] = old._replace(is_donated=True)
            expected = [f"1 argument is now donated: {name}"]
        case "removal":
            del changed[at]
            expected = with_its_result("gone", old)
        case "order":
            changed[0], changed[-1] = changed[-1], changed[0]
            first = "a" if is_named else "parameter 0"
            moved = f"{first}: 0 -> {len(changed) - 1}"
            expected = [f"2 arguments are in another position, such as {moved}"]
        case _:
            rate, expected = 0.75, ["no change"]
    if not before.message.device_assignment:
        expected = [line for line in expected if line != "no change"] + [NO_DEVICES]
    (title, first), *others = summary(before, build(changed, rate, **how)).items()
    assert (title, first) == (SIGNATURE, expected)
    if kind == "constant":
        assert others[0][0] == "constants"
        assert all(line.endswith("literal: 0.25 -> 0.75") for line in others[0][1])
    elif kind in ("shape", "sharding", "memory", "donation", "order"):
        assert not any("literal" in line for line in dict(others).get("constants", []))


PAIR = [Argument("a"), Argument("b")]


def test_reversed_devices_are_named(summary):
    assert summary(build(PAIR), build(PAIR, devices=(3, 2, 1, 0))) == {
        SIGNATURE: ["the devices are in another order: 0,1,2,3 -> 3,2,1,0"]
    }


@pytest.mark.parametrize("mode", ["--hlo", "--summary"])
def test_lowered_modules_say_that_their_devices_were_not_compared(command, mode):
    for name, devices in ("a", (0, 1, 2, 3)), ("b", (3, 2, 1, 0)):
        save(build(PAIR, devices=devices, is_compiled=False).message, f"{name}.hlo_module.pb")
    result = command("diff", mode, "a.hlo_module.pb", "b.hlo_module.pb")
    assert result == (0, "", f"xla-protos: {NO_DEVICES}\n")


def test_devices_that_only_one_file_records_are_no_change(summary):
    before, after = build(PAIR), build(PAIR)
    after.message.device_assignment = None
    assert summary(before, after) == {}


def layer(dtype="float32", activation=jax.nn.relu):
    def apply(x, w):
        hidden = (x.astype(dtype) @ w.astype(dtype)).astype("float32")
        return activation(hidden)

    return hlo.from_jax(jax.jit(apply).lower(*[np.ones((4, 4), np.float32)] * 2))


def headline(command, *modules):
    for folder, module in zip("ab", modules, strict=True):
        Path(folder).mkdir()
        save(module.message, f"{folder}/module_0000.f.before_optimizations.hlo.pb")
    return command("diff", "a", "b")[1].splitlines()[1].partition("at 0 -> 0: ")[2]


@pytest.mark.parametrize(("order", "word"), [(1, "new"), (-1, "gone")])
def test_another_type_inside_the_program_is_the_headline(command, order, word):
    line = headline(command, *[layer(), layer("bfloat16")][::order])
    place = f"test_causes.py:{layer.__code__.co_firstlineno + 2}"
    assert re.fullmatch(rf"bf16 is {word}: 3 instructions at \S*{place}", line)


def test_the_headline_of_new_operations_is_their_line_and_not_one_of_their_constants(command):
    line = headline(command, layer(), layer(activation=jax.nn.gelu))
    assert re.match(rf"\S*test_causes.py:{layer.__code__.co_firstlineno + 3}: \d+ added", line)


def test_fewer_devices_come_before_the_shardings_that_follow_from_them(summary):
    lines = summary(build(PAIR), build(PAIR, devices=(0, 1)))[SIGNATURE]
    assert lines[0] == "the number of devices differs: 4 -> 2"
    assert ["sharded differently" in line for line in lines[1:]] == [True, True]


def test_swapped_results_are_named(summary):
    def lowered(order):
        function = jax.jit(lambda x: (jax.numpy.sin(x), jax.numpy.cos(x))[::order])
        return hlo.from_jax(function.lower(np.ones(4, np.float32)))

    expected = "2 results are in another position, such as result[0]: 0 -> 1"
    assert summary(lowered(1), lowered(-1))[SIGNATURE] == [expected]


def test_an_argument_that_replaces_another_is_not_taken_for_it(summary):
    lines = summary(build(PAIR), build([PAIR[0], Argument("c", rows=16)]))[SIGNATURE]
    assert lines[:2] == ["1 argument is gone: b: f32[8,4]", "1 argument is new: c: f32[16,4]"]


@pytest.mark.parametrize(("devices", "is_change"), [([0], False), ([0, 1], True)])
def test_replicated_and_unset_are_the_same_only_on_one_device(summary, devices, is_change):
    before, after = programs.program(scheduled=False), programs.program(scheduled=False)
    for module in before, after:
        module.message.device_assignment = one_replica_on(devices)
    after.instruction("x").sharding = xla.OpSharding()
    line = "1 argument is sharded differently: parameter 0: unset -> replicated"
    assert summary(before, after) == ({SIGNATURE: [line]} if is_change else {})


def test_a_sharding_that_only_one_release_repeats_is_no_change(summary):
    before, after = build(PAIR), build(PAIR)
    for parameter in before.parameters(before.entry):
        parameter.sharding = None
    for parameter in after.parameters(after.entry):
        parameter.sharding = after.message.spmd_parameters_shardings[0].clone()
        parameter.frontend_attributes = xla.FrontendAttributes(map={"xla.sdy.sharding": "<@mesh>"})
    assert hlo.diff(before, after)
    assert summary(before, after) == {}


def test_every_kind_of_collective_is_listed_by_the_size_of_its_change(summary):
    def with_collectives(**sizes):
        module = programs.chain(len(sizes))
        for item, (name, size) in zip(module.instructions("add"), sizes.items(), strict=True):
            item.opcode, item.shape = name.replace("_", "-"), samples.shape(size)
        return module

    tiny = {"all_gather": 1, "all_reduce": 2, "collective_permute": 3, "reduce_scatter": 4}
    doubled = {name: 2 * size for name, size in tiny.items()}
    sections = summary(with_collectives(**tiny), with_collectives(**doubled, all_to_all=2**22))
    first, *others = sections["memory and communication"]
    assert first == "all-to-all: none -> 1 run, 16,777,216 bytes (16.0 MiB)"
    assert [line.split(":")[0].replace("-", "_") for line in others] == list(tiny)[::-1]


def test_a_learning_rate_that_pytorch_compiles_in_is_one_argument_and_one_constant(summary):
    sections = summary("torch_lr0.1.hlo.pb.xz", "torch_lr1.0.hlo.pb.xz")
    assert list(sections.items())[:2] == [
        (SIGNATURE, ["1 argument is gone: parameter 8: f32[]"]),
        ("constants", ["added constant (4): f32[] -1.0"]),
    ]


def test_tensorflow_gets_a_parameters_number_and_an_operations_name(summary):
    sections = summary("tf_batch32.hlo.pb.xz", "tf_batch20.hlo.pb.xz")
    assert sections[SIGNATURE] == [
        "2 arguments are of another shape, such as parameter 0: f32[32,8] -> f32[20,8]"
    ]
    assert sections["constants"][0] == "constant (1) at Mean: literal: 32 -> 20"
    assert "Tanh: 1 changed (tanh)" in sections["by source line"]
    assert "XLA_Args" not in str(sections)


def test_spare_lines_go_to_the_section_that_needs_them(summary):
    sections = summary("tf_batch32.hlo.pb.xz", "tf_batch20.hlo.pb.xz")
    assert sum(1 + len(lines) for lines in sections.values()) == 45
    cut = [title for title, lines in sections.items() if re.fullmatch(r"and \d+ more", lines[-1])]
    assert cut == ["changed instructions, by opcode"]


def test_the_full_diff_pairs_arguments_as_the_summary_does(command):
    out = command(
        "diff", "--hlo", FILES / "torch_lr0.1.hlo.pb.xz", FILES / "torch_lr1.0.hlo.pb.xz"
    )[1]
    about_parameters = [line for line in out.splitlines() if line.split()[1] == "parameter"]
    assert about_parameters[0] == "removed parameter p8.171 f32[] at parameter 8"
    assert [line.rpartition(": ")[2] for line in about_parameters[1:]] == [
        "9 -> 8",
        "10 -> 9",
        "11 -> 10",
    ]


def test_donated_results_that_swap_places_are_found_behind_their_copies(summary):
    def compiled(order):
        def step(*values):
            return [each - 0.1 * jax.numpy.sin(each) for each in values][::order]

        x = np.ones((8, 8), "f")
        return hlo.from_jax(jax.jit(step, donate_argnums=(0, 1)).lower(x, x).compile())

    (line,) = summary(compiled(1), compiled(-1))[SIGNATURE]
    assert line == "2 results are in another position, such as result[0]: 0 -> 1"


def test_a_result_that_changed_between_two_that_moved_is_neither_gone_nor_new(summary):
    def lowered(*names):
        step = jax.jit(lambda x: [USES[name](x) for name in names])
        return hlo.from_jax(step.lower(np.ones(4, "f")))

    (line,) = summary(lowered("a", "b", "c"), lowered("c", "d", "a"))[SIGNATURE]
    assert line == "2 results are in another position, such as result[0]: 0 -> 2"
