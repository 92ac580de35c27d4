"""What a backend has worked out and stored in a config goes when an edit may have made it wrong."""

import json

import numpy as np
import pytest
from support import CHECKOUT, oracle
from support.programs import insert, op, set_constant
from support.samples import shape

from xla_protos import ContentError, hlo, xla

jax = oracle.jax
ROWS = (CHECKOUT / "tests/hlo/data/stale_slice_offsets.hlo").read_text()
OFFSETS = '{"dynamic_slice_config":{"loop_index":"0","byte_offset":"0","byte_stride":"16"}}'
MEMCPY = {
    "kind": "__dynamic_memcpy",
    "dynamic_memcpy_config": {"depends_on_loop": True, "src_offset_bytes": [*range(0, 128, 16)]},
}
CUSTOM = {"kind": "__custom_fusion", "custom_fusion_config": {"name": "dynamic_slice_fusion"}}


def with_fusion_config(config, text=ROWS):
    config = json.dumps({"fusion_backend_config": config})
    return oracle.parse(text.replace("calls=row", f"calls=row, backend_config={config}"))


def config(module, name):
    return json.loads(module.backend_config(module.instruction(name)) or "{}")


def pass_offset(name):
    def change(module, edit):
        edit.set_operands(module.instruction("got"), map(module.instruction, ["table", name]))

    return change


def transpose_table(module, edit):
    module.instruction("t").shape.layout.minor_to_major = [0, 1]


CHANGES = [
    (set_constant("start", 3), False),
    (set_constant("start", 3, count=5), False),
    (set_constant("step", 2, count=4), False),
    (set_constant("end", 9, count=9), False),
    (pass_offset("step"), False),
    (insert("negate", "i"), False),
    (transpose_table, False),
    (set_constant("end", 4, count=4), True),
    (set_constant("end", 4), True),  # A GPU counts the trips of a loop that states no count too.
    (set_constant("z", 2), True),  # XLA clamps it to 0, as the slice takes whole rows.
    (insert("copy", "n"), True),
    (insert("negate", "got"), True),
    (insert("negate", "x"), True),
]


@pytest.mark.parametrize(("change", "is_kept"), CHANGES)
def test_a_slice_keeps_its_offsets_only_if_they_are_still_true(change, is_kept):
    module = oracle.parse(ROWS)
    with module.edit() as edit:
        change(module, edit)
    assert config(module, "piece") == (json.loads(OFFSETS) if is_kept else {})


@pytest.mark.parametrize(("change", "is_kept"), [*CHANGES, (insert("negate", "piece"), False)])
def test_a_fusion_stays_a_plain_copy_only_if_its_offsets_are_still_true(change, is_kept):
    module = with_fusion_config(MEMCPY, ROWS.replace(f", backend_config={OFFSETS}", ""))
    with module.edit() as edit:
        change(module, edit)
    assert config(module, "got") == {"fusion_backend_config": MEMCPY if is_kept else {}}


def test_a_fusion_that_needs_its_offsets_refuses_the_edit_unless_it_sets_them():
    module = with_fusion_config(CUSTOM)
    before = module.message.clone()
    with pytest.raises(ContentError, match="'got' slices by the offsets"), module.edit() as edit:
        set_constant("start", 3)(module, edit)
    assert module.message == before
    moved = OFFSETS.replace('"byte_offset":"0"', '"byte_offset":"48"')
    with module.edit() as edit:
        set_constant("start", 3, count=5)(module, edit)
        module.set_config(module.instruction("piece"), moved.encode())
    with module.edit() as edit:
        insert("negate", "got")(module, edit)
    assert config(module, "piece") == json.loads(moved)


def test_an_extracted_slice_keeps_its_offsets_only_with_its_loop_and_start():
    module = oracle.parse(ROWS)
    for names, expected in [("got", {}), ("loop", {}), ("start init loop", json.loads(OFFSETS))]:
        part = hlo.extract(module, map(module.instruction, names.split()))
        assert config(part, "piece") == expected


def test_a_real_gpu_module_loses_only_the_offsets_of_the_loop_that_changed():
    module = hlo.load(CHECKOUT / "tests/costs/data/gpu_scan.hlo.pb.xz")

    def cached():
        return [i for i in module.instructions() if b"byte_stride" in module.backend_config(i)]

    def loop_around(item):
        [caller] = module.callers(module.parent(item))[:1]
        return caller if caller.opcode == "while" else loop_around(caller)

    every, (first, second) = cached(), module.instructions("while")
    with module.edit() as edit:
        for fusion in module.instructions("fusion"):
            if fusion.shape.dimensions:
                insert("negate", fusion.name)(module, edit)
    assert len(cached()) == len(every) == 18
    with module.edit() as edit:
        test = module.root(module.called_computations(first)[1])
        for item in module.called_computations(test)[0].instructions:
            if item.opcode == "constant":
                item.literal.s32s[0] += 1
    assert 0 < len(cached()) < 18
    assert cached() == [item for item in every if loop_around(item) == second]


LAUNCHES = """
HloModule launches, is_scheduled=true
ENTRY main {
  x = f32[2] parameter(0)
  first = f32[2] abs(x), frontend_attributes={xla.pdl_launch="true"}
  second = f32[2] add(x, first), frontend_attributes={xla.no_invariant_operands="1"}
  ROOT third = f32[2] floor(second)
}
"""


@pytest.mark.parametrize(("after", "is_kept"), [("first", False), ("x", False), ("second", True)])
def test_a_kernel_starts_its_successor_early_only_while_that_is_unchanged(after, is_kept):
    module = oracle.parse(LAUNCHES)
    with module.edit() as edit:
        insert("negate", after)(module, edit)
    assert ("xla.pdl_launch" in module.instruction("first").frontend_attributes.map) == is_kept


@pytest.mark.parametrize(("sizes", "is_kept"), [((4, 3), True), ((3, 4), False), ((12,), False)])
def test_a_copy_keeps_the_partitions_that_fit_its_shape(sizes, is_kept):
    module, partitions = oracle.parse(LAUNCHES), b'{"outer_dimension_partitions":["4","2"]}'
    with module.edit() as edit:
        new = op("iota", dimensions=[0], shape=shape(*sizes), backend_config=partitions)
        assert edit.add(module.entry, new).backend_config == partitions
    assert module.instruction("iota").backend_config == (partitions if is_kept else b"")


@oracle.needs(0, 10, 2)
def test_xla_runs_a_partitioned_fusion_that_has_shrunk():
    def shrink(module):
        [fusion] = module.instructions("fusion")
        [body], [x] = module.called_computations(fusion), module.parameters(module.entry)
        module.set_config(fusion, b'{"outer_dimension_partitions":["8"]}')
        with module.edit() as edit:
            rows = [xla.HloInstructionProto.SliceDimensions(limit=3, stride=1)]
            head = edit.add(module.entry, op("slice", shape=shape(3), slice_dimensions=rows), [x])
            edit.set_operands(fusion, [head])
            for item in [fusion, *body.instructions]:
                item.shape = shape(3)
            whole = op("concatenate", shape=x.shape, dimensions=[0])
            edit.set_root(edit.add(module.entry, whole, [fusion] * 4))
        assert module.backend_config(fusion) == b""

    x = np.arange(12, dtype=np.float32)
    with oracle.transforming(shrink):
        result = jax.jit(lambda x: -jax.numpy.sin(x))(x)
    np.testing.assert_allclose(result, -np.sin(np.tile(x[:3], 4)), rtol=1e-5)


def test_tiles_refuse_a_result_of_another_rank():
    tiles = {"block_level_fusion_config": {"output_tiles": [{"sizes": ["1", "4"]}]}}
    module = with_fusion_config(tiles)
    fusion = module.instruction("got")
    with module.edit():
        fusion.shape = shape(2, 4)
    with pytest.raises(ContentError, match="output_tiles for results of other"), module.edit():
        fusion.shape = shape(8)
    with module.edit():
        fusion.shape = shape(8)
        module.set_config(fusion, module.backend_config(fusion).replace(b'"1",', b""))
    assert fusion.shape == shape(8)
