"""Puts a `Difference` between two modules on a short line, with a literal's bytes as numbers."""

import re
from array import array
from contextlib import suppress
from typing import Any

from xla_protos import xla
from xla_protos._core.schema.errors import Error
from xla_protos._core.wrappers.differences import Difference, contrast, describe, first_mismatch
from xla_protos._elements import ELEMENTS

VALUE_WIDTH = 48
FOR_A_FULL_DUMP = "dump with --xla_dump_large_constants or --xla_dump_hlo_as_proto"
_TYPE_OF_FIELD = {element.field: number for number, element in ELEMENTS.items()}


class ElidedLiteral(Difference):
    """The values of two constants that could not be compared. A side that is elided is None."""

    def __str__(self) -> str:
        return f"{self.path}: elided, so not compared"


class Setting(Difference):
    """Two values that are already spelled as HLO text has them."""

    def __str__(self) -> str:
        return f"{self.path}: {contrast(self.left, self.right, VALUE_WIDTH)}"


def difference_text(difference: Difference) -> str:
    if isinstance(difference, ElidedLiteral | Setting):
        return str(difference)
    if re.search(r"\bf32s\[\d+\]\Z", difference.path):
        difference = Difference(difference.path, *map(_shortest_float32, difference[1:]))
    return describe(_first_differing_element(difference) or difference, VALUE_WIDTH)


def _shortest_float32(value: float | None) -> float | None:
    """Rounds to the fewest digits that still give this float32, as it was written in a program."""
    if value is None:
        return None
    rounded = (float(f"{value:.{digits}g}") for digits in range(1, 10))
    return next((each for each in rounded if array("f", [each])[0] == value), value)


def _first_differing_element(difference: Difference) -> Difference | None:
    """Decodes one number from each side, for the narrow types that a literal holds as bytes."""
    path, *sides = difference
    field = path.rpartition(".")[2]
    if field in _TYPE_OF_FIELD and all(isinstance(side, bytes) for side in sides):
        shape = xla.ShapeProto(element_type=xla.PrimitiveType(_TYPE_OF_FIELD[field]))
        size = ELEMENTS[shape.element_type].size
        index = first_mismatch(*sides) // size
        with suppress(ImportError, Error):  # NumPy is optional, and one side may have ended.
            from xla_protos.literals import to_numpy

            data: list[dict[str, Any]] = [{field: each[index * size :][:size]} for each in sides]
            values: list[Any] = [to_numpy(xla.LiteralProto(shape=shape, **each)) for each in data]
            return Difference(f"{path}[{index}]", *(value.item() for value in values))
    return None
