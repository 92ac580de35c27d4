"""The lines that `xla-protos diff` prints."""

from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from xla_protos._cli.opening import Opened
from xla_protos._cli.terminal import complain, say
from xla_protos._schema.errors import DecodeError, naming
from xla_protos._wrappers.differences import diff
from xla_protos.hlo._holders import modules_in

if TYPE_CHECKING:
    from xla_protos.executables import Executable

_TRY_HLO = "--hlo compares the two modules, ignoring ids, names, stored order and metadata"


def compare(options: Namespace) -> int:
    left = Opened(options.left, options)
    if options.hlo:
        right = Opened(options.right, options)
        lines = _by_meaning(left, right)
    else:
        right = _open_alike(options, left)
        lines = _exactly(left, right)
    for line in lines:
        say(line)
    if lines and not options.hlo and _has_module(left) and _has_module(right):
        complain(_TRY_HLO)
    return int(bool(lines))


def _open_alike(options: Namespace, left: Opened) -> Opened:
    """Opens the second file as the first one's type, or as any compiled program if that is one."""
    cls, remedy = type(left.message), "both files must be of one type"
    if _has_module(left):
        remedy += ", unless you pass --hlo to compare the modules in them"
    try:
        right = Opened(options.right, options, None if left.executable else cls)
    except DecodeError as error:
        if options.type or "{type}" not in error.remedy:
            raise
        cause = error.cause
    else:
        if not left.executable or right.executable:
            return right
        cause = f"it is not a compiled program but a {right.type_name}"
    with naming(options.right):
        raise DecodeError(cause, remedy)


def _has_module(opened: Opened) -> bool:
    return bool(opened.executable) or len(modules_in(opened.message.proto)) == 1


def _by_meaning(left: Opened, right: Opened) -> list[str]:
    from xla_protos import hlo

    changes = list(map(str, hlo.diff(left.module, right.module)))
    if left.executable and right.executable:
        return [*_settings(left.executable, right.executable), *changes]
    return changes


def _exactly(left: Opened, right: Opened) -> list[str]:
    if not (left.executable and right.executable):
        return list(map(str, diff(left.message, right.message)))
    programs = left.executable, right.executable
    lines = [*_settings(*programs), *(f"{part}: differs" for part in _other_parts(*programs))]
    is_same = left.message == right.message and left.file.job.tpu_code == right.file.job.tpu_code
    return lines if lines or is_same else ["the serialized program differs"]


def _settings(left: "Executable", right: "Executable") -> Iterator[str]:
    from xla_protos import xla

    if left.backend != right.backend:
        yield f"backend: {left.backend} -> {right.backend}"
    # Inside their holders, the paths start with their names, and either side may be unset.
    options = (
        xla.ExecutableAndOptionsProto(compile_options=e.compile_options) for e in (left, right)
    )
    configs = (xla.HloModuleProtoWithConfig(config=e.config) for e in (left, right))
    yield from map(str, [*diff(*options), *diff(*configs)])


def _other_parts(left: "Executable", right: "Executable") -> Iterator[str]:
    """Only names them, as machine code and thunks make no readable difference."""
    if left.module.message != right.module.message:
        yield "module"
    if left.compiled and right.compiled and left.backend == right.backend:
        for field in left.compiled.proto.DESCRIPTOR.fields:
            a, b = getattr(left.compiled, field.name), getattr(right.compiled, field.name)
            if field.number != 1 and a != b:  # The first holds the module and its config.
                yield f"compiled.{field.name}"
