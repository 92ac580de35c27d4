"""Restores the nesting of compiler passes, which HloModuleMetadataProto lists flat."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from xla_protos import xla
from xla_protos._codecs.wire import MAX_DEPTH
from xla_protos._schema.errors import ContentError, excerpt
from xla_protos._wrappers.message import proto_of

__all__ = ["PassRun", "flatten", "tree"]

_MARKER = "pipeline-start"


class PassRun(NamedTuple):
    """One run of a pass, or of a pipeline with its passes as `children`.

    `pipeline` names the pipeline that ran it. `self_us` is `total_us` less the children's.
    """

    name: str
    pipeline: str
    changed: bool
    total_us: int
    self_us: int
    children: "list[PassRun]"


class _Open:
    """A run whose children are still arriving."""

    def __init__(self, name: str, pipeline: str, changed: bool, start: int, end: int) -> None:
        self.name, self.pipeline, self.changed = name, pipeline, changed
        self.start, self.end = start, end
        self.children: list[PassRun] = []
        self.running = name  # The pipeline that its latest child, or marker, belongs to.

    def holds(self, other: "_Open") -> bool:
        if other.end > self.end:
            return False
        # A run that starts in this one's last microsecond could be inside it or after it.
        return other.start < self.end or other.pipeline == self.running

    def close(self) -> PassRun:
        total = self.end - self.start
        own = max(total - sum(child.total_us for child in self.children), 0)
        return PassRun(self.name, self.pipeline, self.changed, total, own, self.children)


def tree(metadata: xla.HloModuleMetadataProto) -> list[PassRun]:
    """Returns the outermost runs in order, without the `pipeline-start` markers.

    A pass that never ended, as in a dump from a crash, counts up to the last time recorded. Raises
    `ContentError` for passes nested over 100 levels deep.
    """
    entries = [
        _Open(
            e.pass_name,
            e.pipeline_name,
            e.module_changed,
            e.start_timestamp_usec,
            e.end_timestamp_usec,
        )
        for e in proto_of(metadata, xla.HloModuleMetadataProto).pass_metadata[:]
    ]
    last = max((max(entry.start, entry.end) for entry in entries), default=0)
    roots: list[PassRun] = []
    stack: list[_Open] = []

    def close_innermost() -> None:
        run = stack.pop().close()
        (stack[-1].children if stack else roots).append(run)

    for entry in sorted(entries, key=lambda entry: entry.start):
        entry.end = max(entry.end or last, entry.start)
        while stack and not stack[-1].holds(entry):
            close_innermost()
        if stack:
            stack[-1].running = entry.pipeline
        if entry.name != _MARKER:
            stack.append(entry)
        if len(stack) > MAX_DEPTH:
            raise ContentError(f"pass {excerpt(entry.name)} is nested over {MAX_DEPTH} levels deep")
    while stack:
        close_innermost()
    return roots


def flatten(runs: Iterable[PassRun]) -> Iterator[PassRun]:
    """Yields every run, each before its children. Sort by `self_us` to find the slowest."""
    for run in runs:
        yield run
        yield from flatten(run.children)
