"""Drops the settings of a kernel's launch that an edit has made wrong, or refuses the edit."""

from collections.abc import Iterator

from xla_protos._core.schema.errors import ContentError, excerpt
from xla_protos.hlo._base.embedded_references import EARLY_LAUNCH, PARTITIONS, TILES
from xla_protos.hlo._base.shape_trees import leaves, minor_to_major
from xla_protos.hlo._base.types import ComputationPb, InstructionPb, ModulePb, ShapePb
from xla_protos.hlo._editing.snapshot import ComputationChange
from xla_protos.hlo._queries import config_keys

_RUNS_NO_KERNEL = frozenset({"bitcast", "constant", "get-tuple-element", "parameter", "tuple"})


def follow_shapes(module: ModulePb, change: ComputationChange) -> None:
    """Looks at the settings that count the dimensions of a result."""
    reshaped = [(now, before) for now, before in change.edited if now.shape != before.shape]
    for item in [*change.added, *(now for now, _ in reshaped)]:
        _drop_unfit_partitions(module, item)
    for now, before in reshaped:
        if _ranks(now.shape) != _ranks(before.shape):
            _refuse_stale_tiles(module, now, before)


def _drop_unfit_partitions(module: ModulePb, item: InstructionPb) -> None:
    """The CPU splits a result's outer dimensions between threads. Without that, it uses one."""
    counts = config_keys.find(module, item, *PARTITIONS)
    if isinstance(counts, list):
        for _, array in leaves(item.shape):
            sizes = dict(enumerate(array.dimensions))
            outermost_first = [sizes.get(n, 0) for n in reversed(minor_to_major(array))]
            if len(counts) > len(sizes) or not all(map(_fits, counts, outermost_first)):
                config_keys.drop(module, item, PARTITIONS)


def _fits(count: object, size: int) -> bool:
    return str(count).isdecimal() and int(str(count)) <= size


def _ranks(shape: ShapePb) -> list[int]:
    return [len(array.dimensions) for _, array in leaves(shape)]


def _refuse_stale_tiles(module: ModulePb, now: InstructionPb, before: InstructionPb) -> None:
    for path in TILES:
        tiles = config_keys.find(module, now, *path)
        if tiles and tiles == config_keys.find(module, before, *path):
            raise ContentError(
                f"the config of {excerpt(now.name)} has {path[-1]} for results of other ranks",
                "set its config in the same block",
            )


def drop_early_launches(
    module: ModulePb, live: ComputationPb, saved_module: ModulePb, saved: ComputationPb
) -> None:
    """With `xla.pdl_launch`, a GPU starts the next kernel before this one has ended.

    XLA marks the operands that this very successor must wait for, so any other might read too soon.
    """
    if EARLY_LAUNCH.encode() in live.SerializeToString():  # Quicker than a visit to each.
        before = {item.id: successor for item, successor in _early_launches(saved_module, saved)}
        for item, successor in _early_launches(module, live):
            if before.get(item.id) != successor:
                del item.frontend_attributes.map[EARLY_LAUNCH]


def _early_launches(
    module: ModulePb, computation: ComputationPb
) -> Iterator[tuple[InstructionPb, list[list[int]]]]:
    """Yields each launcher, with the ids and operands of what follows it, up to the next kernel."""
    items = {item.id: item for item in computation.instructions}
    sequence = module.schedule.sequences.get(computation.id)
    launcher, following = None, list[list[int]]()
    for item in filter(None, map(items.get, sequence.instruction_ids if sequence else ())):
        following.append([item.id, *item.operand_ids])
        if item.opcode not in _RUNS_NO_KERNEL:
            if launcher is not None:
                yield launcher, following
            launcher = item if EARLY_LAUNCH in item.frontend_attributes.map else None
            following = []
