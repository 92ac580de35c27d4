"""Tells the code in HLO text from its strings and comments, so that a rewrite touches only code."""

import re
from collections.abc import Callable
from typing import TypeAlias

from xla_protos.pb2.xla.service.hlo_pb2 import HloModuleProto

Parser: TypeAlias = Callable[[str], HloModuleProto]

STRING = r'"(?:[^"\\]++|\\.)*+"'
# A string or comment that isn't closed runs to the end. `#` is also a part of layouts and operands.
STRING_OR_COMMENT = (
    rf"(?s:{STRING}?|'[^'\n]*+'|//[^\n]*+|/\*.*?(?:\*/|\Z)|#(?:(?<![^\n]#)|(?=[\s#]))[^\n]*+)"
)
_PLACEHOLDER = r'"(\d+)\n*"|/\*(\d+)\n*\*/|//(\d+)'


def split_code(text: str) -> tuple[str, Callable[[str], str]]:
    """Returns the code, and a function that turns the code, or a rewrite of it, back into text.

    In the code, each string is a numbered placeholder such as `"7"`, and each comment `/*8*/` or
    `//9`. Every line keeps its number. A `#` comment, which XLA would refuse, is left out.
    """
    hidden: list[str] = []

    def hide(match: re.Match[str]) -> str:
        if match[0].startswith("#"):
            return ""
        label = str(len(hidden)) + "\n" * match[0].count("\n")
        hidden.append(match[0])
        if match[0].startswith("//"):
            return f"//{label}"
        return f"/*{label}*/" if match[0].startswith("/") else f'"{label}"'

    def restore(code: str) -> str:
        return re.sub(_PLACEHOLDER, lambda match: hidden[int(match[match.lastindex or 0])], code)

    return re.sub(STRING_OR_COMMENT, hide, text), restore


def split_list(code: str) -> list[str]:
    """Splits at each comma that is outside all brackets: `"a, {b, c}"` gives `["a", "{b, c}"]`."""
    items, start, depth = [], 0, 0
    for mark in re.finditer(r"[][(){},]", code):
        if mark[0] != ",":
            depth += 1 if mark[0] in "[({" else -1
        elif depth == 0:
            items.append(code[start : mark.start()].strip())
            start = mark.end()
    return [*items, code[start:].strip()]
