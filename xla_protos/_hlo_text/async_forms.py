"""The corrections for async operations. `corrections.py` lists them, and explains their form.

In the long form, `async-start(x), calls=c` names a computation that holds the wrapped instruction.
In the short form, `OP-start(x)` has the attributes of both the start and the wrapped instruction.
The steps that follow a start are `OP-update` and `OP-done`.
"""

import re
from contextlib import suppress

from xla_protos._core.codecs.traversal import instructions_of
from xla_protos._hlo_text.lexing import Parser, split_list
from xla_protos._hlo_text.process import RefusedError
from xla_protos.pb2.xla.service.hlo_pb2 import (
    HloComputationProto,
    HloInstructionProto,
    HloModuleProto,
)

# XLA prints each instruction on one line. `rest` is the operands and attributes.
_STEP = re.compile(
    r"^(?P<left> *+(?:ROOT )?%?(?P<name>[\w.-]++) = (?P<shape>.*?) )"
    r"(?P<opcode>[a-z-]+)-(?P<step>start|update|done)(?P<rest>\((?:(?!//).)*+)",
    re.M,
)
# The attributes that only an async step has, and all that belong to a step.
_ASYNC_ONLY = {"async_execution_thread", "output_to_operand_aliasing", "calls"}
_STEP_ATTRIBUTES = _ASYNC_ONLY.union(
    ["backend_config", "control-predecessors", "frontend_attributes", "metadata"],
    ["origin", "sharding", "statistics"],
)
# For these, `OP-start` or `OP-done` is also an opcode in its own right.
_AMBIGUOUS = {"all-gather", "all-reduce", "collective-permute", "copy", "recv", "send"}
# The fields that a parser copies from a step to the wrapped instruction.
_COPIED = ("backend_config", "frontend_attributes", "metadata", "original_value", "statistics_viz")


def drop_repeated(code: str) -> str:
    """Old printers repeat the wrapped instruction's attributes on each step, before its own."""

    def own_attributes(step: re.Match[str]) -> str:
        operands, *attributes = split_list(step["rest"])
        by_key = {_key(attribute): attribute for attribute in attributes}
        if step["step"] != "start" and step["opcode"] not in ("async", "recv", "send"):
            by_key = {key: value for key, value in by_key.items() if key in _STEP_ATTRIBUTES}
        if len(by_key) == len(attributes) or "" in attributes:  # "" ends an unfinished line.
            return step[0]
        return step[0].removesuffix(step["rest"]) + ", ".join([operands, *by_key.values()])

    return _STEP.sub(own_attributes, code)


def expand_ambiguous_starts(code: str, parse: Parser) -> HloModuleProto:
    """Writes in the long form each short form that the parser would take for another opcode."""
    expanded: set[str] = set()
    wrapped: list[str] = []

    def expand(step: re.Match[str]) -> str:
        operands, *attributes = split_list(step["rest"])
        name, opcode = step["name"], step["opcode"]
        if step["step"] != "start":
            if expanded.isdisjoint(re.findall(r"[\w.-]+(?=\)$)", operands)):
                return step[0]
            expanded.add(name)
            return f"{step['left']}async-{step['step']}{step['rest']}"
        if not _is_wrapped(step, attributes):
            return step[0]
        expanded.add(name)
        inputs, result, *_ = split_list(step["shape"][1:-1])
        parameters = ", ".join(
            f"{shape} parameter({number})" for number, shape in enumerate(split_list(inputs[1:-1]))
        )
        own = [each for each in attributes if _key(each) in _STEP_ATTRIBUTES]
        inner = ", ".join([f"{opcode}({parameters})", *(a for a in attributes if a not in own)])
        wrapped.append(f"{name}.wrapped {{ ROOT {name}.{opcode} = {result} {inner} }} ")
        return ", ".join([f"{step['left']}async-start{operands}", f"calls={name}.wrapped", *own])

    def expand_computation(computation: str) -> str:
        wrapped.clear()
        expanded.clear()
        computation = _STEP.sub(expand, computation)
        return "".join(wrapped) + computation  # On the header's line, so that no line moves.

    if any(f" {opcode}-start(" in code for opcode in _AMBIGUOUS):
        computations = re.split(r"(?m)^(?=(?:ENTRY )?%?[\w.-]+ (?:\(.*)?\{ *$)", code)
        code = "".join(map(expand_computation, computations))
    return parse(code)


def _is_wrapped(start: re.Match[str], attributes: list[str]) -> bool:
    """The shape of an `async-start` is `((operands), result, ...)`. Other starts' rarely is."""
    shapes = split_list(start["shape"][1:-1])
    if start["opcode"] not in _AMBIGUOUS or len(shapes) < 2 or not shapes[0].startswith("("):
        return False
    return "" not in attributes and (
        start["opcode"] in ("all-reduce", "recv", "send")
        or not shapes[1].startswith("(")
        or not _ASYNC_ONLY.isdisjoint(map(_key, attributes))
    )


def restore_wrapped_attributes(code: str, parse: Parser) -> HloModuleProto:
    """Parsers copy a step's attributes onto the wrapped instruction, so parse without steps too."""

    def without_step(step: re.Match[str]) -> str:
        if step["opcode"] != "async":
            return step[0]
        kept = [each for each in split_list(step["rest"])[1:] if _key(each) not in _ASYNC_ONLY]
        return ", ".join([f'{step["left"]}custom-call(), custom_call_target=""', *kept])

    module = parse(code)
    if " async-start(" not in code:
        return module
    with suppress(RefusedError):  # Unlike XLA, a person may not give each instruction one line.
        written = {each.name: each for each in parse(_STEP.sub(without_step, code)).computations}
        for computation in _wrapped_computations(module):
            if computation.name in written:
                fields = _root(written[computation.name]).ListFields()
                kept = {field.name: value for field, value in fields if field.name in _COPIED}
                for name in _COPIED:
                    _root(computation).ClearField(name)  # type: ignore[arg-type]
                _root(computation).MergeFrom(HloInstructionProto(**kept))
    return module


def _wrapped_computations(module: HloModuleProto) -> list[HloComputationProto]:
    """Returns the computations that an `async-start` calls."""
    starts = (item for item in instructions_of(module) if item.opcode == "async-start")
    called = {callee for start in starts for callee in start.called_computation_ids}
    return [computation for computation in module.computations if computation.id in called]


def _root(computation: HloComputationProto) -> HloInstructionProto:
    return next(item for item in computation.instructions if item.id == computation.root_id)


def _key(attribute: str) -> str:
    return attribute.partition("=")[0].strip()
