"""Sums a profile's events by device and name, so that each moment of work counts once.

Each backend records its work in its own way. On a TPU it is one line of the device's plane, and on
a GPU every stream. On a CPU it is the host's events that name an instruction.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xla_protos._columns import Array
from xla_protos._core.schema.pool import Proto
from xla_protos.costs._event_sums import EventSums
from xla_protos.costs._subjects import ANY_CPU
from xla_protos.profiles._event_columns import PlaneReader
from xla_protos.profiles._events import Stat
from xla_protos.profiles._outline import split_line

_TPU_LINES = ("XLA Ops", "Sparse Core Ops")
_DERIVED_LINE_IDS = range(0xDEADBEEF, 0xDEADBEEF + 390)  # XProf adds these, with the same time.
_GPU_STATS = {name: name for name in ("program_id", "hlo_module", "hlo_op")}
_HOST_STATS = _GPU_STATS | {name: name for name in ("device_ordinal", "correlation_id")}
_TPU_STATS = {name: name for name in ("program_id", "device_offset_ps", "device_duration_ps")}
_PROGRAM_NAME = re.compile(r"(.*)\((-?\d{1,20})\)", re.DOTALL)


class Work(NamedTuple):
    """All of a device's events of one kernel, for one instruction.

    `name` is the instruction's, or else the event's own. `program` is None outside any module.
    """

    device: str
    program: int | None
    module: str
    name: str
    events: int
    duration_ps: int


def program_named(name: str) -> tuple[int, str] | None:
    """Splits `jit_f(12)`. Events give that number as `program_id`; on TPU no other id is it."""
    match = _PROGRAM_NAME.fullmatch(name)
    return (int(match[2]) % 2**64, match[1]) if match else None


def work_in(plane: Proto) -> Iterator[Work]:
    """Takes a plane from `read_planes`, with its lines not yet split."""
    if plane.name.startswith("/device:TPU"):
        return _on_tpu(PlaneReader(plane))
    if plane.name.startswith("/device:") and not plane.name.startswith("/device:CUSTOM"):
        return _on_gpu(PlaneReader(plane))
    return _on_host(PlaneReader(plane)) if plane.name.startswith("/host:") else iter(())


def _on_tpu(plane: PlaneReader) -> Iterator[Work]:
    """An event's name is its instruction's text. Its display name mostly is the name."""
    sums, kinds = EventSums(), plane.metadata.event_metadata.values()
    for line in map(split_line, plane.lines):
        if line.name in _TPU_LINES:
            batches = map(_on_device_clock, plane.batches([line], _TPU_STATS))
            sums.add_nested(batches, ["name", "program_id"])
    names = {kind.name: kind.display_name for kind in kinds}
    modules = dict(filter(None, map(program_named, names)))
    for (text, stat), events, duration in sums:
        head, equals, _ = text.partition(" = ")
        name, program = head.lstrip("%") if equals else names.get(text) or text, _program(stat)
        module = "" if program is None else modules.get(program, "")
        yield Work(plane.name, program, module, name, events, duration)


def _on_device_clock(batch: dict[str, Array]) -> dict[str, Array]:
    starts, durations = batch["device_offset_ps"], batch["device_duration_ps"]
    is_timed = np.fromiter(map(_are_times, starts, durations), bool, len(starts))
    batch["start_ps"][is_timed] = starts[is_timed]
    batch["duration_ps"][is_timed] = durations[is_timed]
    return batch


def _are_times(start: Stat, duration: Stat) -> bool:
    return type(start) is type(duration) is int and max(start, duration) < 2**63


def _on_gpu(plane: PlaneReader) -> Iterator[Work]:
    """`hlo_op` is a path, as in `while.1::fusion.2`. A copy between devices has none."""
    sums = EventSums()
    streams = (
        line
        for line in map(split_line, plane.lines)
        if line.id % 2**32 not in _DERIVED_LINE_IDS and line.name != "_counters_"
    )
    for batch in plane.batches(streams, _GPU_STATS):
        sums.add(batch, ["name", *_GPU_STATS])
    for (kernel, program, module, path), events, duration in sums:
        name = _text(path).rpartition("::")[2] or kernel
        yield Work(plane.name, _program(program), _text(module), name, events, duration)


def _on_host(plane: PlaneReader) -> Iterator[Work]:
    """A GPU's host has an event for each launch too, which has a `correlation_id`."""
    known = plane.stat_names
    if "hlo_op" not in known or ("correlation_id" in known and "device_ordinal" not in known):
        return
    sums = EventSums()
    for line in map(split_line, plane.lines):
        batches = map(_only_instructions, plane.batches([line], _HOST_STATS))
        sums.add_nested(batches, [*_GPU_STATS, "device_ordinal"])
    for (program, module, name, ordinal), events, duration in sums:
        device = ANY_CPU if ordinal is None else f"{ANY_CPU}:{ordinal}"
        yield Work(device, _program(program), _text(module), _text(name), events, duration)


def _only_instructions(batch: dict[str, Array]) -> dict[str, Array]:
    is_work = _has(batch["hlo_op"]) & (_has(batch["program_id"]) | _has(batch["hlo_module"]))
    is_work &= ~_has(batch["correlation_id"])
    return {name: column[is_work] for name, column in batch.items()}


def _has(stats: Array) -> Array:
    is_set: Array = stats != None  # noqa: E711
    return is_set


def _program(stat: Stat) -> int | None:
    return stat % 2**64 if isinstance(stat, int) else None


def _text(stat: Stat) -> str:
    return "" if stat is None else str(stat)
