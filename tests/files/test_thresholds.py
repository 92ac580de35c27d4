"""Inputs on each side of every threshold in inference, so that none can change unnoticed."""

import pytest
from support import delimited, samples, stray

from xla_protos import DecodeError, load, xla
from xla_protos._codecs.text_reader import TextReader
from xla_protos._files.binary_content import BinaryContent
from xla_protos._files.detect_encoding import shows_marks
from xla_protos._files.text_content import TextContent


def weigh(cls, data):
    return BinaryContent(data).weigh(cls._pb2.DESCRIPTOR)


def strays(count):
    return b"".join(stray(1000 + number) for number in range(count))


def test_eight_fitting_fields_excuse_one_of_another_wire_type(file):
    def options(count):
        names = [f.name for f in xla.DebugOptions._pb2.DESCRIPTOR.fields if f.type == f.TYPE_BOOL]
        return xla.DebugOptions(**dict.fromkeys(names[:count], True)).encode_to_vec() + stray(109)

    assert load(file("a.pb", options(8)), xla.DebugOptions) == xla.DebugOptions.decode(options(8))
    with pytest.raises(DecodeError, match="its fields do not fit"):
        load(file("a.pb", options(7)), xla.DebugOptions)


def test_marks_count_with_two_fitting_fields_for_each_fault():
    build = xla.ExecutableBuildOptionsProto(num_replicas=1, num_partitions=1)
    three = xla.CompileOptionsProto(executable_build_options=build).encode_to_vec()
    kind = xla.CompileOptionsProto._pb2.DESCRIPTOR
    assert not shows_marks(three + strays(2), kind)
    assert shows_marks(three + stray(5) + strays(2), kind)


def test_a_claim_yields_only_to_a_type_that_explains_three_more_fields(file):
    two = xla.DeviceAssignmentProto(replica_count=1, computation_count=1).encode_to_vec()
    assert load(file("a.pb", two), xla.AutotuneResult) == xla.AutotuneResult.decode(two)
    with pytest.raises(DecodeError, match="its fields do not fit"):
        load(file("a.pb", two + stray(3)), xla.AutotuneResult)


def test_the_sample_takes_600_fields_of_a_message():
    assert len(xla.DebugOptions._pb2.DESCRIPTOR.fields) < 600
    assert weigh(xla.DebugOptions, strays(700)).strange == 600


def test_the_sample_passes_few_items_of_a_list():
    def at_the_top(items):
        return weigh(xla.ShapeProto, stray(3) * (1 + items) + strays(1)).strange

    def below(items, levels):
        data = stray(1) * (1 + items) + strays(1)
        data = delimited(5, data) if levels == 1 else delimited(1, delimited(5, data))
        return weigh(xla.ShapeProto if levels == 1 else xla.LiteralProto, data).strange

    assert (at_the_top(64), at_the_top(65)) == (1, 0)
    assert (below(4, levels=1), below(5, levels=1)) == (1, 0)
    assert (below(0, levels=2), below(1, levels=2)) == (1, 0)


def test_only_the_first_64_bytes_of_a_string_are_searched():
    names = (b"n" * length + b"\0" for length in (63, 64))
    assert [weigh(xla.HloModuleProto, delimited(1, name)).odd for name in names] == [1, 0]


def test_a_string_of_16_bytes_that_parses_is_a_message():
    names = (delimited(2, b"n" * length) for length in (13, 14))
    assert [weigh(xla.HloModuleProto, delimited(1, name)).wrong for name in names] == [0, 1]


def test_the_outline_takes_inner_names_from_16_kib():
    def sees(size):
        start = b"layout { minor_to_major:"
        content = TextContent(start.rjust(size) + b" 1 }", is_json=False)
        return "LayoutProto.minor_to_major" in content.weigh(xla.ShapeProto._pb2.DESCRIPTOR).known

    assert (sees(2**14), sees(2**14 + 1)) == (True, False)


def test_a_header_counts_in_the_first_4_kib(file):
    header = "# proto-message: xla.AutotuneResults"
    assert type(load(file("a", f"{header:>4095}\nversion: 3"))) is xla.AutotuneResults
    with pytest.raises(DecodeError, match="cannot tell its type"):
        load(file("a", f"{header:>4096}\nversion: 3"))


@pytest.mark.parametrize("layout", ["printed", "one line", "no indentation"])
def test_large_text_is_read_once_though_its_end_decides_the_type(file, monkeypatch, layout):
    message = xla.HloUnoptimizedSnapshot(hlo_module=samples.module(), partitions=[xla.HloInputs()])
    message.hlo_module.computations.extend(list(samples.module().computations) * 40)
    text, read, types = message.to_text(), TextReader.read, []
    if layout != "printed":
        text = (" " if layout == "one line" else "\n").join(map(str.strip, text.splitlines()))
    monkeypatch.setattr(TextReader, "read", lambda self, d: types.append(d.name) or read(self, d))
    assert len(text) > 2**14
    assert load(file("m.hlo.pbtxt", text)) == message
    assert types == ["HloUnoptimizedSnapshot"]
