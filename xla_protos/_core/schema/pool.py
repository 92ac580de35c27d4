"""The private descriptor pool, and the loader that the generated pb2 modules call.

The default pool would clash with TensorFlow, which registers some of the same names.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, TypeAlias

from google.protobuf import descriptor as descriptors
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper
from google.protobuf.message_factory import GetMessageClass

# Generic code reaches pb2 messages by field name, so this alias documents and checks nothing.
Proto: TypeAlias = Any
Descriptor: TypeAlias = descriptors.Descriptor
Field: TypeAlias = descriptors.FieldDescriptor
EnumDescriptor: TypeAlias = descriptors.EnumDescriptor

ANY = "google.protobuf.Any"
POOL = DescriptorPool()
FILES: list[descriptors.FileDescriptor] = []
# By the full name of a message or enum: the old names of its members, with their numbers.
OLD_NAMES: dict[str, Mapping[str, int]] = {}


def add_schema(files: Iterable[bytes], old_names: Mapping[str, Mapping[str, int]]) -> None:
    """Adds every file at once, so that an Any resolves whatever has been imported."""
    FILES.extend(map(POOL.AddSerializedFile, files))
    OLD_NAMES.update(old_names)


def export(path: str, namespace: dict[str, Any]) -> None:
    """Fills a pb2 module with what protoc's own output would define."""
    file = namespace["DESCRIPTOR"] = POOL.FindFileByName(path)
    for name, enum in file.enum_types_by_name.items():
        namespace[name] = EnumTypeWrapper(enum)
        namespace.update((value.name, value.number) for value in enum.values)
    for name, descriptor in file.message_types_by_name.items():
        namespace[name] = _message_class(descriptor, namespace["__name__"], name)


def _message_class(descriptor: Descriptor, module: str, qualname: str) -> type:
    """Returns a message's class, named so that pickle finds it and its nested classes."""
    cls: Any = GetMessageClass(descriptor)
    cls.__module__, cls.__qualname__ = module, qualname
    cls.__reduce__ = _reduce
    if descriptor.full_name == ANY:
        # The pure-Python backend's == unpacks an Any through the default pool, and raises KeyError.
        cls.__eq__ = same_encoding
    for nested in descriptor.nested_types:
        setattr(cls, nested.name, _message_class(nested, module, f"{qualname}.{nested.name}"))
    return cls  # type: ignore[no-any-return]


def _reduce(self: Proto) -> tuple[object, ...]:
    """Replaces protobuf's `__reduce__`, which looks a nested class up in the default pool."""
    return type(self), (), self.__getstate__()


def same_encoding(a: Proto, b: Proto) -> bool:
    """Compares two messages by their bytes, which gives the same answer on every backend."""
    return type(a) is type(b) and bool(
        a.SerializeToString(deterministic=True) == b.SerializeToString(deterministic=True)
    )


def find_message_type(name_or_url: str) -> Descriptor | None:
    """Returns the message type with this full name or Any URL, if the schema has it."""
    try:
        return POOL.FindMessageTypeByName(name_or_url.rpartition("/")[2])
    except (KeyError, ValueError):
        return None


def is_repeated(field: Field) -> bool:
    """protobuf 5 has only `label`, and protobuf 7 only `is_repeated`."""
    try:
        return field.is_repeated
    except AttributeError:
        return bool(field.label == field.LABEL_REPEATED)  # type: ignore[attr-defined]


def message_type_of(field: Field) -> Descriptor:
    """Returns the type of a field that is known to hold messages."""
    assert field.message_type is not None
    return field.message_type


def enum_type_of(field: Field) -> EnumDescriptor:
    """Returns the type of a field that is known to hold enum values."""
    assert field.enum_type is not None
    return field.enum_type


def is_map(field: Field) -> bool:
    entry = field.message_type
    return entry is not None and "key" in entry.fields_by_name and entry.GetOptions().map_entry


@cache
def is_well_known(descriptor: Descriptor) -> bool:
    """Says whether a message is one of protobuf's well-known types, which have special JSON."""
    return descriptor.file.package == "google.protobuf"


@cache
def types_within(descriptor: Descriptor) -> frozenset[str]:
    """Names the message types that can occur at any depth inside a message type."""
    found: set[str] = set()
    pending = [descriptor]
    while pending:
        for field in pending.pop().fields:
            held = field.message_type
            if held is not None and held.full_name not in found:
                found.add(held.full_name)
                pending.append(held)
    return frozenset(found)


def leads_to(held: Descriptor | None, full_name: str) -> bool:
    """Says whether a field's message type is the named type, or can hold that type."""
    return held is not None and (held.full_name == full_name or full_name in types_within(held))


def copy_of(proto: Proto) -> Proto:
    copy = type(proto)()
    copy.CopyFrom(proto)
    return copy
