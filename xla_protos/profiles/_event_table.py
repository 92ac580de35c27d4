"""`event_table`. It imports NumPy only when called, so that `import *` works without NumPy."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from xla_protos._core.schema.errors import excerpt, requires_extra
from xla_protos._files.errors import errors_in_file
from xla_protos._files.layers import DEFAULT_MAX_BYTES
from xla_protos._files.path_or_bytes import PathOrBytes, open_path_or_bytes
from xla_protos.profiles._events import Event
from xla_protos.profiles._outline import read_planes
from xla_protos.tensorflow import profiler

if TYPE_CHECKING:
    from xla_protos._columns import Array


def event_table(
    source: PathOrBytes,
    stats: Iterable[str] = (),
    *,
    skip_unknown: bool = False,
    max_bytes: int = DEFAULT_MAX_BYTES,
    verify: bool = True,
) -> "dict[str, Array]":
    """Returns a profile's events as NumPy arrays, with the rows and values of `events`.

        pandas.DataFrame(profiles.event_table("host.xplane.pb", stats=["hlo_op"]))

    There is a column for each field of `Event` but `stats`, and one for each name in `stats`,
    with None where an event lacks that stat. A stat that is named like a field, such as "name",
    gets the column "stats.name". `start_ps` is int64, unless a time is too large for that, as
    times since 1970 are. Then it holds Python ints.

    `source` is a path or bytes. It needs the extra `numpy`. The options and errors are those of
    `xla_protos.load` and `events`.
    """
    with requires_extra("numpy", "profiles.event_table"):
        from xla_protos.profiles._event_columns import event_columns

    if isinstance(stats, str):
        raise TypeError(f"stats takes a list of names, such as [{excerpt(stats)}]")
    stat_columns = {f"stats.{name}" if name in Event._fields else name: name for name in stats}
    file = open_path_or_bytes(source, profiler.XSpace, max_bytes, verify)
    with errors_in_file(file.path):
        planes = read_planes(file, skip_unknown)
        del file  # Frees the file's bytes before the columns take their memory.
        return event_columns(planes, stat_columns)
