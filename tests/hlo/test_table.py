import operator
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import delimited, samples
from support.messages import fill

from xla_protos import ContentError, DecodeError, UnknownFieldWarning, hlo, load, save, xla
from xla_protos._core.schema.pool import is_repeated


def columns_of(descriptor, depth):
    for field in descriptor.fields:
        if not field.message_type:
            yield field.name
        elif depth and not is_repeated(field):
            yield from (
                f"{field.name}.{rest}" for rest in columns_of(field.message_type, depth - 1)
            )


COLUMNS = list(columns_of(xla.HloInstructionProto().proto.DESCRIPTOR, 3))


def walked(module, column):
    values = (operator.attrgetter(column)(i.proto) for i in hlo.Module(module).instructions())
    return [v if isinstance(v, int | float | str | bytes) else list(v) for v in values]


@given(st.randoms(use_true_random=True))
def test_any_columns_match_a_plain_walk(rng):
    module = samples.module()
    for _ in range(20):
        fill(module.proto.computations[1].instructions.add(), rng)
    columns = rng.sample(COLUMNS, 30)
    table = hlo.instruction_table(module.encode_to_vec(), columns)
    assert table == {column: walked(module, column) for column in columns}


@pytest.mark.parametrize("name", ["m.snapshot.1.pb", "m.pbtxt.gz", "m.json"])
def test_a_file_gives_the_rows_of_its_module(tmp_path, name):
    save(samples.snapshot(), tmp_path / name)
    table = hlo.instruction_table(
        tmp_path / name, ["computation", "shape.dimensions", "shape.element_type"]
    )
    assert table["computation"] == ["body", "main", "main", "main"]
    assert table["shape.dimensions"] == [[2], [2], [2, 3], []]
    assert table["shape.element_type"][0] is xla.PrimitiveType.F32


def test_many_rows_stay_aligned():
    module = samples.module()
    module.computations[0].instructions += [xla.HloInstructionProto(id=n % 3) for n in range(2000)]
    table = hlo.instruction_table(bytearray(module.encode_to_vec()), ["id", "computation"])
    assert table["id"] == walked(module, "id")
    assert len(table["computation"]) == 2004
    assert hlo.instruction_table(module.encode_to_vec(), ["id"]) == {"id": table["id"]}
    assert hlo.instruction_table(xla.HloModuleProto(name="m").encode_to_vec(), ["id"]) == {"id": []}


@pytest.mark.parametrize("names", [["a", "b"], ["a", ""], ["ax", ""], ["ax", "b"]])
def test_a_name_that_is_missing_or_written_twice_shifts_no_row(names):
    rows = (
        b"".join(delimited(1, n.encode()) for n in name) + delimited(2, b"add") for name in names
    )
    data = delimited(3, delimited(1, b"main") + b"".join(delimited(2, row) for row in rows))
    table = hlo.instruction_table(data, ["opcode", "name"])
    assert table == {"opcode": ["add", "add"], "name": [name[-1:] for name in names]}


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ("nmae", "xla.HloInstructionProto has no field 'nmae'"),
        ("name.x", "has no field 'x'"),
        ("shape", "is a message"),
        ("shape.tuple_shapes.dimensions", "holds many messages"),
    ],
)
def test_a_bad_column_is_refused(column, cause):
    with pytest.raises(ValueError, match=cause):
        hlo.instruction_table(samples.module().encode_to_vec(), [column])


def test_bad_input_gets_an_error_that_names_the_cause(tmp_path):
    data = samples.hlo_proto().encode_to_vec()
    with pytest.raises(TypeError, match="list of names"):
        hlo.instruction_table(data, "name")
    with pytest.raises(DecodeError, match="cut short"):
        hlo.instruction_table(data[:-5], ["name"])
    save(xla.DebugOptions(xla_dump_to="."), tmp_path / "m.debug_options")
    with pytest.raises(ContentError, match="m.debug_options: .* holds no HLO module"):
        hlo.instruction_table(tmp_path / "m.debug_options", ["name"])


def test_an_error_about_bytes_names_no_file():
    with pytest.raises(DecodeError) as raised:
        hlo.instruction_table(b"\xff\x00junk", ["name"])
    assert raised.value.path is None


@pytest.mark.parametrize("read", [hlo.load, load, partial(hlo.instruction_table, columns=["id"])])
def test_a_warning_points_at_the_callers_line(tmp_path, read):
    (path := tmp_path / "m.hlo_module.pbtxt").write_text(samples.module().to_text() + "novel: 1")
    with pytest.warns(UnknownFieldWarning, match="m.hlo_module.pbtxt: .*novel") as warned:
        read(path, skip_unknown=True)
    assert [warning.filename for warning in warned] == [__file__]
