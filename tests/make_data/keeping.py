"""Puts a file that a framework wrote among the tests' data."""

import lzma
import socket
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]


def keep(source, target):
    """Copies a file without this machine's folders and name, and compresses it for `.xz`.

    Each is overwritten with as many bytes as it had, so that a protobuf's lengths stay right.
    """
    data = Path(source).read_bytes()
    for folder in sorted(map(str, [TESTS, Path.cwd(), sys.prefix]), key=len, reverse=True):
        inside = f"{folder}/".encode()
        data = data.replace(inside, b"/" + b"_" * (len(inside) - 2) + b"/")
    if Path(source).name.endswith(".xplane.pb"):
        host = socket.gethostname().encode()
        field = bytes([4 << 3 | 2, len(host)])  # XSpace.hostnames
        data = data.replace(field + host, field + b"_" * len(host))
    (TESTS / target).write_bytes(lzma.compress(data) if target.endswith(".xz") else data)
