"""Reads, edits, checks and compares HLO modules, whichever XLA release wrote them."""

from typing import TYPE_CHECKING

from xla_protos import _old_pickles
from xla_protos._core.wrappers.packages import lazy as _lazy

_old_pickles.register(__name__)

__all__ = [
    "Change",
    "Collective",
    "Edit",
    "Frame",
    "Module",
    "Opcode",
    "Origin",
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
    "hooked",
    "instruction_table",
    "load",
    "load_all",
    "replica_groups",
    "run",
    "to_text",
]

if TYPE_CHECKING:
    from xla_protos.hlo._base.devices import device_slices, replica_groups
    from xla_protos.hlo._base.opcodes import Opcode
    from xla_protos.hlo._base.shapes import array_shape, byte_size, format_shape
    from xla_protos.hlo._check.rules import Problem, check
    from xla_protos.hlo._comparing.diff import Change, diff
    from xla_protos.hlo._comparing.fingerprint import fingerprint
    from xla_protos.hlo._editing.edit import Edit
    from xla_protos.hlo._editing.extract import extract
    from xla_protos.hlo._jax.from_jax import from_jax
    from xla_protos.hlo._jax.hook import hooked
    from xla_protos.hlo._jax.running import run
    from xla_protos.hlo._load import load, load_all
    from xla_protos.hlo._module import Module
    from xla_protos.hlo._older_xla.for_release import for_release
    from xla_protos.hlo._queries.collectives import Collective
    from xla_protos.hlo._queries.origins import Origin
    from xla_protos.hlo._queries.sources import Frame
    from xla_protos.hlo._tables.edges import edge_table
    from xla_protos.hlo._tables.instructions import instruction_table
    from xla_protos.hlo._text import from_text, to_text
else:
    __getattr__, __dir__ = _lazy(
        globals(),
        {
            "Change": "_comparing.diff",
            "Collective": "_queries.collectives",
            "Edit": "_editing.edit",
            "Frame": "_queries.sources",
            "Module": "_module",
            "Opcode": "_base.opcodes",
            "Origin": "_queries.origins",
            "Problem": "_check.rules",
            "array_shape": "_base.shapes",
            "byte_size": "_base.shapes",
            "check": "_check.rules",
            "device_slices": "_base.devices",
            "diff": "_comparing.diff",
            "edge_table": "_tables.edges",
            "extract": "_editing.extract",
            "fingerprint": "_comparing.fingerprint",
            "for_release": "_older_xla.for_release",
            "format_shape": "_base.shapes",
            "from_jax": "_jax.from_jax",
            "from_text": "_text",
            "hooked": "_jax.hook",
            "instruction_table": "_tables.instructions",
            "load": "_load",
            "load_all": "_load",
            "replica_groups": "_base.devices",
            "run": "_jax.running",
            "to_text": "_text",
        },
    )
