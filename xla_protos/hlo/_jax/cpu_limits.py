"""Finds what the CPU backend compiles without complaint, and then computes wrongly."""

import math
from collections.abc import Iterator

from xla_protos.hlo._base.shape_trees import leaves, same_order
from xla_protos.hlo._module import Module
from xla_protos.hlo._queries.collectives import OPCODES as COLLECTIVES

_Findings = Iterator[tuple[str, str]]  # An instruction's name, and the rule that it breaks.


def misread_on_cpu(module: Module) -> _Findings:
    for rule in _scatters, _bitcasts, _library_reducers, _raw_readers:
        yield from rule(module)


def _scatters(module: Module) -> _Findings:
    for scatter in module.instructions("scatter"):
        body, count = module.parent(scatter), len(scatter.operand_ids) // 2
        first = [each.id for each in module.parameters(body)[:count]]
        is_in_place = scatter.operand_ids[:count] == first and module.root(body) is scatter
        if body.is_fusion_computation and not is_in_place:
            yield scatter.name, "a fused scatter must be the root, and update the first parameters"


def _bitcasts(module: Module) -> _Findings:
    for bitcast in module.instructions("bitcast"):
        new, old = module.shape(bitcast), module.shape(module.operands(bitcast)[0])
        is_larger = math.prod(new.dimensions) > math.prod(old.dimensions)
        if is_larger and new.element_type == old.element_type:
            yield bitcast.name, "a bitcast can't have more elements than its operand"


def _library_reducers(module: Module) -> _Findings:
    """The library behind a custom fusion is told only the opcode of the reducer's root."""
    for item in module.instructions("reduce", "reduce-window"):
        if any(each.fusion_kind == "kCustom" for each in module.callers(module.parent(item))):
            (reducer,) = module.called_computations(item)
            parameters = sorted(each.id for each in module.parameters(reducer))
            is_plain = sorted(module.root(reducer).operand_ids) == parameters
            if not is_plain or len(reducer.instructions) != len(parameters) + 1:
                yield item.name, "in a kCustom fusion, a reducer is one operation on its parameters"


def _raw_readers(module: Module) -> _Findings:
    """These work on an operand's bytes as if it had the result's layout."""
    for item in module.instructions():
        if item.opcode == "sort" or item.opcode in COLLECTIVES:
            results = [leaf for _, leaf in leaves(item.proto.shape)]
            operands = [each.proto.shape for each in module.operands(item)]
            pairs = [*zip(operands, results, strict=False)]
            pairs += [(each, results[0]) for each in operands if item.opcode == "sort"]
            if not all(same_order(*pair) for pair in pairs):
                yield item.name, f"{item.opcode} needs its operands in the layout of its result"
