"""Puts counts, sizes and long names into words, for reports and errors."""

import re


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def shorten(text: str, width: int) -> str:
    """Cuts out the middle of a long text, since a path or a name differs mostly at its end."""
    if len(text) <= width:
        return text
    head = width // 3
    return f"{text[:head]}...{text[head + 3 - width :]}"


def short_module_name(name: str) -> str:
    """Drops the attributes, some 100 characters, that TensorFlow appends to a function's name."""
    return re.sub(r"(?<=\d)__\w{40,}(\.\d+)*\Z", "...", name)


def format_bytes(size: int) -> str:
    """Spells out a number of bytes exactly, and roughly too if it is large."""
    units = [(2**30, "GiB"), (2**20, "MiB")]
    rough = next((f" ({size / unit:.1f} {name})" for unit, name in units if size >= unit), "")
    return counted(size, "byte") + rough
