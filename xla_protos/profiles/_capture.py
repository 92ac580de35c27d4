"""Takes a profile from a running program, through the service of `jax.profiler.start_server`."""

import math
import re
import time
from concurrent import futures
from typing import TYPE_CHECKING

from xla_protos._core.schema.errors import Error, excerpt, printable, requires_extra
from xla_protos._core.schema.public import public_in
from xla_protos.pb2.tsl.profiler.protobuf.profiler_service_pb2 import (
    ProfileRequest,
    ProfileResponse,
)
from xla_protos.profiles._events import METADATA_PLANE
from xla_protos.tensorflow.profiler import XSpace

if TYPE_CHECKING:
    import grpc

    from xla_protos.pb2.tsl.profiler.protobuf.profiler_service_pb2_grpc import ProfilerServiceStub

_ADDRESS = re.compile(r"(?:[\w.-]+|\[[\w:.%]+\]):([0-9]{1,5})")
_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),  # The default is 4 MB.
    ("grpc.enable_http_proxy", 0),  # A profile is unencrypted, so it goes through no proxy.
]
_HEARTBEAT_SECONDS = 1
_MAX_SILENCE_SECONDS = 10
_MAX_COLLECTION_SECONDS = 600
# A server aborts its whole process if a profile passes 2 GiB, and no option bounds the size. So a
# long capture follows a trial, and may be expected to take only half of that.
_MAX_EXPECTED_BYTES = 2**30
_TRIAL_SECONDS, _MAX_SECONDS_WITHOUT_TRIAL = 2, 3
_BUSY_BYTES_PER_SECOND = 100_000_000  # One core that runs tiny operations records about half.
_SUGGESTED_SHARE = 0.8  # Of the longest duration, so that the next trial accepts it too.


@public_in("xla_protos.profiles")
class CaptureError(Error):
    """A profiler server gave no profile."""


def capture(address: str, seconds: float = 2) -> XSpace:
    """Profiles a program that called `jax.profiler.start_server`, at an address like "host:9999".

    The profile has the host's and the devices' events, and the modules. Ctrl-C cancels it. A
    capture of over 3 seconds starts with a trial of 2, as too large a profile aborts the program.

    Raises `CaptureError` if the profile would be too large, if the server is absent, busy, too old
    or lost, or if the program ran nothing; ValueError for a bad address or duration; and
    `MissingExtraError` without the extra `grpc`.
    """
    match = _ADDRESS.fullmatch(address)
    if not match or not 0 < int(match[1]) < 2**16:
        raise ValueError(f'expected an address such as "localhost:9999", got {excerpt(address)}')
    if not 0 < seconds < 10**6:
        raise ValueError(f"expected a positive number of seconds, below a million, got {seconds}")
    with requires_extra("grpc", "capturing a profile"):
        import grpc
    from xla_protos.pb2.tsl.profiler.protobuf.profiler_service_pb2_grpc import ProfilerServiceStub

    # A KeyboardInterrupt inside gRPC can leave a channel that never closes, so a thread makes the
    # calls. Closing the channel cancels them, and the server then stops profiling.
    with (
        futures.ThreadPoolExecutor(1) as thread,
        grpc.insecure_channel(f"dns:///{address}", _CHANNEL_OPTIONS) as channel,
    ):
        stub = ProfilerServiceStub(channel)  # Not in the thread: on a closed channel, this crashes.
        future = thread.submit(_profile, channel, stub, address, seconds)
        while not future.done():
            time.sleep(0.02)  # Ctrl-C interrupts a sleep on every platform.
    response = future.result()
    if response.empty_trace:
        cause = f"the program at {address} ran nothing in {seconds:g} s"
        raise CaptureError(cause, "capture while it is at work, or for longer")
    return XSpace.wrap(response.xspace)


def _probe(channel: "grpc.Channel") -> tuple[str, str]:
    """Returns the status and details of a call to GetSnapshot, which came in jaxlib 0.9.0.

    The request is undecodable, so that a server that has the method does nothing.
    """
    path = "/tensorflow.ProfilerService/GetSnapshot"
    method: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(path)
    return _outcome(method.future(b"\0", timeout=_MAX_SILENCE_SECONDS))


def _outcome(call: "grpc.Call | grpc.RpcError") -> tuple[str, str]:
    return call.code().name, printable((call.details() or "")[:300])


def _check_server(channel: "grpc.Channel", address: str) -> None:
    status, details = _probe(channel)
    if status in ("UNAVAILABLE", "DEADLINE_EXCEEDED"):
        remedy = "check that the program is running, and has called jax.profiler.start_server"
        raise CaptureError(f"no profiler server answers at {address} ({details})", remedy)
    # Before jaxlib 0.7.2, a server saves the profile on its own disk. Until 0.9.0, it deadlocks.
    if status == "UNIMPLEMENTED":
        cause = f"the server at {address} is too old, or is not a profiler server"
        remedy = (
            "JAX needs jaxlib 0.9.0 or later; for PyTorch/XLA, call xp.trace from"
            " torch_xla.debug.profiler, whose file this package reads"
        )
        raise CaptureError(cause, remedy)


def _profile(
    channel: "grpc.Channel", stub: "ProfilerServiceStub", address: str, seconds: float
) -> ProfileResponse:
    _check_server(channel, address)
    if seconds > _MAX_SECONDS_WITHOUT_TRIAL:
        _check_duration(_record(channel, stub, address, _TRIAL_SECONDS), address, seconds)
    return _record(channel, stub, address, seconds)


def _check_duration(trial: ProfileResponse, address: str, seconds: float) -> None:
    """Refuses a duration whose profile would be too large, at the rate at which the trial grew."""
    planes = trial.xspace.planes
    module_bytes = sum(plane.ByteSize() for plane in planes if plane.name == METADATA_PLANE)
    rate = (trial.ByteSize() - module_bytes) / _TRIAL_SECONDS
    seen = f"records {rate / 1e6:,.3g} MB a second"
    remedy = "capture for at most {} s"
    # A program that is compiling or waiting may get to work at any moment.
    if not any(stat.name == "hlo_op" for plane in planes for stat in plane.stat_metadata.values()):
        rate = max(rate, _BUSY_BYTES_PER_SECOND)
        seen = f"ran no module in a trial of {_TRIAL_SECONDS} s, so its profile's size is not known"
        remedy += ", or while it is at work"
    longest = (_MAX_EXPECTED_BYTES - module_bytes) / rate
    if seconds > longest:
        raise CaptureError(
            f"the program at {address} {seen}: {seconds:g} s could come near 2 GiB, at which it"
            " would abort",
            remedy.format(max(int(longest * _SUGGESTED_SHARE), _TRIAL_SECONDS)),
        )


def _record(
    channel: "grpc.Channel", stub: "ProfilerServiceStub", address: str, seconds: float
) -> ProfileResponse:
    import grpc

    request = ProfileRequest(emit_xspace=True)
    request.opts.duration_ms = math.ceil(seconds * 1000)  # The other options keep XLA's defaults.
    timeout = seconds + _MAX_COLLECTION_SECONDS
    call = stub.Profile.future(request, timeout=timeout)
    while True:
        try:
            response: ProfileResponse = call.result(timeout=_HEARTBEAT_SECONDS)
            return response
        except grpc.RpcError as error:
            raise _explained(error, address) from None
        except grpc.FutureTimeoutError:
            pass
        # A gRPC server hangs up on frequent keepalive pings, so the heartbeat is an ordinary call.
        status, _ = _probe(channel)
        if status == "DEADLINE_EXCEEDED" and not call.done():
            raise CaptureError(f"lost the profiler server at {address} (it stopped answering)")


def _explained(error: "grpc.RpcError", address: str) -> CaptureError:
    status, details = _outcome(error)
    if "Another profil" in details:
        cause = f"the program at {address} is already being profiled"
        return CaptureError(cause, "try again when that profile ends")
    if status in ("UNAVAILABLE", "CANCELLED"):
        return CaptureError(f"lost the profiler server at {address} ({details})")
    return CaptureError(f"the profiler server at {address} failed with {status} ({details})")
