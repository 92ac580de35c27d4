"""The table of corrections for text that XLA prints, but that its parser refuses or misreads.

A correction is a function `(text, parse)`. It rewrites the text, calls `parse`, and may then mend
the module. For each row of `CORRECTIONS`, `parse` is all the later rows and then XLA's parser.
All rows but the first get code in which strings and comments are placeholders: see `lexing.py`.
"""

import re
from collections.abc import Callable
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple, TypeAlias

from xla_protos._core.codecs.traversal import instructions_of
from xla_protos._hlo_text import async_forms
from xla_protos._hlo_text.lexing import STRING, STRING_OR_COMMENT, Parser, split_code
from xla_protos._hlo_text.process import RefusedError
from xla_protos.pb2.xla.service.hlo_pb2 import HloModuleProto

Apply: TypeAlias = Callable[[str, Parser], HloModuleProto]

_MINUS_ZERO = r"-0(?<![\w.%-]-0)(?![\w.])"
_UNSPECIFIED_MARK = -7  # A `batch_group_count` that no custom call can have.


class Correction(NamedTuple):
    name: str
    releases: str  # The jaxlib releases that were seen to print such text.
    apply: Apply


def _if_refused(rewrite: Callable[[str], str]) -> Apply:
    """Returns a correction that rewrites only text in which the parser finds a syntax error."""

    def apply(text: str, parse: Parser) -> HloModuleProto:
        try:
            return parse(text)
        except RefusedError as error:
            if not error.line or (rewritten := rewrite(text)) == text:
                raise
        return parse(rewritten)

    return apply


def _escape_frontend_attributes(text: str) -> str:
    """Old printers put each value between quotes as it is. It ends where the next key starts."""
    value = r'(?<=[{,])([\w.-]+=)"(.*?)"(?=,[\w.-]+=["{]|\}$)'

    def escape(pair: re.Match[str]) -> str:
        return pair[1] + '"' + re.sub(r'["\\]', r"\\\g<0>", pair[2]) + '"'

    def escape_all(match: re.Match[str]) -> str:
        values = re.findall(value, match["attributes"] or "")
        if all(re.fullmatch(STRING, f'"{content}"') for _, content in values):
            return match[0]
        return re.sub(value, escape, match[0])

    attributes = r'(?P<attributes>frontend_attributes=\{.*?["}]\}(?=, [\w-]+=| *$))'
    return re.sub(f"(?m){attributes}|{STRING_OR_COMMENT}", escape_all, text)


def _require_entry(code: str, parse: Parser) -> HloModuleProto:
    """The parser takes the last computation for the entry, even of a dump that is cut short."""
    module = parse(code)
    if "entry_computation_layout" in code and not re.search(r"ENTRY(?<![\w.%-]ENTRY)\s", code):
        raise RefusedError("it has an entry_computation_layout and no ENTRY", code.count("\n") + 1)
    return module


def _add_header(code: str, parse: Parser) -> HloModuleProto:
    """Without a header, the parser refuses a computation that has a signature."""
    if not re.match(r"(?:\s|//\d+|/\*[\d\n]+\*/)*+(?:FileNames\s|%?[\w.-]+\s*\()", code):
        return parse(code)
    module = parse(f"HloModule unnamed {code}")
    module.name = f"module_{module.entry_computation_name}"  # As the parser names any other.
    return module


def _keep_elision(code: str, parse: Parser) -> HloModuleProto:
    """The parser invents values for `{...}`. An `all-to-all` with no operands stands in."""
    if "..." not in code:
        return parse(code)
    elided = r"constant\s*\(\s*\{\s*\.\.\.\s*\}\s*\)"
    code = re.sub(elided, lambda match: "all-to-all()" + "\n" * match[0].count("\n"), code)
    if stray := re.search(r"[{,]\s*\.\.\.", code):
        line = code.count("\n", 0, stray.end()) + 1
        raise RefusedError("`...` stands for values, and not as a whole `constant({...})`", line)
    module = parse(code)
    for item in instructions_of(module):
        if item.opcode == "all-to-all" and not item.operand_ids:
            item.opcode = "constant"
            item.ClearField("replica_group_list")
            # The parser names a nested instruction after its opcode.
            item.name = re.sub(r"^all-to-all(?=[.\d]*$)", "elided", item.name)
    return module


def with_signed_zeros(code: str) -> str:
    """XLA prints a negative zero as `-0`, which its parser reads as the integer 0."""
    if not re.search(_MINUS_ZERO, code):
        return code
    float_literal = r"\b(?:b?f|c)\d\w*\[[^]]*+[^=]*+"  # From a float shape to the next `=`.
    return re.sub(float_literal, lambda match: re.sub(_MINUS_ZERO, "-0.0", match[0]), code)


def _keep_signed_zeros(code: str, parse: Parser) -> HloModuleProto:
    return parse(with_signed_zeros(code))


def _keep_unspecified_api_version(code: str, parse: Parser) -> HloModuleProto:
    unspecified = "api_version=API_VERSION_UNSPECIFIED"
    if unspecified not in code:
        return parse(code)
    module = parse(code.replace(unspecified, f"batch_group_count={_UNSPECIFIED_MARK}"))
    for item in instructions_of(module):
        if item.batch_group_count == _UNSPECIFIED_MARK:
            item.batch_group_count = 1
            item.ClearField("custom_call_api_version")
    return module


def _drop_retired_attributes(code: str) -> str:
    """Neither changes what a program computes, and XLA has dropped both."""
    return re.sub(r", async_group_id=\d+|\bpreserve_layout=true", "", code)


def _move_partitions_to_config(code: str) -> str:
    config = r', backend_config={"outer_dimension_partitions":[\1]}'
    return re.sub(r", outer_dimension_partitions=\{([\d,]*)\}", config, code)


def _callees_first(code: str) -> str:
    """Sorts printed computations topologically, if a caller comes before its callee."""
    header, *computations = re.split(r"(?m)^(?=(?:ENTRY )?%[\w.-]+ \()", code)
    positions = {re.findall(r"%[\w.-]+", each)[0]: at for at, each in enumerate(computations)}
    callees = {
        at: [
            positions[name]
            for names in re.findall(r"(?<!predecessors)=\{?(%[\w.%, -]+)", computation)
            for name in names.split(", ")
            if name in positions
        ]
        for at, computation in enumerate(computations)
    }
    if all(callee < caller for caller in callees for callee in callees[caller]):
        return code
    try:
        order = list(TopologicalSorter(callees).static_order())
    except CycleError:
        return code
    return header + "\n".join(computations[at] for at in order)


CORRECTIONS = [
    Correction("unescaped attributes", "to 0.5.3", _if_refused(_escape_frontend_attributes)),
    Correction("missing entry", "all", _require_entry),
    Correction("missing header", "all", _add_header),
    Correction("elided constant", "all", _keep_elision),
    Correction("negative zero", "all", _keep_signed_zeros),
    Correction("retired attributes", "to 0.4.38", _if_refused(_drop_retired_attributes)),
    Correction("outer partitions", "before 0.4.18", _if_refused(_move_partitions_to_config)),
    Correction("callee after caller", "to 0.5.3", _if_refused(_callees_first)),
    Correction("repeated attributes", "to 0.5.3", _if_refused(async_forms.drop_repeated)),
    Correction("unspecified API version", "all", _keep_unspecified_api_version),
    Correction("ambiguous start", "all", async_forms.expand_ambiguous_starts),
    Correction("copied attributes", "all", async_forms.restore_wrapped_attributes),
]


def parse_corrected(text: str, xla_parser: Parser) -> HloModuleProto:
    """Returns what `xla_parser` makes of the text, with every correction around it."""

    def parse_code(text: str) -> HloModuleProto:
        code, restore = split_code(text)

        def parse_from(row: int, code: str) -> HloModuleProto:
            if row == len(CORRECTIONS):
                return xla_parser(restore(code))
            return CORRECTIONS[row].apply(code, partial(parse_from, row + 1))

        return parse_from(1, code)

    return CORRECTIONS[0].apply(text, parse_code)
