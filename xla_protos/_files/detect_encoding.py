"""Tells binary, text format and JSON apart by their content. The suffix only breaks ties."""

import re

from xla_protos._core.schema.errors import DecodeError
from xla_protos._core.schema.pool import Descriptor, is_well_known
from xla_protos._files.fit import CONTROL_BYTES, measure, wire_error
from xla_protos._files.suffixes import suffixes_of

_BOM = rb"(?:\xef\xbb\xbf)?"
_BLANK = re.compile(_BOM + rb"\s*+")
# Spaces and comments, then a brace.
_JSON_OPENING = re.compile(_BOM + rb"(?>\s++|//[^\n]*+|/\*(?s:.*?)\*/)*+\{")
# Spaces and comments, then the first field of either text format or JSON.
_TEXT_OPENING = re.compile(
    _BOM + rb'(?>\s++|#[^\n\x00-\x08]*+)*+(?:\w++\s*+[:{<]|\{\s*+"\w++"\s*+:)'
)
OPENING_BYTES = 4096  # Enough to get past a licence, to a file's header or its first field.


def detect_encoding(data: bytes, name: str, given: Descriptor | None) -> str:
    """Returns "binary", "text" or "json". `given` is the type that the data is said to have."""
    suggested = suffixes_of(name).encoding
    if _is_binary(data, suggested, given):
        return "binary"
    if _BLANK.fullmatch(data):
        raise DecodeError("it is empty; the program that wrote it may have stopped early")
    is_json_scalar = suggested == "json" and given and is_well_known(given)  # Such as "1.5s".
    return "json" if is_json_scalar or _JSON_OPENING.match(data) else "text"


def _is_binary(data: bytes, suggested: str | None, given: Descriptor | None) -> bool:
    """Short text can also be valid binary. Then a majority of three signs decides."""
    opens_as_text = _TEXT_OPENING.match(data, 0, OPENING_BYTES) is not None
    if not opens_as_text and CONTROL_BYTES.search(data, 0, OPENING_BYTES):
        return True
    if not data or wire_error(data):
        return False
    is_printable = not CONTROL_BYTES.search(data) and data.decode(errors="ignore").encode() == data
    if given:
        fit = measure(given, data)
        fits_as_binary = fit is not None and not fit.mismatches
    else:
        fits_as_binary = not is_printable
    signs = [not opens_as_text, suggested == "binary" or not is_printable, fits_as_binary]
    return signs.count(True) >= 2
