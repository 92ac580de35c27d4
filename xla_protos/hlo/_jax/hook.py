"""`hooked`: applies an edit to each module while XLA compiles it, through JAX's hook."""

import inspect
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeAlias

from xla_protos import xla
from xla_protos._core.codecs.binary import equal
from xla_protos._core.schema.errors import ContentError, excerpt
from xla_protos.hlo._base.shapes import format_shape
from xla_protos.hlo._jax.caches import forget_executables, without_disk_cache
from xla_protos.hlo._jax.copy_insertion import insert_copies
from xla_protos.hlo._jax.installed import import_jax
from xla_protos.hlo._jax.vetting import require_no_problems, vetted_bytes
from xla_protos.hlo._module import Module

# Takes a module, and returns the encoded module to compile in its place, or None to keep it.
Transform: TypeAlias = Callable[[Module], bytes | None]

# By a stub's name and a stage: what replaces the stub there. The first of our hooks to see the stub
# replaces it, so that the edits of open blocks get the module that `run` was given.
STUBS: dict[str, tuple[Any, Transform]] = {}
_FIRST_TO_KEEP_ALIASES = (0, 11)  # An older JAX drops them from a module that a hook returns.
_FIRST_TO_FIND_GPUS = (0, 11)  # An older JAX registers a hook for "gpu", and clears it for "cuda".
_GPUS = ("cuda", "rocm")  # Their PRE_SCHEDULER comes before XLA's own copy insertion.
HOOK_PREFIX = "xla_protos_hook_"  # XLA's error has it if one of our hooks raised.
_hook_numbers = itertools.count()
_is_in_change = ContextVar("is_in_change", default=False)


@contextmanager
def hooked(
    change: Callable[[Module], object], stage: Any, platforms: Sequence[str] | str | None = None
) -> Iterator[None]:
    """Calls `change(module)` on all that JAX compiles or calls in the block, in any thread.

        with hlo.hooked(remove_sines, jax.extend.xla.PipelineStage.PRE_SCHEDULER):
            edited = step(x)

    `change` edits the module in place, inside an edit block. The result is checked, and gets the
    copies that it needs. `platforms` are JAX's names, such as "cuda", and by default all that JAX
    has loaded. Both ends of the block empty JAX's caches in memory, and the one on disk is off.

    If `change` raises, or breaks the module, the compilation fails. The error that leaves the
    block is then that of `change`, or a `ContentError`.
    """
    jax = import_jax("hlo.hooked")
    if not callable(change) or inspect.isgeneratorfunction(change):
        raise TypeError(f"change must be a plain function of an hlo.Module, not {excerpt(change)}")
    if not isinstance(stage, jax.extend.xla.PipelineStage):
        raise TypeError(f"stage must be a jax.extend.xla.PipelineStage, not {excerpt(stage)}")
    names = _platform_names(list(jax.extend.backend.backends()), platforms)
    with ExitStack() as stack:  # Unwinds backward, so the caches are emptied once no hook is left.
        stack.enter_context(without_disk_cache(jax))
        stack.callback(forget_executables, jax)
        for platform in names:
            transform = partial(_apply, jax, change, platform, stage)
            stack.enter_context(registered(jax, transform, stage, platform))
        forget_executables(jax)
        yield


def _platform_names(loaded: list[str], platforms: Sequence[str] | str | None) -> list[str]:
    """JAX 0.10.2 would accept any name, and then edit nothing."""
    if platforms is None:
        return loaded
    names = [platforms] if isinstance(platforms, str) else list(dict.fromkeys(platforms))
    if not names:
        raise ValueError(f"platforms is empty; JAX has {', '.join(loaded)}")
    for name in names:
        if name not in loaded:
            raise ValueError(f"JAX has no platform {excerpt(name)}, only {', '.join(loaded)}")
    return names


class _Callback:
    """What XLA calls, from threads of its own.

    A compilation can outlast its block: another thread began it, or Ctrl-C made JAX abandon it.
    """

    def __init__(self, transform: Transform, stage: Any) -> None:
        self.name = f"{HOOK_PREFIX}{next(_hook_numbers)}"
        self.errors: dict[str, BaseException] = {}  # By a label, which XLA puts in its own error.
        self._transform: Transform | None = transform
        self._stage, self._calls, self._changed = stage, 0, threading.Condition()

    def __call__(self, data: bytes) -> bytes | None:
        with self._changed:
            # JAX 0.10.2 also registers a cleared hook again if a backend is loaded anew.
            if (transform := self._transform) is None:
                return None
            self._calls += 1
        try:
            return _transform_after_stub(transform, self._stage, data)
        except BaseException as error:
            label = f"[{self.name}, error {len(self.errors)}]"
            self.errors[label] = error
            raise RuntimeError(f"{type(error).__name__}: {error} {label}") from None
        finally:
            with self._changed:
                self._calls -= 1
                self._changed.notify()

    def close(self) -> None:
        """Waits for the calls in progress, as Python would abort if it exited during one."""
        with self._changed:
            self._transform = None
            self._changed.wait_for(lambda: self._calls == 0)
        self.errors = {}


# None is ever freed. If XLA held the last reference, it would drop it without the GIL, and crash.
_callbacks: list[_Callback] = []


@contextmanager
def registered(jax: Any, transform: Transform, stage: Any, platform: str) -> Iterator[None]:
    """Registers a hook for the block. What the hook raises leaves the block as itself."""
    _callbacks.append(callback := _Callback(transform, stage))
    where = {"name": callback.name, "stage": stage, "platforms": [platform]}
    if jax.__version_info__ < _FIRST_TO_FIND_GPUS and platform in _GPUS:
        where["platforms"].append("gpu")
    try:
        jax.extend.xla.register_hlo_module_transformation(callback, **where)
        yield
    except jax.errors.JaxRuntimeError as failure:
        for label, error in list(callback.errors.items()):
            if label in str(failure):
                raise error from error.__cause__
        raise
    finally:
        try:
            callback.close()
        finally:
            jax.extend.xla.clear_hlo_module_transformation(**where)


def _transform_after_stub(transform: Transform, stage: Any, data: bytes) -> bytes | None:
    module, replacement = _decode(data), None
    if (name := module.message.name) in STUBS:
        if stage is not STUBS[name][0]:
            return None
        if (replacement := STUBS.pop(name)[1](module)) is not None:
            module = _decode(replacement)
    return transform(module) or replacement


def _decode(data: bytes) -> Module:
    return Module(xla.HloModuleProto.decode(data))


def _apply(
    jax: Any, change: Callable[[Module], object], platform: str, stage: Any, module: Module
) -> bytes | None:
    original = Module(module.message.clone())
    with _without_jax(jax), module.edit():
        returned = change(module)
    if isinstance(returned, Module | xla.HloModuleProto | bytes) and returned is not module:
        raise TypeError("change must edit the module that it is given, not return another")
    if equal(module.message.proto, original.message.proto):
        return None
    require_no_problems(module)
    _require_same_interface(original, module)
    if jax.__version_info__ < _FIRST_TO_KEEP_ALIASES:
        module.message.input_output_alias = None
    if platform not in _GPUS or stage.name != "PRE_SCHEDULER":
        insert_copies(module, original)
    return vetted_bytes(module, platform, stage, original)


@contextmanager
def _without_jax(jax: Any) -> Iterator[None]:
    """Compiling inside a hook calls the hook again, until XLA has no thread left and hangs."""
    token = _is_in_change.set(True)
    try:
        with jax.no_tracing(True):
            yield
    except RuntimeError as error:
        if "no_tracing" not in str(error):
            raise
        raise RuntimeError("change runs inside the compiler, so use NumPy, not JAX") from error
    finally:
        _is_in_change.reset(token)


def require_outside_change() -> None:
    """`run` compiles without tracing, so `_without_jax` alone doesn't stop it."""
    if _is_in_change.get():
        raise RuntimeError("change runs inside the compiler, so it can't call hlo.run")


def _require_same_interface(original: Module, edited: Module) -> None:
    """JAX has fixed how it calls the program, and XLA aborts if the schedule is gone."""
    name = excerpt(original.message.name)
    if (before := _signature(original)) != (after := _signature(edited)):
        old, new = next(p for p in itertools.zip_longest(before, after) if p[0] != p[1])
        raise ContentError(
            f"a hook can't change the parameters or the result of {name}, but {old or 'nothing'}"
            f" became {new or 'nothing'}",
            "edit the lowered module, and use hlo.run",
        )
    if original.message.schedule is not None and edited.message.schedule is None:
        raise ContentError(f"the edit dropped the schedule of {name}, which XLA needs here")


def _signature(module: Module) -> list[str]:
    ends = [module.root(module.entry), *module.parameters(module.entry)]
    return [format_shape(module.shape(each)) for each in ends]
