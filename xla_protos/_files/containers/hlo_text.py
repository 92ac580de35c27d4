"""HLO text as a container: how to recognize it. `_hlo_text` parses it."""

import re

from xla_protos._files.containers.foreign import COMMENTS
from xla_protos._files.reading import Source
from xla_protos._hlo_text import parsing
from xla_protos._schema.pool import Proto

_OPENING = COMMENTS + rb"(?:HloModule|ENTRY)\s"


def recognizes(source: Source) -> object:
    return re.match(_OPENING, source.data)


def peel(source: Source) -> Proto:
    return parsing.parse(source.data)
