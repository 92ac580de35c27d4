"""Lists the events and modules of a decoded XSpace, with names and references resolved."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from xla_protos import xla
from xla_protos._core.schema.errors import ContentError, excerpt
from xla_protos._core.schema.public import public_in
from xla_protos._core.wrappers.message import proto_of
from xla_protos.pb2.tsl.profiler.protobuf.xplane_pb2 import XEventMetadata, XPlane, XStat
from xla_protos.tensorflow import profiler

Stat: TypeAlias = int | float | str | bytes | None

METADATA_PLANE = "/host:metadata"
_which_oneof = XStat.WhichOneof  # Looking a method up on each message is slow.


@public_in("xla_protos.profiles")
class Event(NamedTuple):
    """One event. `stats` includes the stats that its kind shares; the event's own take precedence.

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
    planes = proto_of(space, profiler.XSpace).planes
    return [xla.HloProto.decode(data) for _, data in encoded_hlo_protos(planes)]


def encoded_hlo_protos(planes: Iterable[XPlane]) -> Iterator[tuple[str, bytes]]:
    """Yields each module after the name of its entry, such as `jit_f(12)`."""
    for plane in planes:
        if plane.name == METADATA_PLANE:
            resolver = Resolver(plane)
            for number in sorted(plane.event_metadata):
                entry = plane.event_metadata[number]
                if isinstance(data := resolver.stats(entry.stats).get("Hlo Proto"), bytes):
                    yield entry.name, data


def events(space: "profiler.XSpace") -> list[Event]:
    """Returns every event, plane by plane and line by line.

    Raises `ContentError` for a stat whose name or text the plane lacks.
    """
    found = []
    for plane in proto_of(space, profiler.XSpace).planes:
        resolver, plane_name = Resolver(plane), plane.name
        for line in plane.lines:
            line_name, line_id, origin = line.name, line.id, line.timestamp_ns * 1000
            for event in line.events:
                name, shared = resolver.kind(event.metadata_id)
                start, count = origin + event.offset_ps, event.num_occurrences or 1
                stats = resolver.stats(event.stats[:])
                if shared:
                    stats = shared | stats
                row = plane_name, line_name, name, start, event.duration_ps, count, stats, line_id
                found.append(tuple.__new__(Event, row))  # Skips NamedTuple's slow constructor.
    return found


class Resolver:
    """Looks up the ids of one plane's events and stats. Ids mean nothing in another plane."""

    def __init__(self, plane: XPlane) -> None:
        self._plane = plane
        self._kinds: dict[int, tuple[str, dict[str, Stat]]] = {}
        self.stat_names = _StatNames(plane)

    def kind(self, metadata_id: int) -> tuple[str, dict[str, Stat]]:
        """Returns the name and the shared stats of a kind of event. An unknown kind has neither."""
        if metadata_id not in self._kinds:
            kind = self._plane.event_metadata.get(metadata_id) or XEventMetadata()
            self._kinds[metadata_id] = kind.name, self.stats(kind.stats)
        return self._kinds[metadata_id]

    def stats(self, stats: Iterable[XStat]) -> dict[str, Stat]:
        """Returns the values by name. Of two stats with one name the first counts, as in XLA."""
        found: dict[str, Stat] = {}
        for stat in stats:
            if (name := self.stat_names[stat.metadata_id]) not in found:
                found[name] = self.value(stat)
        return found

    def value(self, stat: XStat) -> Stat:
        """Returns a stat's value. For a reference, that is the text that it refers to."""
        field = _which_oneof(stat, "value")
        if field == "ref_value":
            return self.stat_names[stat.ref_value]
        return getattr(stat, field) if field else None


class _StatNames(dict[int, str]):
    """A plane's stat names and interned texts, by id. A missing id raises `ContentError`."""

    def __init__(self, plane: XPlane) -> None:
        super().__init__((key, plane.stat_metadata[key].name) for key in plane.stat_metadata)
        self._plane_name = plane.name

    def __missing__(self, key: int) -> str:
        raise ContentError(f"plane {excerpt(self._plane_name)}: stat_metadata lacks the id {key}")
