"""`xla-protos diff`: compares two files exactly, or their modules by what they compute."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from xla_protos._cli.opening import InputFile
from xla_protos._cli.terminal import complain, say
from xla_protos._core.schema.errors import DecodeError
from xla_protos._core.wrappers.differences import Difference, diff
from xla_protos._files.errors import errors_in_file

if TYPE_CHECKING:
    from xla_protos.executables import Executable

_MANY_LINES = 40
_TRY_HLO = "--hlo compares the two modules, ignoring ids, names, stored order and metadata"
_TRY_SUMMARY = "--summary counts these changes, and fits on one page"
_CACHE_KEY_HINT = (
    "the programs and their compile options agree; a cache key also covers the lowered module,"
    " with the names of its results, XLA_FLAGS as typed, the devices and the version of jaxlib"
)


def compare(options: Namespace) -> int:
    """Prints the differences, and any hint on standard error. Returns the exit status."""
    left = InputFile(options.left, options)
    if options.hlo or options.summary:
        lines, hint = _diff_modules(left, InputFile(options.right, options), options.summary)
    else:
        lines, hint = _diff_fields(left, _open_alike(options, left))
    for line in lines:
        say(line)
    if hint:
        complain(hint)
    return 1 if lines else 0


def _open_alike(options: Namespace, left: InputFile) -> InputFile:
    """Opens the second file as the first file's type. Any two compiled programs are alike."""
    cls, remedy = type(left.message), "both files must be of one type"
    if left.has_one_module:
        remedy += ", unless you pass --hlo to compare the modules in them"
    try:
        right = InputFile(options.right, options, None if left.executable else cls)
    except DecodeError as error:
        if options.type or error._code != "type_not_settled":
            raise
        cause = error.cause
    else:
        if not left.executable or right.executable:
            return right
        cause = f"it is not a compiled program but a {right.type_name}"
    with errors_in_file(options.right):
        raise DecodeError(cause, remedy)


def _diff_modules(left: InputFile, right: InputFile, as_summary: bool) -> tuple[list[str], str]:
    from xla_protos import hlo
    from xla_protos.hlo._comparing.changes import change_lines
    from xla_protos.hlo._comparing.summary import Side, summary
    from xla_protos.hlo._comparing.wording import difference_text

    changes, settings = hlo.diff(left.module, right.module), _settings(left, right)
    if not (changes or settings):
        return [], _CACHE_KEY_HINT if _cache_keys_differ(left, right) else ""
    if as_summary:
        before, after = (
            Side(each.module, each.hlo_proto, each.executable.backend if each.executable else None)
            for each in (left, right)
        )
        return summary(before, after, changes, settings), ""
    lines = list(map(difference_text, settings))
    for change in changes:
        lines += change_lines(change, left.module, right.module)
    return lines, _TRY_SUMMARY if len(lines) > _MANY_LINES else ""


def _diff_fields(left: InputFile, right: InputFile) -> tuple[list[str], str]:
    if not (left.executable and right.executable):
        lines = list(map(str, diff(left.message, right.message)))
        return lines, _TRY_HLO if lines and left.has_one_module and right.has_one_module else ""
    from xla_protos import hlo

    lines = list(map(str, _settings(left, right)))
    parts = list(_differing_parts(left.executable, right.executable))
    agree = "module" not in parts or hlo.fingerprint(left.module) == hlo.fingerprint(right.module)
    if agree and not lines and _cache_keys_differ(left, right):
        hint = _CACHE_KEY_HINT  # Machine code may differ too, but it is no part of a key.
    else:
        hint = "" if agree else _TRY_HLO
        lines += [f"{part}: differs" for part in parts]
    if not lines and not _are_identical(left, right):
        detail = ", but not in what it computes" if hint == _CACHE_KEY_HINT else ""
        lines = [f"the serialized program differs{detail}"]
    return lines, hint


def _are_identical(left: InputFile, right: InputFile) -> bool:
    return left.message == right.message and left.file.state.tpu_code == right.file.state.tpu_code


def _cache_keys_differ(left: InputFile, right: InputFile) -> bool:
    """Says whether both are cache entries, under different names. An entry's name is its key."""
    are_entries = bool(left.compile_time and right.compile_time)
    return are_entries and Path(left.path).name != Path(right.path).name


def _settings(left: InputFile, right: InputFile) -> list[Difference]:
    """Compares the backends, compile options and configs, if both files are compiled programs."""
    from xla_protos import xla

    if not (left.executable and right.executable):
        return []
    a, b = left.executable, right.executable
    # Wrapping each part in a holder puts its name in the paths, and lets either side be unset.
    options = (xla.ExecutableAndOptionsProto(compile_options=e.compile_options) for e in (a, b))
    configs = (xla.HloModuleProtoWithConfig(config=e.config) for e in (a, b))
    backends = [] if a.backend == b.backend else [Difference("backend", a.backend, b.backend)]
    return [*backends, *diff(*options), *diff(*configs)]


def _differing_parts(left: "Executable", right: "Executable") -> Iterator[str]:
    """Yields only the names, as a difference in machine code or thunks is unreadable."""
    if left.module.message != right.module.message:
        yield "module"
    if left.compiled and right.compiled and left.backend == right.backend:
        for field in left.compiled.proto.DESCRIPTOR.fields:
            a, b = getattr(left.compiled, field.name), getattr(right.compiled, field.name)
            if field.number != 1 and a != b:  # Field 1 holds the module and its config.
                yield f"compiled.{field.name}"
