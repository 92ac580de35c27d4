"""Groups the costs of one input, or of two side by side, into rows that add up to the totals."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from xla_protos.costs._subjects import Subject
from xla_protos.hlo._queries.op_names import shared_scopes


class Cost(NamedTuple):
    """An amount of time or bytes. `kind` is a class of cost, and `detail` says more of this one.

    `bucket` is the row for it if it has no name to group by. `remedy` says what the user can do if
    it has no origin at all.
    """

    subject: Subject
    amount: int
    kind: str
    detail: str = ""
    bucket: str = ""
    remedy: str = "Much has no origin. XLA drops some, and PyTorch/XLA needs XLA_HLO_DEBUG=1."


class Group(NamedTuple):
    """`amounts` has one sum for each input. `largest` is from the input whose sum is larger."""

    name: str
    amounts: tuple[int, ...]
    largest: Cost | None

    @property
    def weight(self) -> int:
        """The amount, or for two inputs the size of the change."""
        return abs(self.amounts[-1] - sum(self.amounts[:-1]))


def group(inputs: Sequence[Sequence[Cost]], key: Callable[[Cost], str]) -> list[Group]:
    """Returns every group, heaviest first."""
    members: dict[str, list[list[Cost]]] = defaultdict(lambda: [[] for _ in inputs])
    for side, costs in enumerate(inputs):
        for cost in costs:
            members[key(cost)][side].append(cost)
    groups = []
    for name, sides in members.items():
        amounts = tuple(map(_sum, sides))
        larger = sides[amounts.index(max(amounts))]
        groups.append(Group(name, amounts, max(larger, key=lambda c: c.amount, default=None)))
    return sorted(groups, key=lambda each: (-each.weight, -max(each.amounts), each.name))


def with_rest(groups: list[Group], top: int) -> list[Group]:
    """Keeps the first groups, and sums the others in one."""
    if len(groups) <= top:
        return groups
    amounts = tuple(map(sum, zip(*(each.amounts for each in groups[top:]), strict=True)))
    return [*groups[:top], Group(f"{len(groups) - top:,} more", amounts, None)]


def key_for(by: str, depth: int | None) -> Callable[[Cost], str]:
    """`depth` is the number of scopes that a layer keeps. A bracketed name stands for none."""

    def key(cost: Cost) -> str:
        subject = cost.subject
        if by == "instruction":
            return subject.instruction
        if subject.phase == "argument" and by not in ("opcode", "phase"):
            return cost.bucket or "(arguments)"
        if name := getattr(subject, by):
            return "/".join(_scopes(name)[:depth]) if by == "layer" else str(name)
        if cost.bucket and by != "phase":
            return cost.bucket
        if subject.has_origin:
            return f"(no {by})"
        return "(no origin)" if subject.opcode else "(no instruction)"

    return key


def _scopes(layer: str) -> list[str]:
    """TensorFlow has a layer's backward pass under another root. Here it joins the layer."""
    return layer.removeprefix("gradient_tape/").split("/")


def best_column(inputs: Sequence[Sequence[Cost]]) -> str:
    """Returns the first of layer, source and operation that names a fair part of each input."""
    named = [list(filter(_needs_a_name, costs)) for costs in inputs]
    for by in ("layer", "source", "operation"):
        parts = [(_sum(c for c in each if getattr(c.subject, by)), _sum(each)) for each in named]
        if any(named) and all(4 * part >= total for part, total in parts):
            return by
    return "instruction"


def _needs_a_name(cost: Cost) -> bool:
    """An argument has a row of its own, and so has a cost that many layers and lines share."""
    subject = cost.subject
    is_shared = bool(cost.bucket) and not (subject.layer or subject.source)
    return subject.has_origin and subject.phase != "argument" and not is_shared


def best_depth(inputs: Sequence[Sequence[Cost]], top: int) -> int:
    """Goes deeper while one layer has over half of it all, or the top rows hold nearly all."""
    sums = [_sum_by_layer(chain.from_iterable(inputs))]
    layers = group(sums, key_for("layer", 1))
    for depth in range(1, deepest := full_depth(sums)):
        deeper = group(sums, key_for("layer", depth + 1))
        is_lopsided = 2 * layers[0].weight > _weight(layers) and layers[0] not in deeper
        if not is_lopsided and 10 * _weight(deeper[top:]) > _weight(deeper):
            return depth
        layers = deeper
    return deepest


def full_depth(inputs: Sequence[Sequence[Cost]]) -> int:
    layers = {c.subject.layer for each in inputs for c in each if c.subject.phase != "argument"}
    return max((len(_scopes(layer)) for layer in layers), default=1)


def _sum_by_layer(costs: Iterable[Cost]) -> list[Cost]:
    sums = Counter[str]()
    for cost in costs:
        if cost.subject.layer and cost.subject.phase != "argument":
            sums[cost.subject.layer] += cost.amount
    return [Cost(Subject("", layer=layer), amount, "") for layer, amount in sums.items()]


def _sum(costs: Iterable[Cost]) -> int:
    return sum(cost.amount for cost in costs)


def _weight(groups: Iterable[Group]) -> int:
    return sum(each.weight for each in groups)


def with_short_sources(inputs: Sequence[Sequence[Cost]]) -> list[list[Cost]]:
    """Drops the folders of each source file, but those that tell two files of one name apart.

    So a line is the same in two checkouts.
    """
    shortened = []
    for costs in inputs:
        short = _short_names({cost.subject.source for cost in costs})
        subjects = (cost.subject._replace(source=short[cost.subject.source]) for cost in costs)
        shortened.append([c._replace(subject=s) for c, s in zip(costs, subjects, strict=True)])
    return shortened


def _short_names(sources: set[str]) -> dict[str, str]:
    paths = {source: source.replace("\\", "/").split("/") for source in sources}
    namesakes: dict[str, list[list[str]]] = defaultdict(list)
    for *folders, line in paths.values():
        namesakes[line.rpartition(":")[0]].append(folders)
    shared = {file: len(shared_scopes(folders)) for file, folders in namesakes.items()}
    return {s: "/".join(path[shared[path[-1].rpartition(":")[0]] :]) for s, path in paths.items()}
