"""Names the files that sit beside XLA's protobufs but are none, and says what to use instead."""

import re

from xla_protos._files.evidence import Evidence
from xla_protos._schema.errors import DecodeError
from xla_protos._schema.pool import POOL, Descriptor

_GET_MODULE = "compiled.runtime_executable().hlo_modules()[0].as_serialized_hlo_module_proto()"
_EXECUTABLE = f"a serialized executable; for its module, save {_GET_MODULE}"
_LEAD = rb"(?:\xef\xbb\xbf)?(?>\s++|(?://|#)[^\n]*+)*+"
_OPENINGS = {
    _LEAD + rb"(?:HloModule\s|ENTRY\s)": (
        "HLO text, which is not protobuf; dump with --xla_dump_hlo_as_proto, or convert it with"
        " jaxlib's hlo_module_from_text(text).as_serialized_hlo_module_proto()"
    ),
    rb"ML\xefR|" + _LEAD + rb'(?:module\s*(?:[@{]|attributes)|func\.func\s|"builtin\.module")': (
        "MLIR, which is not protobuf; dump with --xla_dump_hlo_as_proto, or save"
        ' lowered.compiler_ir("hlo").as_serialized_hlo_module_proto()'
    ),
    rb"BufferAssignment:|allocation \d+: |Total bytes(?: used)?: |Memory Space: ": (
        "one of XLA's reports for people, which is not protobuf; --xla_dump_hlo_as_proto writes"
        " the same facts into the .hlo.pb file"
    ),
    rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f": (
        "a riegeli file; dump with --xla_dump_hlo_as_proto and without --xla_dump_hlo_as_riegeli,"
        " or for a profile use the .xplane.pb that jax.profiler.trace writes"
    ),
    rb"(?s:.{1,16})\x12\tpjrt_ifrt": _EXECUTABLE,
    rb"\x80[\x02-\x05][\x95(\]}cX\x8c]": (
        "a pickle, such as JAX's serialized executable, and is never unpickled here; for a"
        f" compiled module, save {_GET_MODULE}"
    ),
    rb"\x28\xb5\x2f\xfd|\x78\x9c": (
        "zstd or zlib data, such as a serialized executable in JAX's compilation cache; only gzip"
        " and xz are read, and --xla_dump_hlo_as_proto writes the modules"
    ),
    rb"PK\x03\x04|BZh[1-9]|(?s:.{257})ustar": "a zip, bzip2 or tar archive; unpack it first",
    rb"\xff\xfe|\xfe\xff": "UTF-16 text; save it as UTF-8",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the file with `git lfs pull`",
}


def refuse_foreign(data: bytes, given: Descriptor | None) -> None:
    for opening, what in _OPENINGS.items():
        if re.match(opening, data):
            raise DecodeError(f"it is {what}")
    old = Evidence(POOL.FindMessageTypeByName("xla.ExecutableAndOptionsProto"), data)
    marks = {
        "ExecutableAndOptionsProto.serialized_executable",
        "ExecutableBuildOptionsProto.num_replicas",
    }
    if given is not old.descriptor and old.is_plausible and marks <= old.known:
        raise DecodeError(f"it is {_EXECUTABLE}")
