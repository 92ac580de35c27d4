import copy
import re

import pytest
from support import samples
from support.programs import program

from xla_protos import ContentError, NotFoundError, hlo, save, xla

WIDE = (2 << 32 | 5, 2 << 32 | 0, 2 << 32 | 9, 1 << 32 | 0)
LOCAL = (5, 0, 9, 0)


def names(items):
    return [item.name for item in items]


@pytest.mark.parametrize(
    ("ids", "references"),
    [((1, 2, 3, 4), None), (WIDE, None), (WIDE, LOCAL), (LOCAL, None), (LOCAL, WIDE)],
)
def test_every_style_of_id(ids, references):
    module = hlo.Module(samples.module(ids, references))
    x, call, add = module.schedule(module.entry)
    assert names([x, call, add]) == ["x", "call", "add"]
    assert names(module.instructions()) == ["p", "add", "x", "call"]
    assert names(module.operands(add)) == ["call", "call"]
    assert (names(module.users(call)), module.users(add)) == (["add"], [])
    assert module.called_computations(call) == [module.computation("body")]
    assert (module.root("body").name, module.root(module.entry).name) == ("p", "add")
    assert module.instruction("x") == module.instruction(ids[0]) == x
    assert module.instruction(ids[3], "body").name == "p"


def test_any_holder_of_one_module_will_do(tmp_path):
    inner = samples.module()
    for holder in (
        samples.snapshot(),
        xla.CompileRequest(computation=inner),
        xla.HloModuleGroupProto(hlo_modules=[inner]),
    ):
        assert hlo.Module(holder).message == inner
    with pytest.raises(ContentError, match="holds 2 HLO modules"):
        hlo.Module(xla.HloModuleGroupProto(hlo_modules=[inner, inner]))
    save(xla.HloProto(), tmp_path / "none.hlo.json")
    with pytest.raises(ContentError, match="none.hlo.json: this xla.HloProto holds no HLO module"):
        hlo.load(tmp_path / "none.hlo.json")


def test_edits_go_through_and_views_from_the_message_are_accepted():
    snapshot = samples.snapshot()
    module = hlo.Module(snapshot)
    module.instruction("add").opcode = "multiply"
    add = snapshot.hlo.hlo_module.computations[1].instructions[0]
    assert add.opcode == "multiply"
    assert names(module.operands(add)) == ["call", "call"]


def test_a_copy_has_an_index_of_its_own_and_wrong_arguments_are_named():
    module = hlo.Module(samples.module())
    assert names(module.users(module.instruction("x"))) == ["call"]
    duplicate = copy.deepcopy(module)
    assert names(duplicate.users(duplicate.instruction("x"))) == ["call"]
    for method in (module.operands, module.parent, module.shape):
        with pytest.raises(TypeError, match="expected xla_protos.xla.HloInstructionProto, got str"):
            method("x")


def test_a_failed_lookup_says_what_is_missing():
    module = hlo.Module(samples.module(LOCAL))
    with pytest.raises(KeyError, match="no instruction 'y'"):
        module.instruction("y")
    with pytest.raises(NotFoundError, match="no computation 7"):
        module.computation(7)
    with pytest.raises(ContentError, match="pass its computation"):
        module.instruction(0)
    with pytest.raises(NotFoundError, match="'x' .* a copy"):
        module.users(module.instruction("x").clone())
    with pytest.raises(ContentError, match="'body' has no schedule"):
        module.schedule("body")
    assert list(module.message.schedule.sequences) == [2]


@pytest.mark.parametrize("number", [77, -1, 4, 1 << 32 | 2])
def test_a_dangling_id_names_who_holds_it(number):
    message = samples.module()
    add = message.computations[1].instructions[0]
    add.operand_ids[1], add.called_computation_ids = number, [number]
    message.schedule.sequences[2].instruction_ids.append(number)
    message.entry_computation_id = number
    module = hlo.Module(message)
    with pytest.raises(ContentError, match=f"'add': operand_ids .* id {number}"):
        module.operands(add)
    with pytest.raises(ContentError, match="'add': operand_ids"):
        module.users(add)
    with pytest.raises(ContentError, match="'add': called_comp"):
        module.called_computations(add)
    with pytest.raises(ContentError, match="'main': the schedule"):
        module.schedule("main")
    with pytest.raises(ContentError, match="entry_computation_id"):
        (lambda: module.entry)()


def test_the_reason_for_no_schedule_is_the_true_one():
    module = hlo.Module(samples.module())
    with pytest.raises(ContentError, match="leaves it out"):
        module.schedule("body")
    module.instruction("call").opcode = "fusion"
    with pytest.raises(ContentError, match="a fusion's body"):
        module.schedule("body")
    module.message.schedule = None
    with pytest.raises(ContentError, match="before XLA's scheduler"):
        module.schedule("body")


def test_two_instructions_with_one_id():
    module = hlo.Module(samples.module((1, 1, 3, 4)))
    with pytest.raises(ContentError, match="id 1 is used twice in 'main'"):
        module.schedule("main")


def test_parents_parameters_control_edges_and_shapes():
    module = hlo.Module(samples.module())
    x, call, add = module.schedule("main")
    assert (module.parent(add).name, module.parent(module.instruction("p")).name) == (
        "main",
        "body",
    )
    add.opcode, add.parameter_number = "parameter", 1
    assert names(module.parameters("main")) == ["x", "add"]
    add.control_predecessor_ids = [call.id, x.id]
    assert names(module.control_predecessors(add)) == ["call", "x"]
    x.shape = xla.ShapeProto(dimensions=[2])
    module.shape(x).dimensions.append(3)
    assert x.shape == xla.ShapeProto(dimensions=[2, 3])
    x.shape = None
    with pytest.raises(ContentError, match="'x' has no shape"):
        module.shape(x)


def test_against_xlas_own_text():
    from support import oracle

    module = hlo.Module(oracle.compiled())
    text, checked = oracle.text_of(module.message), 0
    for instruction in module.instructions():
        if instruction.opcode in ("add", "multiply", "compare", "dot"):
            line = re.search(
                rf"%{re.escape(instruction.name)} = .*? {instruction.opcode}\((.*?)\)", text
            )
            operands = module.operands(instruction)
            if all(operand.opcode != "get-tuple-element" for operand in operands):
                assert names(operands) == re.findall(r"%([\w.-]+)", line[1])
                checked += 1
    assert checked > 3


def test_instructions_by_opcode_and_a_mistyped_opcode():
    module = hlo.Module(samples.module())
    assert names(module.instructions("parameter", "add")) == ["p", "add", "x"]
    assert module.instructions("dot") == []
    with pytest.raises(ContentError, match="'dot_general' .* 'dot'"):
        module.instructions("dot_general")
    with module.edit() as edit, pytest.raises(ContentError, match="'exp' .* 'exponential'"):
        edit.add("main", xla.HloInstructionProto(opcode="exp"))


def test_an_opcode_from_a_newer_xla_is_found_and_can_be_added_again():
    module = program()
    module.instruction("sum").opcode = "frobnicate"
    with module.edit() as edit:
        edit.add("main", module.instruction("sum"))
    assert names(module.instructions("frobnicate")) == ["sum", "sum.1"]


def test_callers_are_in_stored_order():
    module = program()
    call, product = module.instruction("call"), module.instruction("product")
    assert (module.callers("called"), module.callers(module.entry)) == ([call], [])
    product.called_computation_ids = [2, 2]
    assert module.callers("called") == [product, call]
