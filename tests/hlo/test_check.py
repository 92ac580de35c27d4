import os
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import python
from support.programs import STYLES, alias, op, program
from support.samples import shape

from xla_protos import Error, hlo, xla
from xla_protos._core.schema.pool import is_repeated


def put(name, /, **fields):
    def damage(module):
        found = [i for i in [*module.instructions(), *module.computations()] if i.name == name]
        for field, value in fields.items():
            setattr(found[0] if found else module.message, field, value)

    return damage


def main(local):
    return 3 << 32 | local


def sequence(module):
    return module.message.schedule.sequences[3].instruction_ids


def add_alias(output, parameter):
    return lambda module: module.message.input_output_alias.entries.append(alias(output, parameter))


DONOR = xla.HloBufferDonorProto.BufferDonorEntryProto(parameter_number=1)
GROUPS = {
    "replica_groups": [xla.ReplicaGroup(replica_ids=[0])],
    "iota_collective_device_list": xla.IotaReplicaGroupListProto(num_replica_groups=1),
}
BARE = xla.ShapeProto(element_type=xla.PrimitiveType.F32, dimensions=[2])


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (put("sum", operand_ids=[main(0), 77]), "sum: has the dangling id 77 in operand_ids"),
        (put("sum", operand_ids=[0, 2 << 32]), "sum: has the dangling id 8589934592"),
        (put("sum", operand_ids=[0, main(4)]), "sum: is not stored after 'fusion'"),
        (put("sum", control_predecessor_ids=[main(3)]), "sum: is not stored after 'sum'"),
        (put("sum", operand_ids=[0]), "sum: has 1 operands, but 'add' takes 2"),
        (put("call", called_computation_ids=[9]), "call: has the dangling id 9 in called"),
        (put("call", called_computation_ids=[]), "call: calls 0 computations"),
        (put("call", operand_ids=[0, 0]), "call: passes 2 operands to 'called'"),
        (lambda m: m.message.computations.reverse(), "call: is not stored after 'called'"),
        (put("x", id=1), "x: has the same local id as 'y'"),
        (put("abs", id=-1), "abs: has the id -1"),
        (put("abs", id=2**31), "abs: has the id 2147483648"),
        (put("abs", id=20_000_000), "abs: has the id 20000000, but local ids must be dense"),
        (put("abs", name=""), "id 4294967297: has no name, in 'fused'"),
        (put("abs", name="neg"), "neg: is the name of 2 instructions"),
        (put("abs", opcode=""), "abs: has no opcode"),
        (put("abs", shape=None), "abs: has no shape"),
        (lambda m: m.instruction("abs").shape.dimensions.append(1), "abs: has the minor_to_major"),
        (put("fused", name="called"), "called: is the name of 2 computations"),
        (put("fused", id=2), "called: shares the id 2"),
        (put("fused", root_id=5), "fused: has the dangling root_id 5"),
        (put("y", parameter_number=2), "y: has the parameter_number 2"),
        (put("y", parameter_number=0), "y: has the parameter_number 0"),
        (put("c", literal=None), "c: is a constant with no literal"),
        (put("c", shape=BARE), "c: has a literal of another layout"),
        (put("sum", opcode="dot"), "sum: has no dot_dimension_numbers"),
        (put("c", shape=shape(3)), "c: has a literal of another shape"),
        (lambda m: m.instruction("c").literal.f32s.pop(), "c: has a literal with 1 elements"),
        (put("sample", entry_computation_id=9), "sample: has the dangling entry_computation_id"),
        (put("sample", entry_computation_name="called"), "sample: has the entry_computation_name"),
        (put("sample", host_program_shape=None), "sample: has no host_program_shape"),
        (lambda m: m.message.host_program_shape.parameter_names.pop(), "sample: has 1 host_"),
        (put("x", shape=shape(3)), "x: has another shape than host_program_shape"),
        (put("main", root_id=main(5)), "product: has another shape than host_program_shape"),
        (put("out", shape=BARE), "out: is the root of a compiled module, but has no layout"),
        (lambda m: m.message.schedule.sequences.pop(2), "called: has no sequence"),
        (lambda m: sequence(m).pop(), "out: is not in the schedule"),
        (lambda m: sequence(m).append(main(0)), "x: is in the schedule twice"),
        (lambda m: sequence(m).append(77), "main: has the dangling id 77 in the schedule"),
        (lambda m: sequence(m).append(sequence(m).pop(3)), "call: is not scheduled after 'sum'"),
        (add_alias([], 0), "out: has no array at []"),
        (add_alias([1], 0), "out: has two aliases at [1]"),
        (add_alias([0], 1), "y: is given away twice"),
        (add_alias([0], 2), "sample: has no parameter 2"),
        (put("y", shape=shape(3)), "out: has an alias at [1] to 'y', of another size"),
        (put("sample", buffer_donor=xla.HloBufferDonorProto(entries=[DONOR])), "y: is given away"),
        (put("sum", backend_config_payload=xla.Payload(id=0)), "sum: has the dangling backend_"),
        (
            put("sum", backend_config=b"{}", backend_config_payload=xla.Payload(value=b"{}")),
            "sum: has a backend_config that XLA ignores",
        ),
        (put("sum", opcode="all-to-all", **GROUPS), "sum: has replica_groups, which XLA ignores"),
    ],
)
def test_each_rule_names_its_instruction(damage, expected):
    module = program()
    damage(module)
    assert any(str(problem).startswith(expected) for problem in hlo.check(module))


def operand_alias(**fields):
    return put("fusion", output_operand_aliasing=[xla.OutputOperandAliasing(**fields)])


def rename(first, second):
    return lambda module: (put("sum", name=first)(module), put("product", name=second)(module))


def element(index):
    """Makes the root read one element of the tuple that was the root."""

    def damage(module):
        reader = op(
            "get-tuple-element", "read", id=main(8), operand_ids=[main(7)], tuple_index=index
        )
        module.entry.instructions.append(reader)

    return damage


# XLA's reader refuses each of these, or never returns.
UNREADABLE = [
    (element(2), "read: has the tuple_index 2"),
    (element(-1), "read: has the tuple_index -1"),
    (
        put("sum", metadata=xla.OpMetadata(metadata_payload=xla.Payload(id=0))),
        "sum: has the dangling metadata.metadata_payload.id 0",
    ),
    (put("sum", opcode="concatenate"), "sum: has 0 dimensions"),
    (put("sum", opcode="concatenate", dimensions=[0, 0]), "sum: has 2 dimensions"),
    (put("c", opcode="iota"), "c: has 0 dimensions"),
    (put("neg", opcode="all-gather"), "neg: has 0 dimensions"),
    (rename("a b", "a/b"), "a b: is the name of 2 instructions"),
    (rename("f32", "f32_"), "f32: is the name of 2 instructions"),
    (rename("__a", "a_a"), "__a: is the name of 2 instructions"),
    (
        lambda m: [put("fused", name="a b")(m), put("called", name="a_b")(m)],
        "a b: is the name of 2",
    ),
]
# XLA reads these, and its verifier refuses them.
UNVERIFIABLE = [
    (put("call", opcode="get-tuple-element"), "call: has the tuple_index 0"),
    (
        put("call", opcode="fusion", fusion_kind="kLoop", called_computation_ids=[1]),
        "fused: belongs",
    ),
    (put("call", called_computation_ids=[1]), "fused: belongs to 'fusion', but 'call'"),
    (operand_alias(operand_index=1), "fusion: has no operand 1"),
    (operand_alias(operand_shape_index=[0]), "fusion: aliases [0] of 'y'"),
    (operand_alias(output_shape_index=[0]), "fusion: has no output at [0]"),
]


def damaged(damage):
    module = program(scheduled=False)
    damage(module)
    return module


@pytest.mark.parametrize(("damage", "expected"), UNREADABLE + UNVERIFIABLE)
def test_one_fault_is_one_problem(damage, expected):
    (problem,) = hlo.check(damaged(damage))
    assert str(problem).startswith(expected)


@pytest.mark.parametrize("change", [element(1), operand_alias(), rename("a b", "a.b")])
def test_a_near_miss_is_no_problem(change):
    assert hlo.check(damaged(change)) == []


def test_an_async_start_may_alias_an_operand_that_a_later_step_supplies():
    module = damaged(operand_alias(operand_index=1))
    module.instruction("fusion").opcode = "async-start"
    assert not [problem for problem in hlo.check(module) if "aliasing" in problem.message]


@pytest.mark.parametrize("style", STYLES)
def test_a_sound_module_has_no_problem(style):
    assert hlo.check(program(style)) == hlo.check(program(style, scheduled=False)) == []


def test_a_problem_prints_on_one_line_and_a_wrong_argument_is_named():
    assert str(hlo.Problem("a\x1b\n", "b")) == r"a\x1b\n: b"
    with pytest.raises(TypeError, match="hlo.Module, got HloModuleProto"):
        hlo.check(program().message)


def places(proto):
    """Yields each field that is set, at any depth, after its message."""
    for field, value in proto.ListFields():
        yield proto, field
        if field.message_type:
            parts = (
                value.values()
                if hasattr(value, "values")
                else value
                if is_repeated(field)
                else [value]
            )
            for part in parts:
                yield from places(part)


def damage_one_field(proto, random):
    """What it takes XLA's own tables to judge, such as an opcode, is only cleared."""
    holder, field = random.choice(list(places(proto)))
    value, name = getattr(holder, field.name), field.name
    if not random.randrange(4) or name in ("opcode", "fusion_kind") or field.enum_type:
        holder.ClearField(name)
    elif hasattr(value, "values"):
        del value[random.choice(sorted(value))]
    elif is_repeated(field):
        place, how = random.randrange(len(value)), random.randrange(3)
        if how == 0:
            del value[place]
        elif how == 1 or not isinstance(value[place], int):
            value.insert(random.randrange(len(value)), value[place])
        else:
            value[place] += random.choice([-9, -1, 1, 2, 2**31, 2**32])
    elif isinstance(value, str):
        setattr(holder, name, random.choice(["x", "neg", "main", "fused"]))
    elif type(value) is int:
        setattr(holder, name, value + random.choice([-9, -1, 1, 2, 2**31, 2**32]))
    else:
        holder.ClearField(name)
    return f"{field.full_name} of {getattr(holder, 'name', '')}"


@given(st.sampled_from(list(STYLES)), st.randoms(use_true_random=True))
def test_bad_content_never_raises(style, random):
    module = program(style)
    for _ in range(6):
        if module.message.proto.ListFields():
            damage_one_field(module.message.proto, random)
        assert all(problem.where and problem.message for problem in hlo.check(module))


# A fork for each module, as XLA may abort or spin. The exit status is 0 only if XLA reads it.
LOAD_EACH = """
import os, pickle, resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
from jaxlib import _hlo
for data in pickle.load(open(sys.argv[1], "rb")):
    if not os.fork():
        resource.setrlimit(resource.RLIMIT_CPU, (1, 1))
        try:
            _hlo.HloModule.from_serialized_hlo_module_proto(data).to_string()
            os._exit(0)
        finally:
            os._exit(1)
    print(os.wait()[1], flush=True)
"""


def xla_reads(encodings, folder):
    pytest.importorskip("jaxlib._hlo")
    if not hasattr(os, "fork"):
        pytest.skip("needs fork")
    (folder / "modules").write_bytes(pickle.dumps(list(encodings)))
    return [code == "0" for code in python("-c", LOAD_EACH, folder / "modules").stdout.split()]


def test_xla_cannot_read_what_is_reported(tmp_path):
    changes = [element(1), rename("a b", "a.b"), *(damage for damage, _ in UNREADABLE)]
    encodings = [damaged(change).message.encode_to_vec() for change in changes]
    assert xla_reads(encodings, tmp_path) == [True, True] + [False] * len(UNREADABLE)


@pytest.mark.parametrize("damage", [damage for damage, _ in UNVERIFIABLE])
def test_xla_cannot_compile_what_is_reported(damage):
    pytest.importorskip("jax.extend.xla")
    from support import oracle

    def run(module):
        module.message.input_output_alias = None
        with oracle.transforming(
            lambda hooked: hooked.message.proto.CopyFrom(module.message.proto)
        ):
            return oracle.jax.jit(lambda x, y: (x + y, x - y))(*np.ones((2, 2), np.float32))

    assert run(program(scheduled=False))[0].tolist() == [4, 6]
    with pytest.raises(RuntimeError, match="(?i)fused|alias|tuple"):
        run(damaged(damage))


def test_no_single_damage_gets_past_it_that_xla_refuses_or_aborts_on(tmp_path):
    passed, cases = {}, settings().max_examples * 4
    for seed in range(cases):
        module = program(list(STYLES)[seed % 3], scheduled=seed % 2)
        what = damage_one_field(module.message.proto, random.Random(seed))
        if not hlo.check(module):
            passed[module.message.encode_to_vec()] = f"{seed}: {what}"
    refused = program()
    put("sum", operand_ids=[77, 77])(refused)
    passed[refused.message.encode_to_vec()] = "the control"
    outcomes = zip(passed.values(), xla_reads(passed, tmp_path), strict=True)
    failed = [what for what, is_read in outcomes if not is_read]
    assert failed == ["the control"]


@pytest.mark.skipif("XLA_PROTOS_CORPUS" not in os.environ, reason="no corpus")
def test_what_xla_wrote_has_no_problem_even_after_an_edit():
    corpus, count = Path(os.environ["XLA_PROTOS_CORPUS"]), 0
    for path in [*corpus.rglob("*"), *(corpus.parent / "samples").rglob("*")]:
        if not path.is_file() or "xla-hlo-textproto" in path.parts:  # Those are written by hand.
            continue
        try:
            module = hlo.load(path)
        except Error:
            continue
        problems = hlo.check(module)
        if path.suffix == ".txt":  # Text leaves out large constants.
            problems = [problem for problem in problems if "no literal" not in problem.message]
        assert problems == [], path
        if not hlo.check(module):
            count += 1
            with module.edit() as edit:
                for each in module.computations():
                    root = module.root(each)
                    new = xla.HloInstructionProto(opcode="copy", shape=root.shape)
                    edit.replace_uses(root, edit.add(each, new, [root]))
            assert hlo.check(module) == [], path
    assert count > 50
