"""Five dissimilar JAX programs, each of which grows with its number of layers.

`python -m benchmarks.programs NAME MEGABYTES FILE` writes one as an HloProto of about that size.
If the file's name has "compiled" in it, the program is compiled, and its executable and its riegeli
dump, where XLA can write one, go beside it. This runs in a process of its own, because the
measurements fork, which is unsafe once JAX has started.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xla_protos import xla

_array: Any = jax.ShapeDtypeStruct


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
    """Spectral steps with random constants."""
    random = np.random.default_rng(1)

    def run(u: Any) -> Any:
        for _ in range(layers):
            u = jnp.fft.ifft(jnp.fft.fft(u) * random.normal(size=24).astype("float32")).real
            u = u.at[random.integers(0, 24, 5)].add(lax.top_k(u, 5)[0])
            u = jnp.concatenate([u[7:], u[:7]]) - random.normal() * jnp.sin(u)
        return u

    return jax.jit(run).lower(_array((24,), "float32"))


def experts(layers: int) -> Any:
    """The gradient of routed experts inside scans, at random sizes. Nothing was tuned on this."""
    random = np.random.default_rng(2)
    sizes = [(int(random.integers(2, 9)), int(random.integers(4, 99))) for _ in range(layers)]

    def loss(weights: Any, tokens: Any) -> Any:
        for router, bank in weights:

            def step(state: Any, token: Any, router: Any = router, bank: Any = bank) -> Any:
                gates = jax.nn.softmax((token + state) @ router)
                chosen = jnp.argsort(gates)[-2:]
                hidden = jax.nn.silu(jnp.einsum("d,kdh->kh", token, bank[chosen]))
                mixed = gates[chosen] @ jnp.einsum("kh,kdh->kd", hidden, bank[chosen])
                return jnp.where(mixed > 0, state, mixed), mixed

            tokens = tokens + lax.scan(step, tokens[0], tokens)[1]
        return jnp.cumsum(tokens, 0).sum()

    weights = [(_array((12, n), "float32"), _array((n, 12, h), "float32")) for n, h in sizes]
    return jax.jit(jax.grad(loss)).lower(weights, _array((7, 12), "float32"))


def _write_lowered(lowered: Any, path: Path) -> None:
    data = lowered.compiler_ir("hlo").as_serialized_hlo_module_proto()
    path.write_bytes(xla.HloProto(hlo_module=xla.HloModuleProto.decode(data)).encode_to_vec())


def _write_compiled(lowered: Any, path: Path) -> None:
    with tempfile.TemporaryDirectory() as dump:
        # The machine code is never run, so none of the time goes into optimizing it.
        options = {"xla_dump_to": dump, "xla_backend_optimization_level": 0}
        options |= {"xla_dump_hlo_as_proto": True, "xla_embed_ir_in_executable": False}
        options |= {"xla_dump_hlo_as_riegeli": True} if jax.__version_info__ >= (0, 11) else {}
        executable = lowered.compile(options).runtime_executable()
        path.with_suffix(".executable").write_bytes(
            executable.client.serialize_executable(executable)
        )
        for ending, target in [("hlo.pb", path), ("riegeli", path.with_suffix(".riegeli"))]:
            for found in Path(dump).glob(f"*after_optimizations.{ending}"):
                shutil.move(found, target)


def _profile(megabytes: float) -> bytes:
    run, x = sharded(3).compile(), np.ones((16, 16), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            for _ in range(max(int(megabytes * 8), 1)):
                run(x).block_until_ready()
        return next(Path(folder).rglob("*.xplane.pb")).read_bytes()


def make(name: str, megabytes: float, path: Path) -> None:
    if name == "profile":
        path.write_bytes(_profile(megabytes))
        return
    program = {f.__name__: f for f in (transformer, convnet, sharded, solver, experts)}[name]
    write = _write_compiled if "compiled" in path.name else _write_lowered
    with tempfile.TemporaryDirectory() as scratch:
        trial, layers = Path(scratch, path.name), 2 if megabytes < 1 else 10
        write(program(layers), trial)
        write(program(max(round(layers * megabytes * 1e6 / trial.stat().st_size), 1)), path)


if __name__ == "__main__":
    make(sys.argv[1], float(sys.argv[2]), Path(sys.argv[3]))
