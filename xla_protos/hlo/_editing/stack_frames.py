"""Copies call stacks from other modules into one module's `stack_frame_index`."""

from collections.abc import Hashable

from xla_protos._core.schema.pool import Proto, copy_of
from xla_protos.hlo._base.references import FileLocation
from xla_protos.hlo._base.types import ModulePb


class StackFrameCopier:
    """Adds each file name, function name, location and frame once. Their ids count from 1."""

    def __init__(self, target: ModulePb) -> None:
        self._target = target
        self._ids: dict[str, dict[Hashable, int]] = {}  # By table, and then by row.

    def copy(self, source: ModulePb, stack: list[FileLocation]) -> int:
        """Takes a stack of `source`, innermost first, and returns its `stack_frame_id` here."""
        tables, frame_id = source.stack_frame_index, 0
        for location in map(copy_of, reversed(stack)):
            file = tables.file_names[location.file_name_id - 1]
            location.file_name_id = self._add("file_names", file)
            if location.function_name_id:
                function = tables.function_names[location.function_name_id - 1]
                location.function_name_id = self._add("function_names", function)
            location_id = self._add("file_locations", location)
            frame = tables.StackFrame(file_location_id=location_id, parent_frame_id=frame_id)
            frame_id = self._add("stack_frames", frame)
        return frame_id

    def _add(self, table: str, row: Proto) -> int:
        rows = getattr(self._target.stack_frame_index, table)
        if table not in self._ids:
            self._ids[table] = {_key(each): row_id for row_id, each in enumerate(rows, 1)}
        row_id = self._ids[table].get(_key(row), 0)
        # The table may have been edited since its ids were read.
        if not 0 < row_id <= len(rows) or rows[row_id - 1] != row:
            rows.append(row)
            row_id = self._ids[table][_key(row)] = len(rows)
        return row_id


def _key(row: Proto) -> Hashable:
    return row if isinstance(row, str) else row.SerializeToString()
