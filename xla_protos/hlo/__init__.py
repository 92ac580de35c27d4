"""Reads HLO modules in the same way, whichever XLA release wrote them."""

from xla_protos.hlo._loading import load
from xla_protos.hlo._module import Frame, Module
from xla_protos.hlo._replica_groups import replica_groups
from xla_protos.hlo._shapes import format_shape
from xla_protos.hlo._shardings import device_slices
from xla_protos.hlo._table import instruction_table

__all__ = [
    "Frame",
    "Module",
    "device_slices",
    "format_shape",
    "instruction_table",
    "load",
    "replica_groups",
]
