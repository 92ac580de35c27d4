"""A copy of a module from the start of a block, to see what has changed or to undo it."""

from operator import attrgetter

from xla_protos._core.codecs.binary import equal
from xla_protos._core.schema.pool import Proto, copy_of
from xla_protos._core.wrappers.packages import wrapper_class
from xla_protos.hlo._base.references import INSTRUCTION, Role, clear_fields, fields_with
from xla_protos.hlo._base.types import ComputationPb, InstructionPb, ModulePb
from xla_protos.hlo._index.edit_log import Key
from xla_protos.hlo._index.module_index import discard_index

_NO_COMPUTATION = ComputationPb()
# Reads the fields of an instruction that order, program shapes and buffers depend on.
_graph_fields = attrgetter(
    *("id", "opcode", "shape", "parameter_number", "tuple_index"),
    *fields_with(INSTRUCTION, Role.INSTRUCTION_ID, Role.COMPUTATION_ID, Role.OPERAND_INDEX),
)


class ComputationChange:
    """How one computation differs from its copy, `saved`, which is empty for a new computation.

    `now` has the live instructions, and `before` the copies, both by the live instruction's key.
    """

    def __init__(
        self,
        live: ComputationPb,
        saved: ComputationPb,
        now: dict[Key, InstructionPb],
        before: dict[Key, InstructionPb],
    ) -> None:
        self.live, self.saved, self.before = live, saved, before
        self.added = [item for key, item in now.items() if key not in before]
        self.removed = [item for key, item in before.items() if key not in now]
        kept = ((item, before[key]) for key, item in now.items() if key in before)
        self.edited = [(item, copy) for item, copy in kept if not equal(item, copy)]
        self._is_same_list = list(now) == list(before)

    def touched(self) -> list[InstructionPb]:
        """Returns the live instructions that are new or were edited."""
        return [*self.added, *(item for item, _ in self.edited)]

    def changes_graph(self) -> bool:
        """Says whether more changed than names, metadata and attributes."""
        live, saved = self.live, self.saved
        return (
            not self._is_same_list
            or (live.id, live.root_id) != (saved.id, saved.root_id)
            or any(_graph_fields(item) != _graph_fields(copy) for item, copy in self.edited)
        )

    def changes_values(self) -> bool:
        """Says whether more changed than names, metadata, order and the configs of loops."""
        if self.added or self.removed or self.live.root_id != self.saved.root_id:
            return True
        return not all(equal(_operation(item), _operation(copy)) for item, copy in self.edited)

    def changes_calls(self) -> bool:
        """Says whether a call came or went, or changed its kind or its callees."""
        touched = [*self.added, *self.removed]
        for item, copy in self.edited:
            if (item.opcode, item.called_computation_ids) != (
                copy.opcode,
                copy.called_computation_ids,
            ):
                touched += [item, copy]
        return any(item.called_computation_ids for item in touched)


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
        self._saved_computations: dict[Key, ComputationPb] = {id(c): saved for c, saved in pairs}
        self._parameter_counts: dict[Key, int] = {}

    def changes(self) -> list[ComputationChange]:
        """Compares the module with the copy, and describes each computation that differs."""
        found = []
        for live in self.module.computations:
            saved = self.saved_computation(live)
            if saved is _NO_COMPUTATION or not equal(live, saved):
                now = {id(item): item for item in live.instructions[:]}
                had = self._parts.get(id(live), [])
                before = dict(zip(map(id, had), saved.instructions[:], strict=True))
                found.append(ComputationChange(live, saved, now, before))
        return found

    def saved_computation(self, live: ComputationPb) -> ComputationPb:
        """Returns a computation's copy, which is empty for a new computation."""
        return self._saved_computations.get(id(live), _NO_COMPUTATION)

    def parameter_count(self, live: ComputationPb) -> int:
        """Returns how many parameters a computation had. A new computation had none."""
        if id(live) not in self._parameter_counts:
            saved = self.saved_computation(live).instructions
            self._parameter_counts[id(live)] = sum(item.opcode == "parameter" for item in saved)
        return self._parameter_counts[id(live)]

    def has_same_parts(self, owner: Proto, parts: Proto) -> bool:
        """Says whether the module or a computation lists the very messages that it did."""
        return list(map(id, self._parts[id(owner)])) == list(map(id, parts[:]))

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


def _operation(instruction: InstructionPb) -> InstructionPb:
    copy: InstructionPb = copy_of(instruction)
    clear_fields(copy, Role.ANNOTATION)
    copy.ClearField("name")
    copy.ClearField("control_predecessor_ids")
    if copy.opcode == "while":
        copy.ClearField("backend_config")
        clear_fields(copy, Role.PAYLOAD_ID)
    return copy


def _restore_fields(live: Proto, saved: Proto, other_than: str) -> None:
    now, before = dict(live.ListFields()), dict(saved.ListFields())
    for field in now | before:
        if field.name != other_than and now.get(field) != before.get(field):
            live.ClearField(field.name)
            live.MergeFrom(type(live)(**{field.name: before.get(field)}))


def _view(proto: Proto) -> Proto:
    return wrapper_class(proto.DESCRIPTOR).wrap(proto)
