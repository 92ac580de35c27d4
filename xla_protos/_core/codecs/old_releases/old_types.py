"""Derives message types as an old release declared them, from today's and the history."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool

from xla_protos._core.schema.history import RENAMES, REUSES, Member, Rename, Reuse, changes_after
from xla_protos._core.schema.pool import POOL, Descriptor, find_message_type

# A field whose number a restored field needs is renumbered above this. No file goes so high.
_SPARE_NUMBERS = 1 << 28


def with_old_layout(descriptor: Descriptor, release: str) -> Descriptor:
    """Returns a type in which, at any depth, reused fields are as they were in `release`."""
    return _pool_with_layouts(release).find(descriptor)


def with_old_names(descriptor: Descriptor, release: str) -> Descriptor:
    """Returns a type with today's numbers and layouts, and the names that `release` had."""
    return _pool_with_names(release).find(descriptor)


class _OldPool:
    """Copies files from the package's pool as they are needed, undoing the given changes."""

    def __init__(self, reuses: Sequence[Reuse], renames: Sequence[Rename]) -> None:
        self._reuses = [reuse for reuse in reuses if reuse.old.type and not reuse.old.key]
        self._renames = renames
        self._pool = DescriptorPool()
        self._added: set[str] = set()

    def find(self, descriptor: Descriptor) -> Descriptor:
        self._add(descriptor.file.name)
        return self._pool.FindMessageTypeByName(descriptor.full_name)

    def _add(self, path: str) -> None:
        if path in self._added:
            return
        file = FileDescriptorProto.FromString(POOL.FindFileByName(path).serialized_pb)
        types = dict(_types(file.package, file.message_type, file.enum_type))
        for rename in (r for r in self._renames if r.owner in types):
            owner = types[rename.owner]
            members = owner.field if hasattr(owner, "field") else owner.value
            next(m for m in members if m.number == rename.number).name = rename.name
        for reuse in (r for r in self._reuses if r.owner in types):
            _restore(types[reuse.owner], reuse.old, file)
        for dependency in file.dependency:
            self._add(dependency)
        self._pool.AddSerializedFile(file.SerializeToString())
        self._added.add(path)


@cache
def _pool_with_layouts(release: str) -> _OldPool:
    return _OldPool(changes_after(release, REUSES), [])


@cache
def _pool_with_names(release: str) -> _OldPool:
    reuses, renames = changes_after(release, REUSES), changes_after(release, RENAMES)
    options = [reuse for reuse in reuses if reuse.owner == "xla.DebugOptions"]
    # An enum that replaced another lists the old values as renames. Skip those: the old enum is
    # itself restored.
    replacing = {reuse.new[0].type for reuse in options}
    return _OldPool(options, [rename for rename in renames if rename.owner not in replacing])


def _types(scope: str, messages: Any, enums: Any) -> Iterator[tuple[str, Any]]:
    """Yields the full name and the declaration of each type, nested ones too."""
    yield from ((f"{scope}.{enum.name}", enum) for enum in enums)
    for message in messages:
        yield f"{scope}.{message.name}", message
        yield from _types(f"{scope}.{message.name}", message.nested_type, message.enum_type)


def _restore(message: Any, old: Member, file: FileDescriptorProto) -> None:
    """Declares a field as it was. A field of that name is edited, to keep its presence."""
    for other in message.field:
        if other.number == old.number:
            other.number = max(_SPARE_NUMBERS, *(field.number for field in message.field)) + 1
    field = next((f for f in message.field if f.name == old.name), None) or message.field.add()
    field.name, field.number = old.name, old.number
    field.label = field.LABEL_REPEATED if old.repeated else field.LABEL_OPTIONAL
    message.ClearField("reserved_range")
    if "." not in old.type:
        field.type = FieldDescriptorProto.Type.Value(f"TYPE_{old.type.upper()}")
        field.ClearField("type_name")
        return
    field.type = field.TYPE_MESSAGE if find_message_type(old.type) else field.TYPE_ENUM
    field.type_name = f".{old.type}"
    home = POOL.FindFileContainingSymbol(old.type).name
    if home not in (file.name, *file.dependency):
        file.dependency.append(home)
