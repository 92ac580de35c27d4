"""What `hlo.fingerprint` counts and ignores. `same` holds `hlo.diff` to the same answer."""

import itertools
import os
import random

import pytest
from google.protobuf import json_format
from hypothesis import given, settings
from support import messages, python, samples, stray
from support.graphs import RANDOMS, build, disguised, random_module, random_text

from xla_protos import ContentError, hlo, xla
from xla_protos._core.schema.pool import is_map, is_repeated
from xla_protos.xla import cpu, gpu, xtile


def same(left, right):
    agree = hlo.fingerprint(left) == hlo.fingerprint(right)
    assert agree == (hlo.diff(left, right) == []) == (hlo.diff(right, left) == [])
    return agree


def root_with(text, module=""):
    """A module whose root, a `compare` of floats or an `add`, has these fields too."""
    made = build("r add a a; a parameter")
    proto = made.message.proto
    proto.MergeFrom(xla.HloModuleProto.from_text(module).proto)
    proto.computations[0].instructions[0].MergeFrom(xla.HloInstructionProto.from_text(text).proto)
    return hlo.Module(made.message)


@given(RANDOMS)
def test_ids_names_metadata_and_stored_order_do_not_count(rng):
    module = random_module(rng)
    before = module.message.encode_to_vec()
    assert same(module, disguised(module, rng))
    assert module.message.encode_to_vec() == before


def isomorphic(left, right):
    def edges(module, numbers):
        return {
            numbers[i.id % 1000]: (
                [numbers[other % 1000] for other in i.operand_ids],
                {numbers[other % 1000] for other in i.control_predecessor_ids},
            )
            for i in module.instructions()
        }

    orders = [(0, *rest) for rest in itertools.permutations(range(1, len(left.instructions())))]
    return edges(left, orders[0]) in [edges(right, order) for order in orders]


def test_small_graphs_agree_exactly_when_they_are_isomorphic():
    rng, groups = random.Random(0), {}
    for _ in range(400):
        module = build(random_text(rng, 4))
        groups.setdefault(hlo.fingerprint(module), []).append(module)
    assert any(len(group) > 1 for group in groups.values())
    assert all(isomorphic(group[0], other) for group in groups.values() for other in group)
    firsts = [group[0] for group in groups.values()][:40]
    assert not any(isomorphic(*pair) for pair in itertools.combinations(firsts, 2))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (["r add a a; a exp x; x parameter"], ["r add a b; a exp x; b exp x; x parameter"]),
        (["r exp x; x parameter"], ["r exp x; x parameter; dead exp x"]),
        (["r sub x y; x parameter; y parameter1"], ["r sub y x; x parameter; y parameter1"]),
        (["r exp x; x parameter"], ["x parameter; r exp x"]),
        (["r add a b; a iota ^b; b iota"], ["r add a b; a iota; b iota ^a"]),
        (
            ["r iota; a rng; b rng; c add a b; d add b a"],
            ["r iota; a rng; b rng; c add a a; d add b b"],
        ),
        (["r call a @1; a call @1", "x iota"], ["r call a @1; a call @2", "x iota", "x iota"]),
        (["r iota"], ["r iota", "unused iota"]),
        (["r while @1 @2", "x iota", "x rng"], ["r while @2 @1", "x iota", "x rng"]),
    ],
)
def test_structure_counts(left, right):
    assert not same(build(*left), build(*right))
    assert "fingerprint" not in str(hlo.diff(build(*left), build(*right)))


@pytest.mark.parametrize(
    "texts",
    [
        ["r iota; a call @1; b call @2; c map @1", "x iota", "x iota"],
        ["r iota; a rng; b rng; c add a b; d add b a; e rng; f rng; g add e e; h add f f"],
        ["r iota; s rng; a neg s; b neg s; c neg a; d neg b; e abs c; f exp d"],
        [  # Only a second sweep tells g from h.
            "r iota; s rng; a rng; b rng; c neg a; d neg b; e abs a; f abs b; x exp e; y log f;"
            " g add s c; h add s d"
        ],
        ["r add x y; x iota; y rng; a neg x; b neg y; c neg x; d iota; e iota"],
        ["r neg a; a neg r; b neg c; c neg b"],  # XLA refuses cycles, but they must not hang us.
        ["r call @1", "x call @0"],
    ],
)
def test_dead_code_that_looks_alike_has_one_order(texts):
    rng, module = random.Random(0), build(*texts)
    assert len({hlo.fingerprint(disguised(module, rng)) for _ in range(20)}) == 1


IGNORED = {
    "HloModuleProto": "name id pjrt_id entry_computation_name payloads stack_frame_index"
    " original_value_recovery_table",
    "HloComputationProto": "name program_shape is_fusion_computation",
    "HloInstructionProto": "name metadata original_value",
    "ProgramShapeProto": "parameter_names",
    "OpSharding": "metadata",
    "NamedShardingProto": "metadata",
}
# The tests of structure and of encodings cover these.
LINKS = {
    "HloModuleProto": "entry_computation_id computations schedule",
    "HloComputationProto": "id root_id instructions",
    "HloInstructionProto": "id operand_ids control_predecessor_ids called_computation_ids"
    " backend_config_payload",
}


def listed(table, field):
    return field.name in table.get(field.containing_type.name, "").split()


def paths(descriptor, seen, above=()):
    """Each field, under each field that holds its message. None is one that the schema lacks."""
    for field in descriptor.fields:
        if listed(LINKS, field) or (above[-1:], field) in seen:
            continue
        seen.add((above[-1:], field))
        if field.message_type and not is_map(field) and not listed(IGNORED, field):
            yield from paths(field.message_type, seen, (*above, field))
        else:
            yield (*above, field)
    yield (*above, None)


def with_field(level, path, rng):
    """Returns a module with all but the last field of a path, and one with that too."""
    made = build("r add a a; a parameter").message
    holder = [made.proto, made.proto.computations[0], made.proto.computations[0].instructions[0]][
        level
    ]
    for field in path[:-1]:
        holder = getattr(holder, field.name)
        holder = holder.add() if is_repeated(field) else holder
        holder.SetInParent()
        if field.message_type.name == "NamedShardingProto":
            holder.replicated_axes.add()  # So that no other encoding can hold it.
        if field.message_type.name == "OpSharding":
            holder.type = xla.OpSharding.Type.OTHER
        if field.name.endswith(("group_list", "device_list")):
            holder.MergeFromString(stray(999))  # Likewise.
    before, field = made.clone(), path[-1]
    if field is None:
        holder.MergeFromString(stray(rng.randint(1000, 9999)))
    elif is_map(field):
        getattr(holder, field.name)["key"] = "value"
    elif field.message_type:
        held = getattr(holder, field.name)
        messages.fill(held.add() if is_repeated(field) else held, rng)
    else:
        while (
            not (value := messages.scalar(field, rng))
            or value == getattr(holder, field.name)
            or (value == 1 and field.name.endswith(("group_count", "alignment_in_elements")))
        ):
            pass
        if is_repeated(field):
            getattr(holder, field.name).append(value)
        else:
            setattr(holder, field.name, value)
    return hlo.Module(before), hlo.Module(made)


TYPES = [xla.HloModuleProto, xla.HloComputationProto, xla.HloInstructionProto]
FIELDS = [
    (level, path) for level, t in enumerate(TYPES) for path in paths(t().proto.DESCRIPTOR, set())
]


def test_every_field_of_the_schema_counts_but_for_names_and_metadata():
    rng = random.Random(0)
    assert len(FIELDS) > 500
    for level, path in FIELDS:
        left, right = with_field(level, path, rng)
        ignored = path[-1] is not None and listed(IGNORED, path[-1])
        names = [field and field.name for field in path]
        assert (hlo.fingerprint(left) == hlo.fingerprint(right)) == ignored, names
        if rng.random() < 0.2:
            assert (hlo.diff(left, right) == []) == ignored, names


MESH = 'mesh { axes { name: "x" size: 2 } axes { name: "y" size: 2 } }'
GROUPS = "replica_groups { replica_ids: [0, 2] } replica_groups { replica_ids: [1, 3] }"
IOTA = "iota_reshape_dims: [2, 2] iota_transpose_perm: [1, 0]"
IOTA_GROUPS = f"num_replica_groups: 2 num_devices_per_group: 2 {IOTA}"
TILED = "type: OTHER tile_assignment_dimensions: [2, 2]"
PARTIAL = "replicate_on_last_tile_dim: true"
Y = "axes { mesh_axis_index: 1 }"
ALIKE = [
    [
        "",
        "frontend_attributes {} statistics_viz {} sparsity_config {} feature_group_count: 1",
        "precision_config { operand_precision: [DEFAULT, DEFAULT] }",
        "shape { is_dynamic_dimension: false layout { tail_padding_alignment_in_elements: 1 } }",
        "result_accuracy { mode: DEFAULT } collective_device_list {}",
    ],
    [
        GROUPS,
        f"collective_device_list {{ {GROUPS} }}",
        f"collective_device_list {{ iota_replica_group_list {{ {IOTA_GROUPS} }} }}",
        f"iota_collective_device_list {{ {IOTA_GROUPS} }}",
        f"mesh_axes_replica_group_list {{ {MESH} axes {{ mesh_axis_index: 0 }} }}",
    ],
    [f"mesh_axes_replica_group_list {{ {MESH} {Y} }}"],
    [
        'backend_config: "one"',
        'backend_config_payload { value: "one" }',
        'backend_config_payload { id: 1 } backend_config: "hidden"',
    ],
    ["backend_config_payload { id: 0 }"],
    [
        """backend_config: '{"a":[{"x":1,"y":"z"}],"b":0.1}'""",
        """backend_config: '{"b": 0.1, "a":[{"y":"z","x":1}],"wait_on_operation_queues":[]}'""",
    ],
    ["""backend_config: '{"a":[{"x":"1","y":"z"}],"b":0.1}'"""],
    ["""backend_config: '{"a":[{"x":1,"y":"z"}],"b":0.10000000000000000001}'"""],
    ["""backend_config: '{"a":[1,2]}'"""],
    ["""backend_config: '{"a":[2,1]}'"""],
    ["""backend_config: '{"a":1,"a":2}'"""],
    ["""backend_config: '{"a":2}'"""],
    ["backend_config: '{a = 1, b = 2}'"],
    ["backend_config: '{b = 2, a = 1}'"],
    [
        'opcode: "compare"',
        'opcode: "compare" comparison_type: "FLOAT"',
        'opcode: "compare" comparison_order: "PARTIAL"',
    ],
    [
        'opcode: "compare" comparison_type: "TOTALORDER"',
        'opcode: "compare" comparison_order: "TOTAL" comparison_type: "FLOAT"',
    ],
    ['opcode: "compare" comparison_order: "WEAK"'],
    ["sharding {}", f"sharding {{ named_sharding {{ {MESH} }} metadata {{ op_name: 'a' }} }}"],
    [
        f"sharding {{ {TILED} tile_assignment_devices: [0, 2, 1, 3] {PARTIAL} }}",
        f"sharding {{ {TILED} tile_assignment_devices: [2, 0, 1, 3] last_tile_dims: REPLICATED }}",
        f"sharding {{ {TILED} {IOTA} {PARTIAL} }}",
        f"""sharding {{ named_sharding {{ {MESH}
            dim_shardings {{ {Y} is_closed: true }} }} }}""",
    ],
    [f"sharding {{ named_sharding {{ {MESH} dim_shardings {{ {Y} }} }} }}"],
    [f"sharding {{ {TILED} {IOTA} }}"],
    [
        "sharding { type: MAXIMAL tile_assignment_devices: 3 }",
        "sharding { named_sharding { mesh { device_ids: 3 } } }",
    ],
    [
        f"sharding {{ type: TUPLE tuple_shardings {{ type: MAXIMAL {tiles} }} }}"
        for tiles in ("", "tile_assignment_dimensions: 1")
    ],
    [
        "sharding { type: UNREDUCED }",
        "sharding { type: UNREDUCED metadata { op_type: 'sdy::reduction_op' op_name: 'SUM' } }",
    ],
    [
        "sharding { type: UNREDUCED metadata { op_type: 'sdy::reduction_op' op_name: 'MAX' } }",
        f"""sharding {{ named_sharding {{ {MESH} reduction_op: MAX
            unreduced_axes {{}} unreduced_axes {{ mesh_axis_index: 1 }} }} }}""",
    ],
    ["literal { f32s: 0.0 }"],
    ["literal { f32s: -0.0 }"],
    ["literal { f32s: nan }", "literal { f32s: nan }"],
]


def test_which_encoding_holds_a_value_does_not_count_and_the_value_does():
    rows = [[root_with(text, 'payloads: ["zero", "one"]') for text in row] for row in ALIKE]
    for row, texts in zip(rows, ALIKE, strict=True):
        for module, text in zip(row, texts, strict=True):
            assert same(row[0], module), text
    assert not any(same(row[0], after[0]) for row, after in itertools.pairwise(rows))
    assert len({hlo.fingerprint(row[0]) for row in rows}) == len(rows)


@pytest.mark.parametrize("owner", [lambda module: module.message, lambda module: module.entry])
def test_the_spacing_and_key_order_of_any_config_do_not_count(owner):
    modules = [build("r parameter") for _ in range(3)]
    configs = [b'{"a":1,"b":2}', b'{"b": 2, "a": 1}', b'{"a":1}']
    for module, config in zip(modules, configs, strict=True):
        owner(module).backend_config = config
    assert same(modules[0], modules[1])
    assert not same(modules[0], modules[2])


def with_config(opcode, config):
    module = build(f"r {opcode}")
    module.set_config(module.instruction("r"), config)
    return module


CONFIGS = [
    (
        "while",
        ['{"known_trip_count":{"n":"3"}}', '{"knownTripCount":{"n":3},"dynamic_variables":[]}'],
    ),
    ("while", ['{"known_trip_count":{"n":"0"}}', '{"known_trip_count":{}}']),
    ("while", ['{"known_trip_count":null}', "{}"]),
    ("while", ['{"dynamic_variables":[{"init":"0"}]}']),  # `init` has presence.
    ("while", ['{"dynamic_variables":[{}]}', '{"dynamic_variables":[{"tuple_index":0}]}']),
    ("while", ['{"known_trip_count":{"n":"3"},"newer":0}']),
    ("while", ['{"known_trip_count":{"n":"3"},"newer":1}']),
    ("while", ['{"known_trip_count":{"n":9007199254740992}}']),
    ("while", ['{"known_trip_count":{"n":9007199254740993}}']),
    (
        "fusion",
        [
            '{"operation_queue_id":"1","force_earliest_schedule":false,"device_type":0}',
            '{"operation_queue_id":1,"reification_cost":[],"device_type":"DEVICE_TYPE_INVALID"}',
        ],
    ),
    ("fusion", ['{"outer_dimension_partitions":["2"]}', '{"outer_dimension_partitions":[2]}']),
    ("fusion", ['{"flag_configs":[],"operation_queue_id":"1"}']),  # A TPU's, of an unknown type.
    ("fusion", ['{"flag_configs":[],"operation_queue_id":1}']),
]


def test_a_config_of_a_known_type_counts_as_the_message_that_xla_reads():
    rows = [[with_config(opcode, text.encode()) for text in texts] for opcode, texts in CONFIGS]
    assert [row for row in rows if not all(same(row[0], module) for module in row)] == []
    assert len({hlo.fingerprint(row[0]) for row in rows}) == len(rows)


@pytest.mark.parametrize(
    ("opcode", "config_type"),
    [
        ("while", xla.WhileLoopBackendConfig),
        ("fusion", gpu.GpuBackendConfig),
        ("fusion", cpu.BackendConfig),
        ("dot", xtile.Tile),
    ],
)
@settings(max_examples=20)
@given(rng=RANDOMS)
def test_two_configs_agree_exactly_when_their_messages_do(opcode, config_type, rng):
    first, second = config_type(), config_type()
    messages.fill(first.proto, rng)
    messages.fill(second.proto, rng)
    spelled_out = json_format.MessageToJson(first.proto, always_print_fields_with_no_presence=True)
    module = with_config(opcode, first)
    assert same(module, with_config(opcode, spelled_out.encode()))
    assert same(module, with_config(opcode, second)) == (first.to_json() == second.to_json())


def test_a_name_counts_if_xla_goes_by_it():
    def calling(name):
        module = build("r call @1", "x iota")
        module.computation("c1").name = name
        return module

    manual = calling("xla.sdy.manual_computation_body.1")
    assert same(manual, calling("xla.sdy.manual_computation_body_7.22"))
    assert not same(manual, calling("body"))
    assert not same(manual, calling("xla.sdy.inlinable_manual_computation_body"))
    assert "name: 'xla.sdy.manual_computation_body' -> ''" in str(*hlo.diff(manual, calling("f")))


def test_one_payload_id_can_mean_two_configs():
    text = "backend_config_payload { id: 0 }"
    assert not same(root_with(text, 'payloads: "a"'), root_with(text, 'payloads: "b"'))


def test_equal_compares_of_unlike_operands_are_told_apart():
    def module(order):
        made = build("r tuple i f; i compare a a; f compare b b; a iota; b iota")
        made.instruction("a").shape.element_type = xla.PrimitiveType.S32
        made.instruction("i").comparison_order = "TOTAL"
        made.instruction("f").comparison_order = order
        return made

    spelled = module("")
    spelled.instruction("f").comparison_type = "TOTALORDER"
    assert same(module("TOTAL"), spelled)
    assert not same(module("TOTAL"), module("PARTIAL"))


def test_the_schedule_counts():
    def scheduled(*ids):
        made = build("r add a b; a iota; b rng").message
        made.proto.schedule.sequences[1].instruction_ids[:] = ids
        return hlo.Module(made)

    module = scheduled(1001, 1002, 1000)
    assert same(module, disguised(module, random.Random(0)))
    assert not same(module, scheduled(1002, 1001, 1000))
    assert not same(module, build("r add a b; a iota; b rng"))
    for holder in (lambda schedule: schedule), (lambda schedule: schedule.sequences[1]):
        other = module.message.clone()
        holder(other.proto.schedule).MergeFromString(stray(999))
        assert not same(module, hlo.Module(other))


def test_ids_of_every_style_agree():
    wide = [2 << 32 | 1, 2 << 32 | 2, 2 << 32 | 3, 1 << 32 | 4]
    plain = hlo.Module(samples.module())
    assert same(plain, hlo.Module(samples.module(wide)))
    assert same(plain, hlo.Module(samples.module([0, 1, 2, 3])))
    assert same(plain, hlo.Module(samples.module(wide, [1, 2, 3, 4])))


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("operand_ids: 7", "'r': operand_ids holds the dangling id 7"),
        (f"operand_ids: {7 << 32 | 1001}", "'r': operand_ids holds the dangling id"),
        (f"control_predecessor_ids: {7 << 32 | 1001}", "'r': control_predecessor_ids holds the"),
        ("control_predecessor_ids: 7", "'r': control_predecessor_ids holds the dangling id 7"),
        ("called_computation_ids: 7", "'r': called_computation_ids holds the dangling id 7"),
        ("backend_config_payload { id: 7 }", "'r': backend_config_payload.id holds the dangling"),
        ("id: 1001", "the id 1001 is used twice in 'c0'"),
    ],
)
def test_a_broken_link_is_named(text, error):
    with pytest.raises(ContentError, match=error):
        hlo.fingerprint(root_with(text))


def test_an_id_of_the_wrong_wire_type_counts_as_an_unknown_field():
    module = root_with("")
    module.instruction("r").proto.MergeFromString(b"\x9a\x02\x01\x80")
    assert not same(module, root_with(""))


def test_a_message_is_not_a_module():
    with pytest.raises(TypeError, match=r"expected an hlo\.Module, got HloModuleProto"):
        hlo.fingerprint(samples.module())


def test_another_process_and_the_other_protobuf_backend_agree():
    keys = " ".join(f'map {{ key: "{key}" value: "v" }}' for key in ["b", "ab", "a", "é", "abc"])
    module = root_with(f"frontend_attributes {{ {keys} }} literal {{ f32s: [nan, 0.1] }}")
    program = (
        "import sys; from xla_protos import hlo, xla\n"
        "print(hlo.fingerprint(hlo.Module(xla.HloModuleProto.decode(bytes.fromhex(sys.argv[1])))))"
    )
    environment = os.environ | {"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "python"}
    done = python("-c", program, module.message.encode_to_vec().hex(), env=environment)
    assert done.stdout.strip() == hlo.fingerprint(module)
