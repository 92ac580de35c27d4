"""How much a file may differ from its type, and what large files cost."""

import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import delimited, samples, stray

from xla_protos import DecodeError, load, xla
from xla_protos._core.codecs.text_reader import TextReader
from xla_protos.xla import cpu

ENCODERS = ["encode_to_vec", "to_text", "to_json"]


def large_module():
    module = samples.module()
    module.computations.extend(list(samples.module().computations) * 400)
    return module


def test_many_fitting_fields_excuse_one_of_another_wire_type(file):
    def options(count):
        names = [f.name for f in xla.DebugOptions._pb2.DESCRIPTOR.fields if f.type == f.TYPE_BOOL]
        return xla.DebugOptions(**dict.fromkeys(names[:count], True)).encode_to_vec() + stray(109)

    data = options(30)
    assert load(file("a.pb", data), xla.DebugOptions) == xla.DebugOptions.decode(data)
    with pytest.raises(DecodeError, match="do not fit"):
        load(file("a.pb", options(2)), xla.DebugOptions)


def test_required_fields_count_for_nothing_among_mostly_unknown_fields(file):
    build = xla.ExecutableBuildOptionsProto(num_replicas=1, num_partitions=1)
    data = xla.CompileOptionsProto(executable_build_options=build).encode_to_vec()
    assert type(load(file("data", data))) is xla.CompileOptionsProto
    with pytest.raises(DecodeError):
        load(file("data", data + b"".join(stray(1000 + number) for number in range(9))))


def test_a_given_type_yields_only_to_one_that_explains_clearly_more(file):
    few = stray(1)
    assert load(file("a.pb", few), xla.AutotuneResult) == xla.AutotuneResult.decode(few)
    with pytest.raises(DecodeError, match="do not fit"):
        load(file("a.pb", b"".join(map(stray, range(1, 6)))), xla.AutotuneResult)


@pytest.mark.parametrize("encode", ["to_text", "to_json"])
def test_skip_unknown_does_not_skip_all_of_another_types_text(file, encode):
    path = file("data", getattr(xla.DeviceAssignmentProto(replica_count=1), encode)())
    with pytest.raises(DecodeError, match="do not fit"):
        load(path, xla.LiteralProto, skip_unknown=True)


@pytest.mark.parametrize("encode", ["to_text", "to_json"])
def test_an_hlo_proto_does_not_pass_for_an_old_cpu_program(file, encode):
    path = file("data", getattr(samples.hlo_proto(), encode)())
    with pytest.raises(DecodeError, match="looks like xla.HloProto"):
        load(path, cpu.CompilationResultProto)


@pytest.mark.parametrize("name", ["m.hlo.pbtxt", "data"])
def test_a_bad_value_in_text_is_named_and_suggests_no_other_type(file, name):
    text = samples.hlo_proto().to_text().replace("root_id: 4", 'root_id: "four"')
    with pytest.raises(DecodeError, match=r"xla.HloProto: line \d+: .*root_id"):
        load(file(name, text))


@pytest.mark.parametrize("encode", ENCODERS)
def test_the_end_of_a_large_file_can_decide_its_type(file, encode):
    message = xla.HloUnoptimizedSnapshot(hlo_module=large_module(), partitions=[xla.HloInputs()])
    for name in ("m.hlo.pb", "data"):
        assert load(file(name, getattr(message, encode)())) == message


@given(st.binary(min_size=4, max_size=4), st.text(min_size=1, max_size=3), st.integers(0, 3000))
def test_large_arrays_and_strings_do_not_hide_the_type(file, element, text, count):
    """The bytes of an array, such as one of 0.1s, can be valid as a message."""
    message = samples.hlo_proto()
    first = message.hlo_module.computations[0].instructions[0]
    first.metadata = xla.OpMetadata(op_name=text * count)
    values = (element + struct.pack("<f", 0.1)) * count
    first.literal = xla.LiteralProto.decode(delimited(8, values))
    assert load(file("data", message.encode_to_vec())) == message


@pytest.mark.filterwarnings("ignore::xla_protos.UnknownFieldWarning")
@pytest.mark.parametrize("extra", ["", "future: 1"])
@pytest.mark.parametrize("name", ["m.hlo.pbtxt", "data"])
def test_a_modules_text_is_read_once(file, monkeypatch, name, extra):
    message = xla.HloProto(hlo_module=large_module())
    text, read, types = message.to_text().replace("{", "{" + extra, 1), TextReader.read, []
    monkeypatch.setattr(TextReader, "read", lambda self, d: types.append(d.name) or read(self, d))
    assert load(file(name, text), skip_unknown=True) == message
    assert types == ["HloProto"]


def test_a_comment_names_the_type_after_a_licence(file):
    text = "# A line of a licence.\n" * 40 + "# proto-message: xla.AutotuneResults\nversion: 3"
    assert load(file("a", text)) == xla.AutotuneResults(version=3)


def test_a_snapshot_with_a_damaged_argument_does_not_pass_for_its_module(file):
    data = samples.hlo_proto().encode_to_vec() + delimited(2, delimited(1, b"\x0a\x05"))
    with pytest.raises(DecodeError, match="HloUnoptimizedSnapshot: in partitions"):
        load(file("m.hlo_unoptimized_snapshot.pb", data))


def test_a_misnamed_module_may_have_fields_of_another_release(file):
    data = samples.module().encode_to_vec() + stray(900)
    assert load(file("m.hlo.pb", data)) == xla.HloModuleProto.decode(data)
