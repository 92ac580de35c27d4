"""What 0.1.0 pickled still loads."""

import pickle
from pathlib import Path

from support import samples

import xla_protos
from xla_protos import hlo, passes, xla
from xla_protos.stream_executor.dnn import AlgorithmConfigProto


def test_a_pickle_of_each_public_kind():
    saved = pickle.loads((Path(__file__).parent / "data/0.1.0.pickle").read_bytes())
    module = saved["module"]
    assert module.message == saved["message"] == samples.module()
    assert [user.name for user in module.users(module.instruction("x"))] == ["call"]
    assert saved["pb2"].instruction_ids == [1, 2, 3]
    assert saved["enum"] is xla.PrimitiveType.F32
    assert saved["case"] == AlgorithmConfigProto.OptionalScratchSize.ScratchSize(3)
    for name, cls in [
        ("frame", hlo.Frame),
        ("difference", xla_protos.Difference),
        ("unknown", xla_protos.UnknownField),
        ("run", passes.PassRun),
        ("error", xla_protos.DecodeError),
    ]:
        assert type(saved[name]) is cls
    assert str(saved["difference"]) == "seed: 0 -> 7"
    assert str(saved["error"]) == "cut short"
    assert saved["event"][:7] == ("p", "l", "n", 1, 2, 1, {"a": 1})


class Mine(xla.ShapeProto):
    pass


def test_a_pickle_names_no_private_module():
    shape = xla.ShapeProto(dimensions=[1])
    for value in (shape, xla.PrimitiveType.F32, xla.Payload.PayloadSource.Id(1)):
        assert b"xla_protos.xla:" in pickle.dumps(value)
        assert b"._" not in pickle.dumps(value)


def test_a_subclass_stays_itself():
    assert Mine(dimensions=[1]).__reduce__() == (Mine.decode, (b"\x1a\x01\x01",))
