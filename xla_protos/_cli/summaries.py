"""The lines that `xla-protos info` prints about a message."""

from collections import Counter
from collections.abc import Iterable, Iterator

from xla_protos import passes, profiles, xla
from xla_protos._wrappers.message import Message
from xla_protos._wrappers.summary import summarize
from xla_protos._wrappers.unknown_fields import unknown_fields
from xla_protos.hlo._holders import modules_in
from xla_protos.tensorflow import profiler

_SHOWN = 10


def describe(message: Message, unknown_names: str) -> Iterator[str]:
    modules = list(modules_in(message.proto))
    if isinstance(message, profiler.XSpace):
        for plane in message.planes:
            yield f"plane {plane.name}: {sum(len(line.events) for line in plane.lines):,} events"
        held = [hlo.proto.hlo_module.name for hlo in profiles.hlo_protos(message)]
        yield f"modules: {_listed(held, len(held)) or 'none'}"
    elif modules:
        for module in modules:
            yield from _module(xla.HloModuleProto.wrap(module))
    elif isinstance(message, xla.HloModuleMetadataProto):
        yield from _passes(message)
    else:
        names = [field.name for field, _ in message.proto.ListFields()]
        yield from (f"{name}: {summarize(getattr(message, name), 80)}" for name in names[:_SHOWN])
        if len(names) > _SHOWN:
            yield f"and {len(names) - _SHOWN} more fields"
    unknown = unknown_fields(message)
    listed = unknown_names or _listed(map(str, unknown[:3]), len(unknown))
    yield f"unknown fields: {listed or 'none'}"


def _module(module: xla.HloModuleProto) -> Iterator[str]:
    opcodes = Counter(i.opcode for c in module.proto.computations for i in c.instructions[:])
    yield (
        f"module {module.name}: {len(module.computations):,} computations,"
        f" {opcodes.total():,} instructions, {'' if module.schedule else 'not '}scheduled"
    )
    yield f"opcodes: {', '.join(f'{name} {count}' for name, count in opcodes.most_common())}"


def _passes(metadata: xla.HloModuleMetadataProto) -> Iterator[str]:
    roots = passes.tree(metadata)
    runs = sorted(passes.flatten(roots), key=lambda run: -run.self_us)
    yield f"{len(runs):,} passes in {sum(run.total_us for run in roots) / 1000:,.1f} ms"
    yield "slowest passes, by their own time:"
    for run in runs[:_SHOWN]:
        yield f"{run.self_us / 1000:10,.3f} ms  {run.name} (in {run.pipeline})"


def _listed(items: Iterable[str], count: int) -> str:
    shown = list(items)[:_SHOWN]
    return ", ".join(shown) + (f" and {count - len(shown):,} more" if count > len(shown) else "")
