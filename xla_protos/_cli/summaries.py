"""The lines that `xla-protos info` prints about a file."""

from collections import Counter
from collections.abc import Iterable, Iterator

from xla_protos import hlo, memory, passes, profiles, xla
from xla_protos._cli.opening import Opened
from xla_protos._cli.terminal import amount, counted
from xla_protos._schema.errors import ContentError
from xla_protos._schema.pool import Proto
from xla_protos._wrappers.message import Message
from xla_protos._wrappers.summary import summarize
from xla_protos._wrappers.unknown_fields import unknown_fields
from xla_protos.hlo._holders import modules_in
from xla_protos.tensorflow import profiler

_SHOWN = 10
_NO_PEAK = (
    "peak memory: not known, as there is no buffer assignment; *after_optimizations.hlo.pb from"
    " --xla_dump_hlo_as_proto has one"
)


def summary(opened: Opened) -> Iterator[str]:
    unknown_names = opened.take_unknown_names()
    if program := opened.executable:
        yield f"backend: {program.backend}"
        yield from opened.compile_time
        module, assignment = program.module.message, program.buffer_assignment
        holder = assignment and xla.HloProto(hlo_module=module, buffer_assignment=assignment)
        yield from _module(module, holder)
    else:
        yield from _message(opened.message)
    unknown = unknown_fields(opened.message)
    if program and program.compiled and program.compiled.proto is not opened.message.proto:
        unknown += unknown_fields(program.compiled)
    listed = unknown_names or _listed(map(str, unknown[:3]), len(unknown))
    yield f"unknown fields: {listed or 'none'}"


def _message(message: Message) -> Iterator[str]:
    if isinstance(message, profiler.XSpace):
        for plane in message.planes:
            events = sum(len(line.events) for line in plane.lines)
            yield f"plane {plane.name}: {counted(events, 'event')}"
        held = [hlo_proto.proto.hlo_module.name for hlo_proto in profiles.hlo_protos(message)]
        yield f"modules: {_listed(held, len(held)) or 'none'}"
    elif modules := modules_in(message.proto):
        holder = message.hlo if isinstance(message, xla.HloSnapshot) else message
        for module in modules:
            yield from _module(xla.HloModuleProto.wrap(module), holder)
    elif isinstance(message, xla.HloModuleMetadataProto):
        yield from _passes(message)
    elif isinstance(message, xla.MemoryUsageReportProto):
        for space in message.proto.memory_space_allocation_entries:
            total = amount(space.total_bytes)
            yield f"memory space {space.memory_space_color}: {total} in all, including temporaries"
    elif message.proto.DESCRIPTOR.full_name == "tensorflow.tfprof.pprof.Profile":
        yield from list(_memory_profile(message.proto)) or _fields(message)
    else:
        yield from _fields(message)


def _fields(message: Message) -> Iterator[str]:
    names = [field.name for field, _ in message.proto.ListFields()]
    yield from (f"{name}: {summarize(getattr(message, name), 80)}" for name in names[:_SHOWN])
    if len(names) > _SHOWN:
        yield f"and {len(names) - _SHOWN} more fields"


def _module(module: xla.HloModuleProto, holder: Message | None) -> Iterator[str]:
    opcodes = Counter(i.opcode for c in module.proto.computations for i in c.instructions[:])
    yield (
        f"module {module.name}: {counted(len(module.computations), 'computation')},"
        f" {counted(opcodes.total(), 'instruction')}, {'' if module.schedule else 'not '}scheduled"
    )
    yield f"opcodes: {', '.join(f'{name} {count}' for name, count in opcodes.most_common())}"
    yield from _collectives(module)
    if isinstance(holder, xla.HloProto) and holder.proto.buffer_assignment.logical_buffers:
        yield from _memory(holder)
    elif module.schedule:
        yield _NO_PEAK


def _collectives(module: xla.HloModuleProto) -> Iterator[str]:
    try:
        collectives = hlo.Module(module).collectives()
    except ContentError as error:
        yield f"collectives: not known, as {error.cause}"
        return
    counts, sizes = Counter[str](), Counter[str]()
    for collective in collectives:
        opcode = collective.operation.opcode.removesuffix("-start")
        counts[opcode] += 1
        sizes[opcode] += collective.size
    if collectives:
        yield "collectives, with the size of their results on one device:"
    for opcode, size in sizes.most_common():
        yield f"  {counts[opcode]:,} {opcode}: {amount(size)}"


def _memory(hlo_proto: xla.HloProto) -> Iterator[str]:
    buffers = hlo_proto.proto.buffer_assignment.logical_buffers
    for space in sorted({buffer.color for buffer in buffers}):
        title = f"peak memory in space {space}" if space else "peak memory"
        try:
            peak = memory.peak(hlo_proto, space)
        except ContentError as error:
            yield f"{title}: not known, as {error}"
            return
        yield f"{title}: {amount(peak.size)}" + (
            f", at {peak.instruction.name}" if peak.instruction else ""
        )


def _memory_profile(profile: Proto) -> Iterator[str]:
    """Sums the column of bytes by the label `kind`. A profile of anything else has no lines."""
    string = dict(enumerate(profile.string_table)).get
    units = [string(sample_type.unit) for sample_type in profile.sample_type]
    sizes = Counter[str | None]()
    for sample in profile.sample if "bytes" in units else ():
        labels = {string(label.key): string(label.str) for label in sample.label}
        sizes[labels.get("kind")] += dict(zip(units, sample.value, strict=False)).get("bytes", 0)
    for kind, size in sizes.most_common():
        yield f"{kind or 'no kind'}: {amount(size)}"


def _passes(metadata: xla.HloModuleMetadataProto) -> Iterator[str]:
    roots = passes.tree(metadata)
    runs = sorted(passes.flatten(roots), key=lambda run: -run.self_us)
    yield f"{len(runs):,} passes in {sum(run.total_us for run in roots) / 1000:,.1f} ms"
    yield "this covers only the passes, not the whole compile"
    yield "slowest passes, by their own time:"
    for run in runs[:_SHOWN]:
        yield f"{run.self_us / 1000:10,.3f} ms  {run.name} (in {run.pipeline})"


def _listed(items: Iterable[str], count: int) -> str:
    shown = list(items)[:_SHOWN]
    return ", ".join(shown) + (f" and {count - len(shown):,} more" if count > len(shown) else "")
