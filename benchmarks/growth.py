"""Rows that compare each helper's cost with its own on a tenth of the input."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import xla_protos
from benchmarks.editing import insert_negations
from benchmarks.rows import Row, on
from xla_protos import hlo, memory, passes, profiles, xla


def _row(
    work: str, label: str, prepare: Callable[[Any], Any], run: Any, sizes: Any, scale: float = 10
) -> Row:
    whole, tenth = (on(partial(prepare, size), run) for size in sizes)
    return Row(work, label, f"itself on 1/{scale:.3g}", whole, tenth)


def modules(large: Path, small: Path) -> Iterator[Row]:
    """The inputs are HloProtos of one program."""

    def message(path: Path) -> xla.HloModuleProto:
        return hlo.load(path).message

    def whole(ask: Callable[[hlo.Module], object]) -> Any:
        return lambda message: ask(hlo.Module(message))

    def rename_and_look_up(module: hlo.Module) -> None:
        for instruction in module.instructions():
            instruction.name += "x"
            module.users(module.instruction(instruction.name))

    def each(ask: Callable[[hlo.Module, xla.HloInstructionProto], object]) -> Any:
        def run(message: xla.HloModuleProto) -> None:
            module = hlo.Module(message)
            for instruction in module.instructions():
                ask(module, instruction)

        return run

    def schedules(module: hlo.Module) -> object:
        return list(map(module.schedule, module.message.proto.schedule.sequences))

    def edited(path: Path) -> tuple[xla.HloModuleProto, xla.HloModuleProto]:
        other = hlo.load(path)
        for instruction in other.instructions()[::10]:
            instruction.tuple_index += 1
        return hlo.load(path).message, other.message

    def filter_and_reverse(message: xla.HloModuleProto) -> None:
        for computation in message.clone().computations:
            computation.instructions = [i for i in computation.instructions if i.id % 7]
            computation.instructions.reverse()

    works: dict[str, Any] = {
        "Module.instruction": each(lambda module, i: module.instruction(i.id)),
        "Module.operands, users": each(lambda module, i: (module.operands(i), module.users(i))),
        "Module.parent, called_computations": each(
            lambda module, i: (module.parent(i), module.called_computations(i))
        ),
        "Module.source": each(hlo.Module.source),
        "Module.origin": each(hlo.Module.origin),
        "Module.run_count": each(hlo.Module.run_count),
        "Module.config": each(hlo.Module.config),
        "Module.schedule": whole(schedules),
        "Module.collectives": whole(hlo.Module.collectives),
        "format_shape, byte_size": each(
            lambda module, i: (hlo.format_shape(module.shape(i)), hlo.byte_size(module.shape(i)))
        ),
        "hlo.check": whole(hlo.check),
        "hlo.fingerprint": whole(hlo.fingerprint),
        "hlo.extract": whole(lambda module: hlo.extract(module, module.entry.instructions)),
        "hlo.for_release": whole(lambda module: hlo.for_release(module, "0.10.2")),
        "Module.edit": lambda message: insert_negations(hlo.Module(message.clone())),
        "rename and look up": lambda message: rename_and_look_up(hlo.Module(message.clone())),
        "filter and reverse lists": filter_and_reverse,
    }
    scale = large.stat().st_size / small.stat().st_size
    for work, run in works.items():
        yield _row(work, large.name, message, run, (large, small), scale)
    for work, compare in {
        "diff": lambda pair: xla_protos.diff(*pair),
        "hlo.diff": lambda pair: hlo.diff(*map(hlo.Module, pair)),
    }.items():
        yield _row(f"{work}, a tenth changed", large.name, edited, compare, (large, small), scale)
    if "compiled" in large.name:
        yield _row(
            "memory.buffers", large.name, xla_protos.load, memory.buffers, (large, small), scale
        )


def _chained_loops(count: int) -> xla.HloModuleProto:
    """Each loop starts with the counter that the one before it ended with."""
    callees, loops = [], []
    for n in range(1, count + 1):
        callees.append(f"""
            body{n} {{
              i = s32[] parameter(0)  one = s32[] constant(1)  ROOT next = s32[] add(i, one)
            }}
            test{n} {{
              i = s32[] parameter(0)  end = s32[] constant({n})
              ROOT more = pred[] compare(i, end), direction=LT
            }}""")
        loops.append(f"""
            loop{n} = s32[] while(loop{n - 1}), condition=test{n}, body=body{n},
              backend_config={{"known_trip_count":{{"n":"1"}}}}""")
    entry = f"ENTRY main {{ loop0 = s32[] constant(0) {''.join(loops)} }}"
    return hlo.from_text(f"HloModule chain {''.join(callees)} {entry}").message


def _rename_root(message: xla.HloModuleProto) -> None:
    module = hlo.Module(message.clone())
    with module.edit():
        module.root(module.entry).name = "renamed"


def others(metadata: Path, profile: Path) -> Iterator[Row]:
    def repeated(path: Path, times: int) -> Any:
        message = xla_protos.load(path)
        return type(message).decode(message.encode_to_vec() * times)

    def pass_log(times: int) -> xla.HloModuleMetadataProto:
        log: xla.HloModuleMetadataProto = repeated(metadata, times)
        for index, entry in enumerate(log.pass_metadata):
            shift = index * times // len(log.pass_metadata) * 10**9
            entry.start_timestamp_usec += shift
            entry.end_timestamp_usec += shift
        return log

    def sharding(devices: int) -> tuple[xla.OpSharding, list[int], int]:
        tiles, iota = [devices // 8, 4, 2], "iota_transpose_perm: [2, 0, 1]"
        text = f"type: OTHER tile_assignment_dimensions: {tiles} iota_reshape_dims: {tiles} {iota}"
        return xla.OpSharding.from_text(text), [10**6, 64, 64], devices

    def fill_and_drain(count: int) -> None:
        entries = xla.FrontendAttributes().map
        for number in range(count):
            entries[str(number)] = "value"
        while entries:
            entries.popitem()

    def replace_each(count: int) -> None:
        items = xla.ShapeProto(tuple_shapes=[xla.ShapeProto()] * count).tuple_shapes
        for index in range(count):
            items[index] = xla.ShapeProto(dimensions=[index])

    space = partial(repeated, profile)
    yield _row("passes.tree", f"100 x {metadata.name}", pass_log, passes.tree, (100, 10))
    yield _row("profiles.events", f"10 x {profile.name}", space, profiles.events, (10, 1))
    yield _row("profiles.hlo_protos", f"10 x {profile.name}", space, profiles.hlo_protos, (10, 1))
    yield _row(
        "device_slices", "80,000 devices", sharding, lambda a: hlo.device_slices(*a), (80000, 8000)
    )
    yield _row("Module.edit", "250 chained loops", _chained_loops, _rename_root, (250, 25))
    yield _row("fill and drain a map", "50,000 entries", int, fill_and_drain, (50000, 5000))
    yield _row("replace each item of a list", "50,000 messages", int, replace_each, (50000, 5000))
