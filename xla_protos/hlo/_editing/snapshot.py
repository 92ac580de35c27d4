"""A copy of a module from the start of a block, to see what has changed or to undo it."""

from collections.abc import Iterator

from xla_protos._codecs.binary import equal
from xla_protos._schema.pool import Proto, copy_of
from xla_protos._wrappers.packages import wrapper_class
from xla_protos.hlo._index.edit_log import Key
from xla_protos.hlo._index.module_index import discard_index
from xla_protos.hlo._references import INSTRUCTION, Role, fields_with
from xla_protos.hlo._types import ComputationPb, InstructionPb, ModulePb

# The fields of an instruction that order, program shapes and buffers depend on.
_GRAPH_FIELDS = (
    *("id", "opcode", "shape", "parameter_number", "tuple_index"),
    *fields_with(INSTRUCTION, Role.INSTRUCTION_ID, Role.COMPUTATION_ID, Role.OPERAND_INDEX),
)


class Snapshot:
    """`saved` is the copy. Each live computation and instruction is paired with its own copy."""

    def __init__(self, module: ModulePb) -> None:
        self.module = module
        self.saved: ModulePb = copy_of(module)
        computations = module.computations[:]
        # The live parts that the module, and each of its computations, had.
        self._parts: dict[Key, list[Proto]] = {id(c): c.instructions[:] for c in computations}
        self._parts[id(module)] = computations
        pairs = zip(computations, self.saved.computations, strict=True)
        self._saved_computations = {id(live): saved for live, saved in pairs}

    def saved_computation(self, live: ComputationPb) -> ComputationPb | None:
        return self._saved_computations.get(id(live))

    def changed_computations(self) -> list[ComputationPb]:
        """Returns the computations that are new, or that differ in any way."""
        return [
            live
            for live in self.module.computations
            if (saved := self.saved_computation(live)) is None or not equal(live, saved)
        ]

    def instruction_pairs(
        self, live: ComputationPb
    ) -> Iterator[tuple[InstructionPb, InstructionPb]]:
        """Yields each instruction that a computation had, live and as it was."""
        if (saved := self.saved_computation(live)) is not None:
            yield from zip(self._parts[id(live)], saved.instructions[:], strict=True)

    def has_same_parts(self, owner: Proto, parts: Proto) -> bool:
        """Says whether the module or a computation lists the very messages that it did."""
        return list(map(id, self._parts.get(id(owner), ()))) == list(map(id, parts[:]))

    def graph_changed(self, live: ComputationPb) -> bool:
        """Says whether more changed in a computation than names, metadata and attributes."""
        saved = self.saved_computation(live)
        if saved is None or not self.has_same_parts(live, live.instructions):
            return True
        return (live.id, live.root_id) != (saved.id, saved.root_id) or any(
            getattr(now, field) != getattr(before, field)
            for now, before in self.instruction_pairs(live)
            if not equal(now, before)
            for field in _GRAPH_FIELDS
        )

    def restore(self) -> None:
        """Makes the module equal to the copy again. It is safe to repeat after an interrupt."""
        self._restore(self.module, self.saved)
        discard_index(self.module)

    def _restore(self, live: Proto, saved: Proto) -> None:
        """Works in place, so that views of computations and instructions stay live."""
        if id(live) in self._parts:
            [listed] = fields_with(live.DESCRIPTOR.full_name, Role.PARTS)
            parts = self._parts[id(live)]
            is_same_list = self.has_same_parts(live, getattr(live, listed))
            if is_same_list and equal(live, saved):
                return
            for part, saved_part in zip(parts, getattr(saved, listed), strict=True):
                self._restore(part, saved_part)
            if not is_same_list:
                getattr(_view(live), listed)[:] = map(_view, parts)
            _restore_fields(live, saved, other_than=listed)
        if not equal(live, saved):  # An instruction, or a message whose unknown fields changed.
            live.CopyFrom(saved)


def _restore_fields(live: Proto, saved: Proto, other_than: str) -> None:
    now, before = dict(live.ListFields()), dict(saved.ListFields())
    for field in now | before:
        if field.name != other_than and now.get(field) != before.get(field):
            live.ClearField(field.name)
            live.MergeFrom(type(live)(**{field.name: before.get(field)}))


def _view(proto: Proto) -> Proto:
    return wrapper_class(proto.DESCRIPTOR).wrap(proto)
