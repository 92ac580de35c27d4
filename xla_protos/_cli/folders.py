"""The listing that `xla-protos info` prints for a folder."""

import re
from argparse import Namespace
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from xla_protos import xla
from xla_protos._cli.opening import InputFile
from xla_protos._cli.terminal import for_each, say
from xla_protos._core.schema.errors import DecodeError
from xla_protos._files.compression import opening_of
from xla_protos._files.containers import foreign, hlo_text
from xla_protos._files.layers import Layer, LoadState
from xla_protos._files.suffixes import CONTAINER_ENDINGS, suffixes_of, without_compression
from xla_protos._wording import counted, format_bytes
from xla_protos.profiles._outline import planes_and_modules

# XLA names a dumped file, or its folder, `[timestamp.]module_NNNN.name...`.
_MODULE = re.compile(r"(.*/)?(?:\d+\.)?(module_\d+)\.([^./]+)")
# A per-pass dump goes on with `.step.pipeline.after_pass`. The module's name may end in digits too.
_PER_PASS = re.compile(r"\bmodule_\d+\..*\.(\d{4,})\..*\.after_")
_XLA_TEXT_ENDINGS = (
    ".thunk_metadata.txt",
    ".hlo_unoptimized_snapshot.txt",
    ".priority_fusion_dump.txt",
)
_CACHE_ENTRY = re.compile(r"-[0-9a-f]{64}\Z")  # JAX 0.4.30 gives a cache entry no suffix.


def list_folder(folder: Path, options: Namespace) -> int:
    """Prints what the folder holds, at any depth, and returns the exit status."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    # Riegeli's checksums would take ten times as long as all else.
    options = Namespace(**vars(options) | {"no_verify": True})
    status, is_empty = 0, True
    for (dump, module), group in _by_module(folder, paths).items():
        lines, group_status = _lines(group, dump, options)
        status, is_empty = max(status, group_status), is_empty and not lines
        if module and lines:
            say(f"{dump / module}:")
        for line in lines:
            say(f"  {line}" if module else line)
    if is_empty:
        say(f"{folder}: no protobuf files")
    return status


def _lines(paths: list[Path], dump: Path, options: Namespace) -> tuple[list[str], int]:
    """Returns the lines and the exit status. All per-pass dumps share a single line."""
    lines, steps = [], []

    def add(path: Path) -> int:
        if per_pass := _PER_PASS.search(path.name):
            if not options.type or _describe(path, options):
                steps.append(int(per_pass[1]))
        elif description := _describe(path, options):
            lines.append(f"{path.relative_to(dump) if dump.parts else path}: {description}")
        return 0

    status = for_each(paths, add)
    if steps:
        files = counted(len(steps), "per-pass file")
        lines.append(f"{files}, numbered {min(steps):04} to {max(steps):04}")
    return lines, status


def _by_module(folder: Path, paths: list[Path]) -> dict[tuple[Path, str], list[Path]]:
    """Groups the files by dump folder and module. Files of no module get an empty key."""
    groups: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    names: dict[tuple[str, str], str] = {}
    # The pass metadata's name has only the module's number, so it is sorted last.
    for path in sorted(paths, key=lambda path: ".metadata." in path.name):
        if match := _MODULE.match(path.relative_to(folder).as_posix()):
            dump, number, name = match.groups("")
            if name == "metadata":
                name = names.get((dump, number), name)
            names[dump, number] = name
            groups[folder / dump, f"{number}.{name}"].append(path)
        else:
            groups[Path(), ""].append(path)
    return dict(sorted(groups.items()))


def _describe(path: Path, options: Namespace) -> str | None:
    """Returns None for a file that the listing leaves out, such as a report or object code."""
    name = without_compression(path.name)
    if has_foreign_name(name):
        return None
    if is_hlo_text(path):
        return "HLO text" if options.type in (None, xla.HloModuleProto) else None
    must_load = has_xla_name(name)
    try:
        opened = InputFile(path, options)
        if opened.take_unknown_names() and not must_load and name.endswith(".json"):
            return None
        if opened.is_profile:
            planes_and_modules(opened.file, False)  # Finds a cut file, and decodes no event.
            return opened.form
        _, program = opened.message, opened.executable  # Decoding finds a damaged file.
    except DecodeError:
        if must_load and not options.type:
            raise
        return None
    if not program:
        return opened.form
    name, size = program.module.message.name, format_bytes(path.stat().st_size)
    return ", ".join([f"module {name}", f"{program.backend}", size, *opened.compile_time])


def has_foreign_name(name: str) -> bool:
    """Says whether the name is that of another tool's file, which is not worth opening."""
    # JAX writes a Chrome trace beside each profile. It is slow to read, and is no XLA message.
    return bool(foreign.owner_by_name(name)) or name.endswith("trace.json")


def has_xla_name(name: str) -> bool:
    """Says whether the name promises a file that `load` reads. `.txt` or `.json` alone doesn't."""
    if name.endswith((".txt", ".json")):
        return name.endswith(_XLA_TEXT_ENDINGS)
    is_container = name.endswith(CONTAINER_ENDINGS) or _CACHE_ENTRY.search(name)
    return bool(is_container or suffixes_of(name).encoding)


def is_hlo_text(path: Path) -> bool:
    """Reads only the start of the file, since parsing is slow and needs jaxlib."""
    with path.open("rb") as file, suppress(DecodeError):
        return hlo_text.holds_hlo(Layer(opening_of(Layer(file, LoadState())), LoadState()))
    return False
