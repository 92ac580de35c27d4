"""Parses HLO text, getting right the async operations that XLA's parser gets wrong."""

import re
from collections.abc import Callable
from contextlib import suppress

from xla_protos._schema.errors import DecodeError
from xla_protos._schema.pool import Proto

# Short for an `async-start` around an all-reduce. The parser takes it for the older opcode of this
# name, which never has a tuple in a tuple.
_ALL_REDUCE = r"(?m)^( *(%[\w.-]+) = \(\(.*?) all-reduce-start(\([^()\n]*\))"
_LONG_FORM = r"(?m)^( *(?:ROOT )?%?[\w.-]+ = .*?) async-(?:start|update|done)\(.*[^,\s] *$"
# Older parsers copy these from each step of an async operation onto the instruction inside it.
_COPIED = ("backend_config", "frontend_attributes", "metadata", "original_value", "statistics_viz")


def parse(text: str, by_xla: Callable[[str], Proto]) -> Proto:
    """Returns the pb2 HloModuleProto. Every line keeps its number, for errors."""
    starts: set[str] = set()

    def disguise(start: re.Match[str]) -> str:
        starts.add(start[2])  # A reduce-scatter has the same attributes, and one more.
        return f"{start[1]} reduce-scatter-start{start[3]}, dimensions={{0}}"

    def finish(done: re.Match[str]) -> str:
        return f" reduce-scatter-done({done[1]})" if done[1] in starts else done[0]

    disguised = text
    if " all-reduce-start(" in text:
        disguised = re.sub(_ALL_REDUCE, disguise, text)
        disguised = re.sub(r" all-reduce-done\((%[\w.-]+)\)", finish, disguised)
    module = by_xla(disguised)
    if " async-start(" in text:
        without = re.sub(_LONG_FORM, r'\1 custom-call(), custom_call_target=""', disguised)
        with suppress(DecodeError):  # Unlike XLA, a person may not give each instruction a line.
            _restore_wrapped(module, by_xla(without))
    for start, inside in _wrapped(module) if starts else ():
        if f"%{start.name}" in starts:
            inside.opcode, inside.name = "all-reduce", f"{start.name}.all-reduce"
            inside.ClearField("dimensions")
    return module


def _root(computation: Proto) -> Proto:
    return next(item for item in computation.instructions if item.id == computation.root_id)


def _wrapped(module: Proto) -> list[tuple[Proto, Proto]]:
    """Returns each `async-start`, with the instruction inside it."""
    computations = {computation.id: computation for computation in module.computations}
    return [
        (item, _root(computations[item.called_computation_ids[0]]))
        for computation in computations.values()
        for item in computation.instructions
        if item.opcode == "async-start"
    ]


def _restore_wrapped(module: Proto, without_async: Proto) -> None:
    roots = {root.name: root for root in map(_root, without_async.computations)}
    for _, inside in _wrapped(module):
        if (written := roots.get(inside.name)) is not None:
            for name in _COPIED:
                inside.ClearField(name)
            kept = {f.name: value for f, value in written.ListFields() if f.name in _COPIED}
            inside.MergeFrom(type(inside)(**kept))
