"""Rewrites a module for an older XLA, which would silently skip any field that it doesn't know."""

from collections.abc import Iterator
from itertools import count

from xla_protos import xla
from xla_protos._schema.errors import ContentError, excerpt, printable
from xla_protos._schema.history import RELEASES, release_key
from xla_protos._schema.pool import Proto, copy_of, is_repeated
from xla_protos.hlo._ids import LOCAL_MASK
from xla_protos.hlo._index.positions import Indices
from xla_protos.hlo._module import Module, proto_of_module
from xla_protos.hlo._releases import dated
from xla_protos.hlo._releases import oldest_forms as oldest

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
    proto.entry_computation_id = module.entry.id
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


def _renumber(module: Proto) -> None:
    """Counts from 1, through the computations and then through all of their instructions."""
    computations = Indices([computation.id for computation in module.computations], -1, module)
    sequences = dict(module.schedule.sequences)
    computations.of(sequences, module, "the schedule")
    if sequences:
        module.schedule.ClearField("sequences")
    module.entry_computation_id = computations[module.entry_computation_id] + 1
    start = len(computations) + 1
    for number, computation in enumerate(module.computations, 1):
        indices = Indices([item.id for item in computation.instructions], LOCAL_MASK, computation)
        for item, new in zip(computation.instructions, count(start), strict=False):
            item.id = new
            _shift(item.operand_ids, indices, start, item, "operand_ids")
            _shift(item.control_predecessor_ids, indices, start, item, "control_predecessor_ids")
            _shift(item.called_computation_ids, computations, 1, item, "called_computation_ids")
        if (sequence := sequences.get(computation.id)) is not None:
            _shift(sequence.instruction_ids, indices, start, computation, "the schedule")
            module.schedule.sequences[number].CopyFrom(sequence)
        computation.root_id = start + indices.of([computation.root_id], computation, "root_id")[0]
        computation.id = number
        start += len(indices)


def _shift(ids: Proto, indices: Indices, start: int, holder: Proto, field: str) -> None:
    if ids:
        ids[:] = [start + at for at in indices.of(ids, holder, field)]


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
