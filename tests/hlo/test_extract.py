import pytest
from support import DATA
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


def test_the_whole_entry_is_the_same_program():
    from support import oracle

    module = hlo.load(DATA / "sharded.hlo.pb")
    for each in (program(), module, hlo.Module(oracle.lowered()), hlo.Module(oracle.compiled())):
        parameter = each.parameters(each.entry)[0]
        parameter.sharding = xla.OpSharding(type=xla.OpSharding.Type.REPLICATED)
        parameter.frontend_attributes = xla.FrontendAttributes(map={"a": "b"})
        part = hlo.extract(each, each.entry.instructions)
        assert hlo.diff(each, part) == []
        assert part.source(part.root(part.entry)) == each.source(each.root(each.entry))


def test_a_parameter_stays_whole_in_a_part():
    module = program()
    x = module.instruction("x")
    x.sharding, x.metadata = xla.OpSharding(), xla.OpMetadata(op_name="params['w']")
    copy = extract(module, "x sum").instruction("x")
    assert (copy.sharding, copy.metadata) == (x.sharding, x.metadata)


def test_a_part_has_only_its_own_stack_frames():
    module = program()
    tables = xla.StackFrameIndexProto
    module.message.stack_frame_index = tables(
        file_names=["secret.py", "main.py", "layer.py"],
        function_names=["hidden", "shown"],
        file_locations=[
            tables.FileLocation(file_name_id=n, function_name_id=min(n, 2), line=n)
            for n in (1, 2, 3)
        ],
        stack_frames=[
            tables.StackFrame(file_location_id=n, parent_frame_id=n // 3 * 2) for n in (1, 2, 3)
        ],
    )
    for name, frame_id in [("product", 1), ("sum", 3), ("abs", 2)]:
        module.instruction(name).metadata = xla.OpMetadata(stack_frame_id=frame_id)
    part = extract(module, "sum fusion")
    for name in ("sum", "abs"):
        assert part.source(part.instruction(name)) == module.source(module.instruction(name)) != []
    kept = part.message.stack_frame_index
    assert (kept.file_names, kept.function_names) == (["main.py", "layer.py"], ["shown"])
    assert len(kept.stack_frames) == 2


@pytest.mark.parametrize("opcode", ["send-done", "recv-done", "async-update", "all-gather-done"])
def test_the_end_of_an_async_operation_needs_its_start(opcode):
    module = program()
    module.instruction("call").opcode = opcode
    with pytest.raises(ContentError, match="'call' without 'fusion'"):
        hlo.extract(module, module.instruction("call"))
    module.instruction("fusion").opcode = opcode.replace("-done", "-start")
    with pytest.raises(ContentError, match="'fusion' without 'call'"):
        hlo.extract(module, module.instruction("fusion"))
