"""Reads a profile's planes and lines from a file, and leaves the events encoded."""

from collections.abc import Iterator
from functools import cache

from xla_protos._core.codecs import binary
from xla_protos._core.schema.pool import POOL, Descriptor, Field, Proto
from xla_protos._core.schema.reduced import reduced_class
from xla_protos._files.errors import errors_in_file
from xla_protos._files.load import OpenFile
from xla_protos.profiles._events import METADATA_PLANE, encoded_hlo_protos
from xla_protos.tensorflow import profiler

SPACE = profiler.XSpace._pb2.DESCRIPTOR
LINE = profiler.XLine._pb2.DESCRIPTOR
EVENTS: Field = LINE.fields_by_name["events"]

_LINES = profiler.XPlane._pb2.DESCRIPTOR.fields_by_name["lines"]
_ModuleName = reduced_class(
    POOL.FindMessageTypeByName("xla.HloProto"), lambda field: field.name in ("hlo_module", "name")
)


def read_planes(file: OpenFile, skip_unknown: bool, *, split_lines: bool = True) -> list[Proto]:
    """Returns the planes of an XSpace, each with only its `name` and `lines`. Events are bytes.

    Without `split_lines`, whole lines are bytes, so that an unwanted plane costs next to nothing.
    """
    data = file.parsed.data
    if file.parsed.message is not None or file.parsed.skipped:
        data = file.decode(None, skip_unknown).proto.SerializeToString()
    try:
        return list(_outline(SPACE, EVENTS if split_lines else _LINES).FromString(data).planes)
    except binary.PARSE_ERRORS:
        file.decode()  # Raises the error that `load` would, with the path to the damage.
        raise


def split_line(line: bytes) -> Proto:
    """Reads a line that `read_planes` left whole."""
    try:
        return _outline(LINE, EVENTS).FromString(line)
    except binary.PARSE_ERRORS:
        raise binary.cannot_decode(SPACE, "one of its lines is damaged") from None


@cache
def _outline(root: Descriptor, encoded: Field) -> Proto:
    return reduced_class(
        root,
        lambda field: field.name in ("planes", "name", "lines") or field.containing_type is LINE,
        as_bytes=lambda field: field is encoded,
    )


def without_lines(plane: Proto) -> Proto:
    """Removes the lines from a plane of `read_planes`, and returns the rest as a real XPlane.

    The reduced plane holds its metadata as unknown fields.
    """
    plane.ClearField("lines")
    return binary.parse(profiler.XPlane._pb2, plane.SerializeToString())


def planes_and_modules(
    file: OpenFile, skip_unknown: bool
) -> tuple[list[tuple[str, int]], list[str]]:
    """Returns each plane's name and number of events, and the names of the profile's modules."""
    planes = read_planes(file, skip_unknown)
    counts = [(plane.name, sum(len(line.events) for line in plane.lines)) for plane in planes]
    with errors_in_file(file.path):
        return counts, [module_name(data) for _, data in encoded_modules(planes)]


def encoded_modules(planes: list[Proto]) -> Iterator[tuple[str, bytes]]:
    """As `encoded_hlo_protos`, for the list from `read_planes`."""
    return encoded_hlo_protos(without_lines(p) for p in planes if p.name == METADATA_PLANE)


def module_name(hlo_proto: bytes) -> str:
    name: str = binary.parse(_ModuleName, hlo_proto).hlo_module.name
    return name
