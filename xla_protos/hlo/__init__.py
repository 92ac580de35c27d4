"""Reads, edits, checks and compares HLO modules, whichever XLA release wrote them."""

from typing import TYPE_CHECKING

from xla_protos._wrappers.packages import lazy as _lazy

__all__ = [
    "Change",
    "Collective",
    "Edit",
    "Frame",
    "Module",
    "Opcode",
    "Problem",
    "array_shape",
    "byte_size",
    "check",
    "device_slices",
    "diff",
    "edge_table",
    "extract",
    "fingerprint",
    "for_release",
    "format_shape",
    "from_jax",
    "from_text",
    "instruction_table",
    "load",
    "load_all",
    "replica_groups",
    "to_text",
]

if TYPE_CHECKING:
    from xla_protos._schema.opcodes import Opcode
    from xla_protos.hlo._check import Problem, check
    from xla_protos.hlo._collectives import Collective
    from xla_protos.hlo._comparing.diff import Change, diff
    from xla_protos.hlo._comparing.fingerprint import fingerprint
    from xla_protos.hlo._devices import device_slices, replica_groups
    from xla_protos.hlo._edge_table import edge_table
    from xla_protos.hlo._editing.edit import Edit
    from xla_protos.hlo._extract import extract
    from xla_protos.hlo._from_jax import from_jax
    from xla_protos.hlo._load import load, load_all
    from xla_protos.hlo._module import Module
    from xla_protos.hlo._releases.for_release import for_release
    from xla_protos.hlo._shapes import array_shape, byte_size, format_shape
    from xla_protos.hlo._sources import Frame
    from xla_protos.hlo._tables import instruction_table
    from xla_protos.hlo._text import from_text, to_text
else:
    __getattr__, __dir__ = _lazy(
        globals(),
        {
            "Change": "_comparing.diff",
            "Collective": "_collectives",
            "Edit": "_editing.edit",
            "Frame": "_sources",
            "Module": "_module",
            "Opcode": "_module",
            "Problem": "_check",
            "array_shape": "_shapes",
            "byte_size": "_shapes",
            "check": "_check",
            "device_slices": "_devices",
            "diff": "_comparing.diff",
            "edge_table": "_edge_table",
            "extract": "_extract",
            "fingerprint": "_comparing.fingerprint",
            "for_release": "_releases.for_release",
            "format_shape": "_shapes",
            "from_jax": "_from_jax",
            "from_text": "_text",
            "instruction_table": "_tables",
            "load": "_load",
            "load_all": "_load",
            "replica_groups": "_devices",
            "to_text": "_text",
        },
    )
