"""Finds the module inside a message that holds one."""

from xla_protos._core.codecs import traversal
from xla_protos._core.schema.errors import ContentError
from xla_protos._core.schema.pool import Descriptor, Field, Proto
from xla_protos.hlo._base.types import ModulePb

_MODULE_TYPE = frozenset({"xla.HloModuleProto"})


def fields_toward_module(descriptor: Descriptor) -> list[Field]:
    return traversal.fields_toward(descriptor, _MODULE_TYPE)


def modules_in(holder: Proto) -> list[ModulePb]:
    """Returns the outermost modules. A module that is nested in another module is left out."""
    return list(traversal.find(holder, _MODULE_TYPE))


def path_to_module(holder: Proto) -> list[Proto]:
    """Returns the messages from a holder down to its module, both included."""
    return list(traversal.walk_toward(holder, _MODULE_TYPE))


def only_module(holder: Proto) -> ModulePb:
    """Returns the one module in a message. Raises `ContentError` for none, or several."""
    return require_one_module(modules_in(holder), holder.DESCRIPTOR)


def require_one_module(modules: list[ModulePb], holder: Descriptor) -> ModulePb:
    if len(modules) > 1:
        raise ContentError(
            f"this {holder.full_name} holds {len(modules)} HLO modules",
            "hlo.load_all gives each module in a file",
            code="several_modules",
        )
    if holder.full_name == "xla.ExecutableAndOptionsProto":
        raise ContentError(
            f"this {holder.full_name} holds its module as bytes",
            "open its file with hlo.load, or pass its encode_to_vec() to executables.loads",
        )
    if not modules:
        raise ContentError(f"this {holder.full_name} holds no HLO module")
    return modules[0]
