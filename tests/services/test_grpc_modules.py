"""The generated gRPC modules, and the extra that they are behind."""

from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import pytest
from google.protobuf.message_factory import GetMessageClass
from support import python

from codegen.names import pb2_module
from xla_protos._core.schema.pool import FILES

SERVICES = [service for file in FILES for service in file.services_by_name.values()]


def test_the_schema_has_xlas_services():
    assert {service.full_name for service in SERVICES} >= {
        "tensorflow.CoordinationService",
        "tensorflow.ProfileAnalysis",
        "tensorflow.ProfilerService",
        "xla.coordination.CoordinationService",
    }


@pytest.mark.parametrize("service", SERVICES, ids=lambda service: service.full_name)
def test_each_method_reaches_its_servicer_with_our_classes(service):
    grpc = pytest.importorskip("grpc")
    module = import_module(f"{pb2_module(service.file.name)}_grpc")
    servicer = getattr(module, f"{service.name}Servicer")()
    received = []
    for method in service.methods:
        response = GetMessageClass(method.output_type)()
        setattr(servicer, method.name, lambda request, _, r=response: received.append(request) or r)
    server = grpc.server(ThreadPoolExecutor(1))
    getattr(module, f"add_{service.name}Servicer_to_server")(servicer, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
            stub = getattr(module, f"{service.name}Stub")(channel)
            for method in service.methods:
                response = getattr(stub, method.name)(GetMessageClass(method.input_type)())
                assert received.pop().DESCRIPTOR is method.input_type
                assert response.DESCRIPTOR is method.output_type
    finally:
        server.stop(0).wait()


@pytest.mark.parametrize(
    "use",
    [
        "profiles.capture('127.0.0.1:9999')",
        "import xla_protos.pb2.tsl.profiler.protobuf.profiler_service_pb2_grpc",
    ],
)
def test_only_the_services_need_grpcio_and_they_name_the_extra(use):
    program = f"""if True:
        import sys
        sys.modules["grpc"] = None
        from xla_protos import _cli, hlo, profiles
        print(profiles.capture.__name__, hlo.Module.__name__)
        {use}"""
    done = python("-c", program, check=False)
    assert done.stdout == "capture Module\n"
    assert "MissingExtraError" in done.stderr
    assert "xla-protos[grpc]" in done.stderr
