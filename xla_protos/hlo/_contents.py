"""Reduces a message, in place, to what counts in a comparison, and to one spelling of that."""

from collections.abc import Callable
from contextlib import suppress
from hashlib import blake2b

from xla_protos import xla
from xla_protos._codecs.binary import serialize
from xla_protos._schema.errors import ContentError
from xla_protos._schema.pool import Proto
from xla_protos.hlo import _oldest_forms as oldest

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
    for field, value in proto.ListFields():
        name, held = field.name, field.message_type
        if held is None:
            if name in _IMPLIED and _IMPLIED[name] == value:
                proto.ClearField(name)
            continue
        if rewrite := _BY_TYPE.get(held.full_name):
            for item in value if field.is_repeated else [value]:
                rewrite(item)
        if (name in oldest.BLANK_WHEN_EMPTY or name == "precision_config") and not value.ByteSize():
            proto.ClearField(name)


def simplify_instruction(instruction: Proto) -> None:
    with suppress(ContentError):
        oldest.restate_groups(instruction)
    simplify(instruction)


def hashed(proto: Proto) -> bytes:
    return blake2b(serialize(proto), digest_size=16).digest()
