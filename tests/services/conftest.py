"""Servers that the tests start, and reach at 127.0.0.1 only."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

JAX_PROGRAM = """
import sys, threading, jax
jax.profiler.start_server(int(sys.argv[1]))
@jax.jit
def step(x):
    return jax.numpy.tanh(x @ x)
x = step(jax.numpy.ones((64, 64)))
ended = threading.Event()
threading.Thread(target=lambda: (sys.stdin.read(), ended.set())).start()
print("ready", flush=True)
while not ended.wait(0.01):
    step(x).block_until_ready()
"""


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def jax_server(tmp_path_factory):
    """Gives the address and the working folder of a JAX program that keeps computing."""
    pytest.importorskip("jax")
    folder = tmp_path_factory.mktemp("server")
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    command = [sys.executable, "-c", JAX_PROGRAM, str(port)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, text=True, **pipes) as program:
        try:
            assert program.stdout.readline() == "ready\n"
            yield f"127.0.0.1:{port}", folder
        finally:
            program.kill()


@pytest.fixture
def serve():
    """Gives a function that starts a server with the given `Profile` method."""
    import grpc

    from xla_protos.pb2.tsl.profiler.protobuf import profiler_service_pb2_grpc as service

    servers = []

    def serve(profile):
        servicer = service.ProfilerServiceServicer()
        servicer.Profile = profile
        server = grpc.server(ThreadPoolExecutor(4))
        service.add_ProfilerServiceServicer_to_server(servicer, server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        servers.append(server)
        return f"127.0.0.1:{port}"

    yield serve
    for server in servers:
        server.stop(0).wait()
