"""Lets pickles from 0.1.0 and 0.2.0 load. They name classes by private modules that have moved.

Each such module gets a stand-in in `sys.modules`, which forwards to the class's public module.
"""

import sys
from importlib import import_module
from types import ModuleType

# By former module: the class that was pickled from it, and that class's public module.
_MOVED = {
    "xla_protos._runtime.differences": ("Difference", "xla_protos"),
    "xla_protos._runtime.unknown": ("UnknownField", "xla_protos"),
    "xla_protos.hlo._checking.whole": ("Problem", "xla_protos.hlo"),
}


class _FormerModule(ModuleType):
    def __getattr__(self, name: str) -> type:
        class_name, public_module = _MOVED.get(self.__name__, (None, ""))
        if name != class_name:
            raise AttributeError(name)
        cls: type = getattr(import_module(public_module), name)
        return cls


def register() -> None:
    """Adds the stand-ins, and their packages, which `import` asks for first."""
    for name in _MOVED:
        sys.modules[name] = _FormerModule(name)
        package = name.rpartition(".")[0]
        sys.modules[package] = _FormerModule(package)
