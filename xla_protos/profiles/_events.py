"""Reads an XSpace, the profile that `jax.profiler.trace` writes, with its ids resolved."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from xla_protos import xla
from xla_protos._schema.errors import ContentError, excerpt
from xla_protos._schema.pool import Proto
from xla_protos._schema.public import public_in
from xla_protos._wrappers.message import proto_of
from xla_protos.tensorflow import profiler

Stat: TypeAlias = int | float | str | bytes | None


@public_in("xla_protos.profiles")
class Event(NamedTuple):
    """One event. `stats` has those of its kind of event too, unless its own replace them.

    `start_ps` counts from the profile's own origin. An event that sums up several occurrences
    has no start of its own, and takes its line's. Threads share names, so tell them apart by
    `line_id`.
    """

    plane: str
    line: str
    name: str
    start_ps: int
    duration_ps: int
    occurrences: int
    stats: dict[str, Stat]
    line_id: int = 0  # The default lets an Event that was pickled without it load.

    @property
    def start_ns(self) -> float:
        return self.start_ps / 1000

    @property
    def duration_ns(self) -> float:
        return self.duration_ps / 1000


def hlo_protos(space: "profiler.XSpace") -> "list[xla.HloProto]":
    """Returns the compiled modules that a profile carries, in the order of their ids.

    Raises `DecodeError` if one is damaged.
    """
    found = []
    for plane in proto_of(space, profiler.XSpace).planes:
        if plane.name == "/host:metadata":
            resolver = _Plane(plane)
            for number in sorted(plane.event_metadata):
                data = resolver.stats(plane.event_metadata[number].stats).get("Hlo Proto")
                if isinstance(data, bytes):
                    found.append(xla.HloProto.decode(data))
    return found


def events(space: "profiler.XSpace") -> list[Event]:
    """Returns every event, plane by plane and line by line.

    Raises `ContentError` for a stat whose name or text the plane lacks.
    """
    found = []
    for plane in proto_of(space, profiler.XSpace).planes:
        resolver, plane_name = _Plane(plane), plane.name
        for line in plane.lines:
            line_name, line_id, origin = line.name, line.id, line.timestamp_ns * 1000
            for event in line.events:
                name, shared = resolver[event.metadata_id]
                start, count = origin + event.offset_ps, event.num_occurrences or 1
                stats = resolver.stats(event.stats[:])
                if shared:
                    stats = shared | stats
                row = plane_name, line_name, name, start, event.duration_ps, count, stats, line_id
                found.append(tuple.__new__(Event, row))  # Event(*row) is a call in Python.
    return found


class _Plane(dict[int, tuple[str, dict[str, Stat]]]):
    """The name and the stats of each kind of event, by id. Ids mean nothing in another plane."""

    def __init__(self, plane: Proto) -> None:
        self._plane = plane
        self._which = profiler.XStat._pb2.WhichOneof  # On an instance it is slow to look up.
        self._names = {number: plane.stat_metadata[number].name for number in plane.stat_metadata}

    def __missing__(self, number: int) -> tuple[str, dict[str, Stat]]:
        kind = self._plane.event_metadata.get(number)
        self[number] = ("", {}) if kind is None else (kind.name, self.stats(kind.stats))
        return self[number]

    def stats(self, stats: Iterable[Proto]) -> dict[str, Stat]:
        """Resolves the names and references. Of two with one name, XLA reads the first."""
        names, which = self._names, self._which
        found: dict[str, Stat] = {}
        try:
            for stat in stats:
                if (name := names[stat.metadata_id]) not in found:
                    field = which(stat, "value")
                    value = field and getattr(stat, field)
                    found[name] = names[value] if field == "ref_value" else value
        except KeyError as error:
            plane = excerpt(self._plane.name)
            raise ContentError(f"plane {plane}: stat_metadata lacks the id {error}") from None
        return found
