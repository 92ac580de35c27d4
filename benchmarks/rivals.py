"""Rows for the questions that jaxlib or XProf answers too."""

import hashlib
import resource
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import xla_protos
from benchmarks import peers
from benchmarks.measure import Cost, Side
from benchmarks.rows import Row, on
from xla_protos import executables, hlo, memory, xla


def _ours(data: bytes) -> hlo.Module:
    return hlo.Module(xla.HloModuleProto.decode(data))


def _printed(data: bytes) -> bytes:
    text: str = peers.jaxlib_module(data).to_string(
        peers.jaxlib_hlo().HloPrintOptions.fingerprint()
    )
    return text.encode()


def _parsed(text: str) -> object:
    return peers.jaxlib_hlo().hlo_module_from_text(text).as_serialized_hlo_module_proto()


def _by_the_clock(work: Callable[[Any], object]) -> Callable[[Any], Cost]:
    """Times work that runs in another process, whose CPU time `process_time` leaves out."""

    def timed(prepared: Any) -> Cost:
        start = time.perf_counter()
        work(prepared)
        return Cost(time.perf_counter() - start, 0)

    return timed


def modules(path: Path, scratch: Path) -> Iterator[Row]:
    """The input is an HloProto. Each side starts from the module's bytes."""

    def data() -> bytes:
        return hlo.load(path).message.encode_to_vec()

    def one_apart(place: float) -> tuple[bytes, bytes]:
        """Inserts an instruction, at a fraction of the way through the entry computation."""
        module = hlo.load(path)
        floats = [
            i
            for i in module.entry.instructions
            if module.shape(i).element_type == xla.PrimitiveType.F32
        ]
        with module.edit() as edit:
            old = floats[int(len(floats) * place)]
            new = xla.HloInstructionProto(opcode="negate", shape=old.shape)
            edit.replace_uses(old, edit.add(module.entry, new, [old]))
        return data(), module.message.encode_to_vec()

    def our_edges(data: bytes) -> None:
        module = _ours(data)
        for instruction in module.instructions():
            module.operands(instruction), module.users(instruction)

    def their_diff(pair: tuple[bytes, bytes]) -> Cost:
        start = time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        for name, side in zip("ab", pair, strict=True):
            (scratch / name).write_bytes(_printed(side))
        subprocess.run(["diff", scratch / "a", scratch / "b"], capture_output=True, check=False)
        end = time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        return Cost(end - start, 0)

    def row(work: str, prepare: Any, ours: Any, theirs: Any) -> Row:
        return Row(work, path.name, "jaxlib", on(prepare, ours), on(prepare, theirs))

    yield row("operands and users", data, our_edges, peers.jaxlib_edges)
    yield row(
        "hlo.fingerprint",
        data,
        lambda data: hlo.fingerprint(_ours(data)),
        lambda data: hashlib.sha256(_printed(data)).hexdigest(),
    )
    for where, place in {"in the middle": 0.5, "at the start": 0}.items():
        yield row(
            f"hlo.diff, a change {where}",
            partial(one_apart, place),
            lambda pair: hlo.diff(*map(_ours, pair)),
            their_diff,
        )
    yield row("hlo.check", data, lambda data: hlo.check(_ours(data)), peers.jaxlib_module)
    printer = _by_the_clock(lambda data: peers.jaxlib_module(data).to_string())
    yield row("hlo.to_text", data, _by_the_clock(lambda data: hlo.to_text(_ours(data))), printer)
    unverified = _by_the_clock(lambda data: hlo.to_text(_ours(data), verify=False))
    yield row("hlo.to_text, verify=False", data, unverified, printer)
    yield row(
        "hlo.from_text",
        lambda: peers.jaxlib_module(data()).to_string(),
        _by_the_clock(hlo.from_text),
        _by_the_clock(_parsed),
    )


def compiled(path: Path, scratch: Path) -> Iterator[Row]:
    """The input is a dump of a compiled module, with its executable and riegeli dump beside it."""
    executable, riegeli = path.with_suffix(".executable"), path.with_suffix(".riegeli")

    def deserialize() -> Any:
        import jax

        client = jax.devices()[0].client
        count = (executables.load(executable).config or xla.HloModuleConfigProto()).num_partitions
        devices = jax.devices()[:count]
        return lambda: client.deserialize_executable(executable.read_bytes(), devices).hlo_modules()

    def view_memory() -> Any:
        convert = peers.require("xprof.convert.raw_to_tool_data").xspace_to_tool_data
        (scratch / "host.xplane.pb").touch()
        (scratch / "m.hlo_proto.pb").write_bytes(path.read_bytes())
        options = {"module_name": "m", "memory_space": "0"}
        return lambda: convert([str(scratch / "host.xplane.pb")], "memory_viewer", options)

    def loading(file: Path, **options: Any) -> Side:
        return lambda: partial(xla_protos.load, file, **options)

    ours = on(lambda: executable, lambda file: executables.load(file).module)
    yield Row("executables.load", path.name, "jaxlib", ours, deserialize)
    ours = on(lambda: path, lambda file: memory.peak(xla_protos.load(file, xla.HloProto)))
    yield Row("memory.peak", path.name, "XProf", ours, view_memory)
    if riegeli.exists():
        plain = scratch / "module.hlo.pb"  # The dump itself has a buffer assignment too.

        def same_module() -> Any:
            xla_protos.save(xla_protos.load(riegeli, verify=False), plain)
            return loading(plain)()

        quick = loading(riegeli, verify=False)
        yield Row("riegeli, verify=False", path.name, "load of .hlo.pb", quick, same_module)
        yield Row("riegeli", path.name, "load of .hlo.pb", loading(riegeli), same_module)
