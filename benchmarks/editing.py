"""Rows for changing a module and reading its configs, against the same written by hand."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from google.protobuf import json_format

from benchmarks.measure import Side, process
from benchmarks.rows import Row, on
from xla_protos import hlo, xla
from xla_protos.pb2.xla.service import hlo_pb2

# Not every program has dots, and a compiled one hides them in fusions.
_TARGETS: Final = ("dot", "convolution", "fft")


def insert_negations(module: hlo.Module) -> None:
    with module.edit() as edit:
        for dot in module.instructions(*_TARGETS):
            new = xla.HloInstructionProto(opcode="negate", shape=dot.shape)
            edit.replace_uses(dot, edit.add(module.parent(dot), new, [dot]))


def _ours(data: bytes) -> bytes:
    module = hlo.Module(xla.HloModuleProto.decode(data))
    insert_negations(module)
    return module.message.encode_to_vec()


def _by_hand(data: bytes) -> bytes:
    module = hlo_pb2.HloModuleProto.FromString(data)
    for computation in module.computations:
        instructions = computation.instructions[:]
        users = defaultdict(list)
        for instruction in instructions:
            for operand in instruction.operand_ids:
                users[operand].append(instruction)
        last, after = max(i.id for i in instructions), {}
        for dot in [i for i in instructions if i.opcode in _TARGETS]:
            last = after[dot.id] = last + 1
            computation.instructions.add(
                name=f"negate.{last}", opcode="negate", id=last, shape=dot.shape
            ).operand_ids.append(dot.id)
            for user in users[dot.id]:
                user.operand_ids[:] = [last if n == dot.id else n for n in user.operand_ids]
        if after:
            computation.root_id = after.get(computation.root_id, computation.root_id)
            order = (n for i in instructions for n in (i.id, after.get(i.id)))
            rank = {number: place for place, number in enumerate(order)}
            computation.instructions.sort(key=lambda i: rank[i.id])
            if computation.id in module.schedule.sequences:
                ids = module.schedule.sequences[computation.id].instruction_ids
                ids[:] = [n for old in ids for n in (old, after.get(old)) if n is not None]
    return module.SerializeToString()


def insertion(path: Path) -> Iterator[Row]:
    def data() -> bytes:
        return hlo.load(path).message.encode_to_vec()

    yield Row("insert after every dot", path.name, "raw", on(data, _ours), on(data, _by_hand))


_COMPILE = """
from jax.extend.xla import PipelineStage
from benchmarks import editing, programs
from xla_protos import hlo
lowered = programs.transformer({layers})
{block}lowered.compile()
"""


def hooked(layers: int) -> Iterator[Row]:
    """Times whole processes, so that the worker counts."""

    def side(block: str) -> Side:
        command = [sys.executable, "-c", _COMPILE.format(layers=layers, block=block)]
        return lambda: process(command)

    ours = side("with hlo.hooked(editing.insert_negations, PipelineStage.PRE_SCHEDULER): ")
    yield Row("compile under hlo.hooked", f"{layers}-layer transformer", "no hook", ours, side(""))


def configs(path: Path) -> Iterator[Row]:
    """The input is a compiled module. The peer is told each config's type."""

    def ours(message: xla.HloModuleProto) -> object:
        module = hlo.Module(message)
        return [module.config(instruction) for instruction in module.instructions()]

    def typed() -> tuple[hlo_pb2.HloModuleProto, dict[bytes, type]]:
        module = hlo.load(path)
        found = {module.backend_config(i): module.config(i) for i in module.instructions()}
        return module.message.proto, {data: type(c.proto) for data, c in found.items() if c}

    def theirs(prepared: tuple[hlo_pb2.HloModuleProto, dict[bytes, type]]) -> object:
        module, types = prepared
        return [
            _parsed(data, types) if (data := i.backend_config) in types else None
            for computation in module.computations
            for i in computation.instructions
        ]

    sides = on(lambda: hlo.load(path).message, ours), on(typed, theirs)
    yield Row("Module.config", path.name, "json_format", *sides)

    def holders() -> tuple[xla.HloModuleProto, list[xla.HloInstructionProto], dict[bytes, type]]:
        raw, types = typed()
        message = xla.HloModuleProto.wrap(raw)
        found = [i for c in message.computations for i in c.instructions]
        return message, [i for i in found if i.backend_config in types], types

    sides = (
        on(holders, lambda p: list(map(hlo.Module(p[0]).config, p[1]))),
        on(holders, lambda p: [_parsed(i.proto.backend_config, p[2]) for i in p[1]]),
    )
    yield Row("Module.config, where there is one", path.name, "json_format", *sides)


def _parsed(config: bytes, types: dict[bytes, type]) -> object:
    return json_format.Parse(config, types[config]())
