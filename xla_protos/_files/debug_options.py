"""Reads `M.debug_options`, which looks like text format but has its strings exactly as typed.

`save` writes true text format under that suffix. XLA lists the options in the order of their
declaration and `save` by number, which tells the two apart where the strings themselves don't.
"""

import re
from itertools import pairwise

from xla_protos._core.schema.pool import POOL

_OPTION = rb"(?:xla|legacy)_\w++"
# A quote ends a string only at the end of a line, or before a comment or another option.
_STRING_END = rb'"(?=[ \t]*+[,;]?[ \t]*+(?:[#\r\n]|\Z|' + _OPTION + rb"\s*+[:{]))"
_LINE_START = rb"(?<![^\r\n])(?:\xef\xbb\xbf)?"
# Strings inside a nested message are indented, and XLA does escape those.
_STRING_START = rb"(" + _LINE_START + _OPTION + rb':[ \t]*+)"'
_RAW_STRING = _STRING_START + rb"((?:(?![\r\n]" + _OPTION + rb":)(?s:.))*?)" + _STRING_END
# A string with a quote, a line break or an escape that `save` would not have written.
_INVALID_STRING = (
    _STRING_START + rb"""(?!(?:[^"\\\n]|\\["'\\nrt]|\\[0-3][0-7]{2})*+""" + _STRING_END + rb")"
)


def as_text_format(data: bytes) -> bytes:
    """Returns the file with its strings escaped, unless they are already."""
    if re.search(_INVALID_STRING, data) or _is_in_declared_order(data):
        return re.sub(_RAW_STRING, _escaped, data)
    return data


def _is_in_declared_order(data: bytes) -> bool:
    """Counts the steps back in each order, as someone may have added a line by hand."""
    by_name = POOL.FindMessageTypeByName("xla.DebugOptions").fields_by_name
    names = (name.decode() for name in re.findall(_LINE_START + rb"(\w++)", data))
    steps = list(pairwise(by_name[name] for name in names if name in by_name))
    return sum(a.index > b.index for a, b in steps) < sum(a.number > b.number for a, b in steps)


def _escaped(match: re.Match[bytes]) -> bytes:
    value = re.sub(rb'[\\"]', rb"\\\g<0>", match[2])
    # A string goes on in the next line, so that errors keep their line numbers.
    return b'%s"%s"' % (match[1], re.sub(rb"\r\n?|\n", rb'\\n"\n"', value))
