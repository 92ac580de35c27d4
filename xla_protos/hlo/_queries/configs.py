"""Finds an instruction's backend config, wherever it is stored and whatever its type."""

import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from xla_protos._core.schema.errors import ContentError, DecodeError, excerpt
from xla_protos._core.schema.pool import POOL, Descriptor
from xla_protos._core.wrappers.message import Message, proto_of
from xla_protos.hlo._base.references import payload_bytes
from xla_protos.hlo._base.types import Instruction, InstructionPb, ModulePb

if TYPE_CHECKING:
    from xla_protos._core.codecs.transcoding import ParsedInput

_BACKENDS = ("xla.gpu.GpuBackendConfig", "xla.cpu.BackendConfig")
_BY_OPCODE = {
    "while": ("xla.WhileLoopBackendConfig",),
    "fusion": _BACKENDS,
    "custom-call": _BACKENDS,
}
_BY_TARGET = {
    "__cub$DeviceRadixSort": ("xla.SortOptions",),
    "xla.gpu.ext.cub_sort_unassigned_scratch_size": ("xla.SortOptions",),
    "xla.gpu.ext.cub_scan_unassigned_scratch_size": ("xla.CubScanOptions",),
}
_OTHERWISE = (*_BACKENDS, "xla.xtile.Tile")  # A dot or a reduce may be inside a Triton fusion.

# TPU's config types are not public. Only they have `_TPU_KEYS`. They share `_SHARED_KEYS` with
# the public types, so those keys alone don't show a config's type.
_TPU_KEYS = frozenset({"flag_configs", "scoped_memory_configs", "used_scoped_memory_configs"})
_SHARED_KEYS = frozenset({"custom_call_config", "device_type"})
_has_field = Instruction._pb2.HasField  # Looking a method up on a pb2 instance is slow.


def config_bytes(module: ModulePb, instruction: InstructionPb) -> bytes:
    """Returns what XLA would read: a payload, even an empty one, hides `backend_config`."""
    if not _has_field(instruction, "backend_config_payload"):
        return instruction.backend_config
    payload = instruction.backend_config_payload
    return payload_bytes(module, instruction, "backend_config_payload", payload)


def plain_json(data: bytes) -> dict[str, Any]:
    """Reads a config with no schema, so that any key is fine. Empty if it is no JSON object."""
    try:
        config = json.loads(data)
    except (ValueError, RecursionError):
        return {}
    return config if isinstance(config, dict) else {}


def types_for(instruction: InstructionPb) -> tuple[str, ...]:
    """Names the types as which one backend or another reads this instruction's config."""
    by_target = _BY_TARGET.get(instruction.custom_call_target)
    return by_target or _BY_OPCODE.get(instruction.opcode, _OTHERWISE)


def read(
    data: bytes, wanted: Descriptor | tuple[str, ...], skip_unknown: bool
) -> "ParsedInput | None":
    """Reads a config as the given type, or as the first of the named types that has its keys.

    Keys that the schema lacks are kept, unless `skip_unknown`, or they show another type.
    """
    from xla_protos._core.codecs.json_reader import JsonReader  # Most programs read no JSON.
    from xla_protos.hlo._queries.unknown_keys import keep_unknown_keys

    if isinstance(wanted, tuple):
        parsed = _read_by_keys(data, wanted)
    elif (parsed := _read_by_keys(data, (wanted.full_name,))) is None:
        return JsonReader(data).read(wanted)
    if parsed is None or skip_unknown or not parsed.skipped:
        return parsed
    return keep_unknown_keys(parsed, plain_json(data))


def _read_by_keys(data: bytes, type_names: tuple[str, ...]) -> "ParsedInput | None":
    from xla_protos._core.codecs.json_reader import JsonReader
    from xla_protos._core.codecs.transcoding import fields_by_name

    try:
        reader = JsonReader(data)
        keys = reader.top_level_names()
    except DecodeError:  # An MLIR dictionary, or a custom call's own bytes.
        return None
    if keys & _TPU_KEYS:
        return None
    for descriptor in map(POOL.FindMessageTypeByName, type_names):
        known = keys & fields_by_name(descriptor, True).keys()
        if known - _SHARED_KEYS:
            return reader.read(descriptor)
        with suppress(DecodeError):
            if known and not (parsed := reader.read(descriptor)).skipped:
                return parsed
    return None


def write(instruction: InstructionPb, config: Message | bytes) -> None:
    """Stores a config in the instruction itself, as other instructions may share its payload."""
    if not isinstance(config, bytes | bytearray | memoryview):
        config = _as_json(instruction, config)
    instruction.backend_config = bytes(config)
    instruction.ClearField("backend_config_payload")


def _as_json(instruction: InstructionPb, config: Message) -> bytes:
    from xla_protos.hlo._queries.unknown_keys import document_with_unknown_keys

    name, types = proto_of(config).DESCRIPTOR.full_name, types_for(instruction)
    if name not in types:
        raise ContentError(
            f"XLA reads the config of {excerpt(instruction.name)} as {' or '.join(types)},"
            f" not as {name}",
            "pass that message, or for a custom call with a format of its own, bytes",
        )
    # HLO text shows a config verbatim, so it goes on one line, as XLA writes it.
    return json.dumps(document_with_unknown_keys(config), separators=(",", ":")).encode()
