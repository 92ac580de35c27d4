"""What each release pickled still loads."""

import pickle
from pathlib import Path

import pytest
from support import python, samples

import xla_protos
from xla_protos import executables, hlo, memory, passes, profiles, xla
from xla_protos.stream_executor.dnn import AlgorithmConfigProto

RELEASES = "0.1.0", "0.2.0", "0.3.0"
PICKLES = {name: Path(__file__).parent / f"data/{name}.pickle" for name in RELEASES}


@pytest.mark.parametrize("release", PICKLES)
def test_an_earlier_releases_pickle_of_each_public_class_loads(release):
    saved = pickle.loads(PICKLES[release].read_bytes())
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


@pytest.mark.parametrize("release", RELEASES[1:])
def test_pickles_of_the_classes_added_in_0_2_0_load(release):
    saved = pickle.loads(PICKLES[release].read_bytes())
    x = saved["module"].instruction("x")
    for name, expected in {
        "problem": hlo.Problem("x", "has no opcode"),
        "change": hlo.Change("changed", x, x, [saved["difference"]]),
        "collective": hlo.Collective(x, x, [[0, 1]], 24),
        "peak": memory.Peak(24, x, [memory.Buffer(x, (), 24, 0, 0)]),
    }.items():
        assert (type(saved[name]), saved[name]) == (type(expected), expected)
    program = saved["executable"]
    assert type(program) is executables.Executable
    assert (program.module.message, program.config.seed) == (samples.module(), 7)


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("hlo._checking.whole", "Problem"),
        ("hlo._collectives", "Collective"),
        ("hlo._module", "Frame"),
        ("_runtime.differences", "Difference"),
        ("_wrappers.differences", "Difference"),
        ("_codecs.unknown", "UnknownField"),
    ],
)
def test_a_moved_class_loads_before_the_package_is_imported(module, name):
    data = f"cxla_protos.{module}\n{name}\n.".encode()
    assert python("-c", f"import pickle; print(pickle.loads({data!r}).__name__)").stdout == (
        f"{name}\n"
    )


@pytest.mark.parametrize("module", [xla_protos, hlo, executables, memory, passes, profiles])
def test_public_classes_have_their_public_module(module):
    classes = [value for name in module.__all__ if isinstance(value := getattr(module, name), type)]
    assert {cls.__module__ for cls in classes} == {module.__name__}


class Mine(xla.ShapeProto):
    pass


def test_a_pickle_names_no_private_module():
    shape = xla.ShapeProto(dimensions=[1])
    for value in (shape, xla.PrimitiveType.F32, xla.Payload.PayloadSource.Id(1)):
        assert b"xla_protos.xla:" in pickle.dumps(value)
        assert b"._" not in pickle.dumps(value)


def test_a_users_subclass_keeps_its_type():
    assert Mine(dimensions=[1]).__reduce__() == (Mine.decode, (b"\x1a\x01\x01",))
