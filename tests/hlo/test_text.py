import gzip
import math
import struct
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import oracle, stray

from xla_protos import (
    ContentError,
    DecodeError,
    MissingExtraError,
    UnknownFieldError,
    hlo,
    load,
    xla,
)

TEXT = """HloModule m

ENTRY main {
  x = f32[2] parameter(0)
  c = f32[2] constant({1, 2}), metadata={op_name="constant({...})"} // constant({...})
  n = f32[2] negate(x), control-predecessors={c}
  ROOT y = f32[2] add(n, c)
}
"""
ASYNC = """HloModule m, is_scheduled=true

wrapped {
  p = f32[2] parameter(0)
  ROOT inner = f32[2] negate(p)
}

ENTRY main {
  x = f32[2] parameter(0)
  start = ((f32[2]), f32[2]) async-start(x), calls=wrapped
  ROOT done = f32[2] async-done(start)
}
"""


def again(module):
    return hlo.from_text(hlo.to_text(module))


def test_text_gives_what_xla_parses():
    expected = oracle.parse(TEXT).message
    expected.id = 0
    assert hlo.from_text(TEXT).message == hlo.from_text(TEXT.encode()).message == expected


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_every_reader_opens_text_as_people_save_it(tmp_path, compress):
    data = compress(f"\ufeff// RUN: x\n/* Mine. */\n{TEXT}".replace("\n", "\r\n").encode())
    (path := tmp_path / "M.TXT").write_bytes(data)
    assert load(path) == hlo.load(path).message == hlo.from_text(TEXT).message
    assert sorted(hlo.instruction_table(data, ["name"])["name"]) == ["c", "n", "x", "y"]
    with pytest.raises(DecodeError, match="not a xla.HloProto but a xla.HloModuleProto .HLO text"):
        load(path, xla.HloProto)


@pytest.mark.parametrize("make", [oracle.lowered, oracle.compiled])
def test_a_real_module_comes_back_whole(make):
    table = np.arange(100, dtype=np.float32) / 7

    def function(weights, inputs):
        return oracle.network(weights, inputs), table * inputs[0, 0]

    module = hlo.Module(make(function))
    back = again(module)
    assert hlo.diff(module, back) == []
    for instruction in module.instructions():
        twin = back.instruction(instruction.name)
        assert back.source(twin) == module.source(instruction)
        assert twin.proto.metadata.op_name == instruction.proto.metadata.op_name
    assert hlo.diff(module, oracle.parse(hlo.to_text(module))) in ([], [_the_module(module)])


def _the_module(module):
    """XLA's parser alone misses only what the comments hold."""
    assignment = module.message.device_assignment
    return hlo.Change("changed", None, None, [("device_assignment", assignment, None)])


def test_an_elided_constant_has_no_literal_and_prints_as_it_was():
    module, expected = hlo.from_text(TEXT.replace("{1, 2}", "{...}")), hlo.from_text(TEXT)
    expected.instruction("c").literal = None
    assert module.message == expected.message
    assert [str(problem) for problem in hlo.check(module)] == ["c: is a constant with no literal"]
    assert "%c = f32[2]{0} constant({...}), metadata" in hlo.to_text(module)
    assert hlo.diff(again(module), module, skip_elided=True) == []


@pytest.mark.parametrize("shape", ["f32[1000000,1000000]", "(f32[2], s32[])"])
def test_an_elided_constant_of_any_shape(shape):
    module = hlo.from_text(f"ENTRY e {{ ROOT c = {shape} constant( {{ ... }} ) }}")
    assert (module.instruction("c").opcode, module.instruction("c").literal) == ("constant", None)


def test_no_values_are_invented_for_part_of_a_constant():
    with pytest.raises(DecodeError, match="line 5: `...` stands for values"):
        hlo.from_text(TEXT.replace("{1, 2}", "{1, ...}"))


@settings(max_examples=30)
@given(st.lists(st.floats(width=32, allow_nan=False) | st.just(-0.0), min_size=2, max_size=2))
def test_floats_keep_their_bits(values):
    module = hlo.from_text(TEXT)
    module.instruction("c").literal.f32s = values
    for back in (again(module), oracle.parse(hlo.to_text(module))):
        assert struct.pack("2f", *back.instruction("c").literal.f32s) == struct.pack("2f", *values)


def test_a_negative_zero_as_xla_prints_it():
    literal = hlo.from_text(TEXT.replace("{1, 2}", "{-0, -0.5}")).instruction("c").literal
    assert (math.copysign(1, literal.f32s[0]), literal.f32s[1]) == (-1, -0.5)
    assert hlo.from_text("ENTRY e { c = s32[] constant(-0) }").instruction("c").literal.s32s == [0]


def test_what_hlo_has_no_syntax_for_is_kept_in_comments():
    module = hlo.from_text(TEXT)
    module.message.is_dynamic = True
    module.message.spmd_output_sharding = xla.OpSharding()
    module.message.spmd_parameters_shardings = [xla.OpSharding()]
    module.message.profile_info = [xla.HloModuleProto.ProfileInfo(fingerprint="a\n  b\u2028")]
    module.instruction("c").metadata.size_of_generated_code_in_bytes = 12
    text = hlo.to_text(module)
    assert "// xla_protos: is_dynamic: true\n" in text
    back = hlo.from_text(text)
    assert hlo.diff(back, module) == []
    assert back.instruction("c").metadata == module.instruction("c").metadata
    assert oracle.parse(text).message.name == "m"
    with pytest.raises(DecodeError, match=f"line {text.count(chr(10)) + 1}\\b"):
        hlo.from_text(f"{text}// xla_protos: id: x")


def test_an_async_computation_keeps_its_names():
    module = hlo.from_text(ASYNC)
    assert again(module).message == module.message


def test_what_an_async_operation_wraps_keeps_its_own_attributes():
    text = ASYNC.replace("negate(p)", 'negate(p), backend_config="inner"')
    text = text.replace("calls=wrapped", 'calls=wrapped, frontend_attributes={a="b"}')
    module = hlo.from_text(text.replace("done(start)", 'done(start), backend_config="done"'))
    inner = module.instruction("inner")
    assert (inner.backend_config, dict(inner.proto.frontend_attributes.map)) == (b"inner", {})
    assert hlo.diff(again(module), module) == []
    assert hlo.from_text(ASYNC.replace("(start)\n", "(start) ")).instruction("inner")


@oracle.needs(0, 10, 2)
def test_an_async_all_reduce_as_a_gpu_dump_abridges_it():
    long = """HloModule m, is_scheduled=true
    sum { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }
    wrapped {
      p = f32[2] parameter(0)
      ROOT inner = f32[2] all-reduce(p), channel_id=1, replica_groups={{0,1}}, to_apply=sum
    }
    ENTRY main {
      x = f32[2] parameter(0)
      s = ((f32[2]), f32[2]) async-start(x), calls=wrapped,
        output_to_operand_aliasing={{1}: (0, {})}
      ROOT done = f32[2] async-done(s)
    }"""
    short = oracle.jaxlib_hlo.hlo_module_from_text(long).to_string()
    assert " all-reduce-start(" in short
    module = hlo.from_text(short)
    assert hlo.diff(module, hlo.from_text(long)) == []
    assert [(found.instruction.name, found.size) for found in module.collectives()] == [("s", 8)]


def test_encodings_that_the_installed_xla_may_not_know():
    module = hlo.from_text(TEXT)
    n = module.instruction("n")
    n.opcode, n.dimensions = "all-gather", [0]
    groups = xla.IotaReplicaGroupListProto(num_replica_groups=2, num_devices_per_group=1)
    groups.iota_reshape_dims, groups.iota_transpose_perm = [2], [0]
    n.collective_device_list = xla.CollectiveDeviceListProto(iota_replica_group_list=groups)
    n.backend_config_payload = xla.Payload(value=b'{"wait_on_operation_queues":[],"a":1}')
    back = again(module)
    assert hlo.replica_groups(back.instruction("n")) == [[0], [1]]
    assert back.backend_config(back.instruction("n")).endswith(b'"a":1}')


def test_a_module_made_by_hand_gets_default_layouts():
    module = hlo.from_text(TEXT)
    for name in "xny":
        module.instruction(name).shape.layout = None
    assert hlo.diff(again(module), hlo.from_text(TEXT)) == []


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("operand_ids", [99], "cannot read this module: n: has the dangling id 99"),
        ("opcode", "ngeate", "cannot print this module: .*ngeate"),
        ("exponent_bits", 5, "would lose this: changed negate n: exponent_bits: 5"),
    ],
)
def test_what_cannot_be_printed_whole_is_refused(field, value, cause):
    module = hlo.from_text(TEXT)
    setattr(module.instruction("n"), field, value)
    with pytest.raises(ContentError, match=cause):
        hlo.to_text(module)


def test_unknown_fields_are_dropped_only_by_consent():
    module = hlo.from_text(TEXT)
    module.instruction("n").merge(stray(900))
    with pytest.raises(UnknownFieldError, match="field 900 in .*skip_unknown=True"):
        hlo.to_text(module)
    assert hlo.to_text(module, skip_unknown=True) == hlo.to_text(hlo.from_text(TEXT))


def test_a_syntax_error_has_its_file_and_line(tmp_path):
    (tmp_path / "m.hlo").write_text(TEXT.replace("{1, 2}", "{\n...}").replace("negate", "ngeate"))
    with pytest.raises(DecodeError, match="m.hlo: .* line 7: .*ngeate"):
        load(tmp_path / "m.hlo")
    with pytest.raises(DecodeError, match="line 4 is not UTF-8"):
        hlo.from_text(TEXT.encode().replace(b"x =", b"\xe9 ="))


def test_an_abort_in_xla_is_an_error_and_the_next_call_works():
    scheduled_badly = TEXT.replace("m\n", "m, is_scheduled=true\n", 1).replace("(0)", "(1)")
    with pytest.raises(DecodeError, match="jaxlib aborted: .*Check"):
        hlo.from_text(scheduled_badly)
    assert hlo.from_text(TEXT).message.name == "m"


@settings(max_examples=40)
@given(st.integers(0, len(ASYNC)), st.integers(0, 9), st.text('{}()[]"\\,=019.x\0é', max_size=3))
def test_damaged_text_gives_a_module_or_one_line(at, cut, new):
    try:
        outcome = repr(hlo.from_text(ASYNC[:at] + new + ASYNC[at + cut :]))
    except DecodeError as error:
        outcome = str(error)
    assert outcome.isprintable()
    assert outcome.startswith(("<hlo.Module", "this HLO text", "line"))


def test_threads_get_their_own_answers():
    names = [f"m{number}" for number in range(20)]
    with ThreadPoolExecutor(2) as pool:
        modules = pool.map(hlo.from_text, [TEXT.replace("e m", f"e {name}", 1) for name in names])
    assert [module.message.name for module in modules] == names


def test_without_jaxlib_the_error_names_the_extra(monkeypatch):
    module = hlo.from_text(TEXT)
    monkeypatch.setitem(sys.modules, "jaxlib", None)
    monkeypatch.setitem(sys.modules, "jaxlib.version", None)
    for call in (lambda: hlo.from_text(TEXT), lambda: hlo.to_text(module)):
        with pytest.raises(MissingExtraError, match=r'pip install "xla-protos\[hlo-text\]"'):
            call()
