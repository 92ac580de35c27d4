"""Turns encoded events into NumPy columns, a batch at a time.

`Columns` reads the events' numbers. Of their stats, only the wanted ones are decoded, and
`Resolver` gives their values, as it does for `events`.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice, repeat
from operator import getitem
from typing import NamedTuple

import numpy as np
from google.protobuf import message

from xla_protos._columns import Array, Columns
from xla_protos._core.codecs import binary
from xla_protos._core.schema.errors import excerpt
from xla_protos._core.schema.pool import Proto, message_type_of
from xla_protos._core.schema.reduced import reduced_class
from xla_protos.pb2.tsl.profiler.protobuf.xplane_pb2 import XEvent, XStat
from xla_protos.profiles._events import Event, Resolver, Stat
from xla_protos.profiles._outline import EVENTS, LINE, SPACE, without_lines

_BATCH_SIZE = 8192  # Events at a time: enough to outweigh the fixed cost of NumPy's calls.
_EVENT = message_type_of(EVENTS)
_STATS = _EVENT.fields_by_name["stats"]
_STAT_ID = message_type_of(_STATS).fields_by_name["metadata_id"]
_UNSIGNED = message_type_of(_STATS).fields_by_name["uint64_value"]
_SEPARATOR_ID = -(2**63)  # No real stat has this id.
_SEPARATOR = XStat(metadata_id=_SEPARATOR_ID).SerializeToString()

_EncodedEvents = reduced_class(LINE, {EVENTS}.__contains__, as_bytes=lambda _: True)
_EventNumbers = reduced_class(LINE, ({EVENTS, *_EVENT.fields} - {_STATS}).__contains__)
_EncodedStats = reduced_class(_EVENT, {_STATS}.__contains__, as_bytes=lambda _: True)
_StatsWithIds = reduced_class(_EVENT, {_STATS, _STAT_ID}.__contains__)
# An event whose stats merge into one, which lists the ids of them all.
_StatIds = reduced_class(_EVENT, {_STATS, _STAT_ID}.__contains__, {_STAT_ID}.__contains__)
# The same, for their unsigned values.
_StatNumbers = reduced_class(_EVENT, {_STATS, _UNSIGNED}.__contains__, {_UNSIGNED}.__contains__)


def event_columns(planes: list[Proto], stat_columns: dict[str, str]) -> dict[str, Array]:
    """Takes the list from `read_planes`, and empties it to free the encoded events.

    `stat_columns` maps the name of each stat's column to the name of the stat.
    """
    lines = [
        _Line(plane.name, line.name, line.id, line.timestamp_ns * 1000, len(line.events))
        for plane in planes
        for line in plane.lines
        if line.events
    ]
    size = sum(line.size for line in lines)
    # Until the end, `start_ps` counts from the origin of the event's line.
    table = {name: np.empty(size, np.int64) for name in ("start_ps", "duration_ps", "occurrences")}
    table |= {name: np.empty(size, object) for name in ("name", *stat_columns)}
    start = 0
    readers = (PlaneReader(plane) for plane in planes if plane.lines)
    for batch in chain.from_iterable(each.batches(each.lines, stat_columns) for each in readers):
        for column, values in batch.items():
            table[column][start : start + len(values)] = values
        start += len(batch["name"])
    planes.clear()

    def per_line(field: str, dtype: type) -> Array:
        values: Array = np.array([getattr(line, field) for line in lines], dtype)
        return np.repeat(values, [line.size for line in lines])

    offsets = table["start_ps"]
    largest_offset = max(int(offsets.max(initial=0)), -int(offsets.min(initial=0)))
    fits_int64 = all(abs(line.origin_ps) + largest_offset < 2**63 for line in lines)
    table["start_ps"] = offsets + per_line("origin_ps", np.int64 if fits_int64 else object)
    table["plane"], table["line"] = per_line("plane", object), per_line("name", object)
    table["line_id"] = per_line("id", np.int64)
    return {name: table[name] for name in (*Event._fields, *stat_columns) if name != "stats"}


class _Line(NamedTuple):
    plane: str
    name: str
    id: int
    origin_ps: int
    size: int


class PlaneReader:
    """Reads a plane from `read_planes`. `metadata` is the plane without its `lines`."""

    def __init__(self, plane: Proto) -> None:
        self.name, self.lines = plane.name, plane.lines
        self.metadata = without_lines(plane)
        self._resolver = resolver = Resolver(self.metadata)
        self.stat_names = set(resolver.stat_names.values())
        # Most stats repeat, byte for byte.
        self._value = lru_cache(_BATCH_SIZE)(lambda stat: resolver.value(XStat.FromString(stat)))

    def batches(
        self, lines: Iterable[Proto], stat_columns: dict[str, str]
    ) -> Iterator[dict[str, Array]]:
        """Yields the columns that vary within a line, for one batch of events after another."""
        events = chain.from_iterable(line.events for line in lines)
        while batch := list(islice(events, _BATCH_SIZE)):
            try:
                yield self._read(batch, stat_columns)
            except binary.PARSE_ERRORS:
                cause = f"an event in plane {excerpt(self.name)} is damaged"
                raise binary.cannot_decode(SPACE, cause) from None

    def _read(self, events: list[bytes], stat_columns: dict[str, str]) -> dict[str, Array]:
        line = _EncodedEvents(events=events).SerializeToString()
        columns = Columns(_EventNumbers.FromString(line))
        kind_ids = columns.singular("events.metadata_id")
        distinct_ids = _distinct(kind_ids)
        kind_of_event = np.searchsorted(distinct_ids, kind_ids)
        names, shared_stats = zip(*map(self._resolver.kind, distinct_ids.tolist()), strict=True)
        occurrences = columns.singular("events.num_occurrences")
        batch = {
            "name": np.array(names, object)[kind_of_event],
            "start_ps": columns.singular("events.offset_ps"),
            "duration_ps": columns.singular("events.duration_ps"),
            "occurrences": np.where(occurrences == 0, 1, occurrences),
        }
        if not stat_columns:
            return batch
        stats, stat_ids, event_of_stat = _all_stats(events, 0 in self._resolver.stat_names)
        used_ids = set(_distinct(stat_ids).tolist()) - {_SEPARATOR_ID}
        for column, name in stat_columns.items():
            wanted_ids = [key for key in used_ids if self._resolver.stat_names[key] == name]
            matches = np.flatnonzero(np.isin(stat_ids, wanted_ids, kind="sort"))
            # As in `Resolver.stats`, an event's first stat of a name counts.
            firsts = matches[np.diff(event_of_stat[matches], prepend=-1) != 0]
            own = self._values(list(_take(stats, firsts)))
            values = np.array([shared.get(name) for shared in shared_stats], object)[kind_of_event]
            values[event_of_stat[firsts]] = np.fromiter(own, object, len(firsts))
            batch[column] = values
        return batch

    def _values(self, stats: list[bytes]) -> Iterable[Stat]:
        """Decodes unsigned numbers that vary, such as a TPU's times, in one call."""
        if stats[:1] != stats[-1:] and XStat.FromString(stats[0]).HasField("uint64_value"):
            # Parsing them whole first settles which value counts, in a stat that has two.
            event = XEvent.FromString(_EncodedStats(stats=stats).SerializeToString())
            merged = _StatNumbers.FromString(event.SerializeToString()).stats
            if len(numbers := merged.uint64_value) == len(stats):
                return list(numbers)
        return map(self._value, stats)


def _all_stats(events: list[bytes], has_id_zero: bool) -> tuple[Proto, Array, Array]:
    """Returns the events' stats, still encoded, with the id of each and the row of its event.

    The events are joined into one, with a separator stat between them, which stays in the list.
    Each event must already have parsed on its own, so that none can swallow a separator.
    """
    joined = _EncodedStats(stats=[_SEPARATOR]).SerializeToString().join(events)
    stats = _EncodedStats.FromString(joined).stats
    ids = np.asarray(_StatIds.FromString(joined).stats.metadata_id, np.int64)
    separators = _take(stats, np.flatnonzero(ids == _SEPARATOR_ID))
    # An id of 0 is not written, and another may be written twice. Either puts the lists out of
    # step, and both together can leave their lengths equal.
    if has_id_zero or len(ids) != len(stats) or set(separators) - {_SEPARATOR}:
        ids = Columns(_StatsWithIds.FromString(joined)).singular("stats.metadata_id")
    is_separator = ids == _SEPARATOR_ID
    if np.count_nonzero(is_separator) != len(events) - 1:
        raise message.DecodeError
    return stats, ids, np.cumsum(is_separator)


def _distinct(numbers: Array) -> Array:
    """As `np.unique`, which is slower on few distinct values, and imports `numpy.ma`."""
    ordered = np.sort(numbers)
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])


def _take(items: Proto, positions: Array) -> Iterator[bytes]:
    return map(getitem, repeat(items), positions.tolist())
