"""Builds a copy of a message type with fewer fields, so that protobuf passes over the rest."""

from collections.abc import Callable

from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

from xla_protos._schema.pool import Descriptor, Field, Proto


def pruned_class(
    root: Descriptor, keeps: Callable[[Field], object], repeats: Callable[[Field], object]
) -> Proto:
    """Returns a pb2 class with the fields that `keeps` accepts, at any depth. Enums are numbers.

    `repeats` says which fields are lists. The messages of a list that is declared singular merge
    into one.
    """
    file = FileDescriptorProto(name="pruned", package="xla", syntax="proto3")
    pending = [root]
    for descriptor in pending:
        declared = file.message_type.add(name=_flat_name(descriptor)).field
        for field in filter(keeps, descriptor.fields):
            copy: Proto = declared.add(name=field.name, number=field.number)
            copy.label = copy.LABEL_REPEATED if repeats(field) else copy.LABEL_OPTIONAL
            copy.type = copy.TYPE_INT32 if field.enum_type else field.type
            if held := field.message_type:
                copy.type_name = f".xla.{_flat_name(held)}"
                pending += [held] * (held not in pending)
    pool = DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return GetMessageClass(pool.FindMessageTypeByName(f"xla.{_flat_name(root)}"))


def _flat_name(descriptor: Descriptor) -> str:
    return str(descriptor.full_name).removeprefix("xla.").replace(".", "_")
