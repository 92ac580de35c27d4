"""`hlo.for_release`, against the history and against an older jaxlib."""

import os
import random
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from support import messages, oracle, run, stray
from support.graphs import RANDOMS, build, disguised, random_module

from xla_protos import ContentError, hlo, xla
from xla_protos._core.schema.history import RELEASES, release_key, span
from xla_protos._core.schema.pool import is_repeated

jax, jnp, lax = oracle.jax, oracle.jax.numpy, oracle.jax.lax
OLD_PYTHON = os.environ.get("XLA_PROTOS_OLD_PYTHON")
MESH = 'mesh { axes { name: "x" size: 2 } axes { name: "y" size: 2 } }'


def root_with(text, operand_type=xla.PrimitiveType.F32):
    made = build("r add a a; a parameter").message
    root, operand = made.proto.computations[0].instructions
    root.MergeFrom(xla.HloInstructionProto.from_text(text).proto)
    operand.shape.element_type = operand_type
    made.proto.payloads.append(b"interned")
    return hlo.Module(made)


def converted(text, release="0.4.30", **options):
    return hlo.for_release(root_with(text, **options), release).instruction("r")


@given(RANDOMS)
def test_ids_become_small_and_unique_and_nothing_else_changes(rng):
    made = random_module(rng).message
    for body in made.proto.computations:
        made.proto.schedule.sequences[body.id].instruction_ids[:] = [
            i.id for i in body.instructions
        ]
    module = disguised(hlo.Module(made), rng)
    before = module.message.encode_to_vec()
    older = hlo.for_release(module, "0.4.18")
    ids = [item.id for item in [*older.computations(), *older.instructions()]]
    assert ids == list(range(1, len(ids) + 1))
    assert hlo.diff(module, older) == []
    assert module.message.encode_to_vec() == before


@pytest.mark.parametrize(
    ("newer", "older"),
    [
        ("backend_config_payload { id: 0 }", 'backend_config: "interned"'),
        (
            f"mesh_axes_replica_group_list {{ {MESH} axes {{ mesh_axis_index: 0 }} }}",
            "replica_groups { replica_ids: [0, 2] } replica_groups { replica_ids: [1, 3] }",
        ),
        (
            'opcode: "compare" comparison_order: "TOTAL"',
            'opcode: "compare" comparison_type: "TOTALORDER"',
        ),
        ("sparsity_config {} block_scaling_config {} result_accuracy { mode: DEFAULT }", ""),
        ('metadata { op_name: "kept" source_end_line: 3 }', 'metadata { op_name: "kept" }'),
        ("original_value { elements {} }", ""),
        (
            f"""sharding {{ type: TUPLE tuple_shardings {{ named_sharding {{ {MESH}
                dim_shardings {{ axes {{ mesh_axis_index: 1 }} }}
                replicated_axes {{ mesh_axis_index: 0 }} }} }} }}""",
            """sharding { type: TUPLE tuple_shardings { type: OTHER replicate_on_last_tile_dim: true
                tile_assignment_dimensions: [2, 2] tile_assignment_devices: [0, 2, 1, 3] } }""",
        ),
    ],
)
def test_a_value_moves_to_its_older_form(newer, older):
    expected, found = root_with(older).instruction("r").clone(), converted(newer)
    expected.id, expected.operand_ids = found.id, found.operand_ids
    assert found == expected


@pytest.mark.parametrize(
    ("name", "expected"), [("S8", "SIGNED"), ("U32", "UNSIGNED"), ("PRED", "UNSIGNED")]
)
def test_a_total_order_of_integers_goes_by_their_sign(name, expected):
    text = 'opcode: "compare" comparison_order: "TOTAL"'
    assert converted(text, operand_type=xla.PrimitiveType[name]).comparison_type == expected


@pytest.mark.parametrize(
    ("text", "named", "since"),
    [
        ('opcode: "compare" comparison_order: "WEAK"', "comparison_order", "0.11.2"),
        ("result_accuracy { mode: HIGHEST }", "result_accuracy", "0.4.36"),
        ("shape { element_type: F6E3M2FN }", "shape.element_type = F6E3M2FN", RELEASES[-1]),
        ("sparsity_config { lhs {} }", "sparsity_config", "0.9.2"),
        ('opcode: "fma"', "opcode = fma", RELEASES[-1]),
        (
            'opcode: "custom-call" custom_call_target: "xla.sdy.GlobalToLocalShape"',
            "custom_call_target = xla.sdy.GlobalToLocalShape",
            "0.7.0",
        ),
        (
            f"sharding {{ named_sharding {{ {MESH} unreduced_axes {{ mesh_axis_index: 0 }} }} }}",
            "sharding.last_tile_dims = UNREDUCED",
            RELEASES[-1],
        ),
    ],
)
def test_what_has_no_older_form_is_refused_by_name(text, named, since):
    with pytest.raises(ContentError, match=f"instruction 'r' has {named}, .* jaxlib 0.4.30 "):
        converted(text)
    assert hlo.diff(root_with(text), hlo.for_release(root_with(text), since)) == []


def test_each_newer_field_of_an_instruction_is_restated_or_refused():
    rng, refused = random.Random(0), set()
    handled = {"backend_config_payload", "original_value"}
    for field in xla.HloInstructionProto().proto.DESCRIPTOR.fields:
        first = span(field.full_name).first
        if first == RELEASES[0] or field.containing_oneof or field.name in handled:
            continue
        made = root_with("").message
        root = made.proto.computations[0].instructions[0]
        if field.message_type:
            held = getattr(root, field.name)
            (held.add() if is_repeated(field) else held).MergeFromString(stray(999))
        while field not in dict(root.ListFields()):
            value = messages.scalar(field, rng)
            root.MergeFrom(type(root)(**{field.name: [value] if is_repeated(field) else value}))
        before = [release for release in RELEASES if release_key(release) < release_key(first)][-1]
        with pytest.raises(ContentError, match=f"has {field.name}, "):
            hlo.for_release(hlo.Module(made), before)
        refused.add(field.name)
    assert {"is_composite", "comparison_order", "ragged_dot_dimension_numbers"} < refused


@pytest.mark.parametrize(
    ("place", "error"),
    [
        (lambda module, root: module, "module 'made' has <999>"),
        (lambda module, root: module.computations[0], "computation 'c0' has <999>"),
        (lambda module, root: root.shape.layout, "instruction 'r' has shape.layout.<999>"),
        (lambda module, root: root.sharding.named_sharding.mesh, "has sharding.named_sharding,"),
        (lambda module, root: root.collective_device_list, "has collective_device_list,"),
    ],
)
def test_a_field_not_yet_invented_is_refused(place, error):
    made = root_with("").message
    place(made.proto, made.proto.computations[0].instructions[0]).MergeFromString(stray(999))
    with pytest.raises(ContentError, match=error):
        hlo.for_release(hlo.Module(made), "0.4.30")


UNREDUCED = f"named_sharding {{ {MESH} unreduced_axes {{}} reduction_op: MAX }}"
MARKED = "type: UNREDUCED metadata {{ op_type: 'sdy::reduction_op' op_name: '{}' }}"


@pytest.mark.parametrize(
    "sharding", [UNREDUCED, f"type: TUPLE tuple_shardings {{ {UNREDUCED} }}", MARKED.format("MAX")]
)
def test_a_reduction_that_the_release_would_read_as_a_sum_is_refused(sharding):
    module = root_with(f"sharding {{ {sharding} }}")
    with pytest.raises(ContentError, match=r"'r' has sharding\.reduction_op = MAX"):
        hlo.for_release(module, "0.10.2")
    assert hlo.diff(module, hlo.for_release(module, "0.11.0")) == []


def test_a_sum_needs_no_newer_release():
    sharding = converted(f"sharding {{ {MARKED.format('SUM')} }}", "0.10.2").sharding
    assert sharding.type == xla.OpSharding.Type.UNREDUCED


def test_an_id_from_another_computation_is_not_mended():
    module = root_with("")
    module.instruction("r").operand_ids[0] |= 7 << 32
    with pytest.raises(ContentError, match="'r': operand_ids holds the dangling id"):
        hlo.for_release(module, "0.4.30")


def test_an_opcode_that_a_later_release_dropped_is_refused():
    assert converted('opcode: "domain"').opcode == "domain"
    with pytest.raises(ContentError, match="has opcode = domain"):
        converted('opcode: "domain"', RELEASES[-1])


def test_a_field_that_a_later_release_dropped_is_refused():
    with pytest.raises(ContentError, match="has dot_sparsity, "):
        converted("dot_sparsity { n: 2 }", "0.8.0")


@pytest.mark.parametrize("release", ["0.4.1", "99.0", "v0.4.30", "", "0.4.x"])
def test_a_release_outside_the_history_is_refused(release):
    with pytest.raises(ValueError, match=r"expected a jaxlib release from 0\.4\.18 to "):
        converted("", release)


@oracle.needs(0, 10, 2)
@pytest.mark.parametrize(
    "named",
    [
        "dim_shardings { axes { mesh_axis_index: 1 } } dim_shardings {}",
        "dim_shardings { axes { mesh_axis_index: 1 } axes {} } dim_shardings {}",
        "dim_shardings {} dim_shardings { axes { mesh_axis_index: 1 } } manual_axes {}",
        "manual_axes {} manual_axes { mesh_axis_index: 1 }",
        "",
    ],
)
def test_xla_finds_a_named_sharding_equal_to_its_older_form(named):
    text = f"sharding {{ named_sharding {{ {MESH} {named} }} }}"
    forms = []
    for sharding in root_with(text).instruction("r").sharding, converted(text).sharding:
        proto = oracle.xla_client.OpSharding()
        proto.ParseFromString(sharding.encode_to_vec())
        forms.append(oracle.xla_client.HloSharding.from_proto(proto))
    assert forms[0] == forms[1]


def test_each_collective_gets_a_channel_and_a_transfer_keeps_its_own():
    module = build("r all-reduce; a all-reduce; b all-gather; s send; d send-done s; c all-to-all")
    for item, channel in zip(module.instructions(), [1, 1, 2, 2, 2, 0], strict=True):
        item.channel_id = channel
    older = hlo.for_release(module, "0.4.35")
    assert [item.channel_id for item in older.instructions()] == [1, 3, 4, 2, 2, 0]


def summed_over_a_mesh(x, exchange=lambda row: lax.psum(row, "x")):
    mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 4)), ("x", "y"))
    spec = jax.sharding.PartitionSpec(("x", "y"))
    return jax.shard_map(exchange, mesh=mesh, in_specs=spec, out_specs=spec)(x)


def reduced_twice(x):
    return summed_over_a_mesh(x, lambda row: lax.pmax(lax.psum(row, "x"), "y"))


PROGRAMS = {
    "sort with NaN": lambda x: jnp.sort(jnp.where(x > 0.5, jnp.nan, x)),
    "top_k with NaN": lambda x: lax.top_k(jnp.where(x > 1, jnp.nan, x), 3),
    "scan": lambda x: oracle.network(x, x),
    "branches": lambda x: lax.cond(x.sum() > 0, jnp.sin, jnp.tan, x),
    "convolution": lambda x: lax.conv(x[None, None], x[None, None, :3, :3], (1, 1), "SAME"),
    "gather": lambda x: jnp.take_along_axis(x, jnp.argsort(x), 1),
    "scatter": lambda x: jax.vmap(lambda row, at: row.at[at].add(1))(x, jnp.arange(8)),
    "fft": jnp.fft.fft,
    "gradient": jax.grad(lambda x: jax.checkpoint(jax.nn.logsumexp)(x @ x.T)),
    "integers": lambda x: ((x * 9).astype("int8") < 2, (x * x * 99).astype("uint32") > 7),
    "cholesky": lambda x: jnp.linalg.cholesky(x @ x.T + 8 * jnp.eye(8)),
    "cumulative sum": lambda x: jnp.cumsum(jax.scipy.special.erf(x), 0),
}
REFUSED = {
    "result_accuracy": lambda x: lax.exp(x, accuracy=lax.AccuracyMode.HIGHEST),
    "F4E2M1FN": lambda x: x.astype(jnp.float4_e2m1fn).astype("float32"),
    "sinh": jnp.sinh,
    "xla.sdy.GlobalToLocalShape": summed_over_a_mesh,
}
X = np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)


@oracle.needs(0, 10, 2)
@pytest.mark.parametrize("name", REFUSED)
def test_a_program_that_needs_a_newer_xla_is_refused(name):
    if name == "sinh" and oracle.VERSION < (0, 12, 2):
        pytest.skip("this JAX may lower sinh to older opcodes")
    with pytest.raises(ContentError, match=f"has .*{name}, "):
        hlo.for_release(hlo.Module(oracle.lowered(REFUSED[name], [X])), "0.4.35")


@oracle.needs(0, 10, 2)
@pytest.mark.skipif(
    not OLD_PYTHON, reason="XLA_PROTOS_OLD_PYTHON names no Python with jaxlib 0.4.35"
)
def test_programs_give_the_same_results_on_an_older_jaxlib(tmp_path):
    expected = {}

    def save(name, message, rows, results):
        older = hlo.for_release(hlo.Module(message), "0.4.35")
        (tmp_path / f"{name}.pb").write_bytes(older.message.encode_to_vec())
        np.save(tmp_path / f"{name}.npy", rows)
        expected[name] = results

    for name, program in PROGRAMS.items():
        results = [[result] for result in jax.tree.leaves(jax.jit(program)(X))]
        save(name, oracle.lowered(program, [X]), [X], results)
    for program in summed_over_a_mesh, reduced_twice:
        results = [jax.jit(program)(X)[:, None]]
        save(program.__name__, oracle.compiled(program, [X]), X[:, None], results)

    run(OLD_PYTHON, Path(__file__).with_name("old_runner.py"), tmp_path)
    for name, results in expected.items():
        with np.load(tmp_path / f"{name}.npz") as found:
            for ours, theirs in zip(results, found.values(), strict=True):
                np.testing.assert_allclose(theirs, ours, rtol=1e-4, atol=1e-5, err_msg=name)
