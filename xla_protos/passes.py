"""Restores the nesting of compiler passes, which HloModuleMetadataProto lists flat.

A pass is inside another if its time interval is. One sweep by start time, with a stack of the
passes that are still running, builds the tree.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from xla_protos import xla
from xla_protos._core.codecs.wire import MAX_DEPTH
from xla_protos._core.schema.errors import ContentError, excerpt
from xla_protos._core.wrappers.message import proto_of
from xla_protos.pb2.xla.service.hlo_pb2 import HloPassMetadata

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


class _OpenRun:
    """A run whose children are still being collected."""

    def __init__(self, entry: HloPassMetadata, last_time: int) -> None:
        self.name, self.pipeline = entry.pass_name, entry.pipeline_name
        self.changed = entry.module_changed
        self.start = entry.start_timestamp_usec
        self.end = max(entry.end_timestamp_usec or last_time, self.start)
        self.children: list[PassRun] = []
        self.inner_pipeline = self.name  # The pipeline of the latest child or marker.

    def contains(self, later: "_OpenRun") -> bool:
        if later.end > self.end:
            return False
        # A run that starts in this run's last microsecond could be inside it or after it.
        return later.start < self.end or later.pipeline == self.inner_pipeline

    def close(self) -> PassRun:
        total = self.end - self.start
        self_us = max(total - sum(child.total_us for child in self.children), 0)
        return PassRun(self.name, self.pipeline, self.changed, total, self_us, self.children)


def tree(metadata: xla.HloModuleMetadataProto) -> list[PassRun]:
    """Returns the outermost runs in order, without the `pipeline-start` markers.

    A pass that never ended, as in a dump from a crash, counts up to the last time recorded. Raises
    `ContentError` for passes nested over 100 levels deep.
    """
    entries = proto_of(metadata, xla.HloModuleMetadataProto).pass_metadata[:]
    last_time = max((max(e.start_timestamp_usec, e.end_timestamp_usec) for e in entries), default=0)
    roots: list[PassRun] = []
    stack: list[_OpenRun] = []

    def close_innermost() -> None:
        closed = stack.pop().close()
        (stack[-1].children if stack else roots).append(closed)

    for entry in sorted(entries, key=lambda entry: entry.start_timestamp_usec):
        run = _OpenRun(entry, last_time)
        while stack and not stack[-1].contains(run):
            close_innermost()
        if stack:
            stack[-1].inner_pipeline = run.pipeline
        if run.name != _MARKER:
            stack.append(run)
        if len(stack) > MAX_DEPTH:
            raise ContentError(f"pass {excerpt(run.name)} is nested over {MAX_DEPTH} levels deep")
    while stack:
        close_innermost()
    return roots


def flatten(runs: Iterable[PassRun]) -> Iterator[PassRun]:
    """Yields every run, each before its children. Sort by `self_us` to find the slowest."""
    for run in runs:
        yield run
        yield from flatten(run.children)
