"""Text that some XLA prints, or that people keep, and that XLA's parser refuses or misreads."""

import gzip
import math
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import oracle, stray

from xla_protos import ContentError, DecodeError, UnknownFieldError, hlo, load, xla
from xla_protos._hlo_text import process
from xla_protos._hlo_text.corrections import CORRECTIONS

FILES = Path(__file__).parent / "data" / "text"
TESTED = set()


def corrects(name):
    TESTED.add(name)
    return lambda test: test


def entry(*lines):
    return "HloModule m\n\nENTRY main {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def wrapped(module, start):
    return module.root(module.instruction(start).called_computation_ids[0])


def test_every_correction_has_a_test():
    assert {correction.name for correction in CORRECTIONS} == TESTED


@corrects("unspecified API version")
@pytest.mark.parametrize("suffix", ["hlo", "hlo_module.pb"])
def test_an_unspecified_api_version(suffix):
    module = hlo.load(FILES / f"api_version_unspecified.{suffix}")
    for each in (module, hlo.from_text(hlo.to_text(module))):
        (call,) = each.instructions("custom-call")
        assert (len(each.instructions()), call.custom_call_api_version) == (2, 0)
        assert call.batch_group_count in (0, 1)


@corrects("repeated attributes")
def test_attributes_repeated_on_a_done():
    (collective,) = hlo.load(FILES / "async_done_with_attributes.hlo").collectives()
    assert (collective.instruction.name, collective.groups) == ("rs-start", [[0, 1]])


def test_an_attribute_twice_on_a_start_keeps_the_starts_own():
    text = (FILES / "attribute_twice.hlo").read_text()
    for each in (text, text.replace('lane="2"', 'lane="inner"', 1)):
        assert hlo.from_text(each).instruction("go").frontend_attributes.map["lane"] == "2"


def test_a_recv_done_keeps_its_attributes_while_others_are_dropped():
    text = (FILES / "attribute_twice.hlo").read_text()
    receive = """  t = token[] after-all()
  r = (f32[], u32[], token[]) recv(t), channel_id=3, is_host_transfer=true
  d = (f32[], token[]) recv-done(r), channel_id=3, is_host_transfer=true
  ROOT %end"""
    assert hlo.from_text(text.replace("  ROOT %end", receive)).instruction("d").is_host_transfer


@corrects("unescaped attributes")
@pytest.mark.parametrize(
    "value", ['#sdy.sharding<@grid, [{"data"}, {}]>', 'one " quote // x', '["a"=2, "b"=2] \\d']
)
def test_frontend_attributes_with_bare_quotes(value):
    text = (FILES / "unescaped_attributes.hlo").read_text()
    text = text.replace('#sdy.sharding<@grid, [{"data"}, {}]>"', f'{value}",z="last"')
    attributes = hlo.from_text(text).instruction("x").frontend_attributes.map
    assert dict(attributes) == {"xla.sdy.sharding": value, "z": "last"}


@corrects("elided constant")
def test_an_elided_constant_inside_its_user():
    (constant,) = hlo.load(FILES / "nested_elision.hlo").instructions("constant")
    assert (constant.literal, list(constant.shape.dimensions)) == (None, [4])


@corrects("negative zero")
@pytest.mark.parametrize("shape", ["f32[2]", "f32[2]{0} /*a=b*/"])
def test_a_negative_zero_on_a_later_line(shape):
    module = hlo.from_text(entry(f"c = {shape} constant({{1,\n-0}})", "i = s32[] constant(-0)"))
    assert math.copysign(1, module.instruction("c").literal.f32s[1]) == -1


@corrects("outer partitions")
def test_outer_dimension_partitions_move_to_the_config():
    module = hlo.load(FILES / "outer_dimension_partitions.hlo")
    assert module.config(module.instruction("neg")).outer_dimension_partitions == [4]


@corrects("retired attributes")
def test_attributes_that_xla_has_retired():
    text = entry(
        'x = f32[] parameter(0), metadata={op_name="x" preserve_layout=true}',
        "s = ((f32[]), f32[]) negate-start(x), async_group_id=3",
        "d = f32[] negate-done(s), async_group_id=3",
    )
    module = hlo.from_text(text)
    assert (module.instruction("x").metadata.op_name, wrapped(module, "s").opcode) == (
        "x",
        "negate",
    )


@corrects("callee after caller")
def test_a_callee_that_is_printed_after_its_caller():
    outer = "%outer () -> f32[] {\n  ROOT %a = f32[] call(), to_apply=%inner\n}\n"
    inner = "%inner () -> f32[] {\n  ROOT %b = f32[] constant(1)\n}\n"
    main = "ENTRY %main () -> f32[] {\n  ROOT %c = f32[] call(), to_apply=%outer\n}"
    late = hlo.from_text(f"HloModule m\n{outer}{inner}{main}")
    assert hlo.diff(late, hlo.from_text(f"HloModule m\n{inner}{outer}{main}")) == []
    with pytest.raises(DecodeError, match="is wrong: line 3"):
        hlo.from_text(f"HloModule m\n{outer.replace('%inner', '%outer')}{main}")


@corrects("ambiguous start")
@pytest.mark.parametrize(
    ("opcode", "attributes"),
    [
        ("all-gather", ", channel_id=1, replica_groups={{0}}, dimensions={0}"),
        ("collective-permute", ", source_target_pairs={{0,1}}"),
        ("copy", ""),
    ],
)
def test_a_short_form_that_is_spelled_like_an_opcode(opcode, attributes):
    short = entry(
        "x = f32[2] parameter(0)",
        f's = ((f32[2]), f32[2]) {opcode}-start(x){attributes}, backend_config="s" // A comment.',
        f"d = f32[2] {opcode}-done(s)",
    )
    long = f"""w {{ p = f32[2] parameter(0) ROOT i = f32[2] {opcode}(p){attributes} }}
    ENTRY main {{
      x = f32[2] parameter(0)
      s = ((f32[2]), f32[2]) async-start(x), calls=w, backend_config="s"
      d = f32[2] async-done(s)
    }}"""
    assert hlo.diff(hlo.from_text(short), hlo.from_text(long)) == []


def test_a_real_all_gather_start_stays_one():
    start = "s = (f32[2], f32[4]) all-gather-start(x), dimensions={0}"
    module = hlo.from_text(entry("x = f32[2] parameter(0)", start, "d = f32[4] all-gather-done(s)"))
    assert module.instruction("s").opcode == "all-gather-start"


@corrects("copied attributes")
def test_a_wrapped_instruction_takes_no_attribute_from_its_steps():
    text = "w {\n  p = f32[] parameter(0)\n  ROOT i = f32[] negate(p)\n}\n" + entry(
        "x = f32[] parameter(0)",
        's = ((f32[]), f32[]) async-start(x), calls=w, backend_config="start"',
        "d = f32[] async-done(s)",
    ).removeprefix("HloModule m")
    assert wrapped(hlo.from_text(text), "s").backend_config == b""


TRIGGERS = [
    *("constant({...})", "f32[] constant(-0)", "api_version=API_VERSION_UNSPECIFIED", "'", "# "),
    *(", async_group_id=1", ", outer_dimension_partitions={1}", "HloModule n ", "//7", '"0"'),
    *(" s = ((f32[]), f32[]) copy-start(x)", 'frontend_attributes={a="b"c"}, x=', "/*1"),
]


@settings(max_examples=30)
@given(st.lists(st.sampled_from(TRIGGERS), max_size=5).map("".join))
def test_no_correction_touches_a_string_or_a_comment(content):
    escaped = content.replace('"', '\\"')
    text = entry(
        f'x = f32[] constant(-0), metadata={{op_name="{escaped}"}} // {content}',
        f"/*\n{content}\n*/ y = f32[2] constant({{...}}), outer_dimension_partitions={{2}}",
    )
    module = hlo.from_text(text)
    assert module.instruction("x").proto.metadata.op_name == content
    assert [each.name for each in module.instructions("constant")] == ["x", "y"]


@corrects("missing header")
@pytest.mark.parametrize("before", ["", "# It's mine.\n", "\ufeff// A\n/* B */\n  ## C\n"])
@pytest.mark.parametrize("header", ["fused {", "%fused (a: f32[4]) -> f32[4] {"])
def test_a_computation_alone_is_read_as_a_module(tmp_path, before, header):
    text = before + (FILES / "computation_only.hlo").read_text().replace("fused {", header)
    (tmp_path / "M.TXT").write_bytes(text.replace("\n", "\r\n").encode())
    module = hlo.load(tmp_path / "M.TXT")
    assert (module.message.name, module.root(module.entry).name) == ("module_fused", "n")


@pytest.mark.parametrize("name", ["two_modules.hlo", "save_tensors.hlo.0"])
def test_several_modules_in_one_file(tmp_path, name):
    data = b"\xef\xbb\xbf" + (FILES / name).read_bytes().replace(b"\n", b"\r\n")
    (tmp_path / "saved.gz").write_bytes(gzip.compress(data))
    for path in (FILES / name, tmp_path / "saved.gz"):
        first, second = hlo.load_all(path)
        assert hlo.diff(first, second)
        assert load(path).hlo_modules == [first.message, second.message]
        with pytest.raises(ContentError, match="2 HLO modules"):
            hlo.load(path)
    with pytest.raises(ContentError, match="load_all"):
        hlo.from_text((FILES / "two_modules.hlo").read_text())


@pytest.mark.parametrize(
    ("name", "word"), [("two_modules.hlo", "abs("), ("save_tensors.hlo.0", "negate(f32[5]")]
)
def test_an_error_in_a_later_module_has_its_line_in_the_file(tmp_path, name, word):
    text = (FILES / name).read_text()
    (tmp_path / name).write_text(text.replace(word, f"x{word}"))
    line = text[: text.index(word)].count("\n") + 1
    with pytest.raises(DecodeError, match=f"line {line}: "):
        load(tmp_path / name)


def test_a_cut_file_of_pytorchs(tmp_path):
    (tmp_path / "cut").write_text((FILES / "save_tensors.hlo.0").read_text()[:-30])
    with pytest.raises(DecodeError, match="cut short"):
        hlo.load_all(tmp_path / "cut")


def test_lazy_ir_is_refused_by_name():
    with pytest.raises(DecodeError, match="lazy IR.*XLA_SAVE_TENSORS_FMT=hlo"):
        load(FILES / "save_tensors_ir.txt")


@pytest.mark.parametrize(
    "ending", ["flagfile", "tpu_comp_env.txt", "target_arguments.txt", "transfer_stats.txt"]
)
def test_libtpus_files_are_refused_by_name(tmp_path, ending):
    sample = "flagfile" if ending == "flagfile" else "tpu_comp_env.txt"
    path = tmp_path / f"module_0001.jit_demo.{ending}"
    path.write_bytes((FILES / f"module_0001.jit_demo.{sample}").read_bytes())
    with pytest.raises(DecodeError, match="libtpu's own"):
        load(path)


@corrects("missing entry")
def test_no_cut_of_a_dump_loads():
    dump = oracle.text_of(oracle.compiled()).rstrip()
    line_ends = [at for at, character in enumerate(dump) if character == "\n"]
    for end in [*line_ends, *range(len("HloModule "), len(dump), 97), len(dump) - 1]:
        with pytest.raises(DecodeError, match="is cut short"):
            hlo.from_text(dump[:end])


@pytest.mark.parametrize(
    ("release", "line", "said"),
    [
        ("0.12.2", "y = f32[] domain(x), bad", "older than jaxlib 0.12.2.*install jaxlib 0.12.0.1"),
        ("0.4.35", "y = f32[] fma(x, x, x), bad", "newer than jaxlib 0.4.35.*; upgrade jaxlib"),
        ("0.4.35", "y = f32[] negate(x#1), bad", "newer than jaxlib 0.4.35"),
        ("0.4.35", "y = f32[] ngeate(x)", "is wrong(?!.*upgrade)"),
        ("0.4.35", 'y = f32[] negate(z), metadata={op_name=" fma("}', "is wrong(?!.*upgrade)"),
    ],
)
def test_an_error_says_why_and_what_would_help(monkeypatch, release, line, said):
    hlo.from_text(entry("x = f32[] parameter(0)"))
    monkeypatch.setattr(process, "release", lambda: release)
    with pytest.raises(DecodeError, match=said):
        hlo.from_text(entry("x = f32[] parameter(0)", f"{line}=1" if "bad" in line else line))


@pytest.mark.parametrize("verify", [True, False])
def test_empty_remains_of_removed_fields_are_no_loss(verify):
    module = hlo.load(FILES / "field9.hlo_module.pb")
    module.root(module.entry).shape.layout = xla.LayoutProto.decode(
        module.root(module.entry).proto.shape.layout.SerializeToString() + stray(4)
    )
    assert hlo.from_text(hlo.to_text(module, verify=verify)).message.name == module.message.name
    module.message.merge(b"\x4a\x02\x0a\x00")  # Field 9, with an entry.
    with pytest.raises(UnknownFieldError, match="field 9"):
        hlo.to_text(module, verify=verify)


@oracle.needs(0, 6, 2)
def test_one_bit_constants_are_printed():
    module = hlo.from_text(
        entry(
            's = s1[2,2] constant({{-1, 0}, {0, -1}}), metadata={op_name="a"}',
            "u = u1[] constant(1)",
        )
    )
    assert hlo.diff(hlo.from_text(hlo.to_text(module)), module) == []


def test_without_verifying_the_text_is_the_same_but_for_notes():
    module = hlo.Module(oracle.compiled(lambda x: x * -0.0, (1.0,)))
    whole = hlo.to_text(module)
    assert hlo.to_text(module, verify=False) == whole.partition("// xla_protos: ")[0]


def test_without_verifying_groups_that_this_xla_may_not_know_are_printed():
    module = hlo.from_text(entry("x = f32[] parameter(0)", "y = f32[] all-to-all(x)"))
    module.instruction("y").iota_collective_device_list = xla.IotaReplicaGroupListProto(
        num_replica_groups=2,
        num_devices_per_group=1,
        iota_reshape_dims=[2],
        iota_transpose_perm=[0],
    )
    back = hlo.from_text(hlo.to_text(module, verify=False))
    assert hlo.replica_groups(back.instruction("y")) == [[0], [1]]
