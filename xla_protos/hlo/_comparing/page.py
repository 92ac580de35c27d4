"""Fits titled lists of lines on one page."""

from collections.abc import Sequence
from typing import NamedTuple

from xla_protos._core.schema.errors import printable
from xla_protos._wording import shorten

PAGE_LINES, PAGE_WIDTH = 45, 200


class Section(NamedTuple):
    """The lines are in order of importance. `is_whole` keeps all of them, which must be few."""

    title: str
    lines: list[str]
    is_whole: bool = False


def page(sections: Sequence[Section], height: int | None = PAGE_LINES) -> list[str]:
    """Leaves out the empty sections, and deals the free lines in turn to those that need more."""
    sections = [section for section in sections if section.lines]
    rooms = [len(each.lines) if each.is_whole or height is None else 1 for each in sections]
    free = (height or 0) - len(sections) - sum(rooms)
    while free > 0 and (
        cut := [n for n, each in enumerate(sections) if rooms[n] < len(each.lines)]
    ):
        for n in cut[:free]:
            rooms[n] += 1
        free -= len(cut)
    lines = []
    for (title, kept, _), room in zip(sections, rooms, strict=True):
        if len(kept) > room:
            kept = [*kept[: room - 1], f"and {len(kept) - room + 1:,} more"]
        lines += [f"{title}:", *(f"  {line}" for line in kept)]
    return [shorten(printable(line), PAGE_WIDTH) for line in lines]
