"""Merges jaxlib releases, and the CUDA plugin of the newest of them, into protos/."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from codegen.history import History
from codegen.protoc import SchemaError
from codegen.sync.recover import download, libraries_in, recover
from codegen.sync.update import release_key, update

_CHECKOUT = Path(__file__).resolve().parents[2]


def _sync(releases: list[str], plugin: str, wheels: Path) -> None:
    for release in releases:
        if release in History.load(_CHECKOUT / "protos").releases[:-1]:
            print(f"{release}: already merged")
            continue
        jaxlib = recover(libraries_in(download("jaxlib", release, wheels)))
        extra = (
            recover(libraries_in(download(plugin, release, wheels)))
            if release == releases[-1]
            else {}
        )
        update(_CHECKOUT, release, jaxlib, extra)
        print(f"{release}: merged {len({**jaxlib, **extra})} files")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m codegen.sync", description=__doc__)
    parser.add_argument("releases", nargs="+", type=release_key, metavar="RELEASE")
    parser.add_argument("--plugin", default="jax-cuda13-pjrt", help="default: %(default)s")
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
