"""Compares two modules' arguments and results: their shapes, donation and shardings."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, repeat, zip_longest
from typing import NamedTuple

from xla_protos import xla
from xla_protos._core.wrappers.differences import contrast
from xla_protos._wording import counted, shorten
from xla_protos.hlo._base.shape_trees import ShapeIndex, leaves
from xla_protos.hlo._base.types import ShapePb
from xla_protos.hlo._comparing.changes import shape_text, sharding_text
from xla_protos.hlo._comparing.wording import VALUE_WIDTH
from xla_protos.hlo._module import Module
from xla_protos.hlo._queries.sources import source_label


class _Array(NamedTuple):
    """One argument or result. A tuple counts as its arrays."""

    name: str
    shape: str
    sharding: str
    is_donated: bool


def signature_changes(left: Module, right: Module) -> Iterator[str]:
    """Yields one line for each kind of change, with a count and the first example."""
    for noun, arrays_of in ("argument", _arguments), ("result", _results):
        examples = defaultdict(list)
        for before, after in _pairs(arrays_of(left), arrays_of(right)):
            for kind, example in _changes(before, after):
                examples[kind].append(example)
        for kind, (first, *others) in examples.items():
            verb = "are" if others else "is"
            such_as = ", such as" if others else ":"
            yield f"{counted(1 + len(others), noun)} {verb} {kind}{such_as} {first}"


def _changes(before: _Array | None, after: _Array | None) -> Iterator[tuple[str, str]]:
    array = after or before
    assert array is not None
    name = shorten(array.name, VALUE_WIDTH)
    if before is None or after is None:
        yield "new" if after else "gone", f"{name}: {shorten(array.shape, VALUE_WIDTH)}"
        return
    if before.is_donated != after.is_donated:
        yield "now donated" if after.is_donated else "no longer donated", name
    if before.sharding != after.sharding:
        yield (
            "sharded differently",
            f"{name}: {contrast(before.sharding, after.sharding, VALUE_WIDTH)}",
        )
    if before.shape != after.shape:
        yield "of another shape", f"{name}: {contrast(before.shape, after.shape, VALUE_WIDTH)}"


def _pairs(left: list[_Array], right: list[_Array]) -> list[tuple[_Array | None, _Array | None]]:
    """Pairs by position, or by name where an insertion or a removal has shifted the positions."""
    before, after = ({array.name: array for array in side} for side in (left, right))
    if len(left) == len(right) or len(before) < len(left) or len(after) < len(right):
        return list(zip_longest(left, right))
    return [(before.get(name), after.get(name)) for name in before | after]


def _arguments(module: Module) -> list[_Array]:
    proto, arrays = module.message.proto, list[_Array]()
    donated = defaultdict(set)
    for table in proto.input_output_alias, proto.buffer_donor:
        for entry in table.entries:
            donated[entry.parameter_number].add(tuple(entry.parameter_shape_index))
    # The SPMD partitioner moves the shardings from the instructions to the module.
    partitioned = dict(enumerate(module.message.spmd_parameters_shardings))
    for number, parameter in enumerate(module.parameters(module.entry)):
        name = source_label(module, parameter) or f"parameter {number}"
        sharding = partitioned.get(number, parameter.sharding)
        arrays += _arrays(name, parameter.proto.shape, sharding, donated[number])
    return arrays


def _results(module: Module) -> list[_Array]:
    root = module.root(module.entry)
    sharding = module.message.spmd_output_sharding or root.sharding
    return _arrays("result", root.proto.shape, sharding, set())


def _arrays(
    name: str, shape: ShapePb, sharding: xla.OpSharding | None, donated: set[ShapeIndex]
) -> list[_Array]:
    shardings = chain(sharding.tuple_shardings if sharding else (), repeat(sharding))
    return [
        _Array(f"{name}{list(at) or ''}", shape_text(leaf), sharding_text(part), at in donated)
        for (at, leaf), part in zip(leaves(shape), shardings, strict=False)
    ]
