"""The `xla-protos` command. Its entry points take `main`, and nothing else takes anything."""

from xla_protos._cli.arguments import main

__all__ = ["main"]
