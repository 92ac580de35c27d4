"""Merges the records of a continuous profile, each an XSpace for a stretch of time.

Planes are matched by name, and lines by id and name. Every record numbers its metadata anew, so
metadata is matched by content, and the ids in events and stats are translated.
"""

from collections.abc import Hashable, Iterable
from itertools import count

from xla_protos._core.codecs import binary, wire
from xla_protos._core.codecs.traversal import try_decode
from xla_protos._core.schema.errors import DecodeError
from xla_protos.pb2.tsl.profiler.protobuf.xplane_pb2 import XLine, XPlane, XSpace, XStat


def merge(records: Iterable[wire.Bytes]) -> XSpace:
    space = XSpace()
    mergers: dict[str, _PlaneMerger] = {}
    for record in records:
        part: XSpace | None = try_decode(XSpace, record)
        if part is None or (part.planes and not any(plane.name for plane in part.planes)):
            raise _no_profile()
        try:
            for plane in part.planes:
                if plane.name not in mergers:
                    mergers[plane.name] = _PlaneMerger(space.planes.add(id=plane.id))
                mergers[plane.name].add(plane)
        except ValueError:  # An offset overflows.
            raise DecodeError("its records are too far apart in time to be one profile") from None
        part.ClearField("planes")
        space.MergeFrom(part)
    for texts in (space.hostnames, space.errors, space.warnings):
        texts[:] = list(dict.fromkeys(texts))
    if not (space.planes or space.hostnames or space.errors or space.warnings):
        raise _no_profile()
    return space


def _no_profile() -> DecodeError:
    return DecodeError("it is a riegeli file that is damaged, or holds no split proto or profile")


class _IdAllocator:
    """Gives each distinct entry of a merged metadata table an id: its own, if that is free."""

    def __init__(self) -> None:
        self._by_content: dict[Hashable, int] = {}
        self._used: set[int] = set()
        self._counter = count(1)

    def id_of(self, content: Hashable, preferred: int) -> int:
        if content not in self._by_content:
            while preferred in self._used or preferred < 0:  # A reference to a stat is unsigned.
                preferred = next(self._counter)
            self._by_content[content] = preferred
            self._used.add(preferred)
        return self._by_content[content]


class _NewIds(dict[int, int]):
    """Maps one record's ids to the merged ids. An id with no metadata still has none afterwards."""

    def __init__(self, allocator: _IdAllocator) -> None:
        self._allocator = allocator

    def __missing__(self, old_id: int) -> int:
        return self._allocator.id_of(None, old_id)


class _PlaneMerger:
    def __init__(self, plane: XPlane) -> None:
        self._plane = plane
        self._stat_ids, self._event_ids = _IdAllocator(), _IdAllocator()
        self._lines: dict[tuple[int, str], XLine] = {}

    def add(self, part: XPlane) -> None:
        """Merges one record's plane into the result. Changes `part` on the way."""
        plane = self._plane
        stat_ids = self._add_stat_metadata(part)
        event_ids = self._add_event_metadata(part, stat_ids)
        for line in part.lines:
            self._add_line(line, stat_ids, event_ids)
        _renumber(part.stats, stat_ids)
        known = {stat.metadata_id for stat in plane.stats}
        plane.stats.extend(stat for stat in part.stats if stat.metadata_id not in known)
        for name in ("id", "lines", "stats", "stat_metadata", "event_metadata"):
            part.ClearField(name)
        plane.MergeFrom(part)  # The name, and any field of a newer XLA.

    def _add_stat_metadata(self, part: XPlane) -> _NewIds:
        new_ids = _NewIds(self._stat_ids)
        for old_id, metadata in sorted(part.stat_metadata.items()):
            metadata.id = new_ids[old_id] = self._stat_ids.id_of(metadata.name, old_id)
            self._plane.stat_metadata[metadata.id].MergeFrom(metadata)
        return new_ids

    def _add_event_metadata(self, part: XPlane, stat_ids: _NewIds) -> _NewIds:
        new_ids, table = _NewIds(self._event_ids), self._plane.event_metadata
        children = {}
        for old_id, metadata in sorted(part.event_metadata.items()):
            children[old_id] = list(metadata.child_id)
            _renumber(metadata.stats, stat_ids)
            metadata.ClearField("id")
            metadata.ClearField("child_id")
            # Not by name alone: two programs can each have a `fusion.1`, with its own stats.
            content = binary.serialize(metadata)
            metadata.id = new_ids[old_id] = self._event_ids.id_of(content, old_id)
            if metadata.id not in table:
                table[metadata.id].CopyFrom(metadata)
        for old_id, child_ids in children.items():
            merged = table[new_ids[old_id]].child_id
            known = set(merged)
            merged.extend(new_ids[child] for child in child_ids if new_ids[child] not in known)
        return new_ids

    def _add_line(self, part: XLine, stat_ids: _NewIds, event_ids: _NewIds) -> None:
        for event in part.events:
            event.metadata_id = event_ids[event.metadata_id]
            _renumber(event.stats, stat_ids)
        key = part.id, part.name  # A thread that has ended may leave its id to another.
        if key not in self._lines:
            self._lines[key] = self._plane.lines.add(timestamp_ns=part.timestamp_ns)
        line = self._lines[key]
        origin = min(line.timestamp_ns, part.timestamp_ns)
        _move_origin(line, origin)
        _move_origin(part, origin)
        part.duration_ps = max(line.duration_ps, part.duration_ps)
        line.MergeFrom(part)


def _renumber(stats: Iterable[XStat], new_ids: _NewIds) -> None:
    for stat in stats:
        stat.metadata_id = new_ids[stat.metadata_id]
        if stat.HasField("ref_value"):
            stat.ref_value = new_ids[stat.ref_value]


def _move_origin(line: XLine, timestamp_ns: int) -> None:
    """Makes the line start earlier, while its events keep their absolute times."""
    if shift_ps := (line.timestamp_ns - timestamp_ns) * 1000:
        line.timestamp_ns = timestamp_ns
        if line.duration_ps:
            line.duration_ps += shift_ps
        for event in line.events:
            if not event.HasField("num_occurrences"):
                event.offset_ps += shift_ps
