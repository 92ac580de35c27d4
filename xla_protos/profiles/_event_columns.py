"""Turns encoded events into NumPy columns, a batch at a time.

`Columns` reads the events' numbers and their stats' ids. Only the stats that were asked for are
decoded, and `Resolver` gives their values, as it does for `events`.
"""

from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import chain, islice
from typing import Any

import numpy as np

from xla_protos._codecs import binary
from xla_protos._columns import Array, Columns
from xla_protos._schema.errors import excerpt
from xla_protos._schema.pool import Proto
from xla_protos._schema.reduced import pruned_class
from xla_protos.profiles._events import Resolver
from xla_protos.profiles._outline import EVENTS, LINE, SPACE, without_lines
from xla_protos.tensorflow import profiler

_BATCH_SIZE = 4096  # The arrays for this many events stay in the processor's cache.
_STATS = EVENTS.message_type.fields_by_name["stats"]
_STAT_ID = _STATS.message_type.fields_by_name["metadata_id"]


def event_columns(planes: list[Proto], stat_columns: dict[str, str]) -> dict[str, Array]:
    """`planes` is from `read_planes`. `stat_columns` maps a column's name to its stat's name."""
    lines = [(plane.name, line) for plane in planes for line in plane.lines if line.events]
    counts = [len(line.events) for _, line in lines]
    size = sum(counts)

    def per_line(values: list[Any], dtype: type) -> Array:
        return np.repeat(np.array(values, dtype), counts)

    table = {
        "plane": per_line([name for name, _ in lines], object),
        "line": per_line([line.name for _, line in lines], object),
        "name": np.empty(size, object),
        "start_ps": np.empty(size, np.int64),
        "duration_ps": np.empty(size, np.int64),
        "occurrences": np.empty(size, np.int64),
        "line_id": per_line([line.id for _, line in lines], np.int64),
    } | {column: np.empty(size, object) for column in stat_columns}
    readers = (_PlaneReader(plane, stat_columns) for plane in planes if plane.lines)
    start = 0
    for batch in chain.from_iterable(readers):
        for column, values in batch.items():
            table[column][start : start + len(values)] = values
        start += len(batch["name"])

    origins, offsets = [line.timestamp_ns * 1000 for _, line in lines], table["start_ps"]
    largest_offset = max(int(offsets.max(initial=0)), -int(offsets.min(initial=0)))
    fits_int64 = all(abs(origin) + largest_offset < 2**63 for origin in origins)
    table["start_ps"] = per_line(origins, np.int64 if fits_int64 else object)
    table["start_ps"] += offsets
    return table


class _PlaneReader:
    """Yields batches of the columns that vary within a line. `start_ps` is the offset in a line."""

    def __init__(self, plane: Proto, stat_columns: dict[str, str]) -> None:
        self._name, self._lines, self._stat_columns = plane.name, plane.lines[:], stat_columns
        self._resolver = resolver = Resolver(without_lines(plane))
        decode = profiler.XStat._pb2.FromString
        # Most stats repeat, byte for byte.
        self._value = lru_cache(_BATCH_SIZE)(lambda stat: resolver.value(decode(stat)))

    def __iter__(self) -> Iterator[dict[str, Array]]:
        events = chain.from_iterable(line.events for line in self._lines)
        while batch := list(islice(events, _BATCH_SIZE)):
            try:
                yield self._read(type(self._lines[0])(events=batch).SerializeToString())
            except binary.PARSE_ERRORS:
                cause = f"an event in plane {excerpt(self._name)} is damaged"
                raise binary.cannot_decode(SPACE, cause) from None

    def _read(self, line: bytes) -> dict[str, Array]:
        columns = Columns(_integers_class(bool(self._stat_columns)).FromString(line))
        kind_ids = columns.singular("events.metadata_id")
        distinct_ids, kind_of_event = np.unique(kind_ids, return_inverse=True)
        names, shared_stats = zip(*map(self._resolver.kind, distinct_ids.tolist()), strict=True)
        occurrences = columns.singular("events.num_occurrences")
        batch = {
            "name": np.array(names, object)[kind_of_event],
            "start_ps": columns.singular("events.offset_ps"),
            "duration_ps": columns.singular("events.duration_ps"),
            "occurrences": np.where(occurrences == 0, 1, occurrences),
        }
        if not self._stat_columns:
            return batch
        event_of_stat, _ = columns.repeated("events.stats")
        stat_ids = columns.singular("events.stats.metadata_id")
        stat_names = {key: self._resolver.stat_names[key] for key in np.unique(stat_ids).tolist()}
        encoded_stats = _stats_class().FromString(line).events.stats
        for column, name in self._stat_columns.items():
            wanted_ids = [key for key in stat_names if stat_names[key] == name]
            matches = np.flatnonzero(np.isin(stat_ids, wanted_ids))
            firsts = matches[np.diff(event_of_stat[matches], prepend=-1) != 0]
            own = map(self._value, map(encoded_stats.__getitem__, firsts.tolist()))
            values = np.array([shared.get(name) for shared in shared_stats], object)[kind_of_event]
            values[event_of_stat[firsts]] = np.fromiter(own, object, len(firsts))
            batch[column] = values
        return batch


@cache
def _integers_class(with_stats: bool) -> Proto:
    """An XLine with the integer fields of its events, and optionally the ids of their stats."""
    kept = {EVENTS, *EVENTS.message_type.fields, _STAT_ID}
    return pruned_class(LINE, (kept if with_stats else kept - {_STATS}).__contains__)


@cache
def _stats_class() -> Proto:
    """An XLine whose events merge into one, which has the stats of them all, still encoded."""
    return pruned_class(
        LINE, {EVENTS, _STATS}.__contains__, {_STATS}.__contains__, as_bytes=[_STATS]
    )
