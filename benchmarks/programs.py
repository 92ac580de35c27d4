"""Unlike JAX programs, each of which grows with a number of layers.

`python -m benchmarks.programs NAME MEGABYTES FILE` writes one as an HloProto of about that size.
JAX runs only in that process, as the measurements fork.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_protos import xla

_array: Any = jax.ShapeDtypeStruct
# Compiling more than this takes minutes, so larger modules are as lowered.
_LARGEST_COMPILED = 1


def transformer(layers: int) -> Any:
    """The gradient of identical layers: few distinct shapes."""

    def normalize(x: Any) -> Any:
        return (x - x.mean(-1, keepdims=True)) * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)

    def loss(weights: Any, x: Any) -> Any:
        for number, layer in enumerate(weights):
            with jax.named_scope(f"layer{number}"):
                q, k, v = jnp.einsum("bsd,tdhe->tbshe", normalize(x), layer["qkv"])
                scores = jax.nn.softmax(jnp.einsum("bshe,bthe->bhst", q, k) / 4)
                x = x + jnp.einsum("bhst,bthe->bshe", scores, v).reshape(x.shape)
                x = x + jax.nn.gelu(normalize(x) @ layer["up"]) @ layer["up"].T
        return x.sum()

    layer = {"qkv": _array((3, 64, 4, 16), "float32"), "up": _array((64, 256), "float32")}
    return jax.jit(jax.grad(loss)).lower([layer] * layers, _array((2, 32, 64), "float32"))


def convnet(layers: int) -> Any:
    """The gradient of convolutions, whose shapes differ from layer to layer."""
    channels = np.random.default_rng(0).integers(3, 999, layers + 1).tolist()

    def loss(kernels: Any, x: Any) -> Any:
        for number, kernel in enumerate(kernels):
            with jax.named_scope(f"conv{number}"):
                x = lax.conv(x, kernel, (1, 1), "SAME")
                x = lax.max(x - x.mean((0, 2, 3), keepdims=True), 0.0)
                grow = (0, 1 if x.shape[2 + number % 2] < 40 else -33, 0)
                x = lax.pad(
                    x, 0.0, [(0, 0, 0)] * (2 + number % 2) + [grow] + [(0, 0, 0)] * (1 - number % 2)
                )
        return x.sum()

    kernels = [_array((channels[n + 1], channels[n], 3, 3), "float32") for n in range(layers)]
    return jax.jit(jax.grad(loss)).lower(kernels, _array((2, channels[0], 8, 9), "float32"))


def sharded(layers: int) -> Any:
    """Loops and branches on 8 devices: many small computations, with shardings."""
    mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 4)), ("x", "y"))
    spec: Any = jax.sharding.PartitionSpec
    splits = [jax.sharding.NamedSharding(mesh, spec(*axes)) for axes in ("xy", "yx", "x", "y")]

    def run(x: Any) -> Any:
        for number in range(layers):

            def step(index: Any, y: Any, number: int = number) -> Any:
                y = lax.with_sharding_constraint(y @ y.T, splits[number % 4])
                return lax.cond(y.sum() > index, lambda: jnp.tanh(y) + number, lambda: y * 0.5)

            x = lax.fori_loop(0, 2 + number % 5, step, x)
        return x

    return jax.jit(run).lower(_array((16, 16), "float32", sharding=splits[0]))


def solver(layers: int) -> Any:
    """Spectral steps with random constants. Nothing was tuned on this one."""
    random = np.random.default_rng(1)

    def run(u: Any) -> Any:
        for _ in range(layers):
            u = jnp.fft.ifft(jnp.fft.fft(u) * random.normal(size=24).astype("float32")).real
            u = u.at[random.integers(0, 24, 5)].add(lax.top_k(u, 5)[0])
            u = jnp.concatenate([u[7:], u[:7]]) - random.normal() * jnp.sin(u)
        return u

    return jax.jit(run).lower(_array((24,), "float32"))


def _module(program: Callable[[int], Any], layers: int, megabytes: float) -> bytes:
    lowered = program(layers)
    if megabytes <= _LARGEST_COMPILED:
        module = lowered.compile().runtime_executable().hlo_modules()[0]
    else:
        module = lowered.compiler_ir("hlo")
    decoded = xla.HloModuleProto.decode(module.as_serialized_hlo_module_proto())
    return xla.HloProto(hlo_module=decoded).encode_to_vec()


def _profile(megabytes: float) -> bytes:
    run, x = sharded(3).compile(), np.ones((16, 16), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            for _ in range(max(int(megabytes * 8), 1)):
                run(x).block_until_ready()
        return next(Path(folder).rglob("*.xplane.pb")).read_bytes()


def make(name: str, megabytes: float) -> bytes:
    if name == "profile":
        return _profile(megabytes)
    program = {f.__name__: f for f in (transformer, convnet, sharded, solver)}[name]
    trial = 2 if megabytes <= _LARGEST_COMPILED else 20
    layers = round(trial * megabytes * 1e6 / len(_module(program, trial, megabytes)))
    return _module(program, max(layers, 1), megabytes)


if __name__ == "__main__":
    Path(sys.argv[3]).write_bytes(make(sys.argv[1], float(sys.argv[2])))
