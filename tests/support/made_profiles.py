"""Profiles made by hand, laid out as each backend records them."""

from xla_protos import xla
from xla_protos.tensorflow.profiler import XSpace

PROGRAM = 2**63 + 7  # On TPU, a program's id is a fingerprint.


def module(name="jit_step", **scopes):
    """A module with an instruction for each keyword, whose `op_name` has that scope."""
    array = xla.ShapeProto.from_text(
        "element_type: F32 dimensions: 4 layout { minor_to_major: 0 } is_dynamic_dimension: false"
    )
    items = [xla.HloInstructionProto(name="x", opcode="parameter", id=1, shape=array)]
    for line, (instruction, scope) in enumerate(scopes.items(), 1):
        where = {"op_name": f"jit(step)/{scope}/neg", "source_file": "/src/model.py"}
        items.append(
            xla.HloInstructionProto(
                name=instruction,
                opcode="negate",
                id=line + 1,
                shape=array,
                operand_ids=[1],
                metadata=xla.OpMetadata(source_line=line, **where),
            )
        )
    signature = xla.ProgramShapeProto(parameters=[array], parameter_names=["x"], result=array)
    entry = xla.HloComputationProto(
        name="main", id=99, instructions=items, root_id=items[-1].id, program_shape=signature
    )
    return xla.HloModuleProto(
        name=name,
        computations=[entry],
        entry_computation_id=99,
        entry_computation_name="main",
        host_program_shape=signature,
    )


class Profile:
    def __init__(self, modules):
        """Takes the modules by program id."""
        self.space, self._planes, self._ids = XSpace(), {}, {}
        for program, each in modules.items():
            encoded = xla.HloProto(hlo_module=each).encode_to_vec()
            self._kind("/host:metadata", f"{each.name}({program})", {"Hlo Proto": encoded}, program)

    def event(self, plane, line, name, start, duration, shared=None, **stats):
        """`line` is an id and a name, and `shared` the stats of the event's kind."""
        kind = self._kind(plane, name, shared or {})
        found = self._planes[plane]
        if (plane, line) not in self._ids:
            self._ids[plane, line] = found.lines.add(id=line[0], name=line[1])
        event = self._ids[plane, line].events.add(
            metadata_id=kind.id, offset_ps=start, duration_ps=duration
        )
        self._add_stats(plane, event, stats)
        return kind

    def on_gpu(self, op, start, duration, program=1, device=0, kernel=None, module="jit_step"):
        stats = {"hlo_op": op, "program_id": program, "hlo_module": module, "correlation_id": start}
        self.event(
            f"/device:GPU:{device}", (7, "Stream #7"), kernel or op, start, duration, **stats
        )
        self.event("/host:CPU", (1, "python"), "cuLaunchKernel", start, 999, **stats)

    def on_cpu(self, op, start, duration, thread=1, device=0):
        stats = {"hlo_op": op, "program_id": 1, "device_ordinal": device}
        self.event("/host:CPU", (thread, "tf_XLAEigen"), op, start, duration, **stats)

    def on_tpu(self, op, start, duration, line=(3, "XLA Ops")):
        """The event's own times are the host's estimate, which here is wrong."""
        shared = {"program_id": PROGRAM, "symbol_id": sum(op.encode()), "hlo_category": "other"}
        clock = {"device_offset_ps": start, "device_duration_ps": duration}
        text = f"%{op} = f32[4]{{0}} negate(f32[4]{{0}} %x)"
        self.event("/device:TPU:0", line, text, start, 1, shared, **clock).display_name = op

    def encode(self):
        return self.space.encode_to_vec()

    def _kind(self, plane, name, stats, number=None):
        if plane not in self._planes:
            self._planes[plane] = self.space.proto.planes.add(name=plane, id=len(self._planes))
        if (plane, name) not in self._ids:
            kinds = self._planes[plane].event_metadata
            number = len(kinds) + 1 if number is None else (number + 2**63) % 2**64 - 2**63
            kind = self._ids[plane, name] = kinds[number]
            kind.id, kind.name = number, name
            self._add_stats(plane, kind, stats)
        return self._ids[plane, name]

    def _add_stats(self, plane, holder, stats):
        names = self._planes[plane].stat_metadata
        for name, value in stats.items():
            number = self._ids.setdefault((plane, "stat", name), len(names) + 1)
            names[number].id, names[number].name = number, name
            field = {int: "uint64_value", str: "str_value", bytes: "bytes_value"}[type(value)]
            holder.stats.add(metadata_id=number, **{field: value})


def nested_on_tpu():
    """A loop of 9,000 ps holds two iterations, and the second of those holds another event."""
    profile = Profile({PROGRAM: module(loop="Net", body="Net/a", inner="Net/b", after="head")})
    profile.event("/device:TPU:0", (2, "XLA Modules"), f"jit_step({PROGRAM})", 0, 20_000)
    for op, start, duration in [
        ("loop", 1000, 9000),
        ("body", 1000, 3000),
        ("body", 5000, 4000),
        ("inner", 6000, 1000),
        ("after", 10_000, 500),
    ]:
        profile.on_tpu(op, start, duration)
    profile.on_tpu("after", 0, 7000, line=(4, "Async XLA Ops"))
    return profile
