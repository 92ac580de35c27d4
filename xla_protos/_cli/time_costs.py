"""`xla-protos time`: opens one or two recordings, and says what their figures are."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from xla_protos._cli import cost_page
from xla_protos._cli.module_sets import module_choices
from xla_protos._cli.opening import InputFile
from xla_protos._cli.terminal import progress
from xla_protos._core.schema.errors import ContentError, excerpt, listed
from xla_protos._files.errors import errors_in_file
from xla_protos._wording import counted
from xla_protos.costs._grouping import Cost
from xla_protos.costs._profile_files import RECORD_A_PROFILE, recordings_in
from xla_protos.costs._steps import Steps
from xla_protos.costs._time import Profile, TimeRow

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
    rows: list[TimeRow]
    steps: Steps

    def describe(self, main: str) -> str:
        """Says what was read, and how often the main module ran there."""
        devices = dict(sorted({(row.device, row.devices) for row in self.rows}))
        what = [counted(sum(devices.values()), "device")]
        if main:
            name, others = cost_page.module_label(main), len(self.steps.runs) - 1
            what.append(f"{counted(max(round(self.steps.runs[main]), 1), 'run')} of {name}")
            what += [counted(others, "other module")] if others else []
        return f"{self.name}: {', '.join(what)}"


def time_lines(paths: list[str], options: Namespace) -> Iterator[str]:
    choices = module_choices(options, len(paths))
    recordings = [_read(*each, options) for each in zip(paths, choices, strict=True)]
    main = _main_module(recordings[0], "")
    if len(recordings) == 1:
        inputs = [[_cost(row, row.duration_ps) for row in recordings[0].rows]]
        yield recordings[0].describe(main)
        yield f"{cost_page.totals(inputs, cost_page.TIME)} in all, {_SUMMED}"
    else:
        inputs = []
        for label, recording in zip("AB", recordings, strict=True):
            if not (main := _main_module(recording, main)):
                with errors_in_file(recording.name):
                    raise ContentError("no event names its module, so its steps can't be counted")
            inputs.append([_cost(*each) for each in recording.steps.per_step(main)])
            yield f"{label}: {recording.describe(main)}"
        yield f"{cost_page.totals(inputs, cost_page.TIME)} for one run, {_SUMMED}"
    yield from cost_page.page(inputs, cost_page.TIME, options)


def _cost(row: TimeRow, duration_ps: int) -> Cost:
    subject = row.subject
    # A collective or a copy has the origin of its data, so only its name says what takes the time.
    detail = "" if subject.opcode == "fusion" else subject.instruction
    cost = Cost(subject, duration_ps, "" if subject.phase == "argument" else subject.phase, detail)
    if row.is_command_buffer:
        return cost._replace(remedy=_IN_COMMAND_BUFFERS)
    if not subject.opcode:
        return cost._replace(remedy="" if row.program is None else _NO_MODULE)
    return cost


def _main_module(recording: _Recording, preferred: str) -> str:
    time = recording.steps.time
    return preferred if preferred in time else max(time, key=time.__getitem__, default="")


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
    return _Recording(name, rows, Steps(rows))


def _open(path: Path, options: Namespace) -> Profile:
    opened = InputFile(path, options)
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
    names = [name for name, _ in Steps(rows).time.most_common()]
    raise ContentError(
        f"no module that ran has the name or position {excerpt(choice)}; these ran:"
        f" {listed(names, 30)}"
    )
