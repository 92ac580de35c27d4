"""What several test files share."""

import subprocess
import sys
from pathlib import Path

from google.protobuf.internal import api_implementation

from xla_protos._core.codecs import wire

CHECKOUT = Path(__file__).resolve().parents[2]
DATA = CHECKOUT / "examples" / "data"
PURE_PYTHON = api_implementation.Type() == "python"


def run(*command, check=True, **options):
    """Runs a command, and on failure shows what it printed."""
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=False, **options
    )
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def python(*arguments, **options):
    return run(sys.executable, *arguments, **options)


def delimited(number, payload):
    return wire.tag(number, wire.DELIMITED) + wire.varint(len(payload)) + payload


def stray(number, value=1):
    """A varint field, for numbers that the schema lacks."""
    return wire.tag(number, wire.VARINT) + wire.varint(value)


def nested_shape(levels, innermost=b""):
    for _ in range(levels):
        innermost = delimited(4, innermost)
    return innermost
