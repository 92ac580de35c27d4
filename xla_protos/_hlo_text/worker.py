"""The program that hands modules to jaxlib. `process` starts it, and sends requests.

For each request, the caller writes one byte and waits for `READY`. It then writes the marshalled
triple (job, its arguments, CPU seconds allowed), and reads the pair (succeeded, answer).

XLA holds the GIL while it runs, so no Python thread or handler could stop it. The kernel does, by
signals whose default action ends the process.
"""

import faulthandler
import marshal
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

READY = b"xla_protos is ready\n"
STAND_IN = "xla_protos_stand_in"  # An untyped custom call that compiles here, but must never run.
CLOCK_SECONDS_PER_CPU_SECOND = 20  # Bounds a call that blocks, and any call on Windows.


def _end_with_parent(lifeline: int) -> None:
    """Asks for SIGIO when the pipe `lifeline`, which only the parent holds open, is closed."""
    import fcntl

    for number in (signal.SIGIO, signal.SIGPROF):  # The parent may have ignored or blocked them.
        signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


@contextmanager
def _deadline(cpu_seconds: float) -> Iterator[None]:
    faulthandler.dump_traceback_later(cpu_seconds * CLOCK_SECONDS_PER_CPU_SECOND, exit=True)
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
        if sys.platform != "win32":
            signal.setitimer(signal.ITIMER_PROF, 0)


def compile_for_cpu(module: bytes, stub: bytes, stage: int, replicas: int, partitions: int) -> None:
    """Compiles the stub, which is StableHLO, and puts the module in its place at a hook's stage."""
    from datetime import datetime_CAPI as any_capsule

    from jaxlib import _xla, xla_client

    options = xla_client.CompileOptions()
    options.num_replicas, options.num_partitions = replicas, partitions
    options.executable_build_options.use_spmd_partitioning = partitions > 1
    # XLA_FLAGS is the caller's, whose dump must not get this module.
    options.executable_build_options.debug_options.xla_dump_to = ""
    options.env_option_overrides = [
        ("xla_enable_dumping", False),
        ("xla_backend_optimization_level", 0),  # The machine code is thrown away.
    ]
    client = xla_client.make_cpu_client(num_devices=replicas * partitions)
    xla_client.register_custom_call_target(STAND_IN, any_capsule, "cpu", api_version=0)
    _xla.register_xla_transform("swap", stage, lambda _: module)
    try:
        client.compile_and_load(stub, client.devices(), options)
    finally:
        _xla.clear_xla_transform("swap", stage)


def _serve(lifeline: str, *search_path: str) -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not get among the answers.
    if sys.platform != "win32":
        _end_with_parent(int(lifeline))
    sys.path[:] = search_path
    from jaxlib import xla_client

    hlo = getattr(xla_client, "hlo", None) or xla_client._xla
    options = hlo.HloPrintOptions()
    options.print_large_constants = True

    def convert(module: str | bytes) -> Any:
        if isinstance(module, str):
            return hlo.hlo_module_from_text(module).as_serialized_hlo_module_proto()
        return hlo.HloModule.from_serialized_hlo_module_proto(module).to_string(options)

    def load(module: bytes) -> None:
        hlo.HloModule.from_serialized_hlo_module_proto(module)

    def to_stablehlo(module: bytes) -> Any:
        return xla_client._xla.mlir.hlo_to_stablehlo(module)

    jobs: list[Callable[..., Any]] = [convert, load, to_stablehlo, compile_for_cpu]
    by_name = {job.__name__: job for job in jobs}
    while sys.stdin.buffer.read(1):
        answers.write(READY)
        answers.flush()
        name, arguments, cpu_seconds = marshal.load(sys.stdin.buffer)
        try:
            with _deadline(cpu_seconds):
                answer = True, by_name[name](*arguments)
        except Exception as error:
            answer = False, str(error)
        marshal.dump(answer, answers)
        answers.flush()
        del arguments, answer  # An idle worker holds no module.


if __name__ == "__main__":
    _serve(*sys.argv[1:])
