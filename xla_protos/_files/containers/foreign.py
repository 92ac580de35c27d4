"""Names the files that sit beside XLA's protobufs but are none, and says what to use instead."""

import re
from collections.abc import Callable

from xla_protos._files.reading import Source

COMMENTS = rb"(?:\xef\xbb\xbf)?(?>\s++|(?://|#)[^\n]*+|/\*(?s:.*?)\*/)*+"
# In text format, too, a field may be named `module`. What follows it there has no dot.
_MLIR = rb'module\s*(?:@|attributes|\{\s*(?:\w+\.|["%/]))|func\.func\s|"builtin\.module"'

FORMATS = {
    rb"ML\xefR|" + COMMENTS + rb"(?:" + _MLIR + rb")": (
        "MLIR, which is not protobuf",
        "dump with --xla_dump_hlo_as_proto, or save"
        ' lowered.compiler_ir("hlo").as_serialized_hlo_module_proto()',
    ),
    rb"BufferAssignment:|allocation \d+: |Total bytes(?: used)?: |Memory Space: ": (
        "one of XLA's reports for people, which is not protobuf",
        "--xla_dump_hlo_as_proto writes the same facts into the .hlo.pb file",
    ),
    rb"PK\x03\x04|BZh[1-9]|(?s:.{257})ustar[\0 ]": (
        "a zip, bzip2 or tar archive",
        "unpack it first",
    ),
    rb"\xff\xfe|\xfe\xff": ("UTF-16 text", "save it as UTF-8"),
    rb"version https://git-lfs": ("a Git LFS pointer", "fetch the file with `git lfs pull`"),
}


def starting(opening: bytes) -> Callable[[Source], object]:
    return lambda source: re.match(opening, source.data) and not source.could_be_message
