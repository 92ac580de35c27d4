"""Rows for reading all instructions, edges or events at once."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import xla_protos
from benchmarks import peers
from benchmarks.rows import Row, on
from xla_protos import hlo, profiles
from xla_protos.pb2.xla.service import hlo_pb2
from xla_protos.tensorflow.profiler import XSpace

_FIVE = ["name", "opcode", "id", "shape.dimensions", "metadata.op_name"]
_STATS = ["hlo_op", "hlo_module", "program_id"]


def module(path: Path) -> Iterator[Row]:
    """The input is an HloProto."""

    def one_column(data: bytes) -> object:
        module = hlo_pb2.HloProto.FromString(data).hlo_module
        return [i.name for c in module.computations for i in c.instructions]

    def five_columns(data: bytes) -> object:
        module = hlo_pb2.HloProto.FromString(data).hlo_module
        return [
            (i.name, i.opcode, i.id, list(i.shape.dimensions), i.metadata.op_name)
            for c in module.computations
            for i in c.instructions
        ]

    def module_bytes() -> bytes:
        return hlo.load(path).message.encode_to_vec()

    name, read = path.name, path.read_bytes
    table = on(read, partial(hlo.instruction_table, columns=["name"]))
    yield Row("instruction_table, 1 column", name, "raw", table, on(read, one_column))
    table = on(read, partial(hlo.instruction_table, columns=_FIVE))
    yield Row("instruction_table, 5 columns", name, "raw", table, on(read, five_columns))
    sides = on(module_bytes, hlo.edge_table), on(module_bytes, peers.jaxlib_edges)
    yield Row("edge_table", name, "jaxlib", *sides)


def profile(path: Path) -> Iterator[Row]:
    """The input is an XSpace. Each side starts from the file."""

    def with_jax() -> object:
        data = peers.require("jax.profiler").ProfileData.from_file(str(path))
        return [
            (plane.name, line.name, e.name, e.start_ns, e.duration_ns, dict(e.stats))
            for plane in data.planes
            for line in plane.lines
            for e in line.events
        ]

    def events() -> object:
        return profiles.events(xla_protos.load(path, XSpace))

    table = partial(profiles.event_table, path, _STATS)
    yield Row("event_table, 3 stats", path.name, "jax.profiler", lambda: table, lambda: with_jax)
    yield Row("profiles.events", path.name, "jax.profiler", lambda: events, lambda: with_jax)
