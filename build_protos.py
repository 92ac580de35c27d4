"""Generates the pb2 layer and the wrappers from protos/. Run it by hand, or let pip run it."""

import sys
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parent


def build() -> list[str]:
    """Generates the code in place, and returns the generated folders."""
    sys.path.insert(0, str(CHECKOUT))  # hatchling loads this file by its path.
    try:
        from codegen import build
    finally:
        sys.path.remove(str(CHECKOUT))
    return build.build(CHECKOUT)


def get_build_hook() -> type:
    """Gives hatchling its hook. A build by hand needs no hatchling."""
    from hatchling.builders.hooks.plugin.interface import BuildHookInterface

    class Hook(BuildHookInterface):  # type: ignore[type-arg]
        def initialize(self, version: str, build_data: dict[str, Any]) -> None:
            # hatchling leaves out whatever git ignores, unless it is named as an artifact.
            build_data["artifacts"] += [
                f"/{folder}/**/*.{suffix}" for folder in build() for suffix in ("py", "pyi", "txt")
            ]
            if version == "editable":
                _link_package(CHECKOUT / ".editable")

    return Hook


def _link_package(folder: Path) -> None:
    """Fills the folder that an editable install puts on sys.path.

    The checkout itself would make `codegen` and `tests` importable too, and an import hook would
    hide the package from type checkers.
    """
    folder.mkdir(exist_ok=True)
    link = folder / "xla_protos"
    link.unlink(missing_ok=True)
    try:
        link.symlink_to(Path("..", "xla_protos"), target_is_directory=True)
    except OSError as error:
        raise OSError(
            "an editable install needs a symbolic link. On Windows, turn on Developer Mode or use"
            " an administrator's shell; or install without -e"
        ) from error


if __name__ == "__main__":
    from codegen.protoc import SchemaError

    try:
        print("Generated", ", ".join(build()))
    except SchemaError as error:
        sys.exit(f"build_protos.py: {error}")
