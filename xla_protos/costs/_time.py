"""`time_table`: a profile's work, joined to the instructions of the modules that it carries."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from xla_protos import xla
from xla_protos._core.schema.errors import requires_extra
from xla_protos._files.errors import errors_in_file
from xla_protos._files.layers import DEFAULT_MAX_BYTES
from xla_protos._files.load import OpenFile
from xla_protos._files.path_or_bytes import PathOrBytes, open_path_or_bytes
from xla_protos.costs._profile_files import recordings_in
from xla_protos.costs._subjects import ANY_CPU, Subject, Table, as_table, subject_of
from xla_protos.hlo._base.opcodes import CONTROL_FLOW
from xla_protos.hlo._base.types import Instruction
from xla_protos.hlo._module import Module
from xla_protos.hlo._queries.origins import Origins
from xla_protos.hlo._queries.run_counts import computation_run_counts
from xla_protos.profiles._outline import encoded_modules, module_name, read_planes
from xla_protos.tensorflow.profiler import XSpace

if TYPE_CHECKING:
    from xla_protos.costs._work import Work


class TimeRow(NamedTuple):
    """`kernels` has the number and the duration of the events, for each kernel that it runs.

    `runs` is how often the instruction runs in one run of its module, or None if that isn't known.
    `devices` is the number of devices that `device` stands for.
    """

    subject: Subject
    device: str
    module: str
    program: int | None
    runs: int | None
    kernels: list[tuple[int, int]]
    devices: int

    @property
    def events(self) -> int:
        return sum(events for events, _ in self.kernels)

    @property
    def duration_ps(self) -> int:
        return sum(duration for _, duration in self.kernels)

    @property
    def is_command_buffer(self) -> bool:
        """A GPU's command buffer is a `call`, or is no instruction. It runs many instructions."""
        name, opcode = self.subject[:2]
        is_call = opcode == "call" and "/device:GPU" in self.device
        return is_call or name.startswith("command_buffer")


def time_table(
    source: PathOrBytes,
    *,
    skip_unknown: bool = False,
    max_bytes: int = DEFAULT_MAX_BYTES,
    verify: bool = True,
) -> Table:
    """Returns a row for each device and instruction of a profile, longest first.

        costs.time_table("trace/plugins/profile/run/host.xplane.pb")

    Beside the shared columns, it has `device`, `module`, the number of `events`, and their total
    `duration_ps`. An event with no instruction, or whose module the profile lacks, has its own
    name for `instruction`, and no `opcode`. Of a folder it reads the newest recording, and puts
    the host's name before a device's if there are several hosts.

    It needs the extra `numpy`. The options and errors are those of `xla_protos.load`.
    """
    hosts: Mapping[str, PathOrBytes] = {"": source}
    if isinstance(source, str | os.PathLike) and Path(source).is_dir():
        hosts = recordings_in(Path(source))[-1]
    rows = []
    for host, each in hosts.items():
        profile = Profile(open_path_or_bytes(each, XSpace, max_bytes, verify), skip_unknown)
        rows += profile.rows(f"{host} " if len(hosts) > 1 else "")
    rows.sort(key=lambda row: -row.duration_ps)
    return as_table(rows, ["device", "module", "events", "duration_ps"])


class Profile:
    """One host's profile. `modules` has each module's program id and name, in stored order."""

    def __init__(self, file: OpenFile, skip_unknown: bool) -> None:
        with requires_extra("numpy", "summing a profile's time"):
            from xla_protos.costs._work import program_named

        self._path, self._encoded = file.path, dict[int | None, bytes]()
        self.modules: list[tuple[int | None, str]] = []
        with errors_in_file(file.path):
            self._planes = read_planes(file, skip_unknown, split_lines=False)
            for entry, data in encoded_modules(self._planes):
                self.modules.append(program_named(entry) or (None, module_name(data)))
                self._encoded[self.modules[-1][0]] = data
        self._encoded.pop(None, None)

    def rows(self, device_prefix: str) -> list[TimeRow]:
        """Call it once, as it uses the events up. Only a module that has events is decoded."""
        from xla_protos.costs._work import work_in

        by_program: dict[int | None, list[Work]] = defaultdict(list)
        rows: list[TimeRow] = []
        with errors_in_file(self._path):
            while self._planes:
                for work in work_in(self._planes.pop(0)):
                    by_program[work.program].append(work)
            for program, works in by_program.items():
                data = self._encoded.get(program)
                rows += _join(works, None if data is None else Module(xla.HloProto.decode(data)))
        return [row._replace(device=device_prefix + row.device) for row in rows]


def _join(works: "list[Work]", module: Module | None) -> Iterator[TimeRow]:
    """Takes the work of one program."""
    kernels: dict[tuple[str, str, str], list[tuple[int, int]]] = defaultdict(list)
    for work in works:
        name = work.module if module is None else module.message.name
        kernels[work.device, name, work.name].append((work.events, work.duration_ps))
    names = {work.name for work in works}
    found = {} if module is None else _instructions(module, names)
    for (device, name, instruction), sums in kernels.items():
        subject, runs, is_enclosing = found.get(instruction) or (Subject(instruction), None, False)
        devices = _device_count(module) if module and device == ANY_CPU else 1
        row = TimeRow(subject, device, name, works[0].program, runs, sums, devices)
        if row.is_command_buffer:
            yield row._replace(subject=Subject(*subject[:3]), runs=None)
        # A CPU's control flow may wait for callees that run on other threads, with events there.
        elif not (is_enclosing and device.startswith(ANY_CPU)):
            yield row


def _device_count(module: Module) -> int:
    assignment = module.message.proto.device_assignment
    return max(assignment.replica_count * assignment.computation_count, 1)


def _instructions(module: Module, names: set[str]) -> dict[str, tuple[Subject, int | None, bool]]:
    """Gives each instruction's subject and run count, and whether its callees have events."""
    items = [item for item in module.instructions() if item.name in names]
    parents = [module.parent(item).id for item in items]
    runs, origins = computation_run_counts(module, parents), Origins(module)

    def encloses(item: Instruction) -> bool:
        return item.opcode in CONTROL_FLOW and any(
            callee.id in runs for callee in module.called_computations(item)
        )

    return {
        item.name: (
            subject_of(item.name, item.opcode, module.shape(item), origins.of(item)),
            runs[parent],
            encloses(item),
        )
        for item, parent in zip(items, parents, strict=True)
    }
