import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def samples():
    corpus = os.environ.get("XLA_PROTOS_CORPUS") or pytest.skip("XLA_PROTOS_CORPUS is not set")
    return Path(corpus).parent / "samples"
