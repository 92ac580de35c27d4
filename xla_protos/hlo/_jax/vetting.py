"""Refuses a module on which XLA could abort the process, before this process's XLA sees it.

XLA loads each module in the worker process first. For the CPU it also compiles the module there,
because its emitters abort on much that it loads, such as a fusion inside a fusion. The worker can't
do that for another platform, whose devices this process holds.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from xla_protos import xla
from xla_protos._core.schema.errors import ContentError, excerpt, listed
from xla_protos._hlo_text import process
from xla_protos._hlo_text.worker import STAND_IN
from xla_protos.hlo._check.rules import check
from xla_protos.hlo._jax.cpu_limits import misread_on_cpu
from xla_protos.hlo._jax.signatures import signature_of, stub_module
from xla_protos.hlo._module import Module


def require_no_problems(module: Module) -> None:
    if problems := check(module):
        name = excerpt(module.message.name)
        raise ContentError(f"the module {name} fails hlo.check: {listed(problems, 3, '; ')}")


def to_stablehlo(module: Module) -> bytes:
    """Converts the module in the worker process."""
    with _refusal_as_error("load", module):
        return process.to_stablehlo(module.message.encode_to_vec())


def vetted_bytes(
    module: Module, platform: str, stage: Any, original: Module | None = None
) -> bytes:
    """Returns the encoded module for a hook to return, or raises `ContentError`.

    The worker lacks the compile options. If it can't compile `original` either, from which the
    module was made, its failure says nothing about the edit.
    """
    data = module.message.encode_to_vec()
    with _refusal_as_error("load", module):
        process.load(data)
    if platform == "cpu":
        for name, rule in misread_on_cpu(module):
            raise ContentError(f"XLA would misread {excerpt(name)}: {rule}")
        with _refusal_as_error("compile", module):
            failure = _failure_on_cpu(module, stage)
            if failure and not (original and _failure_on_cpu(original, stage)):
                raise failure
    return data


@contextmanager
def _refusal_as_error(verb: str, module: Module) -> Iterator[None]:
    try:
        yield
    except process.RefusedError as error:
        raise ContentError(f"XLA can't {verb} {excerpt(module.message.name)}: {error}") from None


def _failure_on_cpu(module: Module, stage: Any) -> process.RefusedError | None:
    trial = module.message.clone()
    for item in Module(trial).instructions("custom-call"):  # The worker has no FFI handlers.
        if item.custom_call_api_version == xla.CustomCallApiVersion.API_VERSION_TYPED_FFI:
            item.custom_call_api_version = xla.CustomCallApiVersion.API_VERSION_ORIGINAL
            item.custom_call_target = STAND_IN
    stub, devices = stub_module("stub", signature_of(module)), trial.proto.device_assignment
    counts = devices.replica_count or 1, devices.computation_count or 1
    try:
        process.compile_for_cpu(trial.encode_to_vec(), to_stablehlo(stub), stage.value, *counts)
    except process.RefusedError as error:
        return None if str(error).startswith("NOT_FOUND") else error  # Or an untyped handler.
    return None
