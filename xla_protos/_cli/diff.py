"""`xla-protos diff`: compares two files exactly, or their modules by what they compute."""

import shlex
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from xla_protos._cli.opening import InputFile
from xla_protos._cli.terminal import complain, say
from xla_protos._core.codecs.traversal import instructions_of
from xla_protos._core.schema.errors import DecodeError
from xla_protos._core.wrappers.differences import diff
from xla_protos._files.errors import errors_in_file

if TYPE_CHECKING:
    from xla_protos.executables import Executable

_TRY_HLO = "--hlo compares the two modules, ignoring ids, names, stored order and metadata"
_SAME_MEANING = "the serialized program differs, but not in what it computes"
_SAME_KEY = "the entries differ only in settings that JAX leaves out of its cache key"


def compare(options: Namespace) -> int:
    """Prints the differences, and any hint on standard error. Returns the exit status."""
    paths = options.left, options.right
    if options.hlo or options.summary or options.module or any(Path(p).is_dir() for p in paths):
        return _compare_modules(options)
    left = InputFile(options.left, options)
    if left.type_name == "xla.HloModuleGroupProto":
        return _compare_modules(options, left)
    right = _open_alike(options, left)
    if left.is_profile:
        lines = [] if left.message == right.message else ["the profiles differ"]
        hint = _try_time(options) if lines else ""
    elif left.executable and right.executable:
        lines, hint = _diff_executables(left, right, left.executable, right.executable)
    else:
        lines = list(map(str, diff(left.message, right.message)))
        have_modules = left.has_one_module and right.has_one_module
        hint = _TRY_HLO if lines and have_modules else ""
        lines += _beyond_fields(left, right, options.skip_elided) if have_modules else []
    return _report(lines, hint, bool(lines))


def _report(lines: list[str], hint: str, differs: bool) -> int:
    for line in lines:
        say(line)
    if hint:
        complain(hint)
    return int(differs)


def _try_time(options: Namespace) -> str:
    paths = shlex.join([options.left, options.right])
    return f"to compare the time of each part of the program, run xla-protos time {paths}"


def _compare_modules(options: Namespace, left: InputFile | None = None) -> int:
    from xla_protos._cli.diff_modules import compare_modules
    from xla_protos._cli.module_sets import list_modules, modules_of

    lefts = modules_of(left) if left else list_modules(options.left, options)
    rights = list_modules(options.right, options)
    status = _report(*compare_modules(lefts, rights, options))
    if all(".xplane." in each.path.name for each in (*lefts, *rights)):
        complain(_try_time(options))
    return status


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


def _beyond_fields(left: InputFile, right: InputFile, skip_elided: bool) -> list[str]:
    """Covers what a module's message lacks: the settings in a header, and elided constants."""
    from xla_protos.hlo._comparing.comparison import elided_lines
    from xla_protos.hlo._comparing.contents import is_elided
    from xla_protos.hlo._comparing.settings import setting_differences

    programs = left.only_module.program, right.only_module.program
    counts = (sum(map(is_elided, instructions_of(each.module.message.proto))) for each in programs)
    elided = elided_lines(0 if skip_elided else min(counts))
    return [*map(str, setting_differences(*programs)), *elided]


def _diff_executables(
    left: InputFile, right: InputFile, a: "Executable", b: "Executable"
) -> tuple[list[str], str]:
    from xla_protos.hlo._comparing.comparison import Comparison
    from xla_protos.hlo._comparing.settings import cache_miss_hint, differ_outside_cache_key

    programs = left.only_module.program, right.only_module.program
    comparison, parts = Comparison(*programs, skip_elided=True), list(_differing_parts(a, b))
    lines = list(map(str, comparison.settings))
    has_same_code = left.file.state.tpu_code == right.file.state.tpu_code
    is_same = has_same_code and left.message == right.message
    if not (lines or comparison.changes):
        # Machine code may differ too, but it is no part of a key.
        if hint := cache_miss_hint(*programs):
            return [] if is_same else [_SAME_MEANING], hint
        if has_same_code and not parts and differ_outside_cache_key(*programs):
            return [], _SAME_KEY
    lines += [f"{part}: differs" for part in parts]
    if not lines and not is_same:
        lines = ["the serialized program differs"]
    return lines, _TRY_HLO if comparison.changes else ""


def _differing_parts(left: "Executable", right: "Executable") -> Iterator[str]:
    """Yields only the names, as a difference in machine code or thunks is unreadable."""
    if left.module.message != right.module.message:
        yield "module"
    if left.compiled and right.compiled and left.backend == right.backend:
        for field in left.compiled.proto.DESCRIPTOR.fields:
            a, b = getattr(left.compiled, field.name), getattr(right.compiled, field.name)
            if field.number != 1 and a != b:  # Field 1 holds the module and its config.
                yield f"compiled.{field.name}"
