"""Finds the module inside a message that holds one."""

from collections.abc import Iterator
from functools import lru_cache

from xla_protos._schema.errors import ContentError
from xla_protos._schema.pool import Descriptor, Field, Proto, is_map, leads_to

MODULE = "xla.HloModuleProto"


@lru_cache(maxsize=256)
def fields_toward_module(descriptor: Descriptor) -> list[Field]:
    return [f for f in descriptor.fields if not is_map(f) and leads_to(f.message_type, MODULE)]


def modules_in(proto: Proto) -> Iterator[Proto]:
    """Yields the outermost modules. One that only serves another, inside it, doesn't count."""
    if proto.DESCRIPTOR.full_name == MODULE:
        yield proto
        return
    for field in fields_toward_module(proto.DESCRIPTOR):
        value = getattr(proto, field.name)
        for child in value if field.is_repeated else [value] * proto.HasField(field.name):
            yield from modules_in(child)


def only(modules: list[Proto], holder: Descriptor) -> Proto:
    if len(modules) > 1:
        raise ContentError(
            f"this {holder.full_name} holds {len(modules)} HLO modules; pass hlo.Module the one"
            " you want (for a profile, profiles.hlo_protos lists them)"
        )
    if holder.full_name == "xla.ExecutableAndOptionsProto":
        raise ContentError(
            f"this {holder.full_name} holds its module as bytes",
            "open its file with hlo.load, or pass its encode_to_vec() to executables.loads",
        )
    if not modules:
        raise ContentError(f"this {holder.full_name} holds no HLO module")
    return modules[0]
