"""Rewrites a module for an older XLA, which would silently skip any field that it doesn't know."""

from collections.abc import Iterator
from itertools import count, islice

from xla_protos import xla
from xla_protos._schema.errors import ContentError, excerpt, printable
from xla_protos._schema.history import RELEASES, release_key
from xla_protos._schema.pool import Proto, copy_of, is_repeated
from xla_protos.hlo._ids import IdTable, InstructionIdTable, entry_id
from xla_protos.hlo._module import Module, proto_of_module
from xla_protos.hlo._references import INPUT_FIELDS, INSTRUCTION, Role, fields_with
from xla_protos.hlo._releases import dated
from xla_protos.hlo._releases import oldest_forms as oldest
from xla_protos.hlo._types import ModulePb

(_CALLEES,) = fields_with(INSTRUCTION, Role.COMPUTATION_ID)
# These only describe the program, or hold what has been copied out of them.
_DISPENSABLE = frozenset(
    {
        "device_type",
        "metadata",
        "payloads",
        "pjrt_id",
        "profile_info",
        "stack_frame_index",
        "statistics_viz",
    }
)
# An opcode is a string, so the schema's history has none. These are the first releases whose parser
# knows each. XLA itself refuses one that is missing here.
_NEW_OPCODES = {
    "0.4.24": "erf",
    "0.4.25": "collective-broadcast",
    "0.4.36": "ragged-all-to-all ragged-dot",
    "0.7.1": "scaled-dot",
    "0.7.2": "acos acosh",
    "0.8.0": "asin atanh cosh sinh",
    "0.8.1": "asinh",
    "0.9.0": "scan",
    "0.10.2": "mulhi",
    "0.11.2": "collective-reduce",
    "0.12.0": "exp2 log2 shuffle",
    "0.12.1": "dot-general fma",
}
_FIRST_WITH = {name: first for first, names in _NEW_OPCODES.items() for name in names.split()}
# Before it, the pass that reads Shardy's markers is off by default, and they fail to compile.
_FIRST_WITH_SHARDY = "0.7.0"


def for_release(module: Module, release: str) -> Module:
    """Returns a copy that the XLA in this jaxlib release, such as "0.4.30", reads rightly.

    It has small ids, and the oldest form of each replica group list, sharding, config and
    comparison. Raises `ContentError`, with the names, for any other field, enum value or opcode
    that the release lacks and that could change the result, and ValueError for an unknown release.
    """
    _check_release(release)
    proto = copy_of(proto_of_module(module))
    proto.ClearField("original_value_recovery_table")  # It holds modules of its own.
    _renumber(proto)
    for computation in proto.computations:
        types = {item.id: item.shape.element_type for item in computation.instructions}
        for item in computation.instructions:
            item.ClearField("original_value")  # Its field numbers have had three meanings.
            oldest.restate_config(proto, item)
            if item.opcode == "compare" and item.operand_ids:
                oldest.restate_comparison(item, types[item.operand_ids[0]])
            oldest.restate_groups(item)
            _fit(item, "instruction", release, *_newer_operation(item, release))
        _fit(computation, "computation", release)
    _fit(proto, "module", release)
    return Module(xla.HloModuleProto.wrap(proto))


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


def _newer_operation(instruction: Proto, release: str) -> Iterator[str]:
    opcode, target = instruction.opcode, instruction.custom_call_target
    if opcode in _FIRST_WITH and release_key(release) < release_key(_FIRST_WITH[opcode]):
        yield f"opcode = {opcode}"
    if target.startswith("xla.sdy.") and release_key(release) < release_key(_FIRST_WITH_SHARDY):
        yield f"custom_call_target = {printable(target)}"


def _fit(proto: Proto, what: str, release: str, *found: str) -> None:
    """Clears what the release lacks and can do without. Refuses the rest, and what is `found`."""
    for field, value in proto.ListFields():
        if field.message_type and field.message_type.full_name == "xla.OpSharding":
            try:
                for sharding in value if is_repeated(field) else [value]:
                    _fit_sharding(sharding, release)
            except ContentError as error:
                raise ContentError(f"{what} {excerpt(proto.name)}: {error.cause}") from None
    refused = list(found)
    for holder, field, path in list(dated.find(proto, lambda name: dated.is_absent(name, release))):
        if _DISPENSABLE.isdisjoint(path.split(".")) and not _is_blank(holder, field):
            refused.append(path)
        elif field:
            holder.ClearField(field.name)
    if refused:
        raise ContentError(
            f"{what} {excerpt(proto.name)} has {', '.join(dict.fromkeys(refused))}, which the XLA"
            f" of jaxlib {release} doesn't know",
            "target another release, or write the program without it",
        )


def _fit_sharding(sharding: Proto, release: str) -> None:
    if dated.is_absent("xla.OpSharding.named_sharding", release):
        for leaf in sharding.tuple_shardings or [sharding]:
            if leaf.HasField("named_sharding"):  # These only steer the search for other shardings.
                leaf.named_sharding.ClearField("replicated_axes")
                for dimension in leaf.named_sharding.dim_shardings:
                    dimension.is_closed = True
    oldest.restate_sharding(sharding)


def _is_blank(holder: Proto, field: Proto) -> bool:
    """Says whether a field that is set asks for just what XLA did before it had the field."""
    if field is None:
        return False
    value = getattr(holder, field.name)
    if field.name == "tail_padding_alignment_in_elements":
        return bool(value == 1)
    return oldest.is_blank(field.name, value)
