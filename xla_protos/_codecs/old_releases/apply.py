"""Applies the migrations, at little cost to messages that need none.

An old *layout* doesn't fit today's types, and is read into them once and for all. Old *options* do
fit, and their fields date them, so they are also written back as their release had them. The
modules that do either are imported on use, as they read the history.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING

from xla_protos._codecs.old_releases.migrations import LAYOUTS
from xla_protos._codecs.parts import find, holds, unknown_bytes
from xla_protos._codecs.wire import Bytes
from xla_protos._schema.pool import POOL, Descriptor, Proto, copy_of

if TYPE_CHECKING:
    from xla_protos._codecs.old_releases.options import Release

# Fields that XLA always sets, and which came after the last migration inside their types. Options
# have two, so that trying one new flag on an old release doesn't change their date.
YOUNG_FIELDS = {
    "xla.DebugOptions": ("xla_dump_compact_gte", "xla_gpu_enable_pdl_launch"),
    "xla.cpu.CompilationResultProto": ("data_layout",),
    "xla.gpu.GpuExecutableProto": ("executable_abi_version",),
}
_MODULE = "xla.HloModuleProto"
# The tag of `original_value`, a length, and the tag of either field that an old one had.
_OLD_ORIGIN = rb"\xc2\x05[\x80-\xff]{0,4}[\x01-\x7f][\x0a\x12]"
_OPTIONS = frozenset(["xla.DebugOptions"])
_LAYOUTS = frozenset([_MODULE, "xla.gpu.GpuExecutableProto", *(owner for owner, _ in LAYOUTS)])


def _module_is_current(module: Proto, data: Bytes | None) -> bool:
    """Only origins ever changed in a module, and not since ids have had 64 bits."""
    computations = module.computations
    if computations and (computations[-1].root_id >> 32 or computations[0].root_id >> 32):
        return True
    if data is not None and not re.search(_OLD_ORIGIN, data):  # Ten times quicker than the walk.
        return True
    instructions = (item for computation in computations for item in computation.instructions)
    return not any(item.HasField("original_value") for item in instructions)


def _is_current(part: Proto, data: Bytes | None = None) -> bool:
    """Says True only of a message that surely needs no migration."""
    name, fields = part.DESCRIPTOR.full_name, part.DESCRIPTOR.fields_by_name
    if name == _MODULE:
        return _module_is_current(part, data)
    return name in YOUNG_FIELDS and all(
        part.HasField(young) if fields[young].has_presence else getattr(part, young)
        for young in YOUNG_FIELDS[name]
    )


@cache
def quick_test(cls: Proto) -> Callable[[Proto, Bytes], bool]:
    """Returns a test that spares most messages of a pb2 class the call to `migrated`."""
    descriptor = cls.DESCRIPTOR
    if descriptor.file.pool is POOL and descriptor.full_name == _MODULE:
        return _module_is_current
    never_changed = descriptor.file.pool is not POOL or not holds(descriptor, _LAYOUTS | _OPTIONS)
    return lambda *_: never_changed


@cache
def has_options(cls: Proto) -> bool:
    return holds(cls.DESCRIPTOR, _OPTIONS)


def upgraded(descriptor: Descriptor, data: Bytes) -> Bytes:
    """Returns `data` in today's layout. That is `data` itself, unless an older one fits better."""
    if descriptor.file.pool is not POOL or not holds(descriptor, _LAYOUTS):
        return data
    from xla_protos._codecs.old_releases import layouts

    return layouts.upgraded(descriptor, data)


def migrated(proto: Proto, data: Bytes | None = None) -> Proto:
    """Gives a freshly decoded message its writer's meaning. Returns it, or its replacement.

    `data` is what it was decoded from, if that was one piece.
    """
    if any(not _is_current(part, data) and unknown_bytes(part) for part in find(proto, _LAYOUTS)):
        old = proto.SerializeToString() if data is None else data
        if (new := upgraded(proto.DESCRIPTOR, old)) is not old:
            proto = proto.FromString(new)
    for options, release in _dates(proto):
        if release:
            release.read(options)
    return proto


def in_own_numbers(proto: Proto) -> Proto:
    """Returns the message, or a copy whose old options have their release's numbers."""
    return _renumbered(proto, lambda release: release.write)


def text_in_own_numbers(proto: Proto) -> Proto:
    """The same, for a message that was read from text or JSON."""
    return _renumbered(proto, lambda release: release.write_from_text)


def in_own_names(proto: Proto) -> Proto:
    """Returns the message, or a copy with the names of the one release that its options have."""
    releases = {release for _, release in _dates(proto)}
    if any(releases):
        proto = _renumbered(proto, lambda release: release.write_for_text)
    return release.named(proto) if len(releases) == 1 and (release := releases.pop()) else proto


def _renumbered(proto: Proto, step: Callable[["Release"], Callable[[Proto], None]]) -> Proto:
    if any(release and release.numbers for _, release in _dates(proto)):
        proto = copy_of(proto)
        for options, release in _dates(proto):
            if release:
                step(release)(options)
    return proto


def _dates(proto: Proto) -> Iterator[tuple[Proto, "Release | None"]]:
    for options in find(proto, _OPTIONS):
        if _is_current(options):
            yield options, None
        else:
            from xla_protos._codecs.old_releases.options import release_of

            yield options, release_of(options)
