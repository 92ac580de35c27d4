"""Reads `M.debug_options`, which looks like text format but has its strings exactly as typed.

`save` writes true text format under that suffix. XLA lists the options in the order of their
declaration and `save` by number, which tells the two apart where the strings themselves don't.
"""

import re
from itertools import pairwise

from xla_protos._schema.pool import POOL

_OPTION = rb"(?:xla|legacy)_\w++"
_END = rb'"(?=[ \t]*+[,;]?[ \t]*+(?:[#\r\n]|\Z|' + _OPTION + rb"\s*+[:{]))"
_LINE = rb"(?<![^\r\n])(?:\xef\xbb\xbf)?"
# Strings inside a nested message are indented, and XLA does escape those.
_START = rb"(" + _LINE + _OPTION + rb':[ \t]*+)"'
_AS_TYPED = _START + rb"((?:(?![\r\n]" + _OPTION + rb":)(?s:.))*?)" + _END
_NOT_AS_SAVED = _START + rb"""(?!(?:[^"\\\n]|\\["'\\nrt]|\\[0-3][0-7]{2})*+""" + _END + rb")"


def as_text_format(data: bytes) -> bytes:
    """Returns the file with its strings escaped, unless they are already."""
    if re.search(_NOT_AS_SAVED, data) or _is_in_declared_order(data):
        return re.sub(_AS_TYPED, _escaped, data)
    return data


def _is_in_declared_order(data: bytes) -> bool:
    """Counts the steps back in each order, as someone may have added a line by hand."""
    by_name = POOL.FindMessageTypeByName("xla.DebugOptions").fields_by_name
    names = (name.decode() for name in re.findall(_LINE + rb"(\w++)", data))
    steps = list(pairwise(by_name[name] for name in names if name in by_name))
    return sum(a.index > b.index for a, b in steps) < sum(a.number > b.number for a, b in steps)


def _escaped(match: re.Match[bytes]) -> bytes:
    value = re.sub(rb'[\\"]', rb"\\\g<0>", match[2])
    # A string goes on in the next line, so that errors keep their line numbers.
    return b'%s"%s"' % (match[1], re.sub(rb"\r\n?|\n", rb'\\n"\n"', value))
