"""Files as the installed jaxlib writes them."""

import ml_dtypes
import numpy as np
import pytest
from support import oracle

import xla_protos
from xla_protos import DecodeError, hlo, literals, xla

PATTERN = r"jit_\w+|\bcse\b"
ARGUMENTS = """[np.array([1, 0, 1] * 3, bool), np.arange(-4, 5).astype(ml_dtypes.int4),
    np.arange(-3, 3, dtype=np.int32).reshape(2, 3), np.array([0.5, -1j], np.complex64)]"""


def test_every_file_in_a_dump_loads(tmp_path):
    flags = "--xla_dump_hlo_as_proto --xla_dump_hlo_as_text --xla_dump_hlo_snapshots"
    flags += f" --xla_dump_compress_protos --xla_dump_hlo_pipeline_re={PATTERN}"
    oracle.dump(tmp_path, flags, "jax.jit(abs)(np.ones(3))")
    types = set()
    for path in tmp_path.rglob("*.*"):
        if path.suffix in (".pb", ".gz", ".debug_options"):
            types.add(type(xla_protos.load(path)))
        elif path.name.endswith("optimizations.txt"):
            assert xla_protos.load(path).name.startswith("jit_")
    assert {xla.HloProto, xla.HloSnapshot} <= types
    for path in tmp_path.glob("*.debug_options"):
        assert xla_protos.load(path).xla_dump_hlo_pipeline_re == PATTERN


@pytest.fixture(scope="module")
def framed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("framed")
    flags = "--xla_dump_hlo_as_proto --xla_dump_hlo_unoptimized_snapshots"
    oracle.dump(folder, flags, f"jax.jit(lambda *a: a, keep_unused=True)(*{ARGUMENTS})")
    return max(folder.glob("*lambda*unoptimized_snapshot.pb"))


@oracle.needs(0, 10, 2)
def test_a_framed_snapshot_gets_its_arguments(framed):
    snapshot = xla_protos.load(framed, xla.HloUnoptimizedSnapshot)
    (partition,) = snapshot.partitions
    expected = eval(ARGUMENTS, {"np": np, "ml_dtypes": ml_dtypes})
    for literal, array in zip(partition.arguments, expected, strict=True):
        actual = literals.to_numpy(literal)
        assert (actual.dtype, actual.tolist()) == (array.dtype, array.tolist())
    assert not partition.arguments_descriptors
    assert hlo.instruction_table(framed, ["name"])["name"] == [
        i.name for i in hlo.load(framed).instructions()
    ]


@oracle.needs(0, 10, 2)
def test_a_damaged_framed_snapshot_is_refused(framed, tmp_path):
    data, path = framed.read_bytes(), tmp_path / framed.name
    for damaged, cause in [
        (data[:-1], r"arguments\[3\]: it is cut short"),
        (data[:300], "cut short"),
        (data + b"\0", "1 bytes follow"),
    ]:
        path.write_bytes(damaged)
        with pytest.raises(DecodeError, match=cause):
            xla_protos.load(path)
    with pytest.raises(DecodeError, match="but a xla.HloUnopt"):
        xla_protos.load(framed, xla.HloProto)
