"""Compression, limits, pipes, and what is refused by name."""

import gzip
import io
import lzma
import os
import pickle
import random
import sys
import tarfile
import threading
import time
import zlib

import cramjam
import pytest
from support import containers, python, samples

from xla_protos import DecodeError, MissingExtraError, executables, hlo, load, xla
from xla_protos._core.codecs.wire import varint
from xla_protos._files import compression

HLO = samples.hlo_proto()
DATA = HLO.encode_to_vec()


def zstd_with_no_size(data):
    compressor = cramjam.zstd.Compressor()
    compressor.compress(data)
    return bytes(compressor.finish())


COMPRESS = {
    "gzip": gzip.compress,
    "xz": lzma.compress,
    "zlib": zlib.compress,
    "zstd": lambda data: bytes(cramjam.zstd.compress(data)),
    "zstd stream": zstd_with_no_size,
}
each_compression = pytest.mark.parametrize("name", COMPRESS)
linux = pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_AS")


@each_compression
def test_streams_that_follow_each_other_are_joined(file, name):
    assert load(file(COMPRESS[name](DATA[:50]) + COMPRESS[name](DATA[50:]))) == HLO


@each_compression
@pytest.mark.parametrize("padding", [bytes(4), bytes(200_000)], ids=len)
def test_padding_hides_no_stream(file, name, padding):
    first, second = COMPRESS[name](DATA[:50]), COMPRESS[name](DATA[50:])
    assert load(file(first + padding + second + padding)) == HLO


@each_compression
def test_what_is_cut_or_left_over_is_refused(file, name):
    whole, kind = COMPRESS[name](DATA), name.split()[0]
    for tail in (b"some more bytes", b"!" + whole[1:], bytes(4) + b"!" + whole[1:]):
        with pytest.raises(DecodeError, match=f"data: its {kind} data .*other bytes follow"):
            load(file(whole + tail))
    for cut in (whole[:-1], whole[: len(whole) // 2], whole + whole[:-1], whole + whole[:1]):
        with pytest.raises(DecodeError, match=f"data: its {kind} data is cut short"):
            load(file(cut))


def test_a_wrong_checksum_and_an_empty_stream_are_refused(file):
    with pytest.raises(DecodeError, match="gzip data is corrupt"):
        load(file(gzip.compress(DATA)[:-8] + bytes(8)))
    with pytest.raises(DecodeError, match="it is empty"):
        load(file(gzip.compress(b"")))


@each_compression
@pytest.mark.parametrize("size", [2**20, 3 * 2**20 + 1])
def test_large_content_is_read_whole(file, monkeypatch, name, size):
    monkeypatch.setattr(compression, "_MAX_UNMEASURED_BYTES", 2**21)
    literal = xla.LiteralProto(u8s=random.Random(0).randbytes(100_000).ljust(size - 4, b"x"))
    assert load(file(COMPRESS[name](literal.encode_to_vec())), xla.LiteralProto) == literal


@pytest.mark.parametrize("compress", [bytes, *COMPRESS.values()])
def test_max_bytes_counts_the_decompressed_size(file, compress):
    message = xla.HloProto(hlo_module=samples.module())
    message.hlo_module.name = "long" * 500
    size = len(data := message.encode_to_vec())
    path = file(compress(data))
    assert load(path, max_bytes=size) == message
    with pytest.raises(DecodeError, match=f"larger than the limit of {size - 1:,} .*max_bytes="):
        load(path, max_bytes=size - 1)


def test_max_bytes_covers_all_layers_together(file):
    inner = gzip.compress(DATA)
    path, size = file(lzma.compress(inner)), len(inner) + len(DATA)
    assert load(path, max_bytes=size) == HLO
    for reader in (load, hlo.load, lambda path, **limit: hlo.instruction_table(path, [], **limit)):
        with pytest.raises(DecodeError, match="larger than the limit"):
            reader(path, max_bytes=size - 1)


@linux
def test_an_oversized_file_is_refused_under_a_memory_cap(file):
    sparse = file(b"", "sparse")
    os.truncate(sparse, 2**31 + 1)
    _, count, _, data = containers.chunk([b"x"])
    paths = [
        sparse,
        file(containers.riegeli((b"r", count, 2**40, data)), "riegeli"),
        file(gzip.compress(bytes(2**24)) * 33, "gzip"),
    ]
    script = """
import resource, sys, xla_protos
resource.setrlimit(resource.RLIMIT_AS, (2**29, 2**29))
for path in sys.argv[1:]:
    try:
        xla_protos.load(path, max_bytes=2**29 if path.endswith("gzip") else 2**31)
    except xla_protos.DecodeError as error:
        print(error)
"""
    out = python("-c", script, *paths).stdout
    assert (out.count("larger than the limit"), out.count("limit of 2 GiB")) == (3, 2)


def zstd_frame(declared):
    """One segment that declares its size, and then holds five bytes."""
    return b"\x28\xb5\x2f\xfd\xa0" + declared.to_bytes(4, "little") + b"\x29\0\0hello"


def declaring(size, codec):
    """A riegeli file whose one record declares `size` bytes at every level."""
    compress = containers.CODECS[codec]
    sizes = varint(len(varint(size))) + bytes(compress(varint(size)))
    values = {
        "s": varint(size) + b"\x10hello",
        "b": bytes(compress(b"hello")),
        "z": zstd_frame(size),
    }
    data = codec.encode() + containers.sized(sizes) + varint(size) + values[codec]
    return containers.riegeli((b"r", 1, size, data))


@linux
@pytest.mark.parametrize("is_capped", [False, True])
def test_memory_follows_what_a_file_holds_and_not_what_it_declares(file, is_capped):
    contents = [zstd_frame(2 * 10**9), zstd_frame(10**8)]
    contents += [declaring(2 * 10**9, codec) for codec in "sbz"]
    script = f"""
import re, resource, sys, pytest, xla_protos
if {is_capped}:
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
for path in sys.argv[1:]:
    with pytest.raises(xla_protos.DecodeError, match="zstd|chunk|snappy"):
        xla_protos.load(path)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    paths = [file(data, f"file{index}") for index, data in enumerate(contents)]
    assert int(python("-c", script, *paths).stdout) < 100_000  # KiB


@pytest.mark.parametrize("codec", "sbz")
def test_a_chunk_that_holds_more_than_it_declares(file, codec):
    kind, count, size, data = containers.chunk([bytes(100)], codec)
    start = 2 + data[1]
    assert data[start] == size
    data = data[:start] + bytes([size - 1]) + data[start + 1 :]
    with pytest.raises(DecodeError, match="riegeli data is damaged"):
        load(file(containers.riegeli((kind, count, size - 1, data))))


def test_layers_nest_eight_deep(file):
    data = DATA
    for _ in range(8):
        data = gzip.compress(data)
    assert load(file(data)) == HLO
    with pytest.raises(DecodeError, match="more than 8 deep"):
        load(file(gzip.compress(data)))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("compress", [bytes, gzip.compress, lzma.compress])
def test_a_slow_pipe_is_read_whole(tmp_path, compress):
    def write():
        with (tmp_path / "pipe").open("wb", buffering=0) as pipe:
            pipe.write(compress(DATA)[:1])
            time.sleep(0.05)
            pipe.write(compress(DATA)[1:])

    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=write, daemon=True).start()
    assert load(tmp_path / "pipe") == HLO


def tar():
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("m.hlo.pb"))
    return stream.getvalue()


@pytest.mark.parametrize(
    ("data", "advice"),
    [
        ('#loc1 = loc("x")\nmodule @jit_f attributes {} {}', "MLIR.*compiler_ir"),
        ("module {\n func.func @main() {}\n}", "MLIR"),
        (b"ML\xefR\x0d\x00", "MLIR"),
        ("BufferAssignment:\nallocation 0: size 4", "reports for people"),
        (pickle.dumps(os.getcwd), "pickle with no JAX executable.*never unpickled"),
        ("seed: 1".encode("utf-16"), "UTF-16.*save it as UTF-8"),
        (gzip.compress(tar()), "archive; unpack it"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=lambda value: value[:10] if isinstance(value, str) else "bytes",
)
@pytest.mark.parametrize("cls", [None, xla.HloProto])
def test_other_formats_are_refused_by_name(file, data, advice, cls):
    with pytest.raises(DecodeError, match=f"m.hlo.pb: it is .*{advice}"):
        load(file(data, "m.hlo.pb"), cls)


@pytest.mark.parametrize("start", [b"\x78\x01", b"\x78\x9c\x01", b"\x80\x04\x01", b"\x80\x02\x01"])
def test_a_message_that_starts_like_a_container_is_a_message(file, start):
    data = start + xla.DebugOptions(xla_dump_to="/tmp", xla_dump_hlo_as_text=True).encode_to_vec()
    assert load(file(data), xla.DebugOptions) == xla.DebugOptions.decode(data)


def test_only_zstd_and_compressed_riegeli_need_the_extra(file, monkeypatch):
    zstd, snappy = COMPRESS["zstd"](DATA), containers.dump(samples.module())
    for library in ("cramjam", "backports.zstd", "compression.zstd"):
        monkeypatch.setitem(sys.modules, library, None)
    for data in (zstd, snappy):
        with pytest.raises(MissingExtraError, match=r'pip install "xla-protos\[containers\]"'):
            load(file(data))
    assert executables.loads(containers.cache_entry(containers.cpu_executable())).backend == "cpu"
