import os
import sys

from hypothesis import HealthCheck, settings

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"
os.environ["JAX_PLATFORMS"] = "cpu"

_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("standard", max_examples=100, derandomize=True, **_COMMON)
settings.register_profile("thorough", max_examples=3000, **_COMMON)
settings.load_profile("standard")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run only quick tests that need no JAX")


def pytest_configure(config):
    if config.option.quick:
        sys.modules.update(jax=None, jaxlib=None)  # Tests that need them then skip themselves.
        chosen = f" and ({config.option.markexpr})" if config.option.markexpr else ""
        config.option.markexpr = f"not (install or big or slow){chosen}"
