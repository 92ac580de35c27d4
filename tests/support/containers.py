"""Writers for the containers that the package only reads."""

import io
import pickle
import struct
import zlib

import cramjam

from support import delimited, samples, stray
from xla_protos import xla
from xla_protos._core.codecs.wire import varint
from xla_protos._files.containers.riegeli.highwayhash import highway_hash
from xla_protos.xla import cpu, gpu

BLOCK = 1 << 16
CODECS = {
    "\0": None,
    "s": cramjam.snappy.compress_raw,
    "b": lambda data: cramjam.brotli.compress(data, level=1),
    "z": cramjam.zstd.compress,
}
OPTIONS = xla.CompileOptionsProto(
    executable_build_options=xla.ExecutableBuildOptionsProto(num_replicas=1, num_partitions=1)
)


def sized(data):
    return varint(len(data)) + data


def chunk(records, codec="s"):
    """Returns a chunk's type, number of records, their size, and its data."""

    def packed(data):
        return varint(len(data)) + bytes(CODECS[codec](data)) if CODECS[codec] else data

    sizes, values = b"".join(varint(len(record)) for record in records), b"".join(records)
    return b"r", len(records), len(values), codec.encode() + sized(packed(sizes)) + packed(values)


def write_riegeli(stream, chunks, checksum=highway_hash):
    def hashed(data):
        return struct.pack("<Q", highway_hash(data)) + data

    def write(data):
        """Writes up to the next block's header, and returns the rest."""
        return data[stream.write(data[: -stream.tell() % BLOCK]) :]

    def block_header():
        if stream.tell() % BLOCK == 0:
            stream.write(hashed(struct.pack("<QQ", stream.tell() - start, 0)))

    stream.write(hashed(struct.pack("<QQ", 0, 64)))
    stream.write(hashed(struct.pack("<QQc15x", 0, highway_hash(b""), b"s")))
    for kind, count, size, data in chunks:
        start = stream.tell()
        fields = len(data), checksum(data), kind, count.to_bytes(7, "little"), size
        rest = memoryview(hashed(struct.pack("<QQc7sQ", *fields)) + data)
        while rest:
            block_header()
            rest = write(rest)
        while count < 2 * BLOCK and stream.tell() < start + count:  # A larger count is a lie.
            block_header()
            write(bytes(max(start + count - stream.tell(), 1)))


def riegeli(*chunks):
    write_riegeli(stream := io.BytesIO(), chunks)
    return stream.getvalue()


def manifest(type_name, steps):
    """A step is 0 to merge a record, or the number of the field that it is the value of."""
    override = xla.Record.FieldOverrideRecord
    records = [
        xla.Record(
            field_override_record=override(field_path=[override.FieldPathPart(field_number=step)])
        )
        if step
        else xla.Record(proto_merge_record=xla.Record.ProtoMergeRecord())
        for step in steps
    ]
    return xla.SplitProtoManifest(result_proto_type=type_name, records=records).encode_to_vec()


def split(type_name, records, codec="s"):
    """`records` are pairs of a step and its bytes. Each gets a chunk."""
    first = manifest(type_name, [step for step, _ in records])
    return riegeli(*(chunk([data], codec) for data in [first, *(data for _, data in records)]))


def dump(module, codec="s"):
    rest = module.clone()
    rest.proto.ClearField("computations")
    parts = [rest, *(xla.HloModuleProto(computations=[c]) for c in module.computations)]
    return split("xla.HloProto", [(0, delimited(1, p.encode_to_vec())) for p in parts], codec)


def with_config():
    config = xla.HloModuleConfigProto(seed=7)
    return xla.HloModuleProtoWithConfig(hlo_module=samples.module(), config=config)


def with_header(data, name="jit_f"):
    return sized(b"\x08\x04" + delimited(2, b"pjrt_ifrt") + delimited(7, name.encode())) + data


def with_flags(**flags):
    """Returns a module with its config, and compile options, which both have these flags."""
    holder, options = with_config(), OPTIONS.clone()
    holder.config.debug_options = xla.DebugOptions(**flags)
    options.executable_build_options.debug_options = xla.DebugOptions(**flags)
    return holder, options


def around(program, options=OPTIONS):
    return delimited(1, program) + delimited(2, options.encode_to_vec())


def cpu_executable(holder=None, options=OPTIONS):
    kind = cpu.CompilationResultProto.ObjFileKind.KERNELS
    result = cpu.CompilationResultProto(hlo_module=holder or with_config(), obj_files_kind=kind)
    return around(result.encode_to_vec(), options)


def gpu_program():
    rest = gpu.GpuExecutableProto(hlo_module_with_config=with_config()).encode_to_vec()
    return split("xla.gpu.GpuExecutableProto", [(3, b"ptx\n"), (4, b"\xffcubin"), (0, rest)])


def gpu_executable():
    records = [(1, gpu_program()), (0, delimited(2, OPTIONS.encode_to_vec()))]
    return with_header(split("xla.ExecutableAndOptionsProto", records, "\0"))


def tpu_executable(cores=1):
    rest = delimited(1, b"") + delimited(4, OPTIONS.encode_to_vec())
    pieces = [b"\x10\x01program", b"metadata"] * cores + [with_config().encode_to_vec(), rest]
    return with_header(b"".join(map(sized, pieces)))


def cache_entry(executable, seconds=3, compress=zlib.compress):
    return bytes(compress(seconds.to_bytes(4, "big") + executable))


def tensorflow_entry(executable):
    key = stray(1, 2**63) + stray(2, 7) + delimited(3, b"XLA_CPU_JIT") + delimited(4, b"prefix")
    unoptimized = samples.module()
    unoptimized.name = "unoptimized"
    return delimited(1, key) + delimited(2, unoptimized.encode_to_vec()) + delimited(3, executable)


def jax_pickle(*executables, protocol=4, beside=None):
    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return ("exec", value.tobytes()) if isinstance(value, memoryview) else None

    Pickler(stream := io.BytesIO(), protocol).dump([beside, *map(memoryview, executables)])
    return stream.getvalue()
