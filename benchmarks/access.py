"""Rows for reading and editing fields, and for arrays."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import xla_protos
from benchmarks.rows import Row, on
from xla_protos import literals, xla
from xla_protos.pb2.xla import xla_data_pb2
from xla_protos.pb2.xla.service import hlo_pb2

_REPEATS = range(2000)


def walks(path: Path) -> Iterator[Row]:
    """The input is an HloProto."""

    def walk(root: Any) -> None:
        for computation in root.hlo_module.computations:
            for i in computation.instructions:
                _ = i.name, i.opcode, list(i.shape.dimensions), list(i.operand_ids)

    load = partial(xla_protos.load, path)
    yield Row("walk", path.name, "raw", on(load, walk), on(lambda: load().proto, walk))


def edits() -> Iterator[Row]:
    """Each row does one thing to a wrapper, and the same to a pb2 message."""
    shape = xla.ShapeProto(element_type=xla.PrimitiveType.F32, dimensions=[2, 3])

    def replace_list(raw: Any) -> None:
        raw.operand_ids[:] = [1, 2]

    def put(instruction: Any) -> None:
        instruction.frontend_attributes.map["key"] = "value"

    same: dict[str, Any] = {
        "assign a scalar": lambda i: setattr(i, "name", "add"),
        "assign an enum": lambda i: setattr(i, "fft_type", xla.FftType.IFFT),
        "read a scalar": lambda i: i.name,
        "read an enum": lambda i: i.fft_type,
        "read a message": lambda i: i.frontend_attributes,
        "append a scalar": lambda i: i.operand_ids.append(1),
        "set a map entry": put,
    }
    pairs = {work: (edit, edit) for work, edit in same.items()} | {
        "construct": (
            lambda _: xla.HloInstructionProto(name="a", id=1, shape=shape, operand_ids=[1, 2]),
            lambda _: hlo_pb2.HloInstructionProto(
                name="a", id=1, shape=shape.proto, operand_ids=[1, 2]
            ),
        ),
        "assign a message": (
            lambda i: setattr(i, "shape", shape),
            lambda i: i.shape.CopyFrom(shape.proto),
        ),
        "assign a list": (lambda i: setattr(i, "operand_ids", [1, 2]), replace_list),
        "append a message": (
            lambda i: i.operand_shapes_with_layout.append(shape),
            lambda i: i.operand_shapes_with_layout.append(shape.proto),
        ),
    }

    def repeatedly(edit: Any, target: Any) -> None:
        for _ in _REPEATS:
            edit(target)

    new = partial(xla.HloInstructionProto, frontend_attributes=xla.FrontendAttributes())
    for work, (ours, theirs) in pairs.items():
        sides = (
            on(new, partial(repeatedly, ours)),
            on(lambda: new().proto, partial(repeatedly, theirs)),
        )
        yield Row(work, f"{len(_REPEATS)} times", "raw", *sides)


def arrays(megabytes: int) -> Iterator[Row]:
    for dtype, field in (("float32", "f32s"), ("int32", "s32s")):
        label = f"{megabytes} MB of {field[:-1]}"

        def array(dtype: str = dtype) -> Any:
            return np.random.default_rng(0).normal(0, 1e4, megabytes << 18).astype(dtype)

        def by_list(values: Any, field: str = field) -> object:
            return xla_data_pb2.LiteralProto(**{field: values.tolist()})

        def as_array(literal: Any, field: str = field) -> object:
            return np.array(getattr(literal.proto, field))

        def literal() -> xla.LiteralProto:
            return literals.from_numpy(array())

        sides = on(array, literals.from_numpy), on(array, by_list)
        yield Row("from_numpy", label, "raw", *sides)
        sides = on(literal, literals.to_numpy), on(literal, as_array)
        yield Row("to_numpy", label, "raw", *sides)
