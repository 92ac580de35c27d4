"""`profiles.capture`, against a real JAX program and against servers that misbehave."""

import json
import re
import select
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

grpc = pytest.importorskip("grpc")

from support import CHECKOUT, oracle

import xla_protos
from xla_protos import profiles
from xla_protos.pb2.tsl.profiler.protobuf import profiler_service_pb2_grpc
from xla_protos.pb2.tsl.profiler.protobuf.profiler_service_pb2 import (
    ProfileRequest,
    ProfileResponse,
    StopContinuousProfilingRequest,
)
from xla_protos.profiles import CaptureError, _capture
from xla_protos.tensorflow.profiler import XSpace

AN_HOUR = 3600  # A test that asks for this long passes only if the error comes early.
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
# Says when a profile begins and is cancelled, and never ends one.
STALLING_SERVER = """
import grpc, time
from concurrent.futures import ThreadPoolExecutor
from xla_protos.pb2.tsl.profiler.protobuf import profiler_service_pb2_grpc as service
class Servicer(service.ProfilerServiceServicer):
    def Profile(self, request, context):
        context.add_callback(lambda: print("cancelled", flush=True))
        print("profiling", flush=True)
        time.sleep(60)
server = grpc.server(ThreadPoolExecutor(4))
service.add_ProfilerServiceServicer_to_server(Servicer(), server)
port = server.add_insecure_port("127.0.0.1:0")
server.start()
print(f"127.0.0.1:{port}", flush=True)
time.sleep(60)
"""


@contextmanager
def running(program, *arguments):
    command = [sys.executable, "-c", program, *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@oracle.needs(0, 9, 0)
def test_a_profile_has_the_programs_events_and_modules(jax_server):
    address, folder = jax_server
    space = profiles.capture(address, seconds=1.2)  # Long enough for a heartbeat.
    assert any(event.stats.get("hlo_module") == "jit_step" for event in profiles.events(space))
    assert "jit_step" in [proto.hlo_module.name for proto in profiles.hlo_protos(space)]
    assert not list(folder.iterdir())


@oracle.needs(0, 9, 0)
def test_xprof_opens_a_captured_profile(jax_server, tmp_path):
    convert = pytest.importorskip("xprof.convert.raw_to_tool_data")
    path = tmp_path / "host.xplane.pb"
    xla_protos.save(profiles.capture(jax_server[0], seconds=0.5), path)
    trace, _ = convert.xspace_to_tool_data([str(path)], "trace_viewer", {})
    assert any("tanh" in event.get("name", "") for event in json.loads(trace)["traceEvents"])
    assert "memory_viewer" in convert.xspace_to_tool_names([str(path)])  # It found the modules.


@oracle.needs(0, 9, 0)
def test_the_functions_in_the_docs_work(jax_server, tmp_path, monkeypatch):
    page = (CHECKOUT / "docs/profiles.md").read_text(encoding="utf-8")
    page = page.partition("## Capturing a profile")[2]
    functions = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), functions)
    monkeypatch.chdir(tmp_path)
    functions["save_profile"](jax_server[0])
    assert profiles.hlo_protos(xla_protos.load("host.xplane.pb"))
    space = XSpace.wrap(functions["profile_with_python_calls"](jax_server[0]))
    assert any("threading.py" in event.name for event in profiles.events(space))


@oracle.needs(0, 9, 0)
def test_a_capture_that_would_be_too_large_is_refused_and_the_program_lives(jax_server):
    address, _ = jax_server
    with pytest.raises(CaptureError, match=r"MB a second.*2 GiB.*at most \d+ s"):
        profiles.capture(address, seconds=999_999)
    assert profiles.hlo_protos(profiles.capture(address, seconds=0.2))


@pytest.fixture
def growing(serve, monkeypatch):
    """Serves 1 kB a second at once, with the limit scaled down to 100 kB. Notes each duration."""
    monkeypatch.setattr(_capture, "_MAX_EXPECTED_BYTES", 100_000)
    monkeypatch.setattr(_capture, "_BUSY_BYTES_PER_SECOND", 10_000)

    def growing(module_bytes=0, stat="hlo_op"):
        durations = []

        def profile(request, context):
            durations.append(request.opts.duration_ms / 1000)
            response = ProfileResponse()
            modules = response.xspace.planes.add(name="/host:metadata")
            modules.event_metadata[1].metadata = bytes(module_bytes)
            events = response.xspace.planes.add(lines=[{"name": "x" * request.opts.duration_ms}])
            events.stat_metadata[1].name = stat
            return response

        return serve(profile), durations

    return growing


@pytest.mark.parametrize(
    ("server", "longest"), [({}, 100), ({"module_bytes": 50_000}, 50), ({"stat": "idle"}, 10)]
)
def test_only_a_trial_is_recorded_of_what_is_too_long_and_the_error_names_what_works(
    growing, server, longest
):
    address, durations = growing(**server)
    with pytest.raises(CaptureError, match="would abort") as raised:
        profiles.capture(address, longest * 1.05)
    assert durations == [2]
    suggested = int(re.search(r"at most (\d+) s", str(raised.value))[1])
    assert 0.7 * longest <= suggested < longest
    assert len(profiles.capture(address, suggested).planes[1].lines[0].name) == suggested * 1000
    assert durations == [2, 2, suggested]


def test_a_short_capture_has_no_trial(growing):
    address, durations = growing()
    profiles.capture(address, 3)
    assert durations == [3]


@oracle.needs(0, 9, 1)
def test_a_busy_server_is_called_busy(jax_server):
    address, _ = jax_server
    with grpc.insecure_channel(address) as channel:
        stub = profiler_service_pb2_grpc.ProfilerServiceStub(channel)
        stub.StartContinuousProfiling(ProfileRequest())
        try:
            with pytest.raises(CaptureError, match="already being profiled"):
                profiles.capture(address, AN_HOUR)
        finally:
            stub.StopContinuousProfiling(StopContinuousProfilingRequest())


@pytest.mark.skipif(oracle.VERSION >= (0, 9, 0), reason="needs an older JAX")
def test_an_old_jax_is_named_and_writes_no_file(jax_server):
    address, folder = jax_server
    with pytest.raises(CaptureError, match="too old.*0.9.0"):
        profiles.capture(address, AN_HOUR)
    assert not list(folder.iterdir())


def test_a_server_without_the_newer_methods_is_asked_for_no_profile():
    requests = []
    methods = {"Profile": grpc.unary_unary_rpc_method_handler(lambda r, _: requests.append(r))}
    service = grpc.method_handlers_generic_handler("tensorflow.ProfilerService", methods)
    server = grpc.server(ThreadPoolExecutor(1), [service])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        with pytest.raises(CaptureError, match="too old.*PyTorch/XLA.*xp.trace"):
            profiles.capture(f"127.0.0.1:{port}", AN_HOUR)
    finally:
        server.stop(0).wait()
    assert not requests


def test_a_profile_may_exceed_grpcs_usual_limit(serve):
    response = ProfileResponse(xspace={"hostnames": ["h" * 5_000_000]})
    assert profiles.capture(serve(lambda request, context: response)).proto == response.xspace


def test_an_idle_program_is_no_silent_empty_profile(serve):
    response = ProfileResponse(xspace={}, empty_trace=True)
    with pytest.raises(CaptureError, match="ran nothing"):
        profiles.capture(serve(lambda request, context: response))


def test_a_servers_own_error_is_quoted_as_one_printable_line(serve):
    def fail(request, context):
        context.abort(grpc.StatusCode.INTERNAL, "no {memory}\n\x1b[2J" + "x" * 2000)

    with pytest.raises(CaptureError, match="INTERNAL.*no {memory}") as raised:
        profiles.capture(serve(fail))
    assert str(raised.value).isprintable()
    assert len(str(raised.value)) < 500


def test_an_absent_server_is_reported_at_once():
    with socket.socket() as closed:  # Holds a port, and refuses connections to it.
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(CaptureError, match="no profiler server.*start_server"):
            profiles.capture(f"127.0.0.1:{closed.getsockname()[1]}", AN_HOUR)


@posix_only
@pytest.mark.parametrize("name", ["SIGKILL", pytest.param("SIGSTOP", marks=pytest.mark.slow)])
def test_a_server_that_dies_or_freezes_midway_is_reported_lost(name):
    with running(STALLING_SERVER) as server:
        address = server.stdout.readline().strip()

        def strike():
            server.stdout.readline()
            server.send_signal(getattr(signal, name))

        threading.Thread(target=strike).start()
        with pytest.raises(CaptureError, match="lost the profiler server"):
            profiles.capture(address, AN_HOUR)


@posix_only
def test_ctrl_c_cancels_the_call():
    program = """if True:
        import signal, sys
        from xla_protos import profiles
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            profiles.capture(sys.argv[1], 3600)
        except KeyboardInterrupt:
            print("interrupted", flush=True)
            signal.pause()"""
    with (
        running(STALLING_SERVER) as server,
        running(program, server.stdout.readline().strip()) as client,
    ):
        assert server.stdout.readline() == "profiling\n"
        client.send_signal(signal.SIGINT)
        assert select.select([client.stdout], [], [], 50)[0], "the client hangs"
        assert client.stdout.readline() == "interrupted\n"
        assert server.stdout.readline() == "cancelled\n"


def test_no_proxy_variable_reroutes_the_call(serve, monkeypatch):
    address = serve(lambda request, context: ProfileResponse(xspace={"hostnames": ["direct"]}))
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))
        for name in ("grpc_proxy", "https_proxy", "http_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        assert profiles.capture(address).hostnames == ["direct"]


@pytest.mark.parametrize(
    ("address", "seconds"),
    [
        *((address, 1) for address in ["", "127.0.0.1", "9999", "127.0.0.1:0", "127.0.0.1:65536"]),
        ("http://127.0.0.1:9999", 1),
        *(("127.0.0.1:9999", seconds) for seconds in [0, -1, float("nan"), float("inf")]),
    ],
)
def test_bad_arguments_are_refused_before_any_connection(address, seconds, monkeypatch):
    monkeypatch.setattr(grpc, "insecure_channel", lambda *_: pytest.fail("it connected"))
    with pytest.raises(ValueError, match="expected"):
        profiles.capture(address, seconds)
