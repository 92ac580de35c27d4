"""Puts a `Difference` on a short line, which shows long values only where they begin to differ."""

from contextlib import suppress
from os.path import commonprefix
from typing import Any

from xla_protos import xla
from xla_protos._schema.elements import ELEMENTS
from xla_protos._schema.errors import Error
from xla_protos._wrappers.differences import Difference
from xla_protos._wrappers.enums import Enum
from xla_protos._wrappers.summary import summarize

VALUE_WIDTH = 48
_TYPE_OF_FIELD = {element.field: number for number, element in ELEMENTS.items()}


def difference_text(difference: Difference) -> str:
    path, before, after = _first_differing_element(difference) or difference
    return f"{path}: {contrast(_value_text(before), _value_text(after))}"


def contrast(before: str, after: str) -> str:
    """Returns `before -> after`, with each side cut to `VALUE_WIDTH` characters."""
    start = len(commonprefix([before, after])) - VALUE_WIDTH // 2  # noqa: RUF071
    if start > 0 and max(len(before), len(after)) > VALUE_WIDTH:
        before, after = f"...{before[start:]}", f"...{after[start:]}"
    return " -> ".join(
        text if len(text) <= VALUE_WIDTH else f"{text[: VALUE_WIDTH - 3]}..."
        for text in (before, after)
    )


def _value_text(value: object) -> str:
    if value is None:
        return "unset"
    if isinstance(value, Enum):
        return value.name
    return repr(value) if isinstance(value, str | bytes) else summarize(value)


def _first_differing_element(difference: Difference) -> Difference | None:
    """Decodes one number from each side, for the narrow types that a literal holds as bytes."""
    path, *sides = difference
    field = path.rpartition(".")[2]
    if field in _TYPE_OF_FIELD and all(isinstance(side, bytes) for side in sides):
        shape = xla.ShapeProto(element_type=xla.PrimitiveType(_TYPE_OF_FIELD[field]))
        size = ELEMENTS[shape.element_type].size
        index = len(commonprefix(sides)) // size  # noqa: RUF071
        with suppress(ImportError, Error):  # NumPy is optional, and one side may have ended.
            from xla_protos.literals import to_numpy

            data: list[dict[str, Any]] = [{field: each[index * size :][:size]} for each in sides]
            values: list[Any] = [to_numpy(xla.LiteralProto(shape=shape, **each)) for each in data]
            return Difference(f"{path}[{index}]", *(value.item() for value in values))
    return None
