"""Merges jaxlib releases, and their CUDA plugins, into protos/."""

import argparse
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

from codegen.history import History, release_key
from codegen.protoc import SchemaError
from codegen.sync.recover import descriptors_of
from codegen.sync.update import MIGRATIONS, update

_CHECKOUT = Path(__file__).resolve().parents[2]


def _sync(releases: list[str], plugin: str | None, wheels: Path) -> None:
    migrations = runpy.run_path(str(_CHECKOUT / MIGRATIONS))["MIGRATIONS"]  # Needs no build.
    for release in releases:
        if release in History.load(_CHECKOUT / "protos").releases[:-1]:
            print(f"{release}: already merged")
            continue
        descriptors = descriptors_of(release, wheels, plugin)
        update(_CHECKOUT, release, descriptors, migrations)
        print(f"{release}: merged {len(descriptors)} files")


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
