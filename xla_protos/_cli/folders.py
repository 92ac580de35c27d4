"""The listing that `xla-protos info` prints for a folder."""

import gzip
import re
import zlib
from argparse import Namespace
from collections import defaultdict
from pathlib import Path

from xla_protos import xla
from xla_protos._cli.opening import Opened
from xla_protos._cli.terminal import amount, counted, for_each, say
from xla_protos._files.containers import hlo_text
from xla_protos._files.known_types import is_from_xprof
from xla_protos._files.reading import CHUNK, Job, Source
from xla_protos._files.suffixes import CONTAINER_ENDINGS, suffixes_of, without_compression
from xla_protos._schema.errors import DecodeError

# XLA starts the name of each file, or of its folder, with any timestamp, then the module.
_MODULE = re.compile(r"(.*/)?(?:\d+\.)?(module_\d+)\.([^./]+)")
# After the module, whose name may end in a number too, come the step, the pipeline and the pass.
_PER_PASS = re.compile(r"\bmodule_\d+\..*\.(\d{4,})\..*\.after_")
_XLAS_TEXT = (".thunk_metadata.txt", ".hlo_unoptimized_snapshot.txt", ".priority_fusion_dump.txt")
_CACHE_ENTRY = re.compile(r"-[0-9a-f]{64}\Z")  # As JAX 0.4.30 names one, with no suffix.


def list_folder(folder: Path, options: Namespace) -> int:
    """Prints what the folder holds, at any depth, and returns the exit status."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    status, is_empty = 0, True
    for (place, module), group in _by_module(folder, paths).items():
        lines, trouble = _lines(group, place, options)
        status, is_empty = max(status, trouble), is_empty and not lines
        if module and lines:
            say(f"{place / module}:")
        for line in lines:
            say(f"  {line}" if module else line)
    if is_empty:
        say(f"{folder}: no protobuf files")
    return status


def _lines(paths: list[Path], place: Path, options: Namespace) -> tuple[list[str], int]:
    """Returns a line for each file, but one for all per-pass dumps, and the exit status."""
    lines, steps = [], []

    def add(path: Path) -> int:
        if per_pass := _PER_PASS.search(path.name):
            if not options.type or _describe(path, options):
                steps.append(int(per_pass[1]))
        elif description := _describe(path, options):
            lines.append(f"{path.relative_to(place) if place.parts else path}: {description}")
        return 0

    status = for_each(paths, add)
    if steps:
        files = counted(len(steps), "per-pass file")
        lines.append(f"{files}, numbered {min(steps):04} to {max(steps):04}")
    return lines, status


def _by_module(folder: Path, paths: list[Path]) -> dict[tuple[Path, str], list[Path]]:
    """Groups the files by the folder that XLA dumped to, and by module. The rest have no name."""
    groups: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    names: dict[tuple[str, str], str] = {}
    # The pass metadata has only the number of its module, so it waits until the name is known.
    for path in sorted(paths, key=lambda path: ".metadata." in path.name):
        if match := _MODULE.match(path.relative_to(folder).as_posix()):
            place, number, name = match.groups("")
            if name == "metadata":
                name = names.get((place, number), name)
            names[place, number] = name
            groups[folder / place, f"{number}.{name}"].append(path)
        else:
            groups[Path(), ""].append(path)
    return dict(sorted(groups.items()))


def _describe(path: Path, options: Namespace) -> str | None:
    """Returns None for what is no concern of ours, such as reports and object code."""
    name = without_compression(path.name)
    # A profile has a copy in Chrome's format beside it, which takes long to read and is not XLA's.
    if is_from_xprof(name) or name.endswith("trace.json"):
        return None
    if _is_hlo_text(path):
        return "HLO text" if options.type in (None, xla.HloModuleProto) else None
    is_ours = _is_named_as_ours(name)
    try:
        opened = Opened(path, options)
        if opened.take_unknown_names() and not is_ours and name.endswith(".json"):
            return None
        _, program = opened.message, opened.executable  # Only decoding shows that it is whole.
    except DecodeError:
        if is_ours and not options.type:
            raise
        return None
    if not program:
        return opened.form
    name, size = program.module.message.name, amount(path.stat().st_size)
    return ", ".join([f"module {name}", f"{program.backend}", size, *opened.compile_time])


def _is_named_as_ours(name: str) -> bool:
    """Anyone writes `.txt` and `.json`, so those count only as XLA's name for one of its files."""
    if name.endswith((".txt", ".json")):
        return name.endswith(_XLAS_TEXT)
    is_container = name.endswith(CONTAINER_ENDINGS) or _CACHE_ENTRY.search(name)
    return bool(is_container or suffixes_of(name).encoding)


def _is_hlo_text(path: Path) -> bool:
    """Looks only at the start, as parsing it would need jaxlib and take long."""
    is_gzip = suffixes_of(path.name).compression == "gzip"
    try:
        with gzip.open(path) if is_gzip else path.open("rb") as file:
            return bool(hlo_text.recognizes(Source(file.read(CHUNK), Job())))
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return False
