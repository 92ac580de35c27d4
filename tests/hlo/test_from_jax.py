from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from support import oracle, python
from support.oracle import jax

from xla_protos import ContentError, hlo, literals

X = np.ones(3, np.float32)


def test_lowered_and_compiled():
    lowered = jax.jit(lambda x: jax.numpy.sin(x) * 2).lower(X)
    before, after = hlo.from_jax(lowered), hlo.from_jax(lowered.compile())
    assert (before.message.schedule, before.instructions("fusion")) == (None, [])
    assert after.schedule(after.entry)
    for module in (before, after):
        assert len(module.instructions("sine")) == 1
        assert hlo.check(module) == []
    np.testing.assert_allclose(oracle.execute(before.message, X)[0][0], np.sin(X) * 2, rtol=1e-6)


def test_a_large_constant_is_whole(request):
    option = "jax_embedded_constants_max_bytes"  # Above this, a newer JAX makes it a parameter.
    if hasattr(jax.config, option):
        request.addfinalizer(partial(jax.config.update, option, getattr(jax.config, option)))
        jax.config.update(option, -1)
    table = np.random.default_rng(0).random(5000, np.float32)
    lowered = jax.jit(lambda x: table * x[0]).lower(X)
    for module in (hlo.from_jax(lowered), hlo.from_jax(lowered.compile())):
        constants = [literals.to_numpy(i.literal) for i in module.instructions("constant")]
        assert any(np.array_equal(constant, table) for constant in constants)


@pytest.mark.parametrize("wrong", [jax.jit(abs), jax.jit(abs).trace(X), "module.pb", None])
def test_anything_else_is_told_what_is_wanted(wrong):
    with pytest.raises(TypeError, match=rf"jax\.jit\(f\)\.lower.*got {type(wrong).__name__}"):
        hlo.from_jax(wrong)


def test_a_backend_that_gives_no_module():
    with pytest.raises(ContentError, match="0 HLO modules"):
        hlo.from_jax(SimpleNamespace(runtime_executable=lambda: None))


def test_it_imports_no_jax():
    python("-c", "import sys; from xla_protos.hlo import from_jax; assert 'jax' not in sys.modules")
