"""HLO text as a container: how to recognize it. `_hlo_text` parses it."""

import re
from itertools import pairwise

from xla_protos._codecs.transcoding import checked_text
from xla_protos._files.containers.foreign import COMMENTS
from xla_protos._files.reading import Source
from xla_protos._hlo_text import parsing
from xla_protos._schema.pool import Proto
from xla_protos.pb2.xla.service import hlo_pb2

_OPENING = COMMENTS + rb"(?:HloModule|ENTRY)\s"


def recognizes(source: Source) -> object:
    return re.match(_OPENING, source.data)


def peel(source: Source) -> Proto:
    text = checked_text(source.data)
    starts = [found.start() for found in re.finditer(r"(?m)^HloModule\s", text)][1:]
    spans = pairwise([0, *starts, len(text)])
    modules = [parsing.parse(text[start:end]) for start, end in spans]
    return modules[0] if len(modules) == 1 else hlo_pb2.HloModuleGroupProto(hlo_modules=modules)
