"""Generates a `Literal` type for each string field that XLA reads as an enum."""

from collections.abc import Iterator

from codegen.history import History

MODULE = "xla_protos._string_enums"
# The name of each such field's type, by the field's full name.
TYPE_NAMES = {
    "xla.HloInstructionProto.opcode": "Opcode",
    "xla.HloInstructionProto.comparison_direction": "ComparisonDirection",
    "xla.HloInstructionProto.comparison_order": "ComparisonOrder",
    "xla.HloInstructionProto.comparison_type": "ComparisonType",
    "xla.HloInstructionProto.fusion_kind": "FusionKind",
}
# Each field is empty in an instruction of another opcode. The opcodes come from the history.
_VALUES = {
    "ComparisonDirection": ["", "EQ", "NE", "LT", "LE", "GT", "GE"],
    "ComparisonOrder": ["", "PARTIAL", "TOTAL", "WEAK"],
    "ComparisonType": ["", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"],
    "FusionKind": ["", "kLoop", "kInput", "kOutput", "kCustom"],
}


def generate(history: History) -> Iterator[tuple[str, str]]:
    """Yields the path and text of the module that has the types."""
    lines = [
        '"""The values of the string fields that XLA reads as enums."""\n',
        "from typing import Literal, TypeAlias",
    ]
    for name, values in {"Opcode": sorted(history.opcodes), **_VALUES}.items():
        if values:
            lines += [f"\n{name}: TypeAlias = Literal[", *(f"    {v!r}," for v in values), "]"]
    yield f"{MODULE.replace('.', '/')}/__init__.py", "\n".join(lines) + "\n"
