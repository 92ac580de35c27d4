"""Lets pickles from 0.1.0 and 0.2.0 load. They name classes by private modules that have moved.

Each such module gets a stand-in in `sys.modules`, which forwards to the class's public module.
`import` asks for the parent packages first, so a package can add its stand-ins as it is imported.
"""

import sys
from importlib import import_module
from types import ModuleType

# By public package: its former modules, and the class that was pickled from each.
_MOVED = {
    "xla_protos": {
        "_runtime.differences": "Difference",
        "_runtime.unknown": "UnknownField",
        "_codecs.unknown": "UnknownField",
        "_wrappers.differences": "Difference",
    },
    "xla_protos.hlo": {"_checking.whole": "Problem", "_collectives": "Collective"},
}


class _FormerModule(ModuleType):
    def __init__(self, package: str, name: str) -> None:
        super().__init__(f"{package}.{name}")
        self._package, self._class_name = package, _MOVED[package].get(name)

    def __getattr__(self, name: str) -> type:
        if name != self._class_name:
            raise AttributeError(name)
        cls: type = getattr(import_module(self._package), name)
        return cls


def register(package: str) -> None:
    """Adds the stand-ins for a package's former modules, and for the subpackages that held them."""
    for module in _MOVED[package]:
        for name in (module, module.partition(".")[0]):
            sys.modules[f"{package}.{name}"] = _FormerModule(package, name)
