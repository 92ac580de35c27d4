"""`xla-protos time`: opens one or two recordings, and says what their figures are."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from xla_protos._cli.cost_page import TIME, module_label, page, totals
from xla_protos._cli.module_sets import module_choices
from xla_protos._cli.opening import InputFile
from xla_protos._cli.terminal import progress
from xla_protos._core.schema.errors import ContentError, DecodeError, excerpt, listed
from xla_protos._files.errors import errors_in_file
from xla_protos._wording import counted
from xla_protos.costs._grouping import Cost
from xla_protos.costs._profile_files import RECORD_A_PROFILE, recordings_in
from xla_protos.costs._steps import Runs, main_module, steps_of
from xla_protos.costs._time import Profile, TimeRow
from xla_protos.hlo._queries.collectives import OPCODES as COLLECTIVES

_COLLECTIVE_NAMES = tuple(COLLECTIVES)  # An async wrapper is named after what it wraps.
_SUMMED = "summed over devices and threads"
_IN_COMMAND_BUFFERS = (
    "Much ran in command buffers. To see inside, add --xla_gpu_enable_command_buffer= to XLA_FLAGS."
)
_NO_MODULE = (
    "Much ran in modules that the profile lacks. Record with the compilation cache off, and with"
    " enable_hlo_proto on."
)


class _Recording(NamedTuple):
    name: str
    runs: Runs

    def describe(self, main: str) -> str:
        """Says what was read, and how often the main module ran there."""
        devices = dict(sorted({(row.device, row.devices) for row in self.runs.rows}))
        what = [counted(sum(devices.values()), "device")]
        if main:
            runs, others = max(round(self.runs.count[main]), 1), len(self.runs.modules) - 1
            what.append(f"{counted(runs, 'run')} of {module_label(main)}")
            what += [counted(others, "other module")] if others else []
        return f"{self.name}: {', '.join(what)}"


def time_lines(paths: list[str], options: Namespace) -> Iterator[str]:
    choices = module_choices(options, len(paths))
    recordings = [_read(*each, options) for each in zip(paths, choices, strict=True)]
    return _single(recordings[0], options) if len(paths) == 1 else _compared(recordings, options)


def _single(recording: _Recording, options: Namespace) -> Iterator[str]:
    inputs = [[_cost(row, row.duration_ps) for row in recording.runs.rows]]
    yield recording.describe(main_module(recording.runs))
    yield f"{totals(inputs, TIME)} in all, {_SUMMED}"
    yield from page(inputs, TIME, options)


def _compared(recordings: list[_Recording], options: Namespace) -> Iterator[str]:
    for recording in recordings:
        if not recording.runs.modules:
            with errors_in_file(recording.name):
                raise ContentError("no event names its module, so its steps can't be counted")
    mains, left_out = steps_of(*(each.runs for each in recordings))
    inputs = []
    for label, recording, main in zip("AB", recordings, mains, strict=True):
        yield f"{label}: {recording.describe(main)}"
        rows = recording.runs.per_step(recording.runs.count[main], left_out)
        inputs.append([_cost(*each) for each in rows])
    yield f"{totals(inputs, TIME)} for one run, {_SUMMED}"
    yield from page(inputs, TIME, options)
    if left_out:
        times = (TIME.format(sum(each.runs.time[n] for n in left_out)) for each in recordings)
        names = listed(list(map(module_label, left_out)), 3)
        yield f"Left out, as no part of each step: {names}; in all {' -> '.join(times)}."


def _cost(row: TimeRow, duration_ps: int) -> Cost:
    subject = row.subject
    # A collective or a copy has the origin of its data, so only its name says what takes the time.
    is_plain = subject.opcode in ("convolution", "dot", "fusion")
    kind = "" if subject.phase == "argument" else subject.phase
    cost = Cost(subject, duration_ps, kind, "" if is_plain else subject.instruction)
    if subject.opcode in COLLECTIVES or subject.instruction.startswith(_COLLECTIVE_NAMES):
        cost = cost._replace(bucket="(collectives)", remedy="")  # It may serve many layers.
    if row.is_command_buffer:
        return cost._replace(remedy=_IN_COMMAND_BUFFERS)
    if not subject.opcode:
        return cost._replace(remedy="" if row.program is None else _NO_MODULE)
    return cost


def _read(path: str, choice: str | None, options: Namespace) -> _Recording:
    name, hosts = path, {"": Path(path)}
    if Path(path).is_dir():
        *older, hosts = recordings_in(Path(path))
        first = next(iter(hosts.values()))
        name = str(first) if len(hosts) == 1 else f"{first.parent}, from {len(hosts)} hosts"
        name += f", the newest of {len(older) + 1} recordings" if older else ""
    rows: list[TimeRow] = []
    for host, file in hosts.items():
        with progress.clock(f"reading {file.name}"), errors_in_file(file):
            profile = _open(file, options)
            rows += _chosen(profile.rows(f"{host} "), profile, choice)
    if not rows:
        with errors_in_file(path):
            cause = "this profile has no event of XLA's work"
            raise ContentError(cause, "record while a compiled function runs, until it is done")
    return _Recording(name, Runs(rows))


def _open(path: Path, options: Namespace) -> Profile:
    try:
        opened = InputFile(path, options)
    except DecodeError as error:
        if ".xplane." not in path.name.lower():
            error.remedy = RECORD_A_PROFILE
        raise
    if not opened.is_profile:
        raise ContentError(f"it is a {opened.type_name}, which has no times", RECORD_A_PROFILE)
    return Profile(opened.file, options.skip_unknown)


def _chosen(rows: list[TimeRow], profile: Profile, choice: str | None) -> list[TimeRow]:
    if choice is None or not rows:
        return rows
    programs = {str(position): each[0] for position, each in enumerate(profile.modules)}
    named = [row for row in rows if row.module == choice]
    if chosen := named or [row for row in rows if row.program == programs.get(choice, -1)]:
        return chosen
    positions = {program: f"{position}: " for position, program in programs.items()}
    longest_first = sorted(rows, key=lambda row: -row.duration_ps)
    names = [*{positions.get(r.program, "") + r.module: r for r in longest_first if r.module}]
    raise ContentError(
        f"no module that ran has the name or position {excerpt(choice)}; these ran:"
        f" {listed(names, 30)}"
    )
