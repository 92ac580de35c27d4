"""device_slices and replica_groups, against JAX and XLA on 8 CPU devices."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import oracle
from support.oracle import jax, xla_client

from xla_protos import ContentError, hlo, xla

Sharding, Instruction = xla.OpSharding, xla.HloInstructionProto
MESHES = st.sampled_from([(8,), (2, 4), (4, 2), (2, 2, 2), (1, 8), (2, 1, 4)])
few = settings(max_examples=25)


def from_xla(sharding):
    sharding = (
        xla_client.HloSharding.from_string(sharding) if isinstance(sharding, str) else sharding
    )
    return Sharding.decode(sharding.to_proto().SerializeToString())


def bounds(slices):
    return {device: [(s.start, s.stop) for s in index] for device, index in slices.items()}


@st.composite
def specs(draw):
    """A mesh's sizes, and for each of the array's dimensions the mesh axes that split it."""
    sizes, rank = draw(MESHES), draw(st.integers(1, 3))
    spec = [[] for _ in range(rank + 1)]
    for axis in draw(st.permutations("xyz"[: len(sizes)])):
        spec[draw(st.integers(0, rank))].append(axis)
    return sizes, spec[:rank]


@few
@given(specs())
def test_slices_match_devices_indices_map(drawn):
    sizes, spec = drawn
    mesh = jax.sharding.Mesh(np.reshape(jax.devices(), sizes), tuple("xyz"[: len(sizes)]))
    named = jax.sharding.NamedSharding(
        mesh, jax.sharding.PartitionSpec(*(tuple(a) or None for a in spec))
    )
    dimensions = (8, 16, 24)[: len(spec)]
    expected = {
        device.id: [s.indices(size)[:2] for s, size in zip(index, dimensions, strict=True)]
        for device, index in named.devices_indices_map(dimensions).items()
    }
    argument = jax.ShapeDtypeStruct(dimensions, np.float32, sharding=named)
    module = hlo.Module(oracle.compiled(lambda x: x + 1, [argument]))
    compact = named._to_xla_hlo_sharding(len(spec))
    forms = [module.message.spmd_parameters_shardings[0], from_xla(compact)]
    if not compact.is_replicated():
        explicit = from_xla(compact)
        explicit.iota_reshape_dims = explicit.iota_transpose_perm = []
        explicit.tile_assignment_devices = compact.tile_assignment_devices()
        forms.append(explicit)
    for sharding in forms:
        assert bounds(hlo.device_slices(sharding, dimensions, 8)) == expected


AXES = ["'x'", "'y':(1)2", "'y':(2)2"]
ORDERS = st.sampled_from(["", ", device_ids=(3,1,4,0,5,2,7,6)", ", device_ids=([4,2]T(1,0))"])


def spelled(axes):
    """XLA wants two sub-axes that make up a whole one written as that one."""
    return ",".join(axes).replace("'y':(1)2,'y':(2)2", "'y'")


@oracle.needs(0, 10, 2)
@given(st.permutations(AXES), st.integers(0, 3), st.integers(0, 3), ORDERS)
def test_named_shardings_match_xlas_conversion(axes, cut, end, order):
    first, second = spelled(axes[:end][:cut]), spelled(axes[:end][cut:])
    named = xla_client.HloSharding.from_string(
        f"{{mesh['x'=2,'y'=4]{order}, [{{{first}}}, {{{second}}}]}}"
    )
    tiled = from_xla(xla_client.HloSharding.v3_to_v2_sharding(named))
    assert from_xla(named).named_sharding
    assert not tiled.named_sharding
    assert hlo.device_slices(from_xla(named), [9, 16], 8) == hlo.device_slices(tiled, [9, 16], 8)


def test_uneven_maximal_and_scalar():
    uneven = hlo.device_slices(from_xla("{devices=[4]3,2,1,0}"), [5], 4)
    assert bounds(uneven) == {3: [(0, 2)], 2: [(2, 4)], 1: [(4, 5)], 0: [(5, 5)]}
    one_device = xla.NamedShardingProto(mesh=xla.MeshProto(device_ids=[2]))
    for sharding in (from_xla("{maximal device=2}"), Sharding(named_sharding=one_device)):
        assert hlo.device_slices(sharding, [5], 4) == {2: (slice(0, 5),)}
    assert hlo.device_slices(Sharding(), [], 2) == {0: (), 1: ()}


@pytest.mark.parametrize(
    "text",
    [
        "type: OTHER tile_assignment_dimensions: 1 tile_assignment_devices: 2",
        "type: OTHER tile_assignment_dimensions: 1 iota_reshape_dims: 1 iota_transpose_perm: 0",
        "named_sharding { mesh { axes { name: 'x' size: 1 } } }",
        "named_sharding { mesh { axes { name: 'x' size: 1 } } dim_shardings { axes {} } }",
    ],
)
def test_a_tiling_or_mesh_of_one_device_is_replicated(text):
    sharding = Sharding.from_text(text)
    assert hlo.device_slices(sharding, [5], 4) == dict.fromkeys(range(4), (slice(0, 5),))
    if oracle.VERSION >= (0, 10, 2):  # 0.4.35 reads it as maximal.
        theirs = xla_client.OpSharding()
        theirs.ParseFromString(sharding.encode_to_vec())
        assert xla_client.HloSharding.from_proto(theirs).is_replicated()


MESH = "mesh { axes { name: 'x' size: 4 } }"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("type: MANUAL", "type: it is manual"),
        ("type: UNKNOWN", "type: it is unknown"),
        ("type: TUPLE", "tuple_shardings"),
        ("type: 77", "kind 77"),
        ("type: OTHER tile_assignment_dimensions: [2, 2] last_tile_dims: MANUAL", "last_tile_dims"),
        ("type: OTHER tile_assignment_dimensions: 4 tile_assignment_devices: [0, 1]", "2 entries"),
        ("type: OTHER tile_assignment_dimensions: 2 tile_assignment_devices: [0, 1]", "spans 2"),
        (
            "type: OTHER tile_assignment_dimensions: 4 tile_assignment_devices: [0,1,1,2]",
            "distinct",
        ),
        (
            "type: OTHER tile_assignment_dimensions: [2, 2] tile_assignment_devices: [0,1,2,3]",
            "2 dim",
        ),
        ("type: OTHER tile_assignment_dimensions: 4 iota_reshape_dims: 4", "not a permutation"),
        ("type: OTHER tile_assignment_dimensions: 4 iota_reshape_dims: 999999999999", "iota_resh"),
        ("type: OTHER tile_assignment_dimensions: [99999, 99999]", "tile_assignment_dimensions"),
        ("type: MAXIMAL tile_assignment_devices: 4", "below num_devices"),
        (f"named_sharding {{ {MESH} manual_axes {{}} }}", "manual_axes"),
        (f"named_sharding {{ {MESH} unreduced_axes {{}} }}", "unreduced"),
        (f"named_sharding {{ {MESH} dim_shardings {{ axes {{}} axes {{}} }} }}", "overlap"),
        (f"named_sharding {{ {MESH} dim_shardings {{ axes {{ axis_index: 1 }} }} }}", "not in the"),
        ("named_sharding { mesh { axes { size: 999999999999 } } }", "mesh.axes"),
    ],
)
def test_a_sharding_with_no_slices_is_refused(text, cause):
    with pytest.raises(ContentError, match=cause):
        hlo.device_slices(Sharding.from_text(text), [8], 4)


def gathering(groups, size):
    """A module in which each replica reports the members of its group."""
    return oracle.parse(f"""HloModule m, replica_count=8
        ENTRY e {{
          id = u32[] replica-id()
          own = u32[1] reshape(id)
          ROOT all = u32[{size}] all-gather(own), dimensions={{0}}, replica_groups={groups}
        }}""")


def assert_groups_are_those_run(groups, module):
    (reported,) = oracle.execute(module.message, replicas=8)
    assert sorted(groups) == sorted(map(list, {tuple(group.tolist()) for group in reported}))


@few
@given(
    MESHES.flatmap(lambda m: st.tuples(st.just(m), st.permutations(range(len(m))))),
    st.sampled_from([2, 4, 8]),
)
def test_iota_and_explicit_groups(iota, size):
    dims, permutation = iota
    expected = np.arange(8).reshape(dims).transpose(permutation).reshape(-1, size).tolist()
    compact = f"[{8 // size},{size}]<={list(dims)}" + f"T({str(permutation)[1:-1]})" * (
        len(dims) > 1
    )
    for text in (compact, str(expected).replace("[", "{").replace("]", "}")):
        module = gathering(text, size)
        assert hlo.replica_groups(module.instruction("all")) == expected
    assert_groups_are_those_run(expected, gathering(compact, size))


@oracle.needs(0, 10, 2)
@few
@given(st.permutations(AXES), st.integers(1, 3), ORDERS)
def test_mesh_axes_groups(axes, count, order):
    module = gathering(f"mesh['x'=2,'y'=4]{order} {{{spelled(axes[:count])}}}", 2**count)
    gather = module.instruction("all")

    def restore_device_order(compiling):  # The way in through StableHLO loses it.
        for instruction in compiling.instructions():
            if instruction.opcode == "all-gather":
                instruction.replica_group_list = gather.replica_group_list

    with oracle.transforming(restore_device_order):
        assert_groups_are_those_run(hlo.replica_groups(gather), module)


def test_encodings_that_todays_xla_no_longer_writes():
    groups = "replica_groups { replica_ids: [0, 2] } replica_groups { replica_ids: [1, 3] }"
    iota = """num_replica_groups: 2 num_devices_per_group: 2
        iota_reshape_dims: [2, 2] iota_transpose_perm: [1, 0]"""
    for text in (groups, f"collective_device_list {{ iota_replica_group_list {{ {iota} }} }}"):
        assert hlo.replica_groups(Instruction.from_text(text)) == [[0, 2], [1, 3]]


def test_no_groups_means_everyone_only_for_a_collective():
    for opcode in ("all-reduce", "all-gather-start", "ragged-all-to-all"):
        assert hlo.replica_groups(Instruction(opcode=opcode)) == []
    for opcode in ("add", "async-start", "fusion", "all-reduce-done", "collective-permute"):
        with pytest.raises(ContentError, match=f"'x' has no replica groups.* '{opcode}'"):
            hlo.replica_groups(Instruction(name="x", opcode=opcode))


@pytest.mark.parametrize(
    "groups",
    [
        "{{0,1,2,3},{4,5,6,7}}",
        "[2,4]<=[8]",
        pytest.param("mesh['x'=2,'y'=4] {'y'}", marks=oracle.needs(0, 10, 2)),
    ],
)
def test_of_two_encodings_the_one_that_xla_reads_counts(groups):
    module = gathering(groups, 4)
    gather = module.instruction("all")
    gather.replica_groups = [xla.ReplicaGroup(replica_ids=range(n, 8, 2)) for n in (0, 1)]
    assert_groups_are_those_run(hlo.replica_groups(gather), module)


@pytest.mark.parametrize("dims", [[2**40], [2**20] * 1000, [-2, -2], [3]])
def test_an_absurd_iota_names_the_instruction(dims):
    iota = xla.IotaReplicaGroupListProto(
        num_replica_groups=2,
        num_devices_per_group=min(math.prod(dims) // 2, 2**62),
        iota_reshape_dims=dims,
        iota_transpose_perm=range(len(dims)),
    )
    with pytest.raises(ContentError, match="'sum': (iota_reshape_dims|num_replica_groups)"):
        hlo.replica_groups(Instruction(name="sum", iota_collective_device_list=iota))
