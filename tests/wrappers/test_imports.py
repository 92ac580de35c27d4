"""The bindings stand alone."""

from support import python

PROGRAM = """
import copy, io, pickle, sys
import xla_protos
from xla_protos import xla
from xla_protos.stream_executor.dnn import AlgorithmConfigProto

config = xla.HloModuleConfigProto(seed=1, analysis_allowance_map={"a": 1})
config.mutable_debug_options().xla_gpu_enable_command_buffer = [1]
module = xla.HloModuleProto(computations=[xla.HloComputationProto(name="main")])
metadata = xla.HloPassMetadata()
metadata.proto.custom_metadata.Pack(xla.ShapeProto(dimensions=[3]).proto)
old_layout = xla.ScheduleProto.from_text("computation_id: 4 instructions { id: 7 }")
for message in config, module, metadata, old_layout, AlgorithmConfigProto(scratch_size=0):
    cls, merged = type(message), type(message)()
    merged.merge_length_delimited(io.BytesIO(message.encode_length_delimited_to_vec()))
    assert message == merged == cls.decode(message.encode_to_vec())
    assert message == cls.from_text(message.to_text()) == cls.from_json(message.to_json())
    assert message == pickle.loads(pickle.dumps(message)) == copy.deepcopy(message)
    assert repr(message) and xla_protos.diff(message, cls())
    assert not xla_protos.unknown_fields(message)
    for read in cls.decode, cls.from_text, cls.from_json:
        try:
            read(b"\\x1f\\x8b\\x08 is refused")
        except xla_protos.DecodeError as error:
            str(error)
print(*sys.modules)
"""


def test_using_a_message_in_any_encoding_imports_no_tool_and_no_extra():
    loaded = [name.split(".") for name in python("-c", PROGRAM).stdout.split()]
    parts = {name[1] for name in loaded if name[0] == "xla_protos" and name[1:]}
    for_old_pickles = {"_old_pickles", "_codecs", "_runtime", "_wrappers"}
    assert parts - for_old_pickles == {"_core", "google", "pb2", "stream_executor", "xla"}
    assert not {name[0] for name in loaded} & {"cramjam", "grpc", "jax", "jaxlib", "numpy"}
