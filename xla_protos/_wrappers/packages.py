"""Lets a package import each of its parts on first use."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def lazy(
    namespace: dict[str, Any], homes: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Returns a module's `__getattr__` and `__dir__`.

    `homes` maps each name to the submodule that defines it. A subpackage maps to itself.
    """
    package = namespace["__name__"]

    def get(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = import_module(f"{package}.{homes[name]}")
        namespace[name] = module if homes[name] == name else getattr(module, name)
        return namespace[name]

    return get, lambda: sorted({*namespace, *homes})


def wrapper_class(descriptor: Any) -> Any:
    """Returns the wrapper of a message or enum type, which its full name locates."""
    package = descriptor.file.package
    found = import_module(f"xla_protos.{package}")
    for name in descriptor.full_name.removeprefix(f"{package}.").split("."):
        found = getattr(found, name)
    return found
