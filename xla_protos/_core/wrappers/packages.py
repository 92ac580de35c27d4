"""Finds the generated classes by their public names, importing each part on first use."""

import operator
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from typing import Any


def lazy(
    namespace: dict[str, Any], submodule_of: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Returns a module's `__getattr__` and `__dir__`.

    `submodule_of` maps each name to the submodule that defines it. A subpackage maps to itself.
    """
    package = namespace["__name__"]

    def get(name: str) -> Any:
        if name not in submodule_of:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = import_module(f"{package}.{submodule_of[name]}")
        namespace[name] = module if submodule_of[name] == name else getattr(module, name)
        return namespace[name]

    return get, lambda: sorted({*namespace, *submodule_of})


@cache
def wrapper_class(descriptor: Any) -> Any:
    """Returns the wrapper of a message or enum type, which its full name locates."""
    package = descriptor.file.package
    found = import_module(f"xla_protos.{package}")
    for name in descriptor.full_name.removeprefix(f"{package}.").split("."):
        found = getattr(found, name)
    return found


def reduce_by_public_name(cls: type, argument: object, method: str = "") -> tuple[Any, ...]:
    """Returns a value for `__reduce__` that calls a generated class, or its method.

    pickle would name the class's private module, which changes whenever XLA moves a file.
    """
    package, _, module = cls.__module__.rpartition(".")
    if not package.startswith("xla_protos.") or not module.startswith("_"):  # A user's subclass.
        return getattr(cls, method) if method else cls, (argument,)
    return operator.call, (
        _ByPublicName(f"{package}:{cls.__qualname__}.{method}".rstrip(".")),
        argument,
    )


class _ByPublicName:
    """Is pickled as a name, and unpickled as the class or method of that name."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, argument: object) -> object:
        resolve, (name,) = self.__reduce__()
        return resolve(name)(argument)

    def __reduce__(self) -> tuple[Callable[[str], Any], tuple[str]]:
        from pkgutil import resolve_name

        return resolve_name, (self._name,)
