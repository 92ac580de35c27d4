import os
import pickle
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import python
from support.programs import STYLES, alias, program
from support.samples import shape

from xla_protos import Error, hlo, xla
from xla_protos._schema.pool import is_repeated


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


# A fork for each module, as XLA may abort. Its exit status is not 0 if it does, or refuses.
LOAD_EACH = """
import os, pickle, resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
from jaxlib import _hlo
for data in pickle.load(open(sys.argv[1], "rb")):
    if not os.fork():
        try:
            _hlo.HloModule.from_serialized_hlo_module_proto(data).to_string()
            os._exit(0)
        finally:
            os._exit(1)
    print(os.wait()[1], flush=True)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_no_single_damage_gets_past_it_that_xla_refuses_or_aborts_on(tmp_path):
    pytest.importorskip("jaxlib._hlo")
    passed, cases = {}, settings().max_examples * 4
    for seed in range(cases):
        module = program(list(STYLES)[seed % 3], scheduled=seed % 2)
        what = damage_one_field(module.message.proto, random.Random(seed))
        if not hlo.check(module):
            passed[module.message.encode_to_vec()] = f"{seed}: {what}"
    refused = program()
    put("sum", operand_ids=[77, 77])(refused)
    passed[refused.message.encode_to_vec()] = "the control"
    (tmp_path / "modules").write_bytes(pickle.dumps(list(passed)))
    statuses = python("-c", LOAD_EACH, tmp_path / "modules").stdout.split()
    failed = [what for what, code in zip(passed.values(), statuses, strict=True) if code != "0"]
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
