import pytest
from support.programs import STYLES, names, program

from xla_protos import ContentError, hlo, xla


def extract(module, text):
    part = hlo.extract(module, (module.instruction(name) for name in text.split()))
    assert hlo.check(part) == []
    return part


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    ("chosen", "parameters", "outputs", "computations"),
    [
        ("fusion", "y", "fusion", "fused main"),
        ("product sum sum", "x y c", "product", "main"),
        ("call sum", "x y fusion", "sum call", "called main"),
        ("c y sum", "y x", "c sum", "main"),
        ("x", "x", "x", "main"),
        ("neg", "p", "neg", "main"),
    ],
)
def test_inputs_outputs_and_callees(style, chosen, parameters, outputs, computations):
    module = program(style)
    part = extract(module, chosen)
    root = part.root(part.entry)
    assert names(part.parameters(part.entry)) == parameters.split()
    assert names(part.operands(root) if root.opcode == "tuple" else [root]) == outputs.split()
    assert names(part.computations()) == computations.split()
    assert module.message == program(style).message


def test_the_schedule_control_edges_and_interned_configs_come_along():
    module = program()
    order = module.message.schedule.sequences[3].instruction_ids
    order.insert(3, order.pop(4))
    module.message.payloads = [b"other", b"ours"]
    module.instruction("sum").backend_config_payload = xla.Payload(id=1)
    part = extract(module, "sum fusion call")
    assert names(part.schedule(part.entry)) == ["x", "y", "fusion", "sum", "call", "tuple"]
    assert names(part.control_predecessors(part.instruction("call"))) == ["sum"]
    assert part.backend_config(part.instruction("sum")) == b"ours"
    assert extract(program(scheduled=False), "call").message.schedule is None


def test_what_cant_be_extracted():
    module = program()
    with pytest.raises(ContentError, match="no instructions"):
        hlo.extract(module, [])
    with pytest.raises(ContentError, match="'sum' and 'neg'"):
        extract(module, "sum neg")
