import numpy as np
import pytest
from support import DATA, oracle
from support.oracle import jax

from xla_protos import ContentError, hlo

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


def test_a_gpu_module():
    (found,) = hlo.load(DATA / "sharded.hlo.pb").collectives()
    assert (found.instruction.opcode, found.operation.opcode) == ("async-start", "all-reduce")
    assert (found.groups, found.size) == ([[0, 1]], 256 * 256 * 2)


def test_a_compiled_loop():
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
