"""Reduces a message, in place, to what counts in a comparison, and to one spelling of that."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from operator import itemgetter

from xla_protos import xla
from xla_protos._codecs.binary import serialize
from xla_protos._schema.errors import ContentError
from xla_protos._schema.pool import Proto, copy_of, is_repeated
from xla_protos.hlo._comparing.numbering import digest
from xla_protos.hlo._releases import oldest_forms as oldest

_INSTRUCTION_IGNORES = (
    "name",
    "id",
    "operand_ids",
    "control_predecessor_ids",
    "called_computation_ids",
    "metadata",
    "original_value",
)
# Newer XLA takes this out of every config that it reads.
_RETIRED: tuple[str, object] = ("wait_on_operation_queues", [])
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


@lru_cache(maxsize=64)  # Collectives all differ, by their channels, but have few kinds of groups.
def _groups(instruction: bytes) -> bytes:
    proto = xla.HloInstructionProto.decode(instruction).proto
    with suppress(ContentError):
        oldest.restate_groups(proto)
    return serialize(proto)


class _Json(str):
    """JSON that is spelled out already. A number stays as written, since a float would round it."""


def _spelled(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_spelled, value))}]"
    return value if isinstance(value, _Json) else json.dumps(value)


def _object(members: list[tuple[str, object]]) -> _Json:
    kept = sorted((member for member in members if member != _RETIRED), key=itemgetter(0))
    return _Json("{" + ",".join(f"{json.dumps(k)}:{_spelled(v)}" for k, v in kept) + "}")


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_int=_Json, parse_float=_Json)


def _config(config: bytes) -> bytes:
    """XLA sorts the keys of a JSON config on some ways out, such as text, and not on others."""
    with suppress(ValueError, RecursionError):
        if config.startswith(b"{"):
            return str(_DECODER.decode(config.decode())).encode()
    return config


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
            for item in value if is_repeated(field) else [value]:
                rewrite(item)
        if oldest.is_blank(name, value):
            proto.ClearField(name)


def stripped(module: Proto, computation: Proto, at: int, operands: Sequence[int]) -> Proto:
    """Returns a copy of an instruction that has no name, id or metadata, and stands alone."""
    item = copy_of(computation.instructions[at])
    if operands and item.opcode == "compare":
        oldest.restate_comparison(item, computation.instructions[operands[0]].shape.element_type)
    oldest.restate_config(module, item)
    if config := item.backend_config:
        item.backend_config = _config(config)
    if form := item.WhichOneof("replica_group_list"):
        groups = type(item)(replica_groups=item.replica_groups, **{form: getattr(item, form)})
        item.ClearField(form)
        item.ClearField("replica_groups")
        item.MergeFromString(_groups(groups.SerializeToString()))
    for name in _INSTRUCTION_IGNORES:
        item.ClearField(name)
    return item


def hashed(proto: Proto) -> bytes:
    """Simplifies a message, and returns its hash."""
    simplify(proto)
    if not (hasattr(proto, "frontend_attributes") and proto.HasField("frontend_attributes")):
        return sha256(serialize(proto)).digest()
    copy = copy_of(proto)  # protobuf's backends each have their own order for a map's keys.
    copy.frontend_attributes.ClearField("map")
    return digest(sha256(serialize(copy)).digest(), sorted(proto.frontend_attributes.map.items()))
