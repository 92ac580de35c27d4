"""The standard classes, and their private pool."""

import importlib.util
import os

import pytest
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from support import python

import xla_protos
from xla_protos import hlo, xla
from xla_protos.pb2 import POOL
from xla_protos.pb2.xla import xla_data_pb2
from xla_protos.pb2.xla.service import hlo_pb2


def test_the_modules_offer_what_protocs_would():
    assert xla_data_pb2.F32 == xla_data_pb2.PrimitiveType.Value("F32") == 11
    assert xla_data_pb2.OpSharding.Type.Name(xla_data_pb2.OpSharding.OTHER) == "OTHER"
    assert hlo_pb2.HloScheduleProto.InstructionSequence.INSTRUCTION_IDS_FIELD_NUMBER == 1
    assert hlo_pb2.DESCRIPTOR.name == "xla/service/hlo.proto"
    assert importlib.import_module("xla_protos.pb2.xla.hlo.pass_.hlo_pipeline_pb2").DESCRIPTOR


def test_nothing_reaches_the_default_pool():
    assert hlo_pb2.HloProto.DESCRIPTOR is POOL.FindMessageTypeByName("xla.HloProto")
    with pytest.raises(KeyError):
        descriptor_pool.Default().FindMessageTypeByName("xla.CompileRequest")


def test_a_message_that_holds_an_any_can_be_compared():
    a, b = xla.HloPassMetadata(), xla.HloPassMetadata()
    a.proto.custom_metadata.Pack(xla_data_pb2.ShapeProto(dimensions=[1]))
    b.proto.custom_metadata.Pack(xla_data_pb2.ShapeProto(dimensions=[2]))
    assert a == a.clone() != b


def foreign_class(package, name):
    """Returns a class of another pool, as TensorFlow's are."""
    field = {"name": "name", "number": 1, "type": "TYPE_STRING", "label": "LABEL_OPTIONAL"}
    message = {"name": name, "field": [field]}
    file = FileDescriptorProto(name="theirs.proto", package=package, message_type=[message])
    return message_factory.GetMessages([file])[f"{package}.{name}"]


@pytest.mark.parametrize("cls", [hlo_pb2.HloModuleProto, foreign_class("xla", "HloModuleProto")])
def test_the_advice_for_a_standard_message_works(cls):
    message = cls(name="m")
    with pytest.raises(TypeError, match="convert it with") as raised:
        hlo.Module(message)
    advice = str(raised.value).partition("convert it with ")[2]
    converted = eval(advice, {"xla_protos": xla_protos, "message": message})
    assert hlo.Module(converted).message.name == "m"


def test_no_conversion_is_advised_for_a_type_outside_the_schema():
    with pytest.raises(TypeError, match="GraphDef$"):
        hlo.Module(foreign_class("tensorflow", "GraphDef")())


def test_importing_is_light_and_silent():
    program = "import sys; from xla_protos import xla, hlo; xla.gpu.ThunkProto; print(*sys.modules)"
    loaded = python("-W", "error", "-c", program).stdout.split()
    assert "xla_protos.xla.gpu" in loaded
    assert not {"numpy", "grpc_tools", "codegen"} & set(loaded)


OURS = "from xla_protos.pb2.xla.service import hlo_pb2 as ours; from xla_protos import xla"
THEIRS = "from tensorflow.compiler.xla.service import hlo_pb2 as theirs"


@pytest.mark.skipif(not importlib.util.find_spec("tensorflow"), reason="needs TensorFlow")
@pytest.mark.parametrize("imports", [(OURS, THEIRS), (THEIRS, OURS)])
def test_tensorflow_can_be_imported_before_or_after(imports):
    check = """
import pickle, pytest, tensorflow as tf
traced = tf.function(lambda x: x + 1, jit_compile=True).experimental_get_compiler_ir(tf.ones(2))
data = traced(stage="hlo_serialized")
foreign = theirs.HloModuleProto.FromString(data)
assert xla.HloModuleProto.decode(data).name == foreign.name != ""
nested = ours.HloScheduleProto.InstructionSequence(instruction_ids=[1])
assert type(pickle.loads(pickle.dumps(nested))) is type(nested)
pytest.raises(TypeError, xla.HloModuleProto.wrap, foreign).match("another descriptor pool")
print("ok")
"""
    program = "\n".join([*imports, check])
    assert python("-c", program, env=os.environ | {"XLA_FLAGS": ""}).stdout == "ok\n"
