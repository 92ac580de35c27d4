"""Reads a compiled module's buffer assignment: whose buffers they are, and which live together."""

from xla_protos.memory._peak import Buffer, Peak, buffers, peak

__all__ = ["Buffer", "Peak", "buffers", "peak"]
