"""Imports JAX, or says why the installed one won't do."""

from typing import Any

from xla_protos._core.schema.errors import MissingExtraError

_FIRST_WITH_HOOK = (0, 10, 2)


def import_jax(purpose: str) -> Any:
    """Returns the package `jax`, with the submodules that this folder uses."""
    needs = f"{purpose} needs JAX {'.'.join(map(str, _FIRST_WITH_HOOK))} or later"
    remedy = "run pip install --upgrade jax"
    try:
        import jax
    except ModuleNotFoundError as error:
        raise MissingExtraError(f"{needs}, but {error.name} is not installed", remedy) from error
    if jax.__version_info__ < _FIRST_WITH_HOOK:
        raise MissingExtraError(f"{needs}, but {jax.__version__} is installed", remedy)
    import jax.experimental.compilation_cache.compilation_cache
    import jax.extend.backend
    import jax.extend.xla

    return jax
