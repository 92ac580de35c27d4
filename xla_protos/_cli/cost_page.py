"""Prints grouped costs: one input's with a bar for each row, or two inputs' with the change."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xla_protos._core.schema.errors import printable
from xla_protos._wording import short_module_name, shorten
from xla_protos.costs import _grouping as grouping
from xla_protos.costs._grouping import Cost, Group
from xla_protos.hlo._queries.op_names import shared_scopes

_BAR_WIDTH, _NAME_WIDTH, _EXAMPLE_WIDTH, _MOST_KINDS = 20, 50, 70, 6
_LONG_NAME = 32
_ITSELF = " (itself)"


class Unit(NamedTuple):
    """`steps` are the multiples in which an amount is shown, smallest first."""

    heading: str
    steps: list[tuple[int, str]]

    def format(self, amount: int) -> str:
        fitting = [step for step in self.steps if step[0] <= abs(amount)] or self.steps[:1]
        size, name = fitting[-1]
        return f"{amount / size:,.{size > 1:d}f} {name}" if amount else "0"


TIME = Unit("time", [(10**3, "ns"), (10**6, "us"), (10**9, "ms"), (10**12, "s")])
SIZE = Unit("size", [(1, "B"), (2**10, "KiB"), (2**20, "MiB"), (2**30, "GiB"), (2**40, "TiB")])


def module_label(name: str) -> str:
    return shorten(short_module_name(name), _NAME_WIDTH)


def totals(inputs: Sequence[Sequence[Cost]], unit: Unit) -> str:
    sums = [sum(cost.amount for cost in costs) for costs in inputs]
    text = " -> ".join(map(unit.format, sums))
    return f"{text} ({sums[1] / sums[0] - 1:+z.1%})" if len(sums) == 2 and sums[0] else text


def page(inputs: Sequence[Sequence[Cost]], unit: Unit, options: Namespace) -> Iterator[str]:
    """Yields a line of totals by kind, the table, and what would give more costs an origin."""
    inputs = grouping.with_short_sources(inputs)
    by = options.by or ("layer" if options.depth else grouping.best_column(inputs))
    depth = (options.depth or grouping.best_depth(inputs, options.top)) if by == "layer" else 0
    groups = grouping.group(inputs, grouping.key_for(by, depth))
    kinds = grouping.with_rest(grouping.group(inputs, lambda cost: cost.kind), _MOST_KINDS)
    if sum(bool(kind.name) for kind in kinds) > 1:
        yield ", ".join(_kind_total(kind, unit) for kind in kinds)
    shown, root = grouping.with_rest(groups, options.top), ""
    if by == "layer":
        shown, root = _with_layer_names(shown, [each.name for each in groups])
    table = _shares(shown, unit, by) if len(inputs) == 1 else _changes(shown, unit, by)
    yield from _aligned(table, numbers=len(inputs) + 1)
    notes = [f"Each layer is in {root}."] if root else []
    if by == "layer" and not options.depth and depth < (deepest := grouping.full_depth(inputs)):
        notes.append(f"This is --depth {depth}, of {deepest}.")
    yield from [" ".join(notes)] if notes else []
    yield from dict.fromkeys(hint for costs in inputs for hint in _hints(costs))


def _with_layer_names(shown: list[Group], names: list[str]) -> tuple[list[Group], str]:
    """Marks a layer whose parts have their own rows, and splits off long names' shared root."""
    layers = [name for name in names if not name.startswith("(")]
    is_long = max(map(len, layers), default=0) > _LONG_NAME
    root = "/".join(shared_scopes([name.split("/")[:-1] for name in layers if "/" in name]))
    root = root if is_long and all(f"{name}/".startswith(f"{root}/") for name in layers) else ""

    def label(name: str) -> str:
        has_parts = any(other.startswith(f"{name}/") for other in layers)
        return (name.removeprefix(f"{root}/") if root else name) + _ITSELF * has_parts

    return [each._replace(name=label(each.name)) for each in shown], root


def _hints(costs: Sequence[Cost]) -> Iterator[str]:
    """Yields each remedy that would give an origin to over a fifth of the costs."""
    helped = Counter[str]()
    for cost in costs:
        if not cost.subject.has_origin:
            helped[cost.remedy] += cost.amount
    total = sum(cost.amount for cost in costs if cost.subject.phase != "argument")
    yield from (remedy for remedy, amount in helped.items() if remedy and 5 * amount > total)


def _kind_total(kind: Group, unit: Unit) -> str:
    return f"{kind.name or 'other'} {' -> '.join(map(unit.format, kind.amounts))}"


def _shares(groups: list[Group], unit: Unit, by: str) -> Iterator[list[str]]:
    total = sum(each.weight for each in groups) or 1
    yield [unit.heading, "share", "", by, "largest"]
    for each in groups:
        share = each.weight / total
        bar = "█" * round(share * _BAR_WIDTH)
        percent = "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"
        yield [unit.format(each.weight), percent, bar, *_names(each)]


def _changes(groups: list[Group], unit: Unit, by: str) -> Iterator[list[str]]:
    largest = max((each.weight for each in groups), default=0) or 1
    yield ["A", "B", "change", "", by, "largest"]
    for each in groups:
        before, after = each.amounts
        bar = ("+" if after > before else "-") * round(each.weight / largest * _BAR_WIDTH / 2)
        amounts = map(unit.format, each.amounts)
        change = "+" * (after > before) + unit.format(after - before)
        yield [*amounts, change, bar, *_names(each)]


def _names(each: Group) -> tuple[str, str]:
    row = each.name.removesuffix(_ITSELF)
    example = "" if each.largest is None else _describe(each.largest, row)
    return shorten(printable(each.name), _NAME_WIDTH), shorten(printable(example), _EXAMPLE_WIDTH)


def _describe(cost: Cost, row: str) -> str:
    """Says what a cost is, such as `f32[4,512] div, model.py:13`, without the row's own name."""
    subject = cost.subject
    what = subject.layer if subject.phase == "argument" else subject.operation
    shape, *others = subject.shape.split(", ")
    words = [f"{shape}, ...)" if others else shape, cost.detail, what or subject.instruction]
    layer = "" if subject.layer == what else shorten(subject.layer, _LONG_NAME)
    places = [place for place in (subject.source, layer) if place not in ("", row)]
    phrase = " ".join(word for word in dict.fromkeys(words) if word not in ("", row))
    return ", ".join([phrase, *places[:1]])


def _aligned(table: Iterator[list[str]], numbers: int) -> Iterator[str]:
    """The first `numbers` columns are aligned to the right."""
    rows = list(table)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.rjust(width) if column < numbers else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        yield f"  {'  '.join(cells)}".rstrip()
