"""Modules written as lines of text, and rewritten in all the ways that shouldn't matter."""

from hypothesis import strategies as st

from support import samples
from xla_protos import hlo, xla


def build(*computations):
    """Each is lines of `name opcode operand... ^predecessor... @callee...`, with the root first.

    A callee is the index of a computation, and the first is the entry. `parameter1` has number 1.
    """
    module = xla.HloModuleProto(name="made", entry_computation_id=1).proto
    for index, text in enumerate(computations, 1):
        rows = [line.split() for line in text.split(";")]
        ids = {row[0]: 1000 * index + at for at, row in enumerate(rows)}
        body = module.computations.add(name=f"c{index - 1}", id=index, root_id=1000 * index)
        for name, opcode, *rest in rows:
            body.instructions.add(
                name=name,
                id=ids[name],
                opcode=opcode.rstrip("0123456789"),
                parameter_number=int(opcode[9:] or 0) if opcode.startswith("parameter") else 0,
                shape=samples.shape(2).proto,
                literal={"f32s": [0, 0]} if opcode == "constant" else None,
                operand_ids=[ids[word] for word in rest if word[0] not in "^@"],
                control_predecessor_ids=[ids[word[1:]] for word in rest if word[0] == "^"],
                called_computation_ids=[int(word[1:]) + 1 for word in rest if word[0] == "@"],
            )
    return hlo.Module(xla.HloModuleProto.wrap(module))


def disguised(module, rng):
    """Returns a copy with other ids, names, metadata and stored order."""
    proto = module.message.clone().proto
    sequences = {key: value.instruction_ids[:] for key, value in proto.schedule.sequences.items()}
    count = len(proto.computations)
    numbers = dict(
        zip([c.id for c in proto.computations], rng.sample(range(1, count + 1), count), strict=True)
    )
    for key in sequences:
        del proto.schedule.sequences[key]
    for body in proto.computations:
        size, number = len(body.instructions), numbers[body.id]
        fresh = [number << 32 | local for local in rng.sample(range(size), size)]
        ids = dict(zip([item.id for item in body.instructions], fresh, strict=True))
        for item in body.instructions:
            item.id = ids[item.id]
            item.name = item.metadata.op_name = f"i{item.id}"
            item.operand_ids[:] = [ids[old] for old in item.operand_ids]
            item.control_predecessor_ids[:] = sorted(ids[i] for i in item.control_predecessor_ids)
            item.called_computation_ids[:] = [numbers[old] for old in item.called_computation_ids]
        if body.id in sequences:
            proto.schedule.sequences[number].instruction_ids[:] = map(ids.get, sequences[body.id])
        body.id, body.name, body.root_id = number, f"c{number}", ids[body.root_id]
        body.instructions.sort(key=lambda item: item.id)
    proto.computations.sort(key=lambda body: body.id)
    proto.entry_computation_id = numbers[proto.entry_computation_id]
    proto.name, proto.entry_computation_name = "other", f"c{proto.entry_computation_id}"
    return hlo.Module(xla.HloModuleProto.wrap(proto))


def random_text(rng, size, callees=()):
    """So few opcodes that much of it looks alike, and much of it is dead."""
    rows = []
    for at in range(size):
        words = [f"n{rng.randrange(at)}" for _ in range(rng.randint(0, 2) if at else 0)]
        opcode = ["constant", "negate", "add"][len(words)]
        if at and rng.random() < 0.15:
            words.append(f"^n{rng.randrange(at)}")
        if callees and rng.random() < 0.2:
            words.append(f"@{rng.choice(callees)}")
        rows.append(" ".join([f"n{at}", opcode, *words]))
    rows.insert(0, rows.pop(rng.randrange(size)))
    return ";".join(rows)


def random_module(rng):
    count = rng.randint(1, 4)
    sizes = [rng.randint(1, 12 if index == 0 else 3) for index in range(count)]
    return build(*(random_text(rng, size, range(i + 1, count)) for i, size in enumerate(sizes)))


RANDOMS = st.randoms(use_true_random=True)
