"""Finds the profiles in the folder that `jax.profiler.trace` was given."""

import re
from pathlib import Path

from xla_protos._core.schema.errors import ContentError
from xla_protos._files.errors import errors_in_file
from xla_protos._files.suffixes import without_compression

RECORD_A_PROFILE = "pass a *.xplane.pb file, or the folder of a trace such as jax.profiler.trace's"
_TIMESTAMP = re.compile(r"\d{4}(_\d\d){5}")


def recordings_in(folder: Path) -> list[dict[str, Path]]:
    """Returns each recording's files by host, oldest recording first. Each has its own folder."""
    by_folder: dict[Path, dict[str, Path]] = {}
    for path in sorted(folder.rglob("*")):
        if without_compression(path.name).endswith((".xplane.pb", ".xplane.riegeli")):
            host = path.name[: path.name.lower().rindex(".xplane.")]
            by_folder.setdefault(path.parent, {}).setdefault(host, path)
    if not by_folder:
        with errors_in_file(folder):
            raise ContentError("this folder holds no profile", RECORD_A_PROFILE)
    is_dated = all(_TIMESTAMP.fullmatch(each.name) for each in by_folder)  # Copying keeps a name.

    def age(recording: Path) -> tuple[str, float]:
        written = max(path.stat().st_mtime for path in by_folder[recording].values())
        return recording.name if is_dated else "", written

    return [by_folder[recording] for recording in sorted(by_folder, key=age)]
