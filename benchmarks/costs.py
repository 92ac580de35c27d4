"""Rows for `costs` and its commands."""

import random
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import xla_protos
from benchmarks import peers
from benchmarks.measure import process
from benchmarks.rows import Row, on
from xla_protos import costs, hlo, memory, xla
from xla_protos.pb2.tsl.profiler.protobuf.xplane_pb2 import XSpace

_HLO_STATS = """
import sys
from xprof.convert.raw_to_tool_data import xspace_to_tool_data
assert xspace_to_tool_data(sys.argv[1:], "hlo_stats", {"use_saved_result": False})[0]
"""
_STATS = ["Hlo Proto", "correlation_id", "program_id", "hlo_module", "hlo_op", "kernel_details"]
_VIEWS = ("bitcast", "constant", "get-tuple-element", "parameter", "tuple")


def profile(path: Path, scratch: Path) -> Iterator[Row]:
    """The input is the XSpace of a GPU or TPU. Each side is a whole process."""

    def with_xprof() -> Any:
        peers.require("xprof")
        copy = scratch / "xprof" / "host.xplane.pb"  # XProf writes its results beside it.
        copy.parent.mkdir(exist_ok=True)
        xla_protos.save(xla_protos.load(path), copy)
        return process([sys.executable, "-c", _HLO_STATS, copy])

    ours = partial(process, [sys.executable, "-m", "xla_protos", "time", str(path)])
    yield Row("xla-protos time", path.name, "XProf", ours, with_xprof)


def module(path: Path) -> Iterator[Row]:
    """The input is a dump of a compiled module. Each side starts from the file."""
    peak = on(lambda: path, lambda file: memory.peak(xla_protos.load(file, xla.HloProto)))
    yield Row("memory_table", path.name, "memory.peak", on(lambda: path, costs.memory_table), peak)
    listed = on(lambda: path, lambda file: hlo.load(file).collectives())
    table = on(lambda: path, costs.collective_table)
    yield Row("collective_table", path.name, "Module.collectives", table, listed)


def gpu_profile(compiled: Path, megabytes: float, folder: Path) -> Path:
    """Writes a profile as a GPU's would be, with a kernel and a launch for each instruction."""
    path = folder / f"gpu-{megabytes:g}MB-of-events.xplane.pb"
    if path.exists():
        return path
    module, space, times = hlo.load(compiled), XSpace(), random.Random(0)
    names = [
        item.name
        for each in module.computations()
        if each.id in module.message.proto.schedule.sequences
        for item in each.instructions
        if item.opcode not in _VIEWS
    ]
    texts = [*_STATS, module.message.name, "regs:32 grid:2048,1,1 block:256,1,1", *names]
    ids = {text: number for number, text in enumerate(texts, 1)}
    modules, device, host = planes = [
        space.planes.add(id=number, name=name)
        for number, name in enumerate(["/host:metadata", "/device:GPU:0", "/host:CPU"])
    ]
    for plane in planes:
        for text, number in ids.items():
            plane.stat_metadata[number].id, plane.stat_metadata[number].name = number, text
    entry = modules.event_metadata[1]
    entry.id, entry.name = 1, f"{module.message.name}(1)"
    entry.stats.add(metadata_id=ids["Hlo Proto"], bytes_value=compiled.read_bytes())
    for plane, line in (device, "Stream #7(Compute)"), (host, "python"):
        events = plane.lines.add(id=7, name=line).events
        for number in range(int(megabytes * 1e6 / 2 / 50)):
            name = names[number % len(names)]
            kind = plane.event_metadata[ids[name] if plane is device else 1]
            kind.id, kind.name = (ids[name], name) if plane is device else (1, "cuLaunchKernel")
            duration = times.randrange(10**6, 10**7)
            stats = events.add(
                metadata_id=kind.id, offset_ps=number * 10**7, duration_ps=duration
            ).stats
            stats.add(metadata_id=ids["correlation_id"], uint64_value=number)
            stats.add(metadata_id=ids["program_id"], uint64_value=1)
            for stat, text in zip(_STATS[3:], [texts[6], name, texts[7]], strict=True):
                stats.add(metadata_id=ids[stat], ref_value=ids[text])
    path.write_bytes(space.SerializeToString())
    return path
