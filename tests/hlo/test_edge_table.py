"""`hlo.edge_table` is held to `Module.operands`, on sound modules and on damaged ones."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DATA, samples

from xla_protos import ContentError, Error, hlo, save, xla
from xla_protos.tensorflow.profiler import XSpace

np = pytest.importorskip("numpy")


def rows_of(table):
    assert list(table) == ["user", "operand", "position"]
    assert all(column.dtype == np.int64 for column in table.values())
    return list(zip(*(column.tolist() for column in table.values()), strict=True))


def walked(message):
    module = hlo.Module(message)
    instructions = module.instructions()
    rows = {id(instruction.proto): row for row, instruction in enumerate(instructions)}
    return [
        (row, rows[id(operand.proto)], position)
        for row, instruction in enumerate(instructions)
        for position, operand in enumerate(module.operands(instruction))
    ]


def random_module(rng):
    """Its ids are small or wide, in any order. A reference may be the local or the wide id."""
    module = xla.HloModuleProto(name="m", entry_computation_name="c")
    is_wide = rng.random() < 0.5
    for number in rng.sample(range(200), rng.randint(1, 4)):
        computation = module.proto.computations.add(name="c", id=number)
        local_ids = rng.sample([0, 1, 2, 3, 200, 2**31 - 1], rng.randrange(7))
        for local_id in local_ids:
            operands = rng.choices(local_ids, k=rng.randrange(4))
            computation.instructions.add(
                name=f"i{local_id}",
                opcode="tuple",
                id=number << 32 | local_id if is_wide else local_id,
                operand_ids=[rng.choice([0, number << 32]) | operand for operand in operands],
            )
    return module


@given(st.randoms(use_true_random=True))
def test_edges_equal_a_plain_walk(rng):
    module = random_module(rng)
    assert rows_of(hlo.edge_table(module.encode_to_vec())) == walked(module)


@given(st.randoms(use_true_random=True))
def test_damage_raises_or_gives_the_edges_of_what_protobuf_reads(rng):
    sound = random_module(rng).encode_to_vec()
    for _ in range(5):
        data = bytearray(sound)
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        try:
            rows = rows_of(hlo.edge_table(data))
            module = xla.HloModuleProto.decode(data)
        except Error:
            continue
        assert rows == walked(module)


@pytest.mark.parametrize("name", ["m.snapshot.1.pb", "m.pbtxt.gz", "m.json"])
def test_a_file_gives_the_rows_of_its_module(tmp_path, name):
    module = hlo.load(DATA / "sharded.hlo.pb").message
    save(xla.HloSnapshot(hlo=xla.HloProto(hlo_module=module)), tmp_path / name)
    assert rows_of(hlo.edge_table(tmp_path / name)) == walked(module) != []


def test_a_profile_with_one_module_gives_its_edges(tmp_path):
    space = XSpace()
    plane = space.proto.planes.add(name="/host:metadata")
    plane.stat_metadata[1].name = "Hlo Proto"
    data = (DATA / "sharded.hlo.pb").read_bytes()
    plane.event_metadata[1].stats.add(metadata_id=1, bytes_value=data)
    save(space, tmp_path / "p.xplane.pb")
    assert rows_of(hlo.edge_table(tmp_path / "p.xplane.pb")) == rows_of(hlo.edge_table(data))


def two_computations(user):
    """The user, which has the local id 3, is in the second computation."""
    return xla.HloModuleProto.from_text(
        f"""name: "m"
        computations {{ id: 1 instructions [{{ id: {1 << 32 | 1} }}, {{ id: {1 << 32 | 2} }}] }}
        computations {{ id: 2 instructions [{{ id: {2 << 32 | 2} }}, {{ name: "user" {user} }}] }}
        """
    ).encode_to_vec()


@pytest.mark.parametrize("reference", [0, 1, 4, -1, 1 << 32 | 1, 1 << 32 | 2])
def test_a_dangling_id_is_refused(reference):
    with pytest.raises(ContentError, match=f"'user': operand_ids .* dangling id {reference}:"):
        hlo.edge_table(two_computations(f"id: 3 operand_ids: [2, {reference}]"))


def test_an_id_that_two_instructions_share_is_refused():
    with pytest.raises(ContentError, match="'user': the id 2 is used twice"):
        hlo.edge_table(two_computations("id: 2"))


def test_a_module_with_no_edges_has_no_rows():
    assert rows_of(hlo.edge_table(xla.HloModuleProto(name="m").encode_to_vec())) == []


def test_rows_are_those_of_instruction_table():
    module = samples.module()
    body = module.computations[1].instructions
    body[0].operand_ids = [body[2].id, body[2].id]
    names = np.array(hlo.instruction_table(module.encode_to_vec(), ["name"])["name"])
    edges = hlo.edge_table(module.encode_to_vec())
    assert (
        names[edges["operand"][names[edges["user"]] == body[0].name]].tolist() == [body[2].name] * 2
    )
