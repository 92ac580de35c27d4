"""The table of roles, the reading of an id, and topological order."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CHECKOUT

from xla_protos import ContentError, xla
from xla_protos._core.schema.pool import POOL
from xla_protos.hlo._base import embedded_references as embedded
from xla_protos.hlo._base.ids import InstructionIdTable, topological_order
from xla_protos.hlo._base.references import ROLES, Role, fields_with


@pytest.mark.parametrize("message", ROLES)
def test_every_field_has_one_role(message):
    """If a new release fails this, read what XLA does with the field, and add it to the table."""
    fields = POOL.FindMessageTypeByName(message).fields_by_name
    assert sorted(fields_with(message, *Role)) == sorted(fields)


def test_every_field_of_a_backends_config_is_classed():
    """If a new release fails this, read what XLA does with the field.

    If it names, counts or caches anything outside its own instruction, an edit must follow it, drop
    it or refuse. Otherwise, add it to the file.
    """
    handled = {
        embedded.SLICE_OFFSETS,
        embedded.MEMCPY_OFFSETS,
        embedded.PARTITIONS,
        *embedded.TILES,
    }
    text = (CHECKOUT / "tests/hlo/data/config_fields.txt").read_text()
    rows = re.findall(r"^([\w.]+):(.*(?:\n  .*)*)", text, re.MULTILINE)
    left_alone = {f"{message}.{name}" for message, names in rows for name in names.split()}

    def fields(message, *outer):
        for field in message.fields:
            path, inner = (*outer, field.name), field.message_type
            if path in handled:
                yield path
            elif inner and inner.full_name.startswith(("xla.gpu.", "xla.cpu.", "xla.xtile.")):
                yield from fields(inner, *path)
            else:
                yield field.full_name

    roots = map(POOL.FindMessageTypeByName, ["xla.gpu.GpuBackendConfig", "xla.cpu.BackendConfig"])
    assert {each for root in roots for each in fields(root)} == handled | left_alone


@pytest.mark.parametrize("stored", [5, 3 << 32 | 5])
def test_an_id_is_local_or_from_its_own_computation(stored):
    computation = xla.HloComputationProto(name="c", id=3)
    table = InstructionIdTable(computation, [stored], ["x"])
    assert table.resolve([5, 3 << 32 | 5], computation, "root_id") == ["x", "x"]
    for foreign in (6, 4 << 32 | 5):
        with pytest.raises(ContentError, match="dangling"):
            table.resolve([foreign], computation, "root_id")


@given(st.data())
def test_topological_order_puts_inputs_first_and_keeps_a_valid_order(data):
    inputs = [data.draw(st.lists(st.integers(0, n - 1))) if n else [] for n in range(8)]
    order = topological_order(data.draw(st.permutations(range(8))), inputs.__getitem__)
    assert sorted(order) == list(range(8))
    assert all(order.index(i) < order.index(n) for n in order for i in inputs[n])
    assert topological_order(order, inputs.__getitem__) == order


def test_topological_order_reports_the_edge_that_closes_a_cycle():
    cycles = []
    order = topological_order("a", {"a": "b", "b": "a"}.get, lambda *edge: cycles.append(edge))
    assert (order, cycles) == (["b", "a"], [("b", "a")])
