"""Reads and drops the keys of a backend config as plain JSON, so that unknown keys survive."""

import json
from contextlib import suppress
from functools import cache
from typing import Any

from xla_protos._core.schema.errors import ContentError
from xla_protos.hlo._base.types import InstructionPb, ModulePb
from xla_protos.hlo._queries import configs


def config_of(module: ModulePb, instruction: InstructionPb) -> dict[str, Any]:
    with suppress(ContentError):  # Its payload's id dangles.
        if data := configs.config_bytes(module, instruction):
            return configs.plain_json(data)
    return {}


def find(module: ModulePb, instruction: InstructionPb, *path: str) -> Any:
    """Returns the value at a path in an instruction's config, or None. Few configs are parsed."""
    with suppress(ContentError):
        data = configs.config_bytes(module, instruction)
        if path[-1].encode() in data or _camel_case(path[-1]).encode() in data:
            return value_at(configs.plain_json(data), *path)
    return None


def value_at(config: Any, *path: str) -> Any:
    """Returns the value at a path of field names, or None."""
    for name in path:
        if not isinstance(config, dict):
            return None
        config = config.get(name, config.get(_camel_case(name)))
    return config


def has(config: dict[str, Any], *path: str) -> bool:
    """XLA writes a repeated field even if it is empty."""
    return value_at(config, *path) not in (None, [])


def drop(module: ModulePb, instruction: InstructionPb, *paths: tuple[str, ...]) -> None:
    """Removes the value at each path. A config that has none of them is not rewritten."""
    config = config_of(module, instruction) if paths else {}
    if present := [path for path in paths if has(config, *path)]:
        for *outer, name in present:
            for key in name, _camel_case(name):
                value_at(config, *outer).pop(key, None)
        text = json.dumps(config, separators=(",", ":")) if config else ""
        configs.write(instruction, text.encode())


@cache
def _camel_case(name: str) -> str:
    first, *others = name.split("_")
    return first + "".join(map(str.capitalize, others))
