"""`xla-protos memory` and `collectives`: each picks a compiled module, and says what it counts."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from xla_protos._cli import cost_page
from xla_protos._cli.cost_page import SIZE, module_label
from xla_protos._cli.module_sets import (
    BEFORE,
    ListedModule,
    list_modules,
    module_choices,
    select_modules,
)
from xla_protos._cli.opening import OpenModule
from xla_protos._cli.terminal import progress
from xla_protos._core.schema.errors import ContentError
from xla_protos._files.errors import errors_in_file
from xla_protos.costs._collectives import CollectiveRow, awaits_partitioning, collective_rows
from xla_protos.costs._grouping import Cost
from xla_protos.costs._memory import MemoryRow, assignment_of, memory_rows, other_peaks
from xla_protos.hlo._base.shapes import byte_size
from xla_protos.hlo._queries.totals import allocated_bytes
from xla_protos.memory._assignment import USE_A_DUMP


class _Chosen(NamedTuple):
    listed: ListedModule
    opened: OpenModule
    description: str


def memory_lines(paths: list[str], options: Namespace) -> Iterator[str]:
    chosen, inputs, notes = _choose_each(paths, options, _allocated), [], []
    for label, each in zip(_labels(paths), chosen, strict=True):
        with progress.clock("finding the peak"), errors_in_file(each.listed.path):
            assignment = assignment_of(each.opened.hlo_proto)
            inputs.append(list(map(_buffer_cost, memory_rows(assignment, 0))))
            for space, size in other_peaks(assignment).items():
                notes.append(f"{label}Memory space {space} has another {SIZE.format(size)}.")
    yield from _heading(chosen, f"{cost_page.totals(inputs, SIZE)} at the peak, on one device")
    yield from cost_page.page(inputs, SIZE, options)
    yield from notes


def collectives_lines(paths: list[str], options: Namespace) -> Iterator[str]:
    chosen, inputs, notes = _choose_each(paths, options, _exchanged), [], []
    for label, each in zip(_labels(paths), chosen, strict=True):
        with progress.clock("finding the collectives"), errors_in_file(each.listed.path):
            inputs.append(collective_rows(each.opened.module))
            if awaits_partitioning(each.opened.module):
                notes.append(f"{label}XLA may add more, when it partitions this module.")
    if any(rows and not any(row.axes for row in rows) for rows in inputs):  # So that kinds compare.
        inputs = [[row._replace(axes=()) for row in rows] for rows in inputs]
    known = [[_exchange_cost(row) for row in rows if row.runs is not None] for rows in inputs]
    unknown = [[_exchange_cost(row) for row in rows if row.runs is None] for rows in inputs]
    shown = [
        (costs, f"{cost_page.totals(costs, SIZE)} of results on one device, {when}")
        for costs, when in [(known, "in one run"), (unknown, "each time, for an unknown count")]
        if any(costs)
    ]
    if not shown:
        yield from _heading(chosen, "no collectives")
    for number, (costs, total) in enumerate(shown):
        yield from [f"And {total}"] if number else _heading(chosen, total)
        yield from cost_page.page(costs, SIZE, options)
    yield from notes


def _buffer_cost(row: MemoryRow) -> Cost:
    return Cost(row.subject, row.size, row.kind, bucket="(outputs)" * (row.kind == "output"))


def _exchange_cost(row: CollectiveRow) -> Cost:
    kind = row.subject.opcode + (f" over {'+'.join(row.axes)}" if row.axes else "")
    if row.runs in (None, 1):
        return Cost(row.subject, row.size, kind, kind)
    return Cost(row.subject, row.size * (row.runs or 0), kind, f"{kind} x{row.runs:,}")


def _labels(paths: list[str]) -> list[str]:
    return ["A: ", "B: "] if len(paths) == 2 else [""]


def _heading(chosen: list[_Chosen], total: str) -> list[str]:
    if len(chosen) == 1:
        return [f"{chosen[0].description}: {total}"]
    return [f"A: {chosen[0].description}", f"B: {chosen[1].description}", total]


def _allocated(opened: OpenModule) -> int:
    """A module from the cache has no assignment. It must not lose to a small one that has."""
    if opened.hlo_proto:
        return allocated_bytes(opened.hlo_proto)
    module = opened.module
    ends = [*module.parameters(module.entry), module.root(module.entry)]
    return sum(byte_size(module.shape(each)) for each in ends)


def _exchanged(opened: OpenModule) -> int:
    return sum(each.size for each in opened.module.collectives())


def _choose_each(
    paths: list[str], options: Namespace, measure: Callable[[OpenModule], int]
) -> list[_Chosen]:
    """Of the second input, prefers the modules that are named like the first input's."""
    chosen: list[_Chosen] = []
    for path, choice in zip(paths, module_choices(options, len(paths)), strict=True):
        with progress.clock(f"reading {Path(path).name}"):
            listed = _listed(path, options)
            compiled = [each for each in listed if each.stage != BEFORE]
            modules = select_modules(compiled or listed, choice)
            alike = [each for each in modules if chosen and each.name == chosen[0].listed.name]
            chosen.append(_largest(alike or modules, bool(alike or choice), measure))
    return chosen


def _listed(path: str, options: Namespace) -> list[ListedModule]:
    try:
        return list_modules(path, options)
    except ContentError as error:
        error.remedy = error.remedy or USE_A_DUMP
        raise


def _largest(
    modules: list[ListedModule], by_name: bool, measure: Callable[[OpenModule], int]
) -> _Chosen:
    if len(modules) == 1:
        opened = modules[0].open()
        return _Chosen(modules[0], opened, module_label(opened.module.message.name))

    def size(pair: tuple[ListedModule, OpenModule]) -> tuple[int, int, int]:
        with errors_in_file(pair[0].path):
            return measure(pair[1]), _allocated(pair[1]), pair[0].position

    listed, opened = max(((each, each.open()) for each in modules), key=size)
    among = f"{len(modules):,} {'of that name' if by_name else 'modules'}"
    description = f"{module_label(opened.module.message.name)}, the largest of {among}"
    # A folder that was used twice has the modules of both runs.
    namesakes = (each for each in modules if each.name == listed.name)
    newest = max(namesakes, key=lambda each: (each.path.stat().st_mtime, each.position))
    if newest is not listed:
        description += f" (--module {newest.position} is a newer one of its name)"
    return _Chosen(listed, opened, description)
