"""The lines that `xla-protos info` prints about a file."""

from collections import Counter
from collections.abc import Iterator

from xla_protos import hlo, memory, passes, xla
from xla_protos._cli.opening import InputFile, OpenModule
from xla_protos._core.codecs.traversal import instructions_of
from xla_protos._core.schema.errors import ContentError, listed
from xla_protos._core.schema.pool import Proto
from xla_protos._core.wrappers.message import Message
from xla_protos._core.wrappers.summary import summarize
from xla_protos._core.wrappers.unknown_fields import unknown_fields
from xla_protos._wording import counted, format_bytes
from xla_protos.hlo._comparing.contents import is_elided
from xla_protos.hlo._queries.totals import allocated_bytes, collective_traffic
from xla_protos.profiles import _outline

_SHOWN = 10
_NO_PEAK = (
    "peak memory: not known, as there is no buffer assignment; *after_optimizations.hlo.pb from"
    " --xla_dump_hlo_as_proto has one"
)


def info_lines(opened: InputFile) -> Iterator[str]:
    unknown_names = opened.take_unknown_names()
    if opened.is_profile:
        yield from _profile(opened)
        if unknown_names:  # Finding unknown fields in binary would take decoding every event.
            yield f"unknown fields: {unknown_names}"
        return
    message, program = opened.message, opened.executable
    if program:
        yield f"backend: {program.backend}"
        yield from opened.compile_time
    if len(opened.modules) > 1:
        yield from _distinct_modules(opened)
    elif opened.modules:
        yield from module_lines(opened.open_module(0))
    elif isinstance(message, xla.HloModuleMetadataProto):
        yield from _passes(message)
    elif isinstance(message, xla.MemoryUsageReportProto):
        for space in message.proto.memory_space_allocation_entries:
            total = format_bytes(space.total_bytes)
            yield f"memory space {space.memory_space_color}: {total} in all, including temporaries"
    elif opened.type_name == "tensorflow.tfprof.pprof.Profile":
        yield from list(_memory_profile(message.proto)) or _fields(message)
    else:
        yield from _fields(message)
    unknown = unknown_fields(message)
    if program and program.compiled and program.compiled.proto is not message.proto:
        unknown += unknown_fields(program.compiled)
    yield f"unknown fields: {unknown_names or listed(unknown, 3) or 'none'}"


def _profile(opened: InputFile) -> Iterator[str]:
    planes, modules = _outline.planes_and_modules(opened.file, skip_unknown=False)
    for name, events in planes:
        yield f"plane {name}: {counted(events, 'event')}"
    yield f"modules: {listed(modules, _SHOWN) or 'none'}"


def _fields(message: Message) -> Iterator[str]:
    names = [field.name for field, _ in message.proto.ListFields()]
    yield from (f"{name}: {summarize(getattr(message, name), 80)}" for name in names[:_SHOWN])
    if len(names) > _SHOWN:
        yield f"and {len(names) - _SHOWN} more fields"


def _distinct_modules(opened: InputFile) -> Iterator[str]:
    """Describes equal modules once. In a file of PyTorch/XLA's, each other one was a compile."""
    from xla_protos.hlo._comparing.sets import repeats_among

    modules = [opened.open_module(position) for position in range(len(opened.modules))]
    programs = [each.program for each in modules]
    groups = repeats_among(programs)
    how = " by PyTorch/XLA's graph hash" if all(each.graph_hash for each in programs) else ""
    yield f"{len(modules):,} modules, {len(groups):,} distinct{how}"
    for positions in groups:
        first = modules[positions[0]]
        title, *others = module_lines(first)
        times = f"{len(positions):,} times" if len(positions) > 1 else "once"
        yield f"{title}; {times}, at {listed(positions, _SHOWN)}"
        if len(positions) > 1 and any(map(is_elided, instructions_of(first.module.message.proto))):
            yield "its repeats may differ in constants that the text elides"
        yield from others


def module_lines(opened: OpenModule) -> Iterator[str]:
    proto, hlo_proto = opened.module.message.proto, opened.hlo_proto
    opcodes = Counter(item.opcode for item in instructions_of(proto))
    is_scheduled = proto.HasField("schedule")
    yield (
        f"module {proto.name}: {counted(len(proto.computations), 'computation')},"
        f" {counted(opcodes.total(), 'instruction')}, {'' if is_scheduled else 'not '}scheduled"
    )
    yield f"opcodes: {', '.join(f'{name} {count}' for name, count in opcodes.most_common())}"
    yield from _collectives(opened.module)
    if hlo_proto:
        yield from _memory(hlo_proto)
    elif is_scheduled:
        yield _NO_PEAK


def _collectives(module: hlo.Module) -> Iterator[str]:
    try:
        traffic = collective_traffic(module)
    except ContentError as error:
        yield f"collectives: not known, as {error.cause}"
        return
    if traffic:
        yield "collectives in one run of the module, with the size of their results on one device:"
        yield from (f"  {opcode}: {total}" for opcode, total in traffic.items())


def _memory(hlo_proto: xla.HloProto) -> Iterator[str]:
    yield f"allocated memory: {format_bytes(allocated_bytes(hlo_proto))}"
    buffers = hlo_proto.proto.buffer_assignment.logical_buffers
    for space in sorted({buffer.color for buffer in buffers}):
        title = f"peak memory in space {space}" if space else "peak memory"
        try:
            peak = memory.peak(hlo_proto, space)
        except ContentError as error:
            yield f"{title}: not known, as {error}"
            return
        where = f", at {peak.instruction.name}" if peak.instruction else ""
        yield f"{title}: {format_bytes(peak.size)}{where}"


def _memory_profile(profile: Proto) -> Iterator[str]:
    """Sums a pprof profile's bytes by the label `kind`. Yields nothing if it counts no bytes."""
    string = dict(enumerate(profile.string_table)).get
    units = [string(sample_type.unit) for sample_type in profile.sample_type]
    sizes = Counter[str | None]()
    for sample in profile.sample if "bytes" in units else ():
        labels = {string(label.key): string(label.str) for label in sample.label}
        sizes[labels.get("kind")] += dict(zip(units, sample.value, strict=False)).get("bytes", 0)
    for kind, size in sizes.most_common():
        yield f"{kind or 'no kind'}: {format_bytes(size)}"


def _passes(metadata: xla.HloModuleMetadataProto) -> Iterator[str]:
    roots = passes.tree(metadata)
    runs = sorted(passes.flatten(roots), key=lambda run: -run.self_us)
    yield f"{len(runs):,} passes in {sum(run.total_us for run in roots) / 1000:,.1f} ms"
    yield "this covers only the passes, not the whole compile"
    yield "slowest passes, by their own time:"
    for run in runs[:_SHOWN]:
        yield f"{run.self_us / 1000:10,.3f} ms  {run.name} (in {run.pipeline})"
