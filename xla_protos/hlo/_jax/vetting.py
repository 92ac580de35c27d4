"""Refuses a module on which XLA could abort the process, before this process's XLA sees it."""

from collections.abc import Callable
from typing import TypeVar

from xla_protos._core.schema.errors import ContentError, excerpt, listed
from xla_protos._hlo_text import process
from xla_protos.hlo._check.rules import check
from xla_protos.hlo._module import Module

T = TypeVar("T")


def require_no_problems(module: Module) -> None:
    if problems := check(module):
        name = excerpt(module.message.name)
        raise ContentError(f"the module {name} fails hlo.check: {listed(problems, 3, '; ')}")


def loadable_bytes(module: Module) -> bytes:
    """Returns the encoded module, once XLA has loaded it in the worker process."""
    data = module.message.encode_to_vec()
    _in_worker(process.load, module, data)
    return data


def to_stablehlo(module: Module) -> bytes:
    """Converts the module in the worker process."""
    return _in_worker(process.to_stablehlo, module, module.message.encode_to_vec())


def _in_worker(job: Callable[[bytes], T], module: Module, data: bytes) -> T:
    try:
        return job(data)
    except process.RefusedError as error:
        raise ContentError(f"XLA can't load {excerpt(module.message.name)}: {error}") from None
