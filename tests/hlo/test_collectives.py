import numpy as np
import pytest
from support import DATA, oracle
from support.oracle import jax

from xla_protos import ContentError, NotFoundError, hlo, xla

SUM = "sum { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }"


def listed(module):
    return [(c.instruction.name, c.operation.name, c.groups, c.size) for c in module.collectives()]


def test_each_form_counts_once_with_the_size_of_its_result():
    module = oracle.parse(f"""HloModule m
        {SUM}
        fused {{
          p = f32[4] parameter(0)
          ROOT inner = f32[4] all-reduce(p), to_apply=sum, replica_groups={{{{0,1}},{{2,3}}}}
        }}
        wrapped {{
          q = f32[4] parameter(0)
          ROOT fusion = f32[4] fusion(q), kind=kCustom, calls=fused
        }}
        ENTRY e {{
          x = f32[4] parameter(0)
          n = s4[3]{{0:E(4)}} parameter(1)
          both = (f32[4], f32[4]) all-reduce(x, x), to_apply=sum
          gather = (f32[4], f32[8]) all-gather-start(x), dimensions={{0}}, replica_groups=[2,2]<=[4]
          gathered = f32[8] all-gather-done(gather)
          reduce = f32[4] all-reduce-start(x), to_apply=sum
          reduced = f32[4] all-reduce-done(reduce)
          send = (f32[4], f32[4], u32[], u32[]) collective-permute-start(x),
            source_target_pairs={{{{0,1}},{{1,2}}}}
          sent = f32[4] collective-permute-done(send)
          narrow = s4[3]{{0:E(4)}} collective-permute(n), source_target_pairs={{{{1,0}}}}
          start = ((f32[4]), f32[4], u32[]) async-start(x), calls=wrapped
          done = f32[4] async-done(start)
        }}""")
    assert sorted(listed(module)) == [
        ("both", "both", [], 32),
        ("gather", "gather", [[0, 1], [2, 3]], 32),
        ("narrow", "narrow", [[1, 0]], 2),
        ("reduce", "reduce", [], 16),
        ("send", "send", [[0, 1], [1, 2]], 16),
        ("start", "inner", [[0, 1], [2, 3]], 16),
    ]


def test_a_collective_that_spans_several_fusions_counts_at_the_first():
    gather = "f32[8] all-gather(p), dimensions={0}, replica_groups={{0,1,2,3}}"
    module = oracle.parse(f"""HloModule m
        first {{
          p = f32[2] parameter(0)
          begun = {gather}
          ROOT s = f32[2] custom-call(begun), custom_call_target="AsyncCollectiveStart"
        }}
        async_collective_fusion.1 {{
          p = f32[2] parameter(0)
          continued = {gather}
          ROOT s = f32[2] slice(continued), slice={{[0:2]}}
        }}
        last {{
          p = f32[2] parameter(0)
          ended = {gather}
          ROOT s = f32[8] custom-call(p, ended), custom_call_target="AsyncCollectiveDone"
        }}
        ENTRY e {{
          x = f32[2] parameter(0)
          start = f32[2] fusion(x), kind=kCustom, calls=first
          step = f32[2] fusion(start), kind=kOutput, calls=async_collective_fusion.1
          ROOT done = f32[8] fusion(step), kind=kCustom, calls=last
        }}""")
    assert listed(module) == [("start", "begun", [[0, 1, 2, 3]], 32)]


def two_reductions():
    return oracle.parse(f"""HloModule m, is_scheduled=true
        {SUM}
        fused {{ p = f32[4] parameter(0) ROOT inner = f32[4] all-reduce(p), to_apply=sum }}
        ENTRY e {{
          x = f32[4] parameter(0)
          first = f32[4] all-reduce(x), to_apply=sum
          second = f32[4] fusion(x), kind=kCustom, calls=fused
          ROOT out = (f32[4], f32[4]) tuple(first, second)
        }}""")


def test_the_order_is_the_schedules_and_edits_show():
    module = two_reductions()
    assert [row[0] for row in listed(module)] == ["first", "second"]
    order = module.message.schedule.sequences[module.entry.id].instruction_ids
    order[1], order[2] = order[2], order[1]
    assert [row[0] for row in listed(module)] == ["second", "first"]
    first = module.instruction("first")
    first.opcode = "fusion"
    first.called_computation_ids = module.instruction("second").called_computation_ids
    assert [row[:2] for row in listed(module)] == [("second", "inner"), ("first", "inner")]


def test_an_error_names_the_collective():
    module = two_reductions()
    module.shape(module.instruction("inner")).dimensions = [-1]
    with pytest.raises(ContentError, match="'inner': .*negative"):
        module.collectives()


def test_a_gpu_modules_async_all_reduce_has_its_groups_and_size():
    (found,) = hlo.load(DATA / "sharded.hlo.pb").collectives()
    assert (found.instruction.opcode, found.operation.opcode) == ("async-start", "all-reduce")
    assert (found.groups, found.size) == ([[0, 1]], 256 * 256 * 2)


def test_a_collective_is_found_in_a_compiled_loop():
    mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 4)), ("x", "y"))
    split = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x", "y"))

    def normalize(x):
        return jax.lax.fori_loop(0, 5, lambda _, y: y / y.sum(1, keepdims=True), x)

    argument = jax.ShapeDtypeStruct((6, 8), np.float32, sharding=split)
    module = hlo.Module(oracle.compiled(normalize, [argument]))
    (found,) = module.collectives()
    assert (found.groups, found.size) == ([[0, 1, 2, 3], [4, 5, 6, 7]], 3 * 4)
    assert found.instruction in module.schedule(module.parent(found.instruction))
    assert module.parent(found.instruction) != module.entry


def on_devices(line, by_partition=((10, 20), (11, 21), (12, 22))):
    """Device 21 is replica 1 and partition 1."""
    module = oracle.parse(f"HloModule m {SUM} ENTRY e {{ x = f32[4] parameter(0) y = {line} }}")
    Row = xla.DeviceAssignmentProto.ComputationDevice
    module.message.device_assignment = xla.DeviceAssignmentProto(
        replica_count=2,
        computation_count=3,
        computation_devices=[Row(replica_device_ids=row) for row in by_partition],
    )
    return module


REDUCE = "f32[4] all-reduce(x), to_apply=sum"
EXCHANGE = "f32[4] all-to-all(x), dimensions={0}"
PERMUTE = "f32[4] collective-permute(x), source_target_pairs="
GLOBAL = "channel_id=1, use_global_device_ids=true"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (REDUCE, [[10, 20], [11, 21], [12, 22]]),
        (REDUCE + ", replica_groups={{1,0}}", [[20, 10], [21, 11], [22, 12]]),
        (REDUCE + ", channel_id=1", [[10, 11, 12, 20, 21, 22]]),
        (REDUCE + ", channel_id=1, replica_groups={{1},{0}}", [[20, 21, 22], [10, 11, 12]]),
        (f"{REDUCE}, {GLOBAL}, replica_groups=[3,2]<=[6]", [[10, 11], [12, 20], [21, 22]]),
        ("f32[4] all-reduce-start(x), to_apply=sum, channel_id=1", [[10, 11, 12, 20, 21, 22]]),
        (EXCHANGE, [[10, 20], [11, 21], [12, 22]]),
        (EXCHANGE + ", channel_id=1", [[10, 11, 12], [20, 21, 22]]),
        (EXCHANGE + ", channel_id=1, replica_groups={{2,0}}", [[12, 10], [22, 20]]),
        (PERMUTE + "{{1,0}}", [[20, 10], [21, 11], [22, 12]]),
        (PERMUTE + "{{0,2}}, channel_id=1", [[10, 12], [20, 22]]),
        (PERMUTE + "{}, channel_id=1", []),
    ],
)
def test_each_kind_of_id_maps_to_devices(line, expected):
    module = on_devices(line)
    (collective,) = module.collectives()
    assert module.device_groups(collective) == expected
    assert module.device_groups(collective.operation) == expected


@pytest.mark.parametrize(
    ("line", "options", "cause"),
    [
        (REDUCE, {"by_partition": []}, "no device_assignment"),
        (REDUCE, {"by_partition": [[0, 1], [2], [3, 4]]}, "doesn't fit"),
        (REDUCE + ", replica_groups={{0,2}}", {}, "'y' names a replica"),
        (PERMUTE + "{{-1,0}}, channel_id=1", {}, "'y' names a partition"),
        ("f32[4] negate(x)", {}, "no replica groups"),
    ],
)
def test_groups_that_map_to_no_devices(line, options, cause):
    module = on_devices(line, **options)
    with pytest.raises(ContentError, match=cause):
        module.device_groups(module.instruction("y"))


def test_another_modules_collective_is_refused():
    with pytest.raises(NotFoundError):
        on_devices(REDUCE).device_groups(on_devices(REDUCE).collectives()[0])


def test_device_groups_are_the_rows_and_columns_of_jaxs_mesh():
    if hasattr(jax, "shard_map"):
        shard_map = jax.shard_map
    else:
        from jax.experimental.shard_map import shard_map

    ids = np.array([[0, 4], [1, 5], [7, 2], [6, 3]])
    mesh = jax.sharding.Mesh(np.array(jax.devices())[ids], ("x", "y"))
    spec = jax.sharding.PartitionSpec("x", "y")

    def exchange(a):
        a = jax.lax.all_to_all(a * jax.lax.psum(a, "y"), "x", 0, 0, tiled=True)
        return jax.lax.all_gather(jax.lax.ppermute(a, "y", [(1, 0)]), "x", tiled=True)

    argument = jax.ShapeDtypeStruct((16, 2), "f", sharding=jax.sharding.NamedSharding(mesh, spec))
    lowered = jax.jit(shard_map(exchange, mesh=mesh, in_specs=spec, out_specs=spec)).lower(argument)
    module = hlo.from_jax(lowered.compile())
    assert {c.operation.opcode: module.device_groups(c) for c in module.collectives()} == {
        "all-reduce": ids.tolist(),
        "all-to-all": ids.T.tolist(),
        "collective-permute": ids[:, ::-1].tolist(),
        "all-gather": ids.T.tolist(),
    }
    module = hlo.from_jax(lowered)
    with pytest.raises(ContentError, match="no device_assignment.*compiled"):
        module.device_groups(module.collectives()[0])
