"""The `xla-protos` command. Only `main` is used from outside this package."""

from xla_protos._cli.arguments import main

__all__ = ["main"]
