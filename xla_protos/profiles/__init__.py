"""Reads an XSpace, the profile that `jax.profiler.trace` writes, with its ids resolved."""

from typing import TYPE_CHECKING

from xla_protos._core.wrappers.packages import lazy as _lazy

__all__ = ["CaptureError", "Event", "Stat", "capture", "event_table", "events", "hlo_protos"]

if TYPE_CHECKING:
    from xla_protos.profiles._capture import CaptureError, capture
    from xla_protos.profiles._event_table import event_table
    from xla_protos.profiles._events import Event, Stat, events, hlo_protos
else:
    __getattr__, __dir__ = _lazy(
        globals(),
        {
            "CaptureError": "_capture",
            "Event": "_events",
            "Stat": "_events",
            "capture": "_capture",
            "event_table": "_event_table",
            "events": "_events",
            "hlo_protos": "_events",
        },
    )
