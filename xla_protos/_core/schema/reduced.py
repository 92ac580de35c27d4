"""Builds a copy of a message type with fewer fields, so that protobuf's parser skips the rest."""

from collections.abc import Callable

from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

from xla_protos._core.schema.pool import Descriptor, Field, Proto, is_repeated


def reduced_class(
    root: Descriptor,
    keeps: Callable[[Field], object],
    repeats: Callable[[Field], object] = is_repeated,
    *,
    as_bytes: Callable[[Field], object] = lambda _: False,
    keeps_oneofs: bool = True,
) -> Proto:
    """Returns a pb2 class with the fields that `keeps` accepts, at any depth.

    `repeats` says which fields are lists. If a list of messages is declared singular, the parser
    merges its messages into one. The values of the fields that `as_bytes` accepts stay encoded.
    Enums become numbers, maps become lists of entries, and no list is packed when it is encoded.
    """
    file = FileDescriptorProto(name="reduced", package="xla", syntax="proto3")
    descriptors = [root]
    for descriptor in descriptors:
        message = file.message_type.add(name=_flat_name(descriptor))
        oneofs: dict[str, int] = {}
        for field in filter(keeps, descriptor.fields):
            copy: Proto = message.field.add(name=field.name, number=field.number)
            copy.type = copy.TYPE_INT32 if field.enum_type else field.type
            copy.label = copy.LABEL_OPTIONAL
            if repeats(field):
                copy.label, copy.options.packed = copy.LABEL_REPEATED, False
            elif field.containing_oneof and keeps_oneofs:
                copy.oneof_index = oneofs.setdefault(field.containing_oneof.name, len(oneofs))
            if as_bytes(field):
                copy.type = copy.TYPE_BYTES
            elif held := field.message_type:
                copy.type_name = f".xla.{_flat_name(held)}"
                if held not in descriptors:
                    descriptors.append(held)
        for name in oneofs:
            message.oneof_decl.add(name=name)
    pool = DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return GetMessageClass(pool.FindMessageTypeByName(f"xla.{_flat_name(root)}"))


def _flat_name(descriptor: Descriptor) -> str:
    return str(descriptor.full_name).removeprefix("xla.").replace(".", "_")
