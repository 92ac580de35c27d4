"""HLO text, read by XLA's own parser.

What the parser would get wrong is done around it. An elided constant, for which it would invent
values, passes through as a custom call. A negative zero keeps its sign. Comments that start with
`NOTE` hold, in protobuf's text format, the parts of the module that HLO has no syntax for.
"""

import re

from google.protobuf.message_factory import GetMessageClass

from xla_protos._codecs import binary
from xla_protos._codecs.transcoding import checked_text
from xla_protos._hlo_text import async_forms
from xla_protos._schema.errors import DecodeError
from xla_protos._schema.pool import POOL, Proto
from xla_protos._wrappers.packages import wrapper_class

NOTE = "// xla_protos: "
STAND_IN = "xla_protos.stand_in"
ANNOTATIONS = ("metadata", "original_value")  # All that a note may say of an instruction.
_MODULE = POOL.FindMessageTypeByName("xla.HloModuleProto")
_STRING_OR_COMMENT = r'"(?:[^"\\]++|\\.)*+"?|//[^\n]*+|/\*.*?(?:\*/|\Z)'
_ELISION = rf"(constant\s*\(\s*\{{\s*\.\.\.\s*\}}\s*\))|(\.\.\.)|{_STRING_OR_COMMENT}"
_MINUS_ZERO = r"-0(?<![\w.]-0)(?![\w.])"
_ONLY_OF_CUSTOM_CALLS = (
    "custom_call_target",
    "custom_call_api_version",
    "feature_group_count",
    "batch_group_count",
    "precision_config",
)


def parse(text: str | bytes) -> Proto:
    """Returns the pb2 HloModuleProto."""
    text = with_signed_zeros(checked_text(text).replace("\r\n", "\n"))
    marked = re.sub(_ELISION, _stand_in, text, flags=re.S) if "..." in text else text
    module = async_forms.parse(marked, _by_xla)
    module.ClearField("id")  # It only counts the parser's calls.
    if STAND_IN in marked:
        _restore_elided(module)
    restore_noted(module, text)
    return module


def _by_xla(text: str) -> Proto:
    from xla_protos._hlo_text import process

    try:
        return binary.parse(GetMessageClass(_MODULE), process.convert(text))
    except process.RefusedError as error:
        cause = f"jaxlib {process.release()} cannot parse this HLO text: {error}"
        raise DecodeError(cause, "if a newer XLA wrote it, upgrade jaxlib") from None


def with_signed_zeros(text: str) -> str:
    """XLA prints a negative zero as `-0`, and parses that as the integer 0."""

    def respell(line: re.Match[str]) -> str:
        is_float = re.search(r"\b(?:b?f|c)\d\w*\[", line[0])
        return re.sub(_MINUS_ZERO, "-0.0", line[0]) if is_float else line[0]

    if not re.search(_MINUS_ZERO, text):
        return text
    return re.sub(r'(?m)^[^"\n]* constant\([^"\n]*', respell, text)


def instructions_by_name(module: Proto) -> dict[str, Proto]:
    return {i.name: i for computation in module.computations for i in computation.instructions}


def _stand_in(match: re.Match[str]) -> str:
    if match[2]:
        line = match.string.count("\n", 0, match.start()) + 1
        raise DecodeError(
            f"line {line}: `...` stands for values, and not as a whole `constant({{...}})`",
            "dump with --xla_dump_large_constants",
        )
    if match[1]:
        return f'custom-call(), custom_call_target="{STAND_IN}"' + "\n" * match[1].count("\n")
    return match[0]


def _restore_elided(module: Proto) -> None:
    for instruction in instructions_by_name(module).values():
        if instruction.custom_call_target == STAND_IN:
            instruction.opcode = "constant"
            for name in _ONLY_OF_CUSTOM_CALLS:
                instruction.ClearField(name)


def restore_noted(module: Proto, text: str) -> None:
    if NOTE not in text:
        return
    notes = re.sub(rf"(?m)^(?:[ \t]*{NOTE}(.*)|.*)$", r"\1", text)  # Each stays on its line.
    noted = wrapper_class(_MODULE).from_text(notes).proto
    instructions = instructions_by_name(module)
    for name, note in instructions_by_name(noted).items():
        for field in ANNOTATIONS:
            if name in instructions and note.HasField(field):
                getattr(instructions[name], field).MergeFrom(getattr(note, field))
    noted.ClearField("computations")
    module.MergeFrom(noted)
