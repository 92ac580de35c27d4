"""A module's canonical form, on which both the fingerprint and the diff rest."""

from collections.abc import Sequence
from hashlib import sha256

from xla_protos._schema.errors import ContentError, excerpt
from xla_protos._schema.pool import Proto, copy_of
from xla_protos.hlo import _contents
from xla_protos.hlo._module import Module
from xla_protos.hlo._numbering import Digraph, described, digest, numbered, operands_first
from xla_protos.hlo._oldest_forms import restate_comparison, restate_config
from xla_protos.hlo._scope import LOCAL_MASK, dangling

_MODULE_IGNORES = (
    "name",
    "id",
    "pjrt_id",
    "entry_computation_name",
    "entry_computation_id",
    "computations",
    "payloads",
    "stack_frame_index",
    "original_value_recovery_table",
)


def fingerprint(module: Module) -> str:
    """Returns 64 hex digits, which two modules share exactly when `diff` finds no change.

    Ids, names, stored order, metadata and the choice among XLA's encodings don't count. The value
    may change with this package's version. Raises `ContentError` for a dangling or repeated id.
    """
    return Form(module).fingerprint


def proto_of_module(module: Module) -> Proto:
    if not isinstance(module, Module):
        raise TypeError(f"expected an hlo.Module, got {type(module).__name__}")
    return module.message.proto


class Form:
    """A module as graphs of hashes. Computations and instructions go by their stored index."""

    def __init__(self, module: Module) -> None:
        self.source = proto_of_module(module)
        self.rest = rest = copy_of(self.source)  # Ends as what is in no computation.
        self.hashes: dict[bytes, bytes] = {}  # By an instruction's bytes, as most of them recur.
        self.indices = _indexed(
            [computation.id for computation in rest.computations], "computations"
        )
        self.entry = self.indices[module.entry.id]
        self.bodies = [Body(self, index) for index in range(len(rest.computations))]
        for number in rest.schedule.sequences:
            if number not in self.indices:
                raise dangling("the schedule", number)
        if rest.HasField("schedule"):
            rest.schedule.ClearField("sequences")
        for name in _MODULE_IGNORES:
            rest.ClearField(name)
        _contents.simplify(rest)

        calls = [[index for row in body.callees.values() for index in row] for body in self.bodies]
        for index in operands_first(range(len(calls)), calls):
            calls[index] = self.bodies[index].finish(self.bodies)
        graph = Digraph([body.digest for body in self.bodies], calls, {})
        numbers = numbered(graph, [self.entry])
        whole = _contents.hashed(rest) + described(graph, numbers, numbers)
        self.fingerprint = sha256(whole).hexdigest()


class Body:
    """One computation of a `Form`.

    An instruction's `contents` hash leaves out all that it refers to. Its label adds its callees.
    """

    def __init__(self, form: Form, index: int) -> None:
        self.source = form.source.computations[index]
        self.rest = rest = form.rest.computations[index]
        instructions = rest.instructions[:]
        self._indices = _indexed([item.id & LOCAL_MASK for item in instructions], rest.name)
        self.operands = [self._resolved(item, "operand_ids") for item in instructions]
        self.predecessors: dict[int, list[int]] = {}
        self.callees: dict[int, list[int]] = {}
        self.contents = [self._hash(form, at, item) for at, item in enumerate(instructions)]
        self.instructions = instructions
        self.root = self._resolved(rest, "root_id", [rest.root_id])[0]
        self.schedule: list[int] | None = None
        self._extra = b""
        if rest.id in form.rest.schedule.sequences:
            sequence = form.rest.schedule.sequences[rest.id]
            self.schedule = self._resolved(rest, "the schedule", sequence.instruction_ids[:])
            sequence.ClearField("instruction_ids")
            self._extra = sequence.SerializeToString()
        for name in "name", "id", "root_id", "instructions":
            rest.ClearField(name)
        _contents.simplify(rest)
        self.labels = self.contents[:]
        self.numbers: dict[int, int] = {}
        self.digest = b""

    def finish(self, bodies: Sequence["Body"]) -> list[int]:
        """Hashes it, once its callees are. Returns those in canonical order."""
        for at, callees in self.callees.items():
            self.labels[at] = digest(self.contents[at], [bodies[index].digest for index in callees])
        graph = Digraph(self.labels, self.operands, self.predecessors)
        self.numbers = numbers = numbered(graph, [*(self.schedule or ()), self.root])
        self.digest = digest(
            _contents.hashed(self.rest),
            described(graph, numbers, numbers),
            numbers[self.root],
            self.schedule and [numbers[at] for at in self.schedule],
            self._extra,
        )
        callers = sorted(self.callees, key=numbers.__getitem__)
        return [index for at in callers for index in self.callees[at]]

    def _resolved(self, holder: Proto, field: str, ids: list[int] | None = None) -> list[int]:
        indices = self._indices
        ids = getattr(holder, field)[:] if ids is None else ids
        try:
            return [indices[number & LOCAL_MASK] for number in ids]
        except KeyError:
            number = next(number for number in ids if number & LOCAL_MASK not in indices)
            raise dangling(f"{excerpt(holder.name)}: {field}", number) from None

    def _hash(self, form: Form, at: int, item: Proto) -> bytes:
        clear = item.ClearField
        if item.control_predecessor_ids:
            self.predecessors[at] = self._resolved(item, "control_predecessor_ids")
            clear("control_predecessor_ids")
        if item.called_computation_ids:
            try:
                self.callees[at] = [form.indices[number] for number in item.called_computation_ids]
            except KeyError as error:
                raise dangling(
                    f"{excerpt(item.name)}: called_computation_ids", *error.args
                ) from None
            clear("called_computation_ids")
        if item.opcode == "compare" and self.operands[at]:
            restate_comparison(
                item, self.rest.instructions[self.operands[at][0]].shape.element_type
            )
        restate_config(form.source, item)
        clear("name")
        clear("id")
        clear("operand_ids")
        clear("metadata")
        clear("original_value")
        data = item.SerializeToString()
        if data not in form.hashes:
            _contents.simplify_instruction(item)
            form.hashes[data] = _contents.hashed(item)
        return form.hashes[data]


def _indexed(ids: list[int], where: str) -> dict[int, int]:
    indices = {number: index for index, number in enumerate(ids)}
    if len(indices) < len(ids):
        twice = next(number for index, number in enumerate(ids) if indices[number] != index)
        raise ContentError(f"{excerpt(where)}: the id {twice} is used twice")
    return indices
