"""Reduces a message, in place, to what counts in a comparison, and to one spelling of that."""

from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256

from xla_protos import xla
from xla_protos._codecs.binary import serialize
from xla_protos._schema.errors import ContentError
from xla_protos._schema.pool import Proto, copy_of
from xla_protos.hlo._comparing.numbering import digest
from xla_protos.hlo._older import oldest_forms as oldest

# Values that XLA reads an unset field as.
_IMPLIED = {
    "async_execution_thread": "main",
    "batch_group_count": 1,
    "execution_thread": "main",
    "feature_group_count": 1,
}


def _shape(shape: Proto) -> None:
    if not any(shape.is_dynamic_dimension):
        shape.ClearField("is_dynamic_dimension")
    if shape.layout.tail_padding_alignment_in_elements == 1:
        shape.layout.tail_padding_alignment_in_elements = 0
    for element in shape.tuple_shapes:
        _shape(element)


def _program_shape(shape: Proto) -> None:
    shape.ClearField("parameter_names")
    for part in [*shape.parameters, shape.result]:
        _shape(part)


def _sharding(sharding: Proto) -> None:
    with suppress(ContentError):  # Nonsense is compared as it stands.
        oldest.restate_sharding(sharding)
    oldest.drop_sharding_metadata(sharding)
    if sharding.type == xla.OpSharding.Type.MAXIMAL and sharding.tile_assignment_dimensions == [1]:
        sharding.ClearField("tile_assignment_dimensions")


def _literal(literal: Proto) -> None:
    _shape(literal.shape)
    for element in literal.tuple_literals:
        _literal(element)


def _entries(table: Proto) -> None:
    table.entries.sort(key=serialize)


def _precision(config: Proto) -> None:
    if not any(config.operand_precision):
        config.ClearField("operand_precision")


_BY_TYPE: dict[str, Callable[[Proto], None]] = {
    "xla.HloBufferDonorProto": _entries,
    "xla.HloInputOutputAliasProto": _entries,
    "xla.LiteralProto": _literal,
    "xla.OpSharding": _sharding,
    "xla.PrecisionConfig": _precision,
    "xla.ProgramShapeProto": _program_shape,
    "xla.ShapeProto": _shape,
}


def simplify(proto: Proto) -> None:
    """Takes a module, computation or instruction that has lost its names, ids and metadata."""
    if proto.DESCRIPTOR.name == "HloInstructionProto" and proto.WhichOneof("replica_group_list"):
        with suppress(ContentError):
            oldest.restate_groups(proto)
    for field, value in proto.ListFields():
        name, held = field.name, field.message_type
        if held is None:
            if name in _IMPLIED and _IMPLIED[name] == value:
                proto.ClearField(name)
            continue
        if rewrite := _BY_TYPE.get(held.full_name):
            for item in value if field.is_repeated else [value]:
                rewrite(item)
        if oldest.is_blank(name, value):
            proto.ClearField(name)


class Hashes:
    """Hashes messages as simplified. Most of them recur, so each encoding is worked out once."""

    def __init__(self) -> None:
        self.instructions: dict[bytes, bytes] = {}
        self._others: dict[tuple[type, bytes], bytes] = {}

    def of(self, proto: Proto) -> bytes:
        key = type(proto), proto.SerializeToString()
        if key not in self._others:
            self._others[key] = _hashed(proto)
        return self._others[key]

    def of_instruction(self, instruction: Proto) -> bytes:
        if instruction.comparison_order:  # What that means depends on the operands.
            return self.of(instruction)
        key = instruction.SerializeToString()
        if key not in self.instructions:
            self.instructions[key] = _hashed(instruction)
        return self.instructions[key]


def _hashed(proto: Proto) -> bytes:
    simplify(proto)
    if not (hasattr(proto, "frontend_attributes") and proto.HasField("frontend_attributes")):
        return sha256(serialize(proto)).digest()
    copy = copy_of(proto)  # protobuf's backends each have their own order for a map's keys.
    copy.frontend_attributes.ClearField("map")
    return digest(sha256(serialize(copy)).digest(), sorted(proto.frontend_attributes.map.items()))
