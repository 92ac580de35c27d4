"""Takes an encoded module apart inside protobuf's parser, with no Python step per instruction.

Each message below declares a few fields of an XLA message, some with another type or label than
XLA's. The parser keeps every other field as unknown bytes, so nothing is lost.
"""

from typing import NamedTuple

from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

from xla_protos._codecs.binary import serialize
from xla_protos._codecs.parts import decoded
from xla_protos._schema.errors import ContentError, excerpt
from xla_protos._schema.pool import POOL, Proto
from xla_protos.hlo._ids import LOCAL_MASK

_DECLARATIONS = {
    ("Module", "HloModuleProto"): ["repeated bytes computations"],
    ("Computation", "HloComputationProto"): ["repeated bytes instructions"],
    # What is the same in two instructions that differ only in names, ids and metadata.
    ("Anonymous", "HloComputationProto"): [
        "optional bytes name",
        "repeated AnonymousInstruction instructions",
        "optional AnonymousSignature program_shape",
        "optional int64 id",
        "optional int64 root_id",
    ],
    ("AnonymousSignature", "ProgramShapeProto"): ["repeated bytes parameter_names"],
    # A oneof keeps only its last field, and ids read as bools say only how many there were.
    ("AnonymousInstruction", "HloInstructionProto"): [
        "oneof bytes name",
        "oneof bytes metadata",
        "oneof bool id",
        "repeated bool operand_ids",
        "repeated bool control_predecessor_ids",
        "repeated bool called_computation_ids",
    ],
    # Declared singular, the instructions merge into one that lists the ids of them all.
    ("Linked", "HloComputationProto"): ["optional Links instructions"],
    # As uint32, an instruction's id loses the high bits, which XLA ignores.
    ("Links", "HloInstructionProto"): [
        "repeated uint32 id",
        "repeated uint32 operand_ids",
        "repeated uint32 control_predecessor_ids",
        "repeated int64 called_computation_ids",
    ],
}


def _classes(*names: str) -> list[Proto]:
    file = FileDescriptorProto(name="columns", syntax="proto3")
    for (name, original), lines in _DECLARATIONS.items():
        message = file.message_type.add(name=name)
        fields = POOL.FindMessageTypeByName(f"xla.{original}").fields_by_name
        for label, kind, field_name in map(str.split, lines):
            field: Proto = message.field.add(name=field_name, number=fields[field_name].number)
            field.label = field.LABEL_REPEATED if label == "repeated" else field.LABEL_OPTIONAL
            if kind.islower():
                field.type = field.Type.Value(f"TYPE_{kind.upper()}")
            else:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            if label == "oneof":
                field.oneof_index = 0
                if not message.oneof_decl:
                    message.oneof_decl.add(name="last")
    pool = DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return [GetMessageClass(pool.FindMessageTypeByName(name)) for name in names]


_Module, _Computation, _Anonymous, _Linked = _classes(
    "Module", "Computation", "Anonymous", "Linked"
)


class Columns(NamedTuple):
    """All that counts in a computation, but for which computations it calls."""

    anonymous: bytes
    root_id: int
    ids: tuple[int, ...]
    operand_ids: tuple[int, ...]  # Those of all instructions, end to end.
    control_predecessor_ids: tuple[int, ...]

    def split(self) -> tuple[list[bytes], bytes]:
        """Returns a key for each instruction's contents, and the encoding of all else."""
        computation = _Computation.FromString(self.anonymous)
        keys = computation.instructions[:]
        computation.ClearField("instructions")
        return keys, computation.SerializeToString()


def split_module(module: Proto) -> tuple[list[bytes], Proto]:
    """Returns each computation's encoding, and a copy of the module without them."""
    parts = _Module.FromString(serialize(module))
    computations = parts.computations[:]
    parts.ClearField("computations")
    return computations, type(module).FromString(parts.SerializeToString())


def columns_of(computation: Proto, encoded: bytes) -> tuple[Columns, list[int]]:
    """Returns a computation's columns, and the ids of all that it calls, end to end."""
    anonymous, linked = _Anonymous.FromString(encoded), decoded(_Linked, encoded)
    if linked is None:
        raise ContentError(f"an instruction's id is no number in {excerpt(computation.name)}")
    links = linked.instructions
    ids = links.id[:]
    if len(ids) != len(anonymous.instructions):  # An id of 0 is not encoded.
        ids = [item.id & LOCAL_MASK for item in computation.instructions]
    root_id = anonymous.root_id & LOCAL_MASK
    anonymous.name, anonymous.id, anonymous.root_id = b"", 0, 0
    if anonymous.HasField("program_shape"):
        anonymous.program_shape.ClearField("parameter_names")
    columns = Columns(
        anonymous.SerializeToString(),
        root_id,
        tuple(ids),
        tuple(links.operand_ids[:]),
        tuple(links.control_predecessor_ids[:]),
    )
    return columns, links.called_computation_ids[:]
