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
    "xla_protos._codecs.unknown": ("UnknownField", "xla_protos"),
    "xla_protos._wrappers.differences": ("Difference", "xla_protos"),
    "xla_protos.hlo._checking.whole": ("Problem", "xla_protos.hlo"),
    "xla_protos.hlo._collectives": ("Collective", "xla_protos.hlo"),
}
# The former packages of those modules, which `import` asks for first.
_PACKAGES = (
    "xla_protos._runtime",
    "xla_protos._codecs",
    "xla_protos._wrappers",
    "xla_protos.hlo._checking",
)


class _FormerModule(ModuleType):
    def __getattr__(self, name: str) -> type:
        class_name, public_module = _MOVED.get(self.__name__, (None, ""))
        if name != class_name:
            raise AttributeError(name)
        cls: type = getattr(import_module(public_module), name)
        return cls


def register() -> None:
    sys.modules.update({name: _FormerModule(name) for name in (*_MOVED, *_PACKAGES)})
