"""Finds an instruction's backend config, wherever it is stored and whatever its type."""

from xla_protos._schema.errors import excerpt
from xla_protos._schema.pool import Proto
from xla_protos.hlo._scope import dangling


def config_bytes(module: Proto, instruction: Proto) -> bytes:
    """Returns what XLA would read: a payload, even an empty one, hides `backend_config`."""
    if not instruction.HasField("backend_config_payload"):
        return instruction.backend_config  # type: ignore[no-any-return]
    payload = instruction.backend_config_payload
    if not payload.HasField("id"):
        return payload.value  # type: ignore[no-any-return]
    if not 0 <= payload.id < len(module.payloads):
        raise dangling(f"{excerpt(instruction.name)}: backend_config_payload.id", payload.id)
    return module.payloads[payload.id]  # type: ignore[no-any-return]
