"""Brings old layouts up to date, at little cost to the messages that are current."""

import re
from functools import cache

from xla_protos._core.codecs.old_releases.migrations import LAYOUTS
from xla_protos._core.codecs.traversal import can_contain, find, instructions_of, unknown_bytes
from xla_protos._core.codecs.wire import Bytes
from xla_protos._core.schema.pool import POOL, Descriptor, Proto

# For a large type: a field that XLA always sets, and added after the type's last layout change.
PROOF_OF_CURRENT_LAYOUT = {
    "xla.cpu.CompilationResultProto": "data_layout",
    "xla.gpu.GpuExecutableProto": "executable_abi_version",
}
_MODULE = "xla.HloModuleProto"
_CHANGED_TYPES = frozenset([_MODULE, *PROOF_OF_CURRENT_LAYOUT, *(owner for owner, _ in LAYOUTS)])
# The tag of `original_value`, a length, and the tag of either field that an old origin had.
_OLD_ORIGIN = rb"\xc2\x05[\x80-\xff]{0,4}[\x01-\x7f][\x0a\x12]"


def migrate_bytes(descriptor: Descriptor, data: Bytes) -> Bytes:
    """Returns `data` in today's layout. That is `data` itself, unless an older one fits better."""
    if not _has_old_layouts(descriptor):
        return data
    from xla_protos._core.codecs.old_releases import layouts

    return layouts.migrate_bytes(descriptor, data)


def migrate_message(proto: Proto, data: Bytes | None = None) -> Proto:
    """Returns a freshly decoded message, or a replacement if its bytes had an old layout.

    `data` is what the message was decoded from, if that was one piece.
    """
    if not _has_old_layouts(proto.DESCRIPTOR):
        return proto
    parts = find(proto, _CHANGED_TYPES)
    if not any(not _is_current(part, data) and unknown_bytes(part) for part in parts):
        return proto
    old = proto.SerializeToString() if data is None else data
    new = migrate_bytes(proto.DESCRIPTOR, old)
    return proto if new is old else proto.FromString(new)


@cache
def _has_old_layouts(descriptor: Descriptor) -> bool:
    """A reduced type, which is in a pool of its own, has none."""
    return descriptor.file.pool is POOL and can_contain(descriptor, _CHANGED_TYPES)


def _is_current(part: Proto, data: Bytes | None) -> bool:
    """Returns True only for a message that surely needs no migration."""
    name = part.DESCRIPTOR.full_name
    if name == _MODULE:
        return _module_is_current(part, data)
    if name not in PROOF_OF_CURRENT_LAYOUT:
        return False
    field = part.DESCRIPTOR.fields_by_name[PROOF_OF_CURRENT_LAYOUT[name]]
    return bool(part.HasField(field.name) if field.has_presence else getattr(part, field.name))


def _module_is_current(module: Proto, data: Bytes | None) -> bool:
    """In a module, only `original_value` ever changed its layout, and that was before wide ids."""
    computations = module.computations
    if computations and (computations[-1].root_id >> 32 or computations[0].root_id >> 32):
        return True
    if data is not None and not re.search(_OLD_ORIGIN, data):  # Ten times quicker than the walk.
        return True
    return not any(item.HasField("original_value") for item in instructions_of(module))
