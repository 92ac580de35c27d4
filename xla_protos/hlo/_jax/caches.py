"""Keeps JAX's caches from carrying an executable into a `hooked` block, or out of one.

No cache has the hook in its key. The hook is for the whole process, and so is all of this.
"""

import gc
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_DISK_CACHE = "jax_enable_compilation_cache"
_lock = threading.Lock()
# A stack with the setting from before each open block. Threads may end their blocks in any order,
# and the last to end still gets the setting from before the first.
_earlier_settings: list[bool] = []


@contextmanager
def without_disk_cache(jax: Any) -> Iterator[None]:
    """Turns the cache on disk off. Leaving the block turns it back to what it was."""
    with _lock:
        _earlier_settings.append(was_on := getattr(jax.config, _DISK_CACHE))
        _set_disk_cache(jax, False)
    try:
        if was_on:
            _wait_for_compilations()
        yield
    finally:
        with _lock:
            _set_disk_cache(jax, _earlier_settings.pop())


def forget_executables(jax: Any) -> None:
    """Empties the caches in memory."""
    jax.clear_caches()
    # A `Lowered` also keeps what its `compile()` returned, and JAX has no list of those.
    for each in gc.get_referrers(jax.stages.Lowered):
        if type(each) is jax.stages.Lowered:
            each._lowering._executable = None


def _set_disk_cache(jax: Any, is_enabled: bool) -> None:
    jax.config.update(_DISK_CACHE, is_enabled)
    # Until it is reset, the cache goes by the setting that it first saw.
    jax.experimental.compilation_cache.compilation_cache.reset_cache()


def _wait_for_compilations() -> None:
    """One that began with the cache on could meet the hook, and be stored after the block."""
    earlier = _compilations()
    while earlier := earlier & _compilations():
        time.sleep(0.01)


def _compilations() -> set[FrameType]:
    """JAX has no list of those in progress, so this finds them on the threads' stacks."""
    frames = (f for top in sys._current_frames().values() for f, _ in traceback.walk_stack(top))
    return {frame for frame in frames if frame.f_code.co_name == "compile_or_get_cached"}
