"""Reads, edits, checks and compares HLO modules, whichever XLA release wrote them."""

from typing import TYPE_CHECKING

from xla_protos._wrappers.packages import lazy as _lazy

__all__ = [
    "Change",
    "Collective",
    "Edit",
    "Frame",
    "Module",
    "Problem",
    "array_shape",
    "byte_size",
    "check",
    "device_slices",
    "diff",
    "extract",
    "fingerprint",
    "for_release",
    "format_shape",
    "from_text",
    "instruction_table",
    "load",
    "replica_groups",
    "to_text",
]

if TYPE_CHECKING:
    from xla_protos.hlo._checking import Problem, check
    from xla_protos.hlo._collectives import Collective
    from xla_protos.hlo._diff import Change, diff
    from xla_protos.hlo._editing import Edit
    from xla_protos.hlo._extracting import extract
    from xla_protos.hlo._fingerprint import fingerprint
    from xla_protos.hlo._for_release import for_release
    from xla_protos.hlo._loading import load
    from xla_protos.hlo._module import Frame, Module
    from xla_protos.hlo._replica_groups import replica_groups
    from xla_protos.hlo._shapes import array_shape, byte_size, format_shape
    from xla_protos.hlo._shardings import device_slices
    from xla_protos.hlo._table import instruction_table
    from xla_protos.hlo._text import from_text, to_text
else:
    __getattr__, __dir__ = _lazy(
        globals(),
        {
            "Change": "_diff",
            "Collective": "_collectives",
            "Edit": "_editing",
            "Frame": "_module",
            "Module": "_module",
            "Problem": "_checking",
            "array_shape": "_shapes",
            "byte_size": "_shapes",
            "check": "_checking",
            "device_slices": "_shardings",
            "diff": "_diff",
            "extract": "_extracting",
            "fingerprint": "_fingerprint",
            "for_release": "_for_release",
            "format_shape": "_shapes",
            "from_text": "_text",
            "instruction_table": "_table",
            "load": "_loading",
            "replica_groups": "_replica_groups",
            "to_text": "_text",
        },
    )
