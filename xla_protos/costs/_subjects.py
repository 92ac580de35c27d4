"""The columns that all three tables have: what a cost is for, and whose it is."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from xla_protos import xla
from xla_protos.hlo._base.shapes import format_shape
from xla_protos.hlo._queries.origins import Origin, source_text

Table: TypeAlias = dict[str, list[Any]]

ANY_CPU = "/device:CPU"  # An older XLA doesn't record on which of its CPU devices an event was.


class Subject(NamedTuple):
    """A value or a piece of work. Work that belongs to no known instruction has only a name."""

    instruction: str
    opcode: str = ""
    shape: str = ""
    layer: str = ""
    phase: str = ""
    operation: str = ""
    source: str = ""

    @property
    def has_origin(self) -> bool:
        return bool(self.layer or self.operation or self.source)


def subject_of(name: str, opcode: str, shape: xla.ShapeProto, origin: Origin | None) -> Subject:
    text = format_shape(shape, layout=False)
    if origin is None:
        return Subject(name, opcode, text)
    whose = origin.layer, origin.phase, origin.operation, source_text(origin)
    return Subject(name, opcode, text, *whose)


def as_table(rows: Iterable[Any], columns: Sequence[str]) -> Table:
    """Takes rows that each have a `subject`, and an attribute for each of the other columns."""
    rows = list(rows)
    shared = {name: [row.subject[n] for row in rows] for n, name in enumerate(Subject._fields)}
    return shared | {name: [getattr(row, name) for row in rows] for name in columns}
