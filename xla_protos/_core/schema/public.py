"""Gives each public class its public module, so that moving its file can't break a pickle."""

from collections.abc import Callable
from typing import TypeVar

Class = TypeVar("Class", bound=type)


def public_in(module: str) -> Callable[[Class], Class]:
    """Returns a decorator that sets the module by which pickles and tracebacks name a class."""

    def set_module(cls: Class) -> Class:
        cls.__module__ = module
        return cls

    return set_module
