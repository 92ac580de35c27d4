"""The tables over one computation. Each is built on first use, and stored only once it is whole."""

from typing import NoReturn

from xla_protos._core.schema.errors import ContentError, excerpt
from xla_protos.hlo._base.ids import LOCAL_MASK, InstructionIdTable, Named, topological_order
from xla_protos.hlo._base.references import INPUT_FIELDS
from xla_protos.hlo._base.shape_trees import ShapeIndex
from xla_protos.hlo._base.types import Computation, Instruction, InstructionPb
from xla_protos.hlo._index.edges import Edges
from xla_protos.hlo._index.edit_log import EditLog
from xla_protos.hlo._index.listing import Listing, Rank, stale_index


class ComputationIndex(Listing[Instruction]):
    """A computation's instructions, with their ids and edges."""

    def __init__(self, computation: Computation, log: EditLog) -> None:
        self.computation = computation
        self._ids: InstructionIdTable[Rank] | None = None
        self._edges: Edges | None = None
        super().__init__(computation.proto.instructions, Instruction, log)

    def ids(self) -> InstructionIdTable[Rank]:
        if self._ids is None:
            ids = [item.proto.id for item in self.views.values()]
            self._ids = InstructionIdTable(self.computation.proto, ids, self.views)
        return self._ids

    def edges(self) -> Edges:
        """Raises `ContentError` if any id in the computation dangles."""
        if self._edges is None:
            views = self.views.items()
            self._edges = Edges({rank: self.input_ranks(item.proto) for rank, item in views})
        return self._edges

    def rank(self, instruction: Instruction) -> Rank:
        return self.ranks[id(instruction.proto)]

    def resolve(self, ids: list[int], referrer: Named, field: str) -> list[Instruction]:
        views = self.views
        return [views[rank] for rank in self.ids().resolve(ids, referrer, field)]

    def operands(self, instruction: Instruction) -> list[Instruction]:
        return self.resolve(instruction.proto.operand_ids[:], instruction, "operand_ids")

    def control_predecessors(self, instruction: Instruction) -> list[Instruction]:
        ids = instruction.proto.control_predecessor_ids[:]
        return self.resolve(ids, instruction, "control_predecessor_ids")

    def users(self, instruction: Instruction) -> list[Instruction]:
        views, uses = self.views, self.edges().uses.get(self.rank(instruction), ())
        ranks = {rank for rank, position in uses if position < len(views[rank].proto.operand_ids)}
        return [views[rank] for rank in sorted(ranks)]

    def input_ranks(self, instruction: InstructionPb) -> list[Rank]:
        ids, controls = self.ids(), instruction.control_predecessor_ids
        ranks = ids.resolve(instruction.operand_ids[:], instruction, "operand_ids")
        if controls:
            ranks += ids.resolve(controls[:], instruction, "control_predecessor_ids")
        return ranks

    def root(self) -> Instruction:
        return self.resolve([self.computation.root_id], self.computation, "root_id")[0]

    def is_root(self, instruction: Instruction) -> bool:
        """Unlike `root`, this doesn't raise for a new computation that has no root yet."""
        return self.ids().find(self.computation.root_id) == self.rank(instruction)

    def parameters(self) -> list[Instruction]:
        found = self.find("opcode", "parameter")
        return sorted(found, key=lambda item: (item.parameter_number, self.rank(item)))

    def topological_ranks(self) -> list[Rank]:
        """Returns the stored order, with each instruction after its inputs. Raises for a cycle."""
        return topological_order(
            self.views,
            self.edges().inputs.__getitem__,
            lambda reader, needed: refuse_cycle(self.views[reader], self.views[needed]),
        )

    def origin(self, instruction: Instruction, index: ShapeIndex) -> tuple[Instruction, ShapeIndex]:
        """Follows a part of a value back through instructions that only pack and unpack tuples."""
        for _ in self.views:  # Only a cycle is longer.
            proto = instruction.proto
            if proto.opcode == "tuple" and index and 0 <= index[0] < len(proto.operand_ids):
                operand_id, index = proto.operand_ids[index[0]], index[1:]
            elif proto.opcode == "get-tuple-element" and proto.operand_ids:
                operand_id, index = proto.operand_ids[0], (proto.tuple_index, *index)
            else:
                break
            [instruction] = self.resolve([operand_id], proto, "operand_ids")
        return instruction, index

    def read_appended(self) -> list[Instruction]:
        new = super().read_appended()
        if self._ids is not None:
            for item in new:
                self._ids.add(item.id, self.rank(item))
        for item in new if self._edges is not None else ():
            self._read_inputs(item)
        return new

    def update(self, item: Instruction, field: str | None) -> None:
        """Follows an edit to one field of an instruction, or with None, to any."""
        self.lookups.update(item, field)
        if field in (None, "id") and not self._has_known_id(item):
            self._ids = self._edges = None
        if field in (None, *INPUT_FIELDS):
            self._read_inputs(item)

    def remove(self, item: Instruction) -> None:
        """Takes out an instruction that nothing reads."""
        self.edges().remove(self.rank(item))
        self.ids().remove(item.id)
        super().remove(item)

    def replace_inputs(self, uses: list[tuple[Rank, int]], new: Instruction) -> None:
        """Puts `new` at each (reader, position) of `edges().uses`, here and in the message."""
        edges, control_successors = self.edges(), []
        if not all(self._is_current_input(reader, position) for reader, position in uses):
            raise stale_index()
        for reader, position in uses:
            proto = self.views[reader].proto
            edges.replace_input(reader, position, self.rank(new))
            if position < len(proto.operand_ids):
                proto.operand_ids[position] = new.id
            else:
                proto.control_predecessor_ids[position - len(proto.operand_ids)] = new.id
                control_successors.append(self.views[reader])
        for item in control_successors:  # It may have had `new` as a control predecessor already.
            ids = item.proto.control_predecessor_ids
            ids[:] = list(dict.fromkeys(ids))
            self._read_inputs(item)

    def _is_current_input(self, reader: Rank, position: int) -> bool:
        ids = self.views[reader].proto.operand_ids
        if position < len(ids):
            return self.ids().find(ids[position]) == self.edges().inputs[reader][position]
        return self.input_ranks(self.views[reader].proto) == self.edges().inputs[reader]

    def _has_known_id(self, item: Instruction) -> bool:
        ids = self._ids
        if ids is None or ids.repeated or ids.by_local_id.get(item.id & LOCAL_MASK) != item.id:
            return False
        return ids.find(item.id) == self.rank(item)

    def _read_inputs(self, item: Instruction) -> None:
        if self._edges is not None:
            try:
                self._edges.set_inputs(self.rank(item), self.input_ranks(item.proto))
            except ContentError:
                self._edges = None  # The next question raises, unless the id is mended by then.


def refuse_cycle(reader: Named, needed: Named) -> NoReturn:
    first, second = excerpt(reader.name), excerpt(needed.name)
    raise ContentError(f"a cycle: {first} would depend on {second}, which depends on {first}")
