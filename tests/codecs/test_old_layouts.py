"""Reads messages whose layout changed, as the releases that had the old one wrote them."""

import json
import pickle
from pathlib import Path

import pytest
from google.protobuf import text_format
from hypothesis import given
from support import delimited, python, stray
from support.messages import messages
from support.old_messages import CASES

import xla_protos
from xla_protos import DecodeError, UnknownFieldError, UnknownFieldWarning, hlo, xla
from xla_protos._core.codecs import binary
from xla_protos._core.codecs.old_releases.apply import PROOF_OF_CURRENT_LAYOUT
from xla_protos._core.codecs.old_releases.migrations import LAYOUTS, MIGRATIONS
from xla_protos._core.codecs.old_releases.old_types import with_old_layout, with_old_names
from xla_protos._core.codecs.traversal import can_contain
from xla_protos._core.schema.history import REUSES, release_key, span
from xla_protos._core.schema.pool import POOL
from xla_protos._core.wrappers.packages import wrapper_class
from xla_protos.xla import cpu, gpu

DATA = Path(__file__).with_name("data")
ENCODED = json.loads((DATA / "old_messages.json").read_text())
CHANGED = sorted({owner for owner, _ in LAYOUTS})
ORIGINS = {"a": [], "b": [([], "bias", [1])], "t": [([0], "total", []), ([1], "weights", [])]}


def origins(module):
    return {
        item.name: [
            (
                list(e.shape_index),
                e.original_array.instruction_name,
                [*e.original_array.shape_index],
            )
            for e in item.original_value.elements
        ]
        for item in module.proto.computations[0].instructions
    }


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_bytes_text_and_json_mean_what_their_release_meant(case):
    cls = wrapper_class(POOL.FindMessageTypeByName(case.type))
    expected = cls.wrap(text_format.Parse(case.today or case.old, cls().proto))
    digits, document = ENCODED[case.name]
    merged = cls()
    merged.merge(bytes.fromhex(digits))
    assert cls.decode(bytes.fromhex(digits)) == merged == expected
    assert cls.from_text(case.old) == cls.from_json(json.dumps(document)) == expected
    assert cls.decode(expected.encode_to_vec()) == expected


def test_each_migrated_field_is_in_a_case_from_a_release_that_had_it():
    for reuse in (r for r in REUSES if r.old.type and not r.compatible):
        assert any(
            case.release == reuse.last
            and can_contain(POOL.FindMessageTypeByName(case.type), frozenset([reuse.owner]))
            and reuse.old.name in case.old.replace(":", " ").split()
            for case in CASES
        ), reuse
    assert {(r.owner, r.last) for r in REUSES if not r.compatible} <= set(MIGRATIONS)


@pytest.mark.parametrize("release", ["0.4.35", "0.6.2", "0.7.1"])
def test_origins_that_jaxlib_wrote_are_migrated(release):
    path = DATA / f"{release}.origins.pb"
    data = path.read_bytes()
    module = xla.HloModuleProto.decode(data)
    assert origins(module) == ORIGINS
    assert not xla_protos.unknown_fields(module)
    assert xla_protos.load(path) == hlo.load(path).message == module
    assert xla.HloSnapshot.decode(delimited(1, delimited(1, data))).hlo.hlo_module == module
    assert pickle.loads(pickle.dumps(module)) == module


def test_todays_xla_reads_the_migrated_origins():
    oracle = pytest.importorskip("support.oracle")
    if oracle.VERSION < (0, 7, 2):
        pytest.skip("this jaxlib has an old layout")
    text = oracle.text_of(xla.HloModuleProto.decode((DATA / "0.6.2.origins.pb").read_bytes()))
    assert 'origin={{"bias" {1}}}' in text
    assert 'origin={({"total"}, {"weights"})}' in text


@pytest.mark.parametrize("release", ["0.4.24", "0.6.0"])
def test_executables_that_jaxlib_wrote_decode_with_no_unknown_field(release):
    outer = xla.ExecutableAndOptionsProto.decode((DATA / f"{release}.executable.pb").read_bytes())
    result = cpu.CompilationResultProto.decode(outer.serialized_executable)
    assert not xla_protos.unknown_fields(result)
    assert result.hlo_module.hlo_module.computations[-1].instructions[-1].opcode == "negate"
    if release == "0.6.0":
        kernel = result.thunk_sequence.thunks[0].kernel_thunk
        assert [b.slice.size for b in (*kernel.arguments_buffers, *kernel.results_buffers)] == [
            12
        ] * 2


def test_a_message_filled_by_the_runtime_can_be_migrated_afterwards():
    data = bytes.fromhex(ENCODED["0.9.0.1 xla.cpu.KernelThunkProto"][0])
    raw = cpu.KernelThunkProto().proto.FromString(data)
    assert binary.migrate_message(raw) == cpu.KernelThunkProto.decode(data).proto != raw


def test_fields_that_no_release_had_survive_a_migration():
    data = (DATA / "0.4.35.origins.pb").read_bytes()
    module = xla.HloModuleProto.decode(data + stray(999))
    assert origins(module) == ORIGINS
    assert xla_protos.unknown_fields(module) == [("", 999)]
    text = 'novel: 1 leaves { instruction_name: "a" }'
    with pytest.raises(UnknownFieldError, match="names: novel in xla.OriginalValueProto"):
        xla.OriginalValueProto.from_text(text)
    with pytest.warns(UnknownFieldWarning, match="novel"):
        assert len(xla.OriginalValueProto.from_text(text, skip_unknown=True).elements) == 1


def test_damage_and_other_types_are_not_taken_for_an_old_layout():
    with pytest.raises(DecodeError, match="cut short"):
        xla.HloModuleProto.decode((DATA / "0.4.35.origins.pb").read_bytes()[:-1])
    # A string was valid here in 0.4.25, but no release knew the rest.
    with pytest.raises(DecodeError, match="in precision_config"):
        gpu.CuDnnFusionConfig.decode(delimited(2, b"{graph}") + delimited(9, b"unknown"))


@given(messages([POOL.FindMessageTypeByName(name) for name in CHANGED]))
def test_todays_messages_are_left_alone_even_with_newer_fields(message):
    data = message.proto.SerializeToString() + stray(999)
    assert type(message).decode(data).proto.SerializeToString(
        deterministic=True
    ) == message.proto.FromString(data).SerializeToString(deterministic=True)


def test_young_fields_are_younger_than_every_change_that_they_rule_out():
    for name, field in PROOF_OF_CURRENT_LAYOUT.items():
        root = POOL.FindMessageTypeByName(name)
        lasts = [last for owner, last in LAYOUTS if can_contain(root, frozenset([owner]))]
        assert release_key(span(f"{name}.{field}").first) > max(map(release_key, lasts))


def test_only_origins_changed_in_a_module_and_only_before_long_ids():
    module = xla.HloModuleProto().proto.DESCRIPTOR
    for owner, last in MIGRATIONS:
        if can_contain(module, frozenset([owner])):
            assert owner.startswith("xla.Original")
            assert release_key(last) < (0, 7, 2)


@pytest.mark.parametrize("derive", [with_old_layout, with_old_names])
def test_the_oldest_types_can_be_derived(derive):
    for name in CHANGED:
        assert derive(POOL.FindMessageTypeByName(name), "0.4.18").full_name == name


def test_a_current_module_loads_no_history():
    code = """if True:
        import sys
        from xla_protos import xla
        origin = xla.HloInstructionProto(original_value=xla.OriginalValueProto())
        computation = xla.HloComputationProto(instructions=[origin], root_id=1 << 32)
        module = xla.HloProto(hlo_module=xla.HloModuleProto(computations=[computation]))
        assert xla.HloProto.decode(module.encode_to_vec()) == module
        print([name for name in sys.modules if "history" in name])"""
    assert python("-c", code).stdout == "[]\n"
