"""Finds what would make XLA refuse a module, abort on it, or ignore an edit to it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from xla_protos._schema.errors import excerpt, printable
from xla_protos._schema.pool import Proto
from xla_protos._schema.public import public_in
from xla_protos.hlo import _check_parts as parts
from xla_protos.hlo._check_entry import entry_problems
from xla_protos.hlo._devices import GROUPED
from xla_protos.hlo._ids import LOCAL_BITS, LOCAL_MASK
from xla_protos.hlo._module import Module, proto_of_module
from xla_protos.hlo._references import INPUT_FIELDS, thread_of

# XLA makes a slot for every id up to a computation's largest. This many take about 200 MB.
SPARSE_ID = 10_000_000
_COLLECTIVES = GROUPED | {f"{opcode}-start" for opcode in GROUPED}


@public_in("xla_protos.hlo")
class Problem(NamedTuple):
    """A breach of one rule. `where` is the name of the instruction, computation or module."""

    where: str
    message: str

    def __str__(self) -> str:
        return printable(f"{self.where}: {self.message}")


def check(module: Module) -> list[Problem]:
    """Returns what is wrong with a module's structure. Bad content never makes it raise.

    It doesn't infer shapes, or judge an opcode or the values of its attributes: XLA does that.
    """
    return _Checker(proto_of_module(module)).run()


class _Checker:
    """Reads the pb2 messages, so it sees even the edits that a `Module` can't."""

    def __init__(self, module: Proto) -> None:
        self.module = module
        self.computations = module.computations[:]
        self.by_id = {computation.id: computation for computation in self.computations}
        self.sequences = dict(module.schedule.sequences)
        self.problems: list[Problem] = []
        self.names: list[str] = []
        self.parameters: dict[int, list[Proto]] = {}  # Of each computation read so far.
        self.called: set[int] = set()
        self.fused: set[int] = set()
        self.sound: set[object] = set()  # What repeats, such as a shape, is judged once.

    def run(self) -> list[Problem]:
        module, computations = self.module, self.computations
        for computation in computations:
            self.read(computation)
        self.unique("instruction", self.names)
        self.unique("computation", [computation.name for computation in computations])
        if entry := self.by_id.get(module.entry_computation_id):
            parameters = self.parameters[entry.id]
            for holder, message in entry_problems(module, entry, parameters, bool(self.fused)):
                self.report(holder, message)
        else:
            self.report(
                module, f"has the dangling entry_computation_id {module.entry_computation_id}"
            )
        if module.HasField("schedule"):
            self.schedule()
        return self.problems

    def report(self, holder: Proto, *messages: str) -> None:
        for message in messages:
            self.problems.append(Problem(holder.name or f"id {holder.id}", message))

    def judge(self, item: Proto, key: object, messages: Iterable[str]) -> None:
        if found := list(messages):
            self.report(item, *found)
        else:
            self.sound.add(key)

    def unique(self, what: str, names: list[str]) -> None:
        if len(set(names)) < len(names):
            for name, count in Counter(names).items():
                if name and count > 1:
                    self.problems.append(Problem(name, f"is the name of {count} {what}s"))

    def read(self, computation: Proto) -> None:
        items = computation.instructions[:]
        places = _Places(computation, items)
        earlier: set[int] = set()
        sound, parameters = self.sound, []
        sequence = self.sequences.get(computation.id)
        order = places.ids if sequence is None else sequence.instruction_ids[:]
        is_reordered = order != places.ids  # Else the rules of stored order cover the schedule.
        for item, number in zip(items, places.ids, strict=True):
            operands, callees = item.operand_ids[:], item.called_computation_ids
            controls = item.control_predecessor_ids
            inputs = operands + controls[:] if controls else operands
            if not earlier.issuperset(inputs):
                self.report(item, *places.misplaced(item))
            if is_reordered:
                places.inputs.append(inputs)
            earlier.add(number)
            opcode = item.opcode
            if (form := (opcode, len(operands), len(callees))) not in sound:
                self.judge(item, form, parts.counts(*form))
            if (shape := item.shape.SerializeToString()) not in sound:
                self.judge(item, shape, parts.shape(item.shape))
            if item.HasField("backend_config_payload"):
                self.report(item, *parts.payload(item, len(self.module.payloads)))
            if callees:
                self.report(item, *self.calls(item))
            if opcode == "parameter":
                parameters.append(item)
            elif opcode == "constant":
                self.constant(item, shape)
            elif opcode in parts.NEEDED_FIELDS:
                self.report(item, *parts.fields(item))
            elif opcode in _COLLECTIVES:
                self.report(item, *parts.groups(item))
        self.identities(computation, places, earlier)
        self.numbers(parameters)
        self.parameters[computation.id] = parameters
        if is_reordered:
            self.sequence(places, order)

    def constant(self, item: Proto, shape: bytes) -> None:
        if item.shape.dimensions or item.shape.tuple_shapes:  # It may be too large to keep.
            self.report(item, *parts.constant(item))
        elif (key := (shape, item.literal.SerializeToString())) not in self.sound:
            self.judge(item, key, parts.constant(item))

    def identities(self, computation: Proto, places: "_Places", distinct: set[int]) -> None:
        items, ids = places.items, places.ids
        names = [item.name for item in items]
        self.names += names
        if not computation.name:
            self.report(computation, "is a computation with no name")
        if not 0 <= (number := computation.id) < 2**31:
            self.report(computation, f"has the id {number}, outside 0 to 2**31")
        if number in self.parameters:
            self.report(computation, f"shares the id {number} with another computation")
        if computation.root_id not in distinct and places.find(computation.root_id) is None:
            self.report(computation, f"has the dangling root_id {computation.root_id}")
        base = min(ids, default=0) & ~LOCAL_MASK
        is_dense = base >= 0 and max(ids, default=0) - base < SPARSE_ID
        if is_dense and len(distinct) == len(ids) and all(names):
            return
        for item in items:
            twin = items[places.by_local_id[item.id & LOCAL_MASK]]
            if not item.name:
                self.report(item, f"has no name, in {excerpt(computation.name)}")
            if twin is not item:
                self.report(item, f"has the same local id as {excerpt(twin.name)}")
            if item.id < 0 or item.id & LOCAL_MASK >= SPARSE_ID + len(self.names):
                self.report(item, f"has the id {item.id}, but local ids must be dense, from 0")

    def numbers(self, parameters: list[Proto]) -> None:
        free = set(range(len(parameters)))
        for item in parameters:
            try:
                free.remove(item.parameter_number)
            except KeyError:
                rule = f"they must be 0 to {len(parameters) - 1}, each once"
                self.report(item, f"has the parameter_number {item.parameter_number}, but {rule}")

    def calls(self, item: Proto) -> Iterator[str]:
        opcode = item.opcode
        for number in item.called_computation_ids[:]:
            if number not in self.by_id:
                yield f"has the dangling id {number} in called_computation_ids"
            elif number not in self.parameters:
                yield f"is not stored after {excerpt(self.by_id[number].name)}, which it calls"
            elif opcode in ("call", "fusion"):
                given, taken = len(item.operand_ids), len(self.parameters[number])
                if given != taken:
                    name = excerpt(self.by_id[number].name)
                    yield f"passes {given} operands to {name}, which has {taken} parameters"
            (self.fused if opcode == "fusion" else self.called).add(number)

    def schedule(self) -> None:
        threads = {thread_of(self.by_id[number]) for number in self.sequences.keys() & self.by_id}
        for number, computation in self.by_id.items():
            runs = number in self.called and number not in self.fused
            if number not in self.sequences and (
                number == self.module.entry_computation_id
                or (runs and thread_of(computation) in threads)
            ):
                self.report(computation, "has no sequence in the schedule")

    def sequence(self, places: "_Places", ids: list[int]) -> None:
        items, seen = places.items, set[int]()
        for number in ids:
            position = places.find(number)
            if position is None:
                self.report(places.computation, f"has the dangling id {number} in the schedule")
                continue
            if places.ids[position] in seen:
                self.report(items[position], "is in the schedule twice")
            if not seen.issuperset(places.inputs[position]):
                for read in map(places.find, places.inputs[position]):
                    if read is not None and places.ids[read] not in seen:
                        name = excerpt(items[read].name)
                        self.report(items[position], f"is not scheduled after {name}")
            seen.add(places.ids[position])
        for item, number in zip(items, places.ids, strict=True):
            if number not in seen:
                self.report(item, "is not in the schedule")


class _Places:
    """Where each id is stored in one computation."""

    def __init__(self, computation: Proto, items: list[Proto]) -> None:
        self.computation, self.items = computation, items
        self.ids: list[int] = [item.id for item in items]
        self.inputs: list[list[int]] = []  # Of each instruction, if there is a sequence to check.

    @cached_property
    def by_local_id(self) -> dict[int, int]:
        return {number & LOCAL_MASK: at for at, number in enumerate(self.ids)}

    def find(self, number: int) -> int | None:
        position = self.by_local_id.get(number & LOCAL_MASK)
        if position is None or self.ids[position] == number:
            return position
        return position if number >> LOCAL_BITS in (0, self.computation.id) else None

    def misplaced(self, item: Proto) -> Iterator[str]:
        own = self.by_local_id[item.id & LOCAL_MASK]
        for field in INPUT_FIELDS:
            for number in getattr(item, field)[:]:
                position = self.find(number)
                if position is None:
                    yield f"has the dangling id {number} in {field}: its computation lacks it"
                elif position >= own:
                    name = excerpt(self.items[position].name)
                    yield f"is not stored after {name}, which is in its {field}"
