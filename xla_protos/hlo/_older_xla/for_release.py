"""Rewrites a module for an older XLA, which would silently skip any field that it doesn't know."""

from collections.abc import Iterable, Iterator
from itertools import count, islice

from xla_protos import xla
from xla_protos._core.codecs.traversal import instructions_of
from xla_protos._core.schema.errors import ContentError, excerpt, printable
from xla_protos._core.schema.history import OPCODE_SPANS, RELEASES, is_absent, release_key
from xla_protos._core.schema.pool import copy_of, is_repeated
from xla_protos.hlo._base.ids import IdTable, InstructionIdTable, entry_id
from xla_protos.hlo._base.references import INPUT_FIELDS, INSTRUCTION, MODULE, Role, fields_with
from xla_protos.hlo._base.types import ComputationPb, InstructionPb, ModulePb, ShardingPb
from xla_protos.hlo._module import Module, proto_of_module
from xla_protos.hlo._older_xla import field_search, oldest_forms
from xla_protos.hlo._queries import collectives

(_CALLEES,) = fields_with(INSTRUCTION, Role.COMPUTATION_ID)
# Fields that a release can do without. They describe the program, or hold interned values.
_DISPENSABLE = frozenset(
    fields_with(MODULE, Role.ANNOTATION, Role.TABLE)
    + fields_with(INSTRUCTION, Role.ANNOTATION)
    + ("device_type", "pjrt_id", "profile_info", "statistics_viz")
)
# Before this release, the pass that reads Shardy's custom calls is off by default.
_FIRST_WITH_SHARDY = "0.7.0"
_NAMED_SHARDING = "xla.OpSharding.named_sharding"


def for_release(module: Module, release: str) -> Module:
    """Returns a copy that the XLA in this jaxlib release, such as "0.4.30", reads rightly.

    It has small ids, a channel for each collective, and the oldest form of each replica group list,
    sharding, config and comparison. Raises `ContentError`, with the names, for any other field,
    enum value or opcode that the release lacks and that could change the result, and ValueError for
    an unknown release.
    """
    _check_release(release)
    proto = in_oldest_forms(module, release)
    _separate_channels(proto)
    return Module(xla.HloModuleProto.wrap(proto))


def in_oldest_forms(module: Module, release: str) -> ModulePb:
    """Returns a copy that the release can read, and in which `diff` finds no change."""
    proto: ModulePb = copy_of(proto_of_module(module))
    proto.ClearField("original_value_recovery_table")  # It holds modules of its own.
    _renumber(proto)
    for computation in proto.computations:
        types = {item.id: item.shape.element_type for item in computation.instructions}
        for item in computation.instructions:
            item.ClearField("original_value")  # Its field numbers have had three meanings.
            oldest_forms.restate_config(proto, item)
            if item.opcode == "compare" and item.operand_ids:
                oldest_forms.restate_comparison(item, types[item.operand_ids[0]])
            oldest_forms.restate_groups(item)
            _drop_or_refuse(item, "instruction", release, _absent_operation(item, release))
        _drop_or_refuse(computation, "computation", release)
    _drop_or_refuse(proto, "module", release)
    return proto


def _check_release(release: str) -> None:
    if not isinstance(release, str):
        raise TypeError(f'expected a release such as "0.4.30", got {type(release).__name__}')
    first, last = RELEASES[0], RELEASES[-1]
    dotted = all(map(str.isdecimal, release.split(".")))
    if not (dotted and release_key(first) <= release_key(release) <= release_key(last)):
        raise ValueError(
            f"expected a jaxlib release from {first} to {last}, got {excerpt(release)}"
        )


def _renumber(module: ModulePb) -> None:
    """Gives ids that count from 1, through the computations and then all of their instructions."""
    fresh_ids = count(1)
    old_ids = [computation.id for computation in module.computations]
    computations = IdTable(module, old_ids, islice(fresh_ids, len(old_ids)))
    (module.entry_computation_id,) = computations.resolve(
        [entry_id(module)], module, "entry_computation_id"
    )
    sequences = dict(module.schedule.sequences)
    computations.resolve(list(sequences), module, "the schedule")
    if sequences:
        module.schedule.ClearField("sequences")
    for new_id, computation in enumerate(module.computations, 1):
        old_ids = [instruction.id for instruction in computation.instructions]
        instructions = InstructionIdTable(computation, old_ids, islice(fresh_ids, len(old_ids)))
        tables = dict.fromkeys(INPUT_FIELDS, instructions) | {_CALLEES: computations}
        for instruction in computation.instructions:
            (instruction.id,) = instructions.resolve([instruction.id], instruction, "id")
            for field, table in tables.items():
                if ids := getattr(instruction, field):
                    ids[:] = table.resolve(ids[:], instruction, field)
        if (sequence := sequences.get(computation.id)) is not None:
            ids = sequence.instruction_ids
            ids[:] = instructions.resolve(ids[:], computation, "the schedule")
            module.schedule.sequences[new_id].CopyFrom(sequence)
        (computation.root_id,) = instructions.resolve([computation.root_id], computation, "root_id")
        computation.id = new_id


def _separate_channels(module: ModulePb) -> None:
    """JAX gives many collectives one channel, which an older XLA takes for one operation."""
    with_channel = [item for item in instructions_of(module) if item.channel_id > 0]
    fresh_ids = count(max((item.channel_id for item in with_channel), default=0) + 1)
    taken = {item.channel_id for item in with_channel if item.opcode not in collectives.OPCODES}
    for item in with_channel:
        if item.opcode in collectives.OPCODES and item.channel_id in taken:
            item.channel_id = next(fresh_ids)
        taken.add(item.channel_id)


def _absent_operation(instruction: InstructionPb, release: str) -> Iterator[str]:
    opcode, target = instruction.opcode, instruction.custom_call_target
    if opcode in OPCODE_SPANS and not OPCODE_SPANS[opcode].includes(release):
        yield f"opcode = {opcode}"
    if target.startswith("xla.sdy.") and release_key(release) < release_key(_FIRST_WITH_SHARDY):
        yield f"custom_call_target = {printable(target)}"


def _drop_or_refuse(
    proto: ModulePb | ComputationPb | InstructionPb,
    kind: str,
    release: str,
    also_refused: Iterable[str] = (),
) -> None:
    """Clears the fields that the release lacks and can do without, and raises for any other."""
    refused = list(also_refused)
    for field, value in proto.ListFields():
        if field.message_type == ShardingPb.DESCRIPTOR:
            try:
                for sharding in value if is_repeated(field) else [value]:
                    refused += _restate_sharding(sharding, field.name, release)
            except ContentError as error:
                raise ContentError(f"{kind} {excerpt(proto.name)}: {error.cause}") from None
    found = list(field_search.find(proto, lambda name: is_absent(name, release)))
    for parent, absent, path in found:
        is_default = absent and oldest_forms.means_unset(absent.name, getattr(parent, absent.name))
        if _DISPENSABLE.isdisjoint(path.split(".")) and not is_default:
            refused.append(path)
        elif absent:
            parent.ClearField(absent.name)
    if refused:
        raise ContentError(
            f"{kind} {excerpt(proto.name)} has {', '.join(dict.fromkeys(refused))}, which the XLA"
            f" of jaxlib {release} doesn't know",
            "target another release, or write the program without it",
        )


def _restate_sharding(sharding: ShardingPb, path: str, release: str) -> Iterator[str]:
    """Rewrites a sharding as tiles. Yields what the release would then silently misread."""
    for element in sharding.tuple_shardings:
        yield from _restate_sharding(element, path, release)
    if sharding.HasField("named_sharding") and is_absent(_NAMED_SHARDING, release):
        sharding.named_sharding.ClearField("replicated_axes")  # Hints for sharding propagation.
        for dimension in sharding.named_sharding.dim_shardings:
            dimension.is_closed = True
    if not sharding.tuple_shardings:
        oldest_forms.restate_sharding(sharding)
    # A tiled sharding stores MAX or MIN in its metadata. An older XLA ignores that and would sum.
    if is_absent("xla.NamedShardingProto.reduction_op", release):
        for entry in filter(oldest_forms.changes_reduction, sharding.metadata):
            yield f"{path}.reduction_op = {printable(entry.op_name)}"
