"""Normalizes a message: drops the fields that don't count, and gives each value one encoding.

Two normalized messages are equal exactly when they mean the same to XLA, apart from their edges.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from operator import itemgetter

from google.protobuf.unknown_fields import UnknownFieldSet

from xla_protos import xla
from xla_protos._core.codecs.binary import serialize
from xla_protos._core.schema.errors import ContentError, Error
from xla_protos._core.schema.pool import Proto, copy_of, is_repeated
from xla_protos.hlo._base.references import INSTRUCTION, MODULE, Role, clear_fields, fields_with
from xla_protos.hlo._base.types import ComputationPb, InstructionPb, ModulePb, ShapePb, ShardingPb
from xla_protos.hlo._comparing.ordering import digest
from xla_protos.hlo._module import Module, proto_of_module
from xla_protos.hlo._older_xla import oldest_forms
from xla_protos.pb2.xla.xla_data_pb2 import LiteralProto, PrecisionConfig, ProgramShapeProto

# Ids are compared as edges, parts one by one, and a table's rows where they are referred to.
_IGNORED_ROLES = (
    *(Role.NAME_OR_ID, Role.ANNOTATION, Role.DERIVED),
    *(Role.INSTRUCTION_ID, Role.COMPUTATION_ID, Role.PARTS, Role.TABLE),
)
IGNORED_IN_MODULE = fields_with(MODULE, *_IGNORED_ROLES)
IGNORED_IN_INSTRUCTION = fields_with(INSTRUCTION, *_IGNORED_ROLES)
# XLA's passes recognize a computation by these words in its name.
_NAME_MARKERS = (
    "shmap_body",
    "windowed_dot_general_body_ag",
    "windowed_dot_general_body_rs",
    "xla.sdy.inlinable_manual_computation_body",
    "xla.sdy.manual_computation_body",
)
# Newer XLA removes this member from every config that it reads.
_RETIRED_MEMBER: tuple[str, object] = ("wait_on_operation_queues", [])


def normalized_module(module: ModulePb) -> ModulePb:
    kept = {f.name: value for f, value in module.ListFields() if f.name not in IGNORED_IN_MODULE}
    # Only a copy of the whole, which is slow, has the fields that the schema lacks.
    copy: ModulePb = copy_of(module) if UnknownFieldSet(module) else ModulePb(**kept)
    clear_fields(copy, *_IGNORED_ROLES)
    if copy.schedule.sequences:  # Each sequence is compared with its computation.
        copy.schedule.ClearField("sequences")
    _normalize_fields(copy)
    return copy


def normalize_computation(computation: ComputationPb) -> None:
    markers = [marker for marker in _NAME_MARKERS if marker in computation.name]
    clear_fields(computation, *_IGNORED_ROLES)
    computation.name = " ".join(markers)
    _normalize_fields(computation)


def normalized_instruction(
    module: Module, instruction: InstructionPb, operand_type: int
) -> InstructionPb:
    """Returns a normalized copy. `operand_type` is the element type of the first operand."""
    copy: InstructionPb = copy_of(instruction)
    if copy.opcode == "compare":
        oldest_forms.restate_comparison(copy, operand_type)
    oldest_forms.restate_config(proto_of_module(module), copy)
    if copy.backend_config.lstrip().startswith(b"{"):
        _respell_config(module, instruction, copy)
    if form := copy.WhichOneof("replica_group_list"):
        groups = InstructionPb(replica_groups=copy.replica_groups, **{form: getattr(copy, form)})
        copy.ClearField(form)
        copy.ClearField("replica_groups")
        copy.MergeFromString(_normalized_groups(groups.SerializeToString()))
    clear_fields(copy, *_IGNORED_ROLES)
    _normalize_fields(copy)
    return copy


def is_elided(instruction: InstructionPb) -> bool:
    """Says whether it is a constant with no value, as HLO text gives for `constant({...})`."""
    return instruction.opcode == "constant" and not instruction.HasField("literal")


def message_digest(message: ModulePb | InstructionPb) -> bytes:
    """Hashes a normalized message. protobuf's backends each order a map's keys their own way."""
    if not message.HasField("frontend_attributes"):
        return sha256(serialize(message)).digest()
    copy = copy_of(message)
    copy.frontend_attributes.ClearField("map")
    return digest(sha256(serialize(copy)).digest(), sorted(message.frontend_attributes.map.items()))


def _normalize_fields(message: Proto) -> None:
    for field, value in message.ListFields():
        if field.message_type and (normalize := _BY_TYPE.get(field.message_type.full_name)):
            for item in value if is_repeated(field) else [value]:
                normalize(item)
        if field.name == "backend_config":
            message.backend_config = _normalized_json(value)
        elif oldest_forms.means_unset(field.name, value):
            message.ClearField(field.name)


def _normalize_shape(shape: ShapePb) -> None:
    if not any(shape.is_dynamic_dimension):
        shape.ClearField("is_dynamic_dimension")
    if shape.layout.tail_padding_alignment_in_elements == 1:
        shape.layout.tail_padding_alignment_in_elements = 0
    for element in shape.tuple_shapes:
        _normalize_shape(element)


def _normalize_program_shape(shape: ProgramShapeProto) -> None:
    shape.ClearField("parameter_names")
    for part in [*shape.parameters, shape.result]:
        _normalize_shape(part)


def _normalize_literal(literal: LiteralProto) -> None:
    _normalize_shape(literal.shape)
    for element in literal.tuple_literals:
        _normalize_literal(element)


def _normalize_sharding(sharding: ShardingPb) -> None:
    sharding.ParseFromString(_normalized_sharding(serialize(sharding)))


@lru_cache(maxsize=256)  # Thousands of instructions share a few shardings.
def _normalized_sharding(encoded: bytes) -> bytes:
    sharding = ShardingPb.FromString(encoded)
    with suppress(ContentError):  # A malformed sharding is compared as it is stored.
        oldest_forms.restate_sharding(sharding)
    oldest_forms.drop_sharding_metadata(sharding)
    for each in [sharding, *sharding.tuple_shardings]:  # XLA flattens a tuple's shardings.
        if each.type == ShardingPb.MAXIMAL and each.tile_assignment_dimensions == [1]:
            each.ClearField("tile_assignment_dimensions")
    return serialize(sharding)


def _normalize_precision(config: PrecisionConfig) -> None:
    if not any(config.operand_precision):
        config.ClearField("operand_precision")


_BY_TYPE: dict[str, Callable[[Proto], None]] = {
    "xla.HloBufferDonorProto": lambda donors: donors.entries.sort(key=serialize),
    "xla.HloInputOutputAliasProto": lambda aliases: aliases.entries.sort(key=serialize),
    "xla.LiteralProto": _normalize_literal,
    "xla.OpSharding": _normalize_sharding,
    "xla.PrecisionConfig": _normalize_precision,
    "xla.ProgramShapeProto": _normalize_program_shape,
    "xla.ShapeProto": _normalize_shape,
}


@lru_cache(maxsize=64)  # Collectives all differ by their channels, but few have distinct groups.
def _normalized_groups(encoded_instruction: bytes) -> bytes:
    instruction = InstructionPb.FromString(encoded_instruction)
    with suppress(ContentError):  # Malformed groups are compared as they are stored.
        oldest_forms.restate_groups(instruction)
    return serialize(instruction)


def _respell_config(module: Module, instruction: InstructionPb, copy: InstructionPb) -> None:
    """Puts a config of a known type through its message, as XLA does.

    That drops default values, and gives each number, enum value and key one spelling.
    """
    with suppress(Error):  # Such as a key from a newer XLA, which has to count.
        if (message := module.config(xla.HloInstructionProto.wrap(instruction))) is not None:
            copy.backend_config = message.to_json().encode()


def _normalized_json(config: bytes) -> bytes:
    """Returns a JSON config without spaces and with sorted keys, and any other config unchanged."""
    with suppress(ValueError, RecursionError):
        if config.lstrip().startswith(b"{"):
            return str(_JSON_NORMALIZER.decode(config.decode())).encode()
    return config


class _JsonText(str):
    """A finished piece of JSON. Numbers stay as they were written, as a float would round them."""


def _json_value(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_json_value, value))}]"
    return value if isinstance(value, _JsonText) else json.dumps(value)


def _json_object(members: list[tuple[str, object]]) -> _JsonText:
    kept = sorted((member for member in members if member != _RETIRED_MEMBER), key=itemgetter(0))
    return _JsonText("{" + ",".join(f"{json.dumps(k)}:{_json_value(v)}" for k, v in kept) + "}")


_JSON_NORMALIZER = json.JSONDecoder(
    object_pairs_hook=_json_object, parse_int=_JsonText, parse_float=_JsonText
)
