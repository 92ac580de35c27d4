"""Merges jaxlib releases, and their CUDA plugins, into protos/."""

import argparse
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

from codegen.history import load_history, release_key
from codegen.protoc import SchemaError
from codegen.sync.opcodes import opcodes_of
from codegen.sync.recover import descriptors_of, download
from codegen.sync.update import MIGRATIONS, update

_CHECKOUT = Path(__file__).resolve().parents[2]


def _sync(releases: list[str], plugin: str | None, wheels: Path) -> None:
    migrations = runpy.run_path(str(_CHECKOUT / MIGRATIONS))["MIGRATIONS"]  # Needs no build.
    for release in releases:
        history = load_history(_CHECKOUT / "protos")
        if release in history.releases[:-1]:
            print(f"{release}: already merged")
            continue
        descriptors = descriptors_of(release, wheels, plugin)
        opcodes = opcodes_of(download("jaxlib", release, wheels), history.opcodes)
        update(_CHECKOUT, release, descriptors, opcodes, migrations)
        print(f"{release}: merged {len(descriptors)} files and {len(opcodes)} opcodes")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m codegen.sync", description=__doc__)
    parser.add_argument("releases", nargs="+", type=release_key, metavar="RELEASE")
    parser.add_argument("--plugin", help="the CUDA plugin's project, if not the usual one")
    parser.add_argument("--wheels", type=Path, help="a folder that keeps the downloads")
    arguments = parser.parse_args()
    releases = [".".join(map(str, release)) for release in sorted(set(arguments.releases))]
    with tempfile.TemporaryDirectory() as scratch:
        try:
            _sync(releases, arguments.plugin, arguments.wheels or Path(scratch))
        except (SchemaError, subprocess.CalledProcessError) as error:
            sys.exit(f"sync: {error}")


if __name__ == "__main__":
    main()
