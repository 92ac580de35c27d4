"""Merges the records of a continuous profile, each an XSpace for a stretch of time.

Every record numbers its metadata anew, so ids are matched by what they stand for.
"""

from collections.abc import Hashable, Iterable
from itertools import count

from google.protobuf.message_factory import GetMessageClass

from xla_protos._codecs import binary, wire
from xla_protos._schema.errors import DecodeError
from xla_protos._schema.pool import POOL, Proto

_SPACE: Proto = GetMessageClass(POOL.FindMessageTypeByName("tensorflow.profiler.XSpace"))


def merge(records: Iterable[wire.Bytes]) -> Proto:
    space = _SPACE()
    planes: dict[str, _Plane] = {}
    for record in records:
        part = _parse(record)
        try:
            for plane in part.planes:
                if plane.name not in planes:
                    planes[plane.name] = _Plane(space.planes.add(id=plane.id))
                planes[plane.name].take(plane)
        except ValueError:
            raise DecodeError("its records are too far apart in time to be one profile") from None
        part.ClearField("planes")
        space.MergeFrom(part)
    for texts in (space.hostnames, space.errors, space.warnings):
        texts[:] = list(dict.fromkeys(texts))
    if not (space.planes or space.hostnames or space.errors or space.warnings):
        raise _no_profile()
    return space


def _parse(record: wire.Bytes) -> Proto:
    try:
        part = _SPACE.FromString(record)
    except binary.PARSE_ERRORS:
        raise _no_profile() from None
    if part.planes and not any(plane.name for plane in part.planes):
        raise _no_profile()
    return part


def _no_profile() -> DecodeError:
    return DecodeError("it is a riegeli file that is damaged, or holds no split proto or profile")


class _Ids:
    """Hands out one table's ids. Each keeps its number unless that stands for something else."""

    def __init__(self) -> None:
        self._by_meaning: dict[Hashable, int] = {}
        self._used: set[int] = set()
        self._counter = count(1)

    def of(self, meaning: Hashable, number: int) -> int:
        if meaning not in self._by_meaning:
            while number in self._used or number < 0:  # A reference to a stat is unsigned.
                number = next(self._counter)
            self._by_meaning[meaning] = number
            self._used.add(number)
        return self._by_meaning[meaning]


class _Renumbering(dict[int, int]):
    """One record's ids to the merged ones. An id that had no metadata gets none by accident."""

    def __init__(self, ids: _Ids) -> None:
        self.ids = ids

    def __missing__(self, number: int) -> int:
        return self.ids.of(None, number)


class _Plane:
    def __init__(self, plane: Proto) -> None:
        self._plane = plane
        self._stat_ids, self._event_ids = _Ids(), _Ids()
        self._lines: dict[tuple[int, str], Proto] = {}

    def take(self, part: Proto) -> None:
        """Adds one record's plane, and uses it up."""
        plane = self._plane
        stat_ids = self._take_stat_metadata(part)
        event_ids = self._take_event_metadata(part, stat_ids)
        for line in part.lines:
            self._take_line(line, stat_ids, event_ids)
        _renumber(part.stats, stat_ids)
        known = {stat.metadata_id for stat in plane.stats}
        plane.stats.extend(stat for stat in part.stats if stat.metadata_id not in known)
        for name in ("id", "lines", "stats", "stat_metadata", "event_metadata"):
            part.ClearField(name)
        plane.MergeFrom(part)  # The name, and any field of a newer XLA.

    def _take_stat_metadata(self, part: Proto) -> _Renumbering:
        ids = _Renumbering(self._stat_ids)
        for number, kind in sorted(part.stat_metadata.items()):
            kind.id = ids[number] = self._stat_ids.of(kind.name, number)
            self._plane.stat_metadata[kind.id].MergeFrom(kind)
        return ids

    def _take_event_metadata(self, part: Proto, stat_ids: _Renumbering) -> _Renumbering:
        ids, table = _Renumbering(self._event_ids), self._plane.event_metadata
        children = []
        for number, kind in sorted(part.event_metadata.items()):
            children.append((number, kind.child_id[:]))
            _renumber(kind.stats, stat_ids)
            kind.ClearField("id")
            kind.ClearField("child_id")
            # Not by name alone: two programs can each have a `fusion.1`, with its own stats.
            kind.id = ids[number] = self._event_ids.of(binary.serialize(kind), number)
            if kind.id not in table:
                table[kind.id].CopyFrom(kind)
        for number, child_ids in children:
            known = set((merged := table[ids[number]].child_id)[:])
            merged.extend(ids[child] for child in child_ids if ids[child] not in known)
        return ids

    def _take_line(self, part: Proto, stat_ids: _Renumbering, event_ids: _Renumbering) -> None:
        for event in part.events:
            event.metadata_id = event_ids[event.metadata_id]
            _renumber(event.stats, stat_ids)
        # A thread that has ended may leave its id to another.
        key = part.id, part.name
        if key not in self._lines:
            self._lines[key] = self._plane.lines.add(timestamp_ns=part.timestamp_ns)
        line = self._lines[key]
        origin = min(line.timestamp_ns, part.timestamp_ns)
        _move_origin(line, origin)
        _move_origin(part, origin)
        part.duration_ps = max(line.duration_ps, part.duration_ps)
        line.MergeFrom(part)


def _renumber(stats: Iterable[Proto], ids: _Renumbering) -> None:
    for stat in stats:
        stat.metadata_id = ids[stat.metadata_id]
        if stat.HasField("ref_value"):
            stat.ref_value = ids[stat.ref_value]


def _move_origin(line: Proto, timestamp_ns: int) -> None:
    if shift_ps := (line.timestamp_ns - timestamp_ns) * 1000:
        line.timestamp_ns = timestamp_ns
        line.duration_ps += shift_ps if line.duration_ps else 0
        for event in line.events:
            if not event.HasField("num_occurrences"):
                event.offset_ps += shift_ps
