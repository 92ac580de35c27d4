"""Runs the `xla-protos` command as `python -m xla_protos`."""

import sys

from xla_protos._cli import main

sys.exit(main())
