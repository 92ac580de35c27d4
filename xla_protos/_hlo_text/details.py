"""Reads and writes what HLO text says beyond its module, such as the settings in its header."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from xla_protos._hlo_text.lexing import STRING_OR_COMMENT
from xla_protos.pb2.xla.xla_pb2 import HloModuleConfigProto

# The fields of a module's config that a header has. XLA leaves out each that has this value.
DEFAULT_SETTINGS = {
    "alias_passthrough_params": "false",
    "allow_spmd_sharding_propagation_to_parameters": "{false}",
    "allow_spmd_sharding_propagation_to_output": "{false}",
    "replica_count": "1",
    "num_partitions": "1",
}
_SETTING = rf"\b(?P<name>{'|'.join(DEFAULT_SETTINGS)})\s*=\s*(?P<value>\{{[^}}]*\}}|\w+)"
_PAST_HEADER = r"(?P<end>^ *(?:ENTRY|ROOT)\s)"
_AFTER_SETTINGS = r"(?m), (?:frontend_attributes|origin_recovery_table)=|,?$"


class TextDetails(NamedTuple):
    """`settings` has the header's values as they are written.

    From jaxlib 0.12.2, a dump prints each `get-tuple-element` inside its users, as `%t#1`, and so
    has no line for one. `lists_tuple_elements` is then false. `graph_hash` is the key under which
    PyTorch/XLA keeps the compiled graph, and is empty for any other text.
    """

    settings: dict[str, str]
    lists_tuple_elements: bool
    graph_hash: str


def read_details(text: str, graph_hash: str) -> TextDetails:
    """The text must be that of one module, which XLA has parsed."""
    settings = {}
    for match in re.finditer(f"(?m){_SETTING}|{_PAST_HEADER}|{STRING_OR_COMMENT}", text):
        if match["end"]:
            break
        if match["name"] and (value := "".join(match["value"].split())) != "{}":
            settings[match["name"]] = value
    starts = (text.rfind("\n", 0, each.start()) + 1 for each in re.finditer(r" get-tuple-el", text))
    is_root = re.compile(r"\s*ROOT\s").match
    return TextDetails(settings, not all(is_root(text, start) for start in starts), graph_hash)


def settings_of(config: HloModuleConfigProto) -> dict[str, str]:
    """Returns those of a config's fields that a header can hold, spelled as they would be there."""
    settings = {}
    for field, value in config.ListFields():
        if field.name in DEFAULT_SETTINGS:
            text = str(value) if isinstance(value, int) else f"{{{','.join(map(str, value))}}}"
            settings[field.name] = text.lower()
    return settings


def with_settings(text: str, settings: Mapping[str, str]) -> str:
    """Adds the settings to the header of a module that XLA has printed."""
    added = "".join(
        f", {n}={value}" for n, value in settings.items() if value != DEFAULT_SETTINGS[n]
    )
    return re.sub(_AFTER_SETTINGS, lambda match: added + match[0], text, count=1)
