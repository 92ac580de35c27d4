import pytest
from support import DATA

from xla_protos import ContentError, hlo, load, profiles, save, xla
from xla_protos.tensorflow import profiler


def names(modules):
    return [module.message.name for module in modules]


def test_a_file_with_one_module():
    (module,) = hlo.load_all(DATA / "sharded.hlo.pb")
    assert module.message == hlo.load(DATA / "sharded.hlo.pb").message


def test_a_file_with_no_module():
    assert hlo.load_all(DATA / "layer.config.pbtxt") == []


def test_a_group_in_stored_order(tmp_path):
    modules = [xla.HloModuleProto(name=name) for name in "bac"]
    save(xla.HloModuleGroupProto(hlo_modules=modules), path := tmp_path / "group.pb")
    assert names(hlo.load_all(path, xla.HloModuleGroupProto)) == ["b", "a", "c"]
    with pytest.raises(ContentError, match="3 HLO modules"):
        hlo.load(path, xla.HloModuleGroupProto)


def test_a_profile_in_the_order_of_its_ids(tmp_path):
    plane = profiler.XPlane(name="/host:metadata")
    plane.stat_metadata[1] = profiler.XStatMetadata(id=1, name="Hlo Proto")
    for number, name in [(9, "late"), (2, "early")]:
        data = xla.HloProto(hlo_module=xla.HloModuleProto(name=name)).encode_to_vec()
        stat = profiler.XStat(metadata_id=1, bytes_value=data)
        plane.event_metadata[number] = profiler.XEventMetadata(id=number, stats=[stat])
    save(profiler.XSpace(planes=[plane]), path := tmp_path / "trace.xplane.pb")
    assert names(hlo.load_all(path)) == ["early", "late"]
    assert len(profiles.hlo_protos(load(path))) == 2
