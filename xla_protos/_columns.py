"""Reads the integer fields of many nested messages as NumPy columns, with no object per message.

If a message holds only integers and other such messages, its encoding is a run of varints in
pairs: a tag, then a value or a length. protobuf's parser reads the whole run as one packed list.
A value belongs to the last message that started before it.

The message is parsed and encoded again first. So protobuf has already refused any damage, and
settled which value counts if a field or a oneof was written twice.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xla_protos._core.codecs import wire
from xla_protos._core.schema.pool import Proto
from xla_protos.pb2.xla.xla_data_pb2 import TileProto

Array: TypeAlias = NDArray[Any]


class Columns:
    """The fields of a message from `reduced_class`, by their dotted paths.

    Its types may have only integers and messages, and no two of their fields the same tag.

        columns = Columns(module)
        ids = columns.singular("computations.instructions.id")
        instruction_rows, operand_ids = columns.repeated("computations.instructions.operand_ids")
    """

    def __init__(self, message: Proto) -> None:
        self._descriptor = message.DESCRIPTOR
        message.DiscardUnknownFields()
        varints = _read_varints(message.SerializeToString())
        self._tags, self._values = varints[0::2].astype(np.uint32), varints[1::2]

    def repeated(self, path: str) -> tuple[Array, Array]:
        """Returns the row of the message that holds each value, and the values, in stored order.

        For a field that holds messages, the values are their sizes.
        """
        holders, pairs = self._select(path.rpartition(".")[0]), self._select(path)
        return self._rows(holders, pairs), self._values[pairs]

    def singular(self, path: str) -> Array:
        """Returns one value for each message that could hold the field: 0 if it is unset."""
        holders, pairs = self._select(path.rpartition(".")[0]), self._select(path)
        if len(pairs) == len(holders):
            return self._values[pairs]
        column = np.zeros(len(holders), np.int64)
        column[self._rows(holders, pairs)] = self._values[pairs]
        return column

    def _select(self, path: str) -> Array:
        """Returns the positions of a field's pairs."""
        descriptor = self._descriptor
        for name in path.split("."):
            field = descriptor.fields_by_name[name]
            descriptor = field.message_type
        return np.flatnonzero(self._tags == field.number << 3 | wire.wire_type_of(field))

    def _rows(self, holders: Array, pairs: Array) -> Array:
        """Returns, for each pair, the number of the last holder that starts before it."""
        spans = np.diff(holders, prepend=0, append=len(self._tags))
        return np.repeat(np.arange(-1, len(holders)), spans)[pairs]


def _read_varints(data: bytes) -> Array:
    """Parses `data` as a packed list. Any message type with a list of int64 would serve."""
    packed = wire.record(TileProto.DIMENSIONS_FIELD_NUMBER, wire.DELIMITED, data)
    return np.asarray(TileProto.FromString(packed).dimensions, np.int64)
