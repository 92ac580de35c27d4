"""Weighs text format or JSON by an outline of its names, so that it is read only once."""

import re
from functools import cache, cached_property
from typing import TYPE_CHECKING, TypeAlias

from xla_protos._codecs.transcoding import Reading, slots_of
from xla_protos._files.evidence import Evidence
from xla_protos._schema.errors import DecodeError
from xla_protos._schema.pool import ANY, Descriptor, all_types, is_well_known

if TYPE_CHECKING:
    from xla_protos._codecs.json_reader import JsonReader
    from xla_protos._codecs.text_reader import TextReader

# The outline takes the inner names from this many bytes, which reach a module's first instruction.
_SAMPLE = 1 << 14

# Each name, with the names that were seen inside its values.
_Outline: TypeAlias = dict[str, "_Outline"]

_STRING = rb""""(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?"""
# The groups: 1 a name; 2 an opening brace; 3 a closing one. Comments and strings are passed over.
_TEXT_TOKEN = rb"(\w++|\[[\w./]++\])(?=\s*+[:{<])|([{<])|([}>])|\w++|#[^\r\n]*+|" + _STRING
_JSON_TOKEN = (
    rb'"((?:[^"\\]++|\\.)*+)"(?=\s*+:)|(\{)|(\})|//[^\r\n]*+|/\*(?s:.*?)(?:\*/|\Z)|' + _STRING
)
_UNINDENTED = rb"\n(\w++)(?=\s*+[:{<])"
_INDENTED = rb"\{\r?\n[ \t]"


class TextContent:
    has_names = True

    def __init__(self, data: bytes, *, is_json: bool) -> None:
        self._data, self._is_json = data, is_json

    def weigh(self, descriptor: Descriptor) -> Evidence:
        evidence, strange = Evidence(descriptor), set()
        pending = [(descriptor, self._outline)]
        while pending:
            holder, outline = pending.pop()
            if holder.full_name == ANY or (self._is_json and is_well_known(holder)):
                continue  # These have forms of their own.
            slots = slots_of(holder, self._is_json)
            for name, inner in outline.items():
                if (slot := slots[name]) is None:
                    strange.add((holder.full_name, name))
                    continue
                evidence.known.add(f"{holder.name}.{slot.field.name}")
                if slot.held and slot.is_map and self._is_json:
                    pending += [(slot.held, {"value": value}) for value in inner.values()]
                elif slot.held:
                    pending.append((slot.held, inner))
        former = strange and strange & _former_fields()
        evidence.known |= {name for _, name in former}
        evidence.strange = len(strange - former)
        return evidence

    def fits(self) -> list[Evidence]:
        """Names say more than numbers do, so the best fit counts even with some unknown names."""
        names = self._outline.keys()
        sharing = (d for d in all_types() if not names.isdisjoint(slots_of(d, self._is_json).names))
        possible = [e for e in map(self.weigh, sharing) if e.known and e.score >= 0]
        top = max((e.score for e in possible), default=0)
        best = [e for e in possible if e.score == top]
        if len(best) == 1 or any(e.faults for e in best):
            return best
        return [e for e in best if self._has_only_values_of(e.descriptor)] or best

    def damage(self, descriptor: Descriptor | None) -> None:
        self._reader.top_level_names()  # Its error gives the line.

    def read(self, descriptor: Descriptor) -> Reading:
        return self._reader.read(descriptor)

    def _has_only_values_of(self, descriptor: Descriptor) -> bool:
        try:
            return not self.read(descriptor).skipped
        except DecodeError:
            return False

    @cached_property
    def _reader(self) -> "JsonReader | TextReader":
        # Each reader compiles its patterns on import, which a binary file should not pay for.
        if self._is_json:
            from xla_protos._codecs.json_reader import JsonReader

            return JsonReader(self._data)
        from xla_protos._codecs.text_reader import TextReader

        return TextReader(self._data)

    @cached_property
    def _outline(self) -> _Outline:
        """Has every outermost name, as the last may be what tells a snapshot from an HloProto."""
        start = self._data[:_SAMPLE]
        outline = _outline_of(start, is_json=self._is_json)
        if len(start) == len(self._data):
            return outline
        # In text that is laid out as printers do it, only those names start a line.
        is_printed = re.search(_INDENTED, start) and _unindented(start) <= outline.keys()
        if is_printed and not self._is_json:
            names = _unindented(self._data)
        else:
            names = self._reader.top_level_names()
        return {name: {} for name in names} | outline


@cache
def _former_fields() -> set[tuple[str, str]]:
    """Returns the fields of older layouts, which the readers move to today's."""
    from xla_protos._schema.history import REUSES

    return {(reuse.owner, reuse.old.name) for reuse in REUSES}


def _outline_of(text: bytes, *, is_json: bool) -> _Outline:
    top: _Outline = {}
    # The messages that are open, and the one that a brace would open.
    stack, latest = [top], top
    for token in re.finditer(_JSON_TOKEN if is_json else _TEXT_TOKEN, text):
        name, opening, closing = token.groups()
        if name is not None:
            latest = stack[-1].setdefault(name.decode(errors="replace"), {})
        elif opening:
            stack.append(latest)
        elif closing and len(stack) > 1:
            latest = stack.pop()
    return top


def _unindented(text: bytes) -> set[str]:
    return {match[1].decode() for match in re.finditer(_UNINDENTED, text)}
