"""Takes a profile from a running program, through the service of `jax.profiler.start_server`."""

import math
import re
from typing import TYPE_CHECKING

from xla_protos._schema.errors import Error, excerpt, needing, printable
from xla_protos._schema.public import public_in
from xla_protos.pb2.tsl.profiler.protobuf.profiler_options_pb2 import ProfileOptions
from xla_protos.pb2.tsl.profiler.protobuf.profiler_service_pb2 import (
    ProfileRequest,
    ProfileResponse,
)
from xla_protos.tensorflow.profiler import XSpace

if TYPE_CHECKING:
    import grpc

_ADDRESS = re.compile(r"(?:[\w.-]+|\[[\w:.%]+\]):([0-9]{1,5})")
_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),  # The default is 4 MB.
    ("grpc.enable_http_proxy", 0),  # A profile is unencrypted, so it goes through no proxy.
]
_HEARTBEAT_SECONDS = 1
_MAX_SILENCE_SECONDS = 10
# Before jaxlib 0.7.2 a server can only save the profile on its own disk. Such a server fails to
# write to this place, and its error quotes the name.
_UNWRITABLE = "xlaprotosnowhere"


@public_in("xla_protos.profiles")
class CaptureError(Error):
    """A profiler server gave no profile."""


def capture(address: str, seconds: float = 2) -> XSpace:
    """Profiles the program that called `jax.profiler.start_server`, at an address like "host:9999".

    The profile has the host's and the devices' events, and the modules. Ctrl-C cancels it. Raises
    `CaptureError` if the server is absent, busy, too old or lost, or if the program ran nothing;
    ValueError for a bad address or duration; and `MissingExtraError` without the extra `grpc`.
    """
    match = _ADDRESS.fullmatch(address)
    if not match or not 0 < int(match[1]) < 2**16:
        raise ValueError(f'expected an address such as "localhost:9999", got {excerpt(address)}')
    if not 0 < seconds < 2**32:
        raise ValueError(f"expected a positive number of seconds, got {seconds}")
    with needing("grpc", "capturing a profile"):
        import grpc

    # Closing the channel cancels a call in progress, and the server then stops profiling.
    with grpc.insecure_channel(f"dns:///{address}", _CHANNEL_OPTIONS) as channel:
        try:  # A first profile, of nothing, finds a server that won't do before the long wait.
            trial = _profile(channel, ProfileOptions(version=1, device_type=ProfileOptions.CPU))
        except grpc.RpcError as error:
            raise _explained(error, address, "no profiler server answers at") from None
        if not trial.HasField("xspace"):
            raise _too_old(address)
        try:  # With no `version`, the server uses XLA's default tracers.
            response = _profile(channel, ProfileOptions(duration_ms=math.ceil(seconds * 1000)))
        except grpc.RpcError as error:
            raise _explained(error, address, "lost the profiler server at") from None
    if response.empty_trace:
        cause = f"the program at {address} ran nothing in {seconds:g} s"
        raise CaptureError(cause, "capture while it is at work, or for longer")
    return XSpace.wrap(response.xspace)


def _profile(channel: "grpc.Channel", options: ProfileOptions) -> ProfileResponse:
    """Waits as long as the server is alive, as a large profile can take minutes to collect."""
    import grpc

    from xla_protos.pb2.tsl.profiler.protobuf.profiler_service_pb2_grpc import ProfilerServiceStub

    request = ProfileRequest(opts=options, emit_xspace=True, repository_root=f"{_UNWRITABLE}://")
    call = ProfilerServiceStub(channel).Profile.future(request)
    # XLA's server hangs up on frequent keepalive pings, so the heartbeat is an ordinary call.
    heartbeat = channel.unary_unary("/grpc.health.v1.Health/Check")
    while True:
        try:
            response: ProfileResponse = call.result(timeout=_HEARTBEAT_SECONDS)
            return response
        except grpc.FutureTimeoutError:
            error = heartbeat.future(b"", timeout=_MAX_SILENCE_SECONDS).exception()
            if error and error.code() == grpc.StatusCode.DEADLINE_EXCEEDED and not call.done():
                raise error from None


def _explained(error: "grpc.RpcError", address: str, unreachable: str) -> CaptureError:
    """`unreachable` opens the error's text if the connection failed."""
    status, details = error.code().name, error.details() or ""
    if _UNWRITABLE in details:
        return _too_old(address)
    if "Another profil" in details:
        cause = f"the program at {address} is already being profiled"
        return CaptureError(cause, "try again when that profile ends")
    if status == "DEADLINE_EXCEEDED":
        details = f"silent for {_MAX_SILENCE_SECONDS} s"
    details = printable(details[:300])
    if status in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "UNIMPLEMENTED", "CANCELLED"):
        remedy = "check that the program is running, and has called jax.profiler.start_server"
        return CaptureError(f"{unreachable} {address} ({details})", remedy)
    return CaptureError(f"the profiler server at {address} failed with {status} ({details})")


def _too_old(address: str) -> CaptureError:
    cause = f"the profiler server at {address} is too old to send a profile"
    return CaptureError(cause, "run the program on jaxlib 0.7.2 or later")
