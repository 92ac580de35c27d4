"""Damages each container, also behind its checksums. Run as a program, it takes the rounds."""

import gzip
import lzma
import pickle
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

import cramjam
import pytest
from support import CHECKOUT, containers, python, samples

import xla_protos
from xla_protos import executables, hlo
from xla_protos.tensorflow import profiler

MODULE = samples.module().encode_to_vec()
PLANE = 'planes { name: "p" lines { timestamp_ns: 9 events { metadata_id: 1 stats {} } } }'
SPACE = profiler.XSpace.from_text(PLANE).encode_to_vec()
CPU, GPU, TPU = (
    containers.cpu_executable(),
    containers.gpu_executable(),
    containers.tpu_executable(),
)


def damaged(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(rng.choice([min(16, len(data)), len(data)]) + 1)
        new = rng.choice([rng.randbytes(1), rng.randbytes(2), b"", b"\xff" * 7 + b"\x7f"])
        data[at : at + rng.choice([len(new)] * 6 + [0, 1, len(data)])] = new
    return bytes(data)


def case(rng):
    def maybe(data):
        return damaged(rng, data) if rng.random() < 0.25 else data

    def chunk(records):
        kind, count, size, data = containers.chunk(records, rng.choice(list(containers.CODECS)))
        odd = rng.random() < 0.2 and rng.getrandbits(rng.choice([3, 16, 26, 55]))
        return kind, *rng.choice([(odd or count, size), (count, odd or size)]), maybe(data)

    manifest = containers.manifest("xla.HloModuleProto", [0, 1])
    records = rng.choice([[manifest, MODULE, b"name"], [SPACE, SPACE]])
    riegeli = containers.riegeli(chunk(list(map(maybe, records))))
    data = rng.choice([CPU, GPU, TPU, riegeli, riegeli, riegeli])
    for _ in range(rng.randrange(3)):
        data = rng.choice(
            [
                containers.cache_entry,
                lambda data: containers.cache_entry(data, 1, cramjam.zstd.compress),
                containers.jax_pickle,
                containers.around,
                pickle.dumps,
                gzip.compress,
                lambda data: lzma.compress(data, preset=0),
            ]
        )(maybe(data))
    return maybe(data)


def fuzz(rounds, path):
    outcomes = Counter()
    for seed in range(rounds):
        rng = random.Random(seed)
        path.write_bytes(case(rng))
        reader = rng.choice([xla_protos.load, hlo.load, executables.load])
        try:
            reader(path, max_bytes=2**26, verify=rng.random() < 0.5)
            outcomes["opened"] += 1
        except xla_protos.Error as error:
            outcomes["refused" if str(error).isprintable() else f"seed {seed}"] += 1
    return outcomes


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_AS")
def test_damage_ends_in_a_result_or_an_error_of_ours():
    caps = "r.setrlimit(r.RLIMIT_AS, (2**30,) * 2); r.setrlimit(r.RLIMIT_CPU, (120,) * 2)"
    run = f"runpy.run_path({__file__!r}, run_name='__main__')"
    script = f"import resource as r, runpy; {caps}; {run}"
    done = python("-W", "error", "-c", script, 1000, cwd=CHECKOUT / "tests")
    counts = dict(line.rsplit(maxsplit=1) for line in done.stdout.splitlines())
    assert counts.keys() == {"opened", "refused"}
    assert min(map(int, counts.values())) > 100


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for outcome, count in fuzz(int(sys.argv[1]), Path(folder, "data")).items():
            print(outcome, count)
