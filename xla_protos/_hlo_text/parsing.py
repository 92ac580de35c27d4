"""Reads HLO text with XLA's own parser, and says why when it can't.

Comments that start with `NOTE` hold, in protobuf's text format, the parts of a module that HLO has
no syntax for.
"""

import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

from xla_protos._core.codecs import binary
from xla_protos._core.codecs.transcoding import as_text
from xla_protos._core.codecs.traversal import instructions_of
from xla_protos._core.schema.errors import DecodeError
from xla_protos._core.schema.history import OPCODE_SPANS, release_key, span
from xla_protos._core.schema.history_records import Span
from xla_protos._core.wrappers.packages import wrapper_class
from xla_protos._hlo_text import process
from xla_protos._hlo_text.corrections import parse_corrected
from xla_protos._hlo_text.lexing import STRING_OR_COMMENT, split_code
from xla_protos.pb2.xla.service.hlo_pb2 import HloInstructionProto, HloModuleProto
from xla_protos.pb2.xla.xla_data_pb2 import OpMetadata, PrimitiveType

NOTE = "// xla_protos: "
NOTED_FIELDS = ("metadata", "original_value")  # All that a note may say of an instruction.


def split_modules(text: str | bytes, first_line: int = 1) -> Iterator[tuple[str, int]]:
    """Yields the text of each module, and the number of its first line."""
    text = as_text(text).replace("\r\n", "\n")
    headers = []
    if text.count("HloModule") > 1:
        found = re.finditer(rf"(?m)^[ \t]*+(HloModule)\s|{STRING_OR_COMMENT}", text)
        headers = [match.start() for match in found if match[1]]
    for start, end in pairwise([0, *headers[1:], len(text)]):
        yield text[start:end], first_line
        first_line += text.count("\n", start, end)


def parse(text: str, first_line: int = 1) -> HloModuleProto:
    """Returns the module in text that holds one. Errors count lines from `first_line`."""
    try:
        module = parse_corrected(text, _parse_with_xla)
    except process.RefusedError as error:
        diagnosis, remedy = _diagnose(text, error)
        where = f"line {first_line + error.line - 1}: " if error.line else ""
        raise DecodeError(f"this HLO text {diagnosis}: {where}{error}", remedy) from None
    module.ClearField("id")  # The id only counts the parser's calls.
    merge_notes(module, text, first_line)
    return module


def _parse_with_xla(text: str) -> HloModuleProto:
    module: HloModuleProto = binary.parse(HloModuleProto, process.convert(text))
    return module


def _diagnose(text: str, error: process.RefusedError) -> tuple[str, str]:
    """Returns whether the text is cut, older than jaxlib, newer or wrong, and what would help."""
    release, reason = process.release(), str(error)
    code = split_code(text)[0]
    lines = code.rstrip().split("\n")
    if "no ENTRY" in reason:
        return "is cut short", "if it is whole, mark its entry computation with ENTRY"
    ends_before_entry = "HloModule" in code and not re.search(r"ENTRY[^{]*\{", code)
    if error.line >= len(lines) and (ends_before_entry or code.count("{") > code.count("}")):
        return "is cut short", ""
    if reason.startswith("`...`"):
        return "leaves values out", "dump with --xla_dump_large_constants"
    line = lines[error.line - 1] if 0 < error.line <= len(lines) else ""
    for pattern, releases in _dated_syntax().items():
        if not releases.includes(release) and re.search(pattern, line):
            if release_key(release) < release_key(releases.first):
                return f"is from an XLA newer than jaxlib {release}", "upgrade jaxlib"
            remedy = f"install jaxlib {releases.last} or earlier"
            return f"is from an XLA older than jaxlib {release}", remedy
    if "Unknown opcode" in reason or "unexpected attribute" in reason:
        return f"is wrong, or has a name that is newer than jaxlib {release}", ""
    if "exit status" in reason:  # XLA gave no reason, as when memory runs out.
        return "could not be parsed", ""
    return "is wrong", ""


@cache
def _dated_syntax() -> dict[str, Span]:
    """Returns patterns for the opcodes, types and attributes, with the releases that have each."""
    instruction = HloInstructionProto.DESCRIPTOR
    syntax = {rf" {opcode}\(": releases for opcode, releases in OPCODE_SPANS.items()}
    for name in PrimitiveType.keys():  # noqa: SIM118
        syntax[rf"\b{name.lower()}\["] = span(f"xla.PrimitiveType.{name}")
    for field in [*instruction.fields, *OpMetadata.DESCRIPTOR.fields]:
        syntax[rf"\b{field.name}="] = span(field.full_name)
    return syntax | {
        r"\border=": span(f"{instruction.full_name}.comparison_order"),
        r"\bsparsity=": span(f"{instruction.full_name}.dot_sparsity"),
        r"\bmesh\[": span(f"{instruction.full_name}.mesh_axes_replica_group_list"),
        r'^\d+ "': Span("0.8.2", None),  # A row of the table `FileNames`.
        r"\w#\d": Span("0.12.2", None),  # A `get-tuple-element`, printed inside its user.
    }


def instructions_by_name(module: HloModuleProto) -> dict[str, HloInstructionProto]:
    return {instruction.name: instruction for instruction in instructions_of(module)}


def merge_notes(module: HloModuleProto, text: str, first_line: int = 1) -> None:
    """Merges the notes in the text into the module."""
    if NOTE not in text:
        return
    notes = re.sub(rf"(?m)^(?:[ \t]*{NOTE}(.*)|.*)$", r"\1", text)  # Each stays on its line.
    noted = wrapper_class(module.DESCRIPTOR).from_text("\n" * (first_line - 1) + notes).proto
    by_name = instructions_by_name(module)
    for note in instructions_of(noted):
        for field, value in note.ListFields():
            if note.name in by_name and field.name in NOTED_FIELDS:
                getattr(by_name[note.name], field.name).MergeFrom(value)
    noted.ClearField("computations")
    module.MergeFrom(noted)
