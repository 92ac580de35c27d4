"""Lists the modules in a file or a folder, and picks the one that `--module` names.

A dump's files and a JAX cache's entries are listed by their names, and are opened only when needed.
"""

import re
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from os.path import commonpath
from pathlib import Path
from typing import NamedTuple

from xla_protos._cli.folders import has_foreign_name, has_xla_name, is_hlo_text
from xla_protos._cli.opening import InputFile, OpenModule
from xla_protos._core.schema.errors import ContentError, DecodeError, Error, excerpt, listed
from xla_protos._files.errors import errors_in_file
from xla_protos._files.suffixes import without_compression
from xla_protos._wording import counted

BEFORE, AFTER = "before optimizations", "after optimizations"

_DUMPED = r"(?:\d+\.)?module_(?P<number>\d+)\."
# XLA leaves the name out if it is too long, and libtpu adds its changelist.
_NAMED = _DUMPED + r"(?:(?P<name>.*?)\.(?:cl_\d+\.)?)??"
_DUMPED_FLAGS = re.compile(_NAMED + "debug_options")
# A backend puts its own name before `after_optimizations`, as in `cpu_` or `sm_9.0a_gpu_`.
_DUMPED_MODULE = re.compile(
    _NAMED + r"(?:(?P<before>before)|(?:sm_\d+\.)?\w*after)_optimizations"
    r"\.(?:(?P<proto>hlo\.\w+|riegeli)|txt)(?:\.gz|\.xz|\.zst)?",
    re.IGNORECASE,
)
_CACHE_ENTRY = re.compile(r"(?P<name>.*)-[0-9a-f]{64}(?:-cache)?")
_SHOWN = 30


class ListedModule(NamedTuple):
    """`stage` is `BEFORE` or `AFTER`, or is empty if neither the file's name nor its kind says."""

    position: int
    name: str
    stage: str
    path: Path
    open: Callable[[], OpenModule]

    def __str__(self) -> str:
        return f"{self.name} ({self.stage})" if self.stage else self.name


def list_modules(path: str | Path, options: Namespace) -> list[ListedModule]:
    """Returns one module or more. A dump's are in the order in which they were compiled.

    Of a dump, only the first and last stages are listed, each once: as protobuf if it has that.
    """
    if Path(path).is_dir():
        found = list(_in_folder(Path(path), options))
        if not found:
            with errors_in_file(path):
                raise ContentError("this folder holds no HLO module")
        return [each._replace(position=position) for position, each in enumerate(found)]
    return modules_of(InputFile(path, options))


def modules_of(file: InputFile) -> list[ListedModule]:
    """As `list_modules`, for a file that is open."""
    file.require_modules()
    path = Path(file.path)
    dumped = _DUMPED_MODULE.fullmatch(path.name)
    stage = _stage(dumped) if dumped else AFTER if file.executable or file.is_profile else ""
    return [
        ListedModule(at, module.message.name, stage, path, partial(file.open_module, at))
        for at, module in enumerate(file.modules)
    ]


def module_choices(options: Namespace, inputs: int = 1) -> list[str | None]:
    """Returns the `--module` for each input. If it was given once, it holds for them all."""
    given: list[str | None] = options.module or [None]
    if len(given) not in (1, inputs):
        raise Error(f"--module is given {len(given)} times, for {counted(inputs, 'input')}")
    return given * (inputs // len(given))


def select_modules(modules: Sequence[ListedModule], choice: str | None) -> list[ListedModule]:
    """Returns the modules with that name or at that position, or all of them for None."""
    named = [each for each in modules if choice in (None, each.name)]
    if selected := named or [each for each in modules if choice == str(each.position)]:
        return selected
    raise _unsettled(f"no module has the name or position {excerpt(choice)}", modules)


def pick_module(modules: Sequence[ListedModule], choice: str | None) -> ListedModule:
    """Returns the one module that `choice` means. Of a dump's two stages, a name means the last."""
    selected = select_modules(modules, choice)
    if [each.stage for each in selected] == [BEFORE, AFTER]:
        return selected[-1]
    if len(selected) > 1:
        which = "" if choice is None else f" named {excerpt(choice)}"
        raise _unsettled(f"there are {len(selected):,} modules{which}", selected)
    return selected[0]


def chosen_modules(path: str | Path, options: Namespace) -> list[ListedModule]:
    """Returns the modules of one input that `--module` names, or all of them."""
    return select_modules(list_modules(path, options), *module_choices(options))


def _unsettled(problem: str, choices: Sequence[ListedModule]) -> ContentError:
    shown = listed([f"{each.position}: {each}" for each in choices], _SHOWN)
    error = ContentError(
        f"{problem}; the choices are {shown}", "pass a name or a position to --module"
    )
    error.path = commonpath([each.path for each in choices]) or "."
    return error


def _in_folder(folder: Path, options: Namespace) -> Iterator[ListedModule]:
    def by_name(name: str, stage: str, path: Path, flags_file: Path | None = None) -> ListedModule:
        def open_module() -> OpenModule:
            return InputFile(path, options).only_module._replace(flags_file=flags_file)

        return ListedModule(0, name, stage, path, open_module)

    dumped: dict[tuple[Path, int, bool, str], ListedModule] = {}
    others: list[ListedModule] = []
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    # Flags act on the optimized module, so only that stage is compared with them.
    flags_files = {
        (path.parent, int(match["number"]), True, match["name"] or ""): path
        for path in paths
        if (match := _DUMPED_FLAGS.fullmatch(path.name))
    }
    for path in paths:
        if match := _DUMPED_MODULE.fullmatch(path.name):
            name = match["name"] or ""
            key = path.parent, int(match["number"]), not match["before"], name
            if match["proto"] or key not in dumped:
                dumped[key] = by_name(name, _stage(match), path, flags_files.get(key))
        elif match := _CACHE_ENTRY.fullmatch(path.name):
            others.append(by_name(match["name"], AFTER, path))
        elif not any(re.match(_DUMPED, part) for part in path.relative_to(folder).parts):
            others += _in_other_file(path, options)
    yield from (dumped[key] for key in sorted(dumped))
    yield from others


def _in_other_file(path: Path, options: Namespace) -> list[ListedModule]:
    """Passes over a file that isn't XLA's. One that should be, or that is HLO text, must open."""
    name = without_compression(path.name)
    if has_foreign_name(name):
        return []
    try:
        file = InputFile(path, options)
    except DecodeError:
        if has_xla_name(name) or is_hlo_text(path):
            raise
        return []
    return modules_of(file) if file.can_hold_modules and file.modules else []


def _stage(dumped: re.Match[str]) -> str:
    return BEFORE if dumped["before"] else AFTER
